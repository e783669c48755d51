import array
import ctypes
import hashlib
import io
import mmap
import zlib

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PLAIN, address, assert_same, layouts


@pytest.mark.parametrize("dtype", [d for d in PLAIN if d._row()["buffer"]], ids=str)
@given(data=st.data())
def test_buffers_in_and_out(dtype, data):
    source = data.draw(layouts(dtype))
    tensor = nb.as_tensor(memoryview(source))
    view = memoryview(tensor)
    assert (view.shape, view.strides) == (tensor.shape, tensor.strides)
    assert view.readonly == tensor.readonly
    assert_same(np.asarray(view), source)


def test_bytes_are_shared_and_read_only():
    data = b"ab\0"
    tensor = nb.as_tensor(data, copy=False)
    assert (tensor.dtype, tensor.readonly, bytes(tensor)) == ("uint8", True, data)
    assert tensor.data_ptr == address(np.frombuffer(data, "u1"))
    assert nb.to_numpy(data, dtype="string").item() == data


@pytest.mark.parametrize(
    ("make", "resize"),
    [
        (lambda: bytearray(2), lambda b: b.extend(bytes(999))),
        (lambda: array.array("d", [0, 0]), lambda a: a.append(1)),
        (lambda: mmap.mmap(-1, 2), lambda m: m.close()),
    ],
)
def test_an_exporter_is_locked_while_a_tensor_lives(make, resize):
    exporter = make()
    tensor = nb.as_tensor(exporter, writable=True)
    tensor.numpy()[1] = 5
    assert exporter[1] == 5
    with pytest.raises(BufferError):
        resize(exporter)
    del tensor
    resize(exporter)


def test_a_big_endian_ctypes_array():
    tensor = nb.as_tensor((ctypes.c_int32.__ctype_be__ * 2)(1, 2))
    assert (tensor.copy_reason, tensor.numpy().tolist()) == ("byteorder", [1, 2])


def test_narrow_types_offer_their_bytes_through_a_view():
    source = np.ones((2, 3), md.bfloat16)
    tensor = nb.as_tensor(source)
    file = io.BytesIO()
    file.write(memoryview(tensor.view("uint8")))
    assert file.getvalue() == source.tobytes()
    with pytest.raises(BufferError, match="bfloat16.*uint8"):
        memoryview(tensor)
    assert_same(np.asarray(tensor), source)


def test_a_request_that_cannot_be_met():
    with pytest.raises(BufferError, match="string"):
        memoryview(nb.as_tensor(["a"]))
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"x").readinto(memoryview(nb.as_tensor(b"a")))


@pytest.mark.parametrize("read", [hashlib.sha1, zlib.crc32, np.frombuffer])
def test_bare_bytes_are_given_only_through_a_memoryview(read):
    tensor = nb.as_tensor(np.ones((2, 2)))
    with pytest.raises(BufferError, match="memoryview"):
        read(tensor)
    read(memoryview(tensor))
    assert bytes(tensor) == np.ones(4).tobytes()
