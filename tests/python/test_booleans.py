"""Booleans whose byte is neither 0 nor 1, which C++ must not read as bool."""

import ndbridge as nb
import numpy as np
import pytest
from support import address

BYTES = np.uint8([0, 1, 2, 255, 0, 128] * 20).reshape(8, 15)


class Interface:
    def __init__(self, array):
        self.array = array
        self.__array_interface__ = array.__array_interface__


class Producer:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


def bytes_of(tensor):
    return tensor.numpy().view("u1").tolist()


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Interface, Producer])
@pytest.mark.parametrize("index", [np.s_[:], np.s_[::-2, 1::2], np.s_[0, 3, ...]])
def test_naming_bool_gives_zeros_and_ones(wrap, index):
    stored = BYTES.copy()
    source, expected = stored.view(bool)[index], (BYTES != 0)[index].tolist()
    tensor = nb.as_tensor(wrap(source), dtype="bool")
    assert (bytes_of(tensor), tensor.copy_reason) == (expected, "dtype")
    for options in ({"order": "F"}, {"copy": True}):
        assert bytes_of(nb.as_tensor(wrap(source), dtype="bool", **options)) == expected
    with pytest.raises(nb.CopyRequiredError, match="byte other than 1"):
        nb.as_tensor(wrap(source), dtype="bool", copy=False)
    assert (stored == BYTES).all()


def test_one_such_byte_is_found_anywhere():
    for position in range(70):
        stored = np.ones(70, "u1")
        stored[position] = 3
        assert bytes_of(nb.as_tensor(stored.view(bool), dtype="bool")) == [1] * 70


def test_a_writable_import_repairs_only_its_own_elements():
    stored = BYTES.copy()
    tensor = nb.as_tensor(stored.view(bool)[::2], dtype="bool", writable=True)
    assert tensor.data_ptr == address(stored)
    assert (stored[::2] == (BYTES[::2] != 0)).all()
    assert (stored[1::2] == BYTES[1::2]).all()


def test_valid_booleans_are_shared():
    for source in (BYTES != 0, np.broadcast_to(True, (1 << 40, 4))):
        tensor = nb.as_tensor(source, dtype="bool", copy=False)
        assert tensor.data_ptr == address(source)


def test_without_a_dtype_the_bytes_are_shared_as_they_are():
    assert bytes_of(nb.as_tensor(BYTES.view(bool), copy=False)) == BYTES.tolist()
