"""The fields of __cuda_array_interface__, both ways."""

import cuda_driver as cu
import ndbridge as nb
import numpy as np
import pytest
from producers import VALUES, CudaArray

A = np.ones((2, 3), "i2")


def opened(**changes):
    producer = CudaArray()
    producer.compute()
    producer.changes = {
        key: value(producer) if callable(value) else value
        for key, value in changes.items()
    }
    producer.stream.synchronize()
    return producer


def test_what_we_offer():
    tensor = nb.as_tensor(A.T, device="cuda:0")
    assert tensor.__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 2),
        "strides": (2, 6),
        "typestr": "<i2",
        "data": (tensor.data_ptr, False),
        "stream": 1,
    }
    empty = nb.as_tensor(A[:0], device="cuda:0").__cuda_array_interface__
    assert (empty["data"], empty["strides"]) == ((0, False), None)


def test_what_we_cannot_offer():
    assert not hasattr(nb.as_tensor(A), "__cuda_array_interface__")
    tensor = nb.as_tensor(A, dtype="bfloat16", device="cuda:0")
    with pytest.raises(AttributeError, match="bfloat16; use DLPack"):
        _ = tensor.__cuda_array_interface__


def test_read_only_stays_so():
    tensor = nb.as_tensor(opened(data=lambda p: (p.address, True), stream=None))
    interface = tensor.__cuda_array_interface__
    assert tensor.readonly
    assert (interface["data"][1], interface["stream"]) == (True, None)
    legacy = nb.as_tensor(tensor.__dlpack__())
    assert legacy.data_ptr != tensor.data_ptr
    assert legacy.numpy().tolist() == VALUES


def test_unusual_arrays():
    assert nb.to_numpy(opened(version=2, stream=None)).tolist() == VALUES
    assert nb.as_tensor(opened(shape=(0,), data=(0, False))).device == "cuda:0"
    pinned = cu.pinned(4)
    assert nb.as_tensor(opened(data=(pinned.ctypes.data, 0))).device == "cuda_host"
    swapped = np.float32(VALUES).view(">f4")
    assert nb.to_numpy(opened(typestr=">f4")).tolist() == swapped.tolist()
    with pytest.raises(BufferError, match="byte order"):
        nb.as_tensor(opened(typestr=">f4"))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"version": 4}, BufferError, "version 4"),
        ({"version": None}, TypeError, "'version'"),
        ({"mask": A}, TypeError, "mask"),
        ({"stream": 0}, ValueError, "'stream' cannot be 0"),
        ({"shape": (-1,)}, ValueError, "negative"),
        ({"shape": (1,) * 65}, ValueError, "up to 64"),
        ({"shape": (1 << 62, 4)}, ValueError, "overflows"),
        ({"shape": (1.5,)}, TypeError, "'shape'"),
        ({"strides": ()}, ValueError, "differ in length"),
        ({"typestr": "|O"}, TypeError, "holds numbers"),
        ({"typestr": "|V2"}, TypeError, "V2"),
        ({"typestr": None}, TypeError, "typestr"),
        ({"data": (0, False)}, ValueError, "null"),
        ({"data": 1}, ValueError, "'data'"),
        ({"data": (A.ctypes.data, False)}, ValueError, "not CUDA memory"),
    ],
)
def test_malformed(changes, error, message):
    with pytest.raises(error, match=message):
        nb.as_tensor(opened(**changes))
