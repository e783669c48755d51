"""Tensors that another module made: pending ones, and nested ones."""

import collections
import pickle

import ndbridge as nb
import numpy as np
import probe
import pytest
from support import address

READERS = {
    "numpy": lambda t: t.numpy().tolist(),
    "to_numpy": lambda t: nb.to_numpy(t).tolist(),
    "copy": lambda t: nb.as_tensor(t, dtype="f8").numpy().tolist(),
    "relabel": lambda t: nb.as_tensor(t, dtype="qint32").numpy().tolist(),
    "buffer": lambda t: memoryview(t).tolist(),
    "dlpack": lambda t: np.from_dlpack(t).tolist(),
    "pickle": lambda t: pickle.loads(pickle.dumps(t)).numpy().tolist(),
    "c++": lambda t: probe.round_trip(t).tolist(),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_readers_wait_without_the_gil_and_pass_on_the_error(read):
    array = np.zeros(2, "i4")
    tensor = probe.pending(array, lambda: array.fill(7))
    assert nb.as_tensor(tensor).shape == (2,)
    assert array.tolist() == [0, 0]
    assert read(tensor) == [7, 7]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        read(probe.pending(array, lambda: 1 / 0))


def test_a_tensor_keeps_all_that_it_has_between_modules():
    scale = nb.Quantization([0.5, 2], [1, 2], axis=0)
    tensor = nb.as_tensor([1, 2], dtype="qint8", quantization=scale)
    back = probe.like(tensor, tensor)
    assert (back.dtype, back.data_ptr) == ("qint8", tensor.data_ptr)
    assert (back.quantization, back.copy_reason) == (scale, None)
    assert probe.like(tensor, np.ones(2, ">f4")).copy_reason == "byteorder"
    text = nb.as_tensor([["a\0", "b"], ["", "d"]]).transpose()
    assert probe.like(text, text).numpy().tolist() == [[b"a\0", b""], [b"b", b"d"]]


def test_nested_values_keep_their_form():
    array = np.ones(2)
    pair = collections.namedtuple("pair", "a b")
    out = probe.like(array, {"z": [array, pair(1, 2.5)], "a": (None, True, "é")})
    assert address(out["z"].pop(0)) == address(array)
    assert repr(out) == repr({"z": [(1, 2.5)], "a": (None, True, "é")})


def nested(depth, width=1):
    value = 0
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([0, {"x": (object(),)}], TypeError, r"value\[1\]\['x'\]\[0\]: .*object"),
        ({"x": {1: 2}}, TypeError, r"value\['x'\]: dict keys"),
        ([0, 2**70], OverflowError, r"at value\[1\]"),
        (nested(65), ValueError, "limit of 64"),
        (nested(60, width=2), ValueError, "limit of 1048576"),
    ],
    ids=["leaf", "key", "integer", "deep", "wide"],
)
def test_errors_name_the_path(value, error, message):
    with pytest.raises(error, match=message):
        probe.like(None, value)


def test_the_deepest_nesting():
    assert probe.like(None, nested(64)) == nested(64)
