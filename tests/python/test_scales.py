"""A scale is kept, or the call is refused. Only `stored()` drops it."""

import ctypes
import io
import operator
import pickle

import ndbridge as nb
import numpy as np
import probe
import pytest

ADVICE = r"dequantize.*stored\(\)"


@pytest.fixture(scope="module", params=["qint8", "int8", "uint4", "float8_e4m3fn"])
def scaled(request):
    return nb.quantize([2.0, 4.0], 0.5, dtype=request.param)


LOSSES = {
    "asarray": np.asarray,
    "array": lambda t: np.array(t, "f8"),
    "ufunc": lambda t: np.add(t, 1),
    "function": np.mean,
    "float": lambda t: float(t[0]),
    "int": lambda t: int(t[0]),
    "bool": lambda t: bool(t[0]),
    "contains": lambda t: operator.contains(t, 4),
    "memoryview": memoryview,
    "bytes": bytes,
    "write": io.BytesIO().write,
    "from_dlpack": np.from_dlpack,
    "legacy capsule": lambda t: t.__dlpack__(),
    "copied capsule": lambda t: t.__dlpack__(max_version=(1, 0), copy=True),
    "to_framework": lambda t: nb.to_framework(t, "numpy"),
    "ToPythonLike": lambda t: probe.like(np.ones(1), t),
    "copy_into floats": lambda t: nb.copy_into(np.zeros(2), t),
    "copy_into the same": lambda t: nb.copy_into(t.stored().numpy().copy(), t),
    "cast": lambda t: nb.as_tensor(t, dtype="float32"),
    "to_numpy with a cast": lambda t: nb.to_numpy(t, dtype="float32"),
    "a list": lambda t: nb.to_numpy([t, t], dtype="float32"),
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_no_conversion_drops_a_scale(scaled, lose):
    with pytest.raises((TypeError, BufferError), match=ADVICE):
        lose(scaled)


def test_stored_is_a_view_without_the_scale(scaled):
    stored = scaled.stored()
    assert (stored.quantization, stored.dtype) == (None, scaled.dtype)
    assert stored.data_ptr == scaled.data_ptr
    assert np.asarray(stored).astype("f4").tolist() == [4, 8]
    assert stored.stored().data_ptr == scaled.data_ptr


def test_numpy_shows_stored_integers_and_no_stored_floats(scaled):
    for show in (nb.Tensor.numpy, nb.to_numpy):
        if scaled.dtype == "float8_e4m3fn":
            with pytest.raises(TypeError, match=ADVICE):
                show(scaled)
        else:
            assert show(scaled).tolist() == [4, 8]


KEEPS = {
    "as_tensor": nb.as_tensor,
    "copy": lambda t: nb.as_tensor(t, copy=True),
    "its own dtype": lambda t: nb.as_tensor(t, dtype=t.dtype),
    "pickle": lambda t: pickle.loads(pickle.dumps(t)),
    "view": lambda t: t[None].transpose().reshape(2),
    "list": lambda t: nb.as_tensor([t, t])[1],
    "to_framework": lambda t: nb.to_framework(t, nb),
    "another binary": lambda t: probe.like(t, t),
    "a Value": lambda t: probe.round_trip_value([t])[0],
}


@pytest.mark.parametrize("keep", KEEPS.values(), ids=KEEPS)
def test_a_tensor_keeps_its_scale(scaled, keep):
    kept = keep(scaled)
    assert nb.dequantize(kept).numpy().tolist() == [2, 4]
    with pytest.raises(TypeError, match=ADVICE):
        np.asarray(kept)


@pytest.mark.parametrize("dtype", ["int8", "int16", "qint16", "int32"])
def test_a_cast_between_integers_keeps_the_scale(dtype):
    wide = nb.as_tensor(nb.quantize([10.0, 20.0], 0.5), dtype=dtype)
    assert (wide.dtype, nb.dequantize(wide).numpy().tolist()) == (dtype, [10, 20])


def test_a_scaled_destination_takes_only_the_same_scale(scaled):
    destination = nb.quantize([0.0, 0.0], 0.5, dtype=scaled.dtype)
    with pytest.raises(TypeError, match="quantize.*stored"):
        nb.copy_into(destination, scaled.stored())
    with pytest.raises(ValueError, match="different scales"):
        nb.copy_into(destination, nb.quantize([2.0, 4.0], 1, dtype=scaled.dtype))
    assert nb.dequantize(destination).numpy().tolist() == [0, 0]
    nb.copy_into(destination, scaled)
    assert nb.dequantize(destination).numpy().tolist() == [2, 4]


def test_the_exchange_table_refuses_a_scale(scaled):
    get = ctypes.pythonapi.PyCapsule_GetPointer
    get.restype, get.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
    address = get(nb.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    table = (ctypes.c_void_p * 7).from_address(address)
    export = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    for entry in (table[3], table[5]):  # The owning export, and the borrow.
        with pytest.raises(BufferError, match=ADVICE):
            export(entry)(scaled, ctypes.create_string_buffer(64))


def test_a_borrow_has_no_room_for_a_scale(scaled):
    with pytest.raises(TypeError, match=ADVICE):
        probe.borrow(scaled)
    assert probe.borrow(scaled.stored()) == scaled.data_ptr
