"""A write reaches the source, or cannot be made."""

import ndbridge as nb
import numpy as np
import probe
import pytest
from numpy.lib.stride_tricks import as_strided


def misaligned():
    return np.zeros(17, "u1")[1:].view("f8")


def packed():
    return nb.as_tensor([1, 2], dtype="int4", packed=True)


class Copying:
    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("it has no array to share")
        return np.ones(2)


HIDDEN_COPIES = {
    "swapped": lambda: np.ones(2, ">f4"),
    "misaligned": misaligned,
    "a misaligned tensor": lambda: nb.as_tensor(bytearray(9)).piece(1, "float32", 2),
    "a producer's copy": Copying,
}


@pytest.mark.parametrize("make", HIDDEN_COPIES.values(), ids=HIDDEN_COPIES)
def test_a_copy_that_nobody_asked_for_is_read_only(make):
    tensor = nb.as_tensor(make())
    assert tensor.copy_reason is not None
    assert tensor.readonly
    assert not nb.to_numpy(make()).flags.writeable
    assert not probe.like(np.ndarray, make()).flags.writeable
    assert not nb.as_tensor(make(), copy=True).readonly
    assert nb.to_numpy(make(), dtype="complex128").flags.writeable


@pytest.mark.parametrize("make", [packed, lambda: nb.as_tensor(["a", "b"])])
def test_so_is_an_array_that_numpy_cannot_share(make):
    tensor = make()
    for show in (np.asarray, nb.to_numpy, nb.Tensor.numpy, probe.round_trip_value):
        with pytest.raises(ValueError, match="read-only"):
            show(tensor)[:] = 3
    for own in (
        np.array(tensor),
        tensor.numpy(copy=True),
        nb.to_numpy(tensor, copy=True),
    ):
        own[:] = 3
    assert tensor.numpy().tolist() in ([1, 2], [b"a", b"b"])


def test_a_tensor_that_is_made_of_numbers_is_writable():
    for values in (1.5, [1, 2], [np.ones(2)], range(3)):
        assert not nb.as_tensor(values).readonly


@pytest.mark.parametrize("strides", [(0, 8), (8, 0), (8, 8), (-8, 8), (4, 16)])
def test_elements_that_overlap_cannot_be_written(strides):
    repeated = as_strided(np.zeros(16)[4:], (2, 2), strides)
    with pytest.raises(nb.CopyRequiredError, match="overlap each other"):
        nb.as_tensor(repeated, writable=True)
    with pytest.raises(ValueError, match="repeats its elements"):
        nb.copy_into(repeated, np.ones((2, 2)))
    assert not repeated.any()
    assert nb.as_tensor(repeated, writable=True, copy=True).strides == (16, 8)


def test_elements_that_only_interleave_can():
    apart = as_strided(np.zeros(16), (3, 2), (16, 24))
    assert nb.as_tensor(apart, writable=True).copy_reason is None
