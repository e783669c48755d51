"""What each framework would mishandle never reaches it."""

import mmap

import ndbridge as nb
import numpy as np
import paddle
import pandas as pd
import probe
import pyarrow as pa
import pytest
from frameworks import jax, tf, torch
from support import address, assert_same

KINDS = {
    "numpy": (np, np.ndarray, np.ones(1)),
    "torch": (torch, torch.Tensor, torch.ones(1)),
    "jax": (jax.numpy, jax.Array, jax.numpy.ones(1)),
    "tensorflow": (tf, tf.Tensor, tf.ones(1)),
    "paddle": (paddle, paddle.Tensor, paddle.ones([1])),
    "pyarrow": (pa, pa.Array, pa.array([1])),
    "ndbridge": (nb, nb.Tensor, None),
}


def awkward_arrays():
    array = nb.empty(9, "float32")
    array[:] = range(9)
    yield from (
        array,
        array[1:],
        array[::-1],
        array[::2],
        array[:0],
        array.astype(">f4"),
    )
    yield np.frombuffer(array.tobytes(), "f4")
    yield np.broadcast_to(array[2], 3)


@pytest.mark.parametrize("name", KINDS)
def test_a_framework_is_named_in_any_way(name):
    module, kind, instance = KINDS[name]
    for like in (name, module, kind, nb.as_tensor(0) if instance is None else instance):
        for give in (nb.to_framework, lambda x, like: probe.like(like, x)):
            for array in awkward_arrays():
                result = give(array, like)
                assert isinstance(result, kind)
                used = result * 1 if name == "tensorflow" else result
                assert np.asarray(used).tolist() == array.tolist()


@pytest.mark.parametrize(
    "like", [None, "pytorch", "os", mmap, list, pd.Series, object(), len]
)
def test_what_names_no_framework_is_refused(like):
    with pytest.raises(TypeError, match="`like` must be"):
        nb.to_framework(np.ones(1), like)


@pytest.mark.parametrize("like", [[1], 2.0, b"a", pd.Series([1])], ids=type)
def test_other_data_is_answered_with_numpy(like):
    assert type(nb.to_framework(np.ones(1), like)) is np.ndarray


@pytest.mark.parametrize(
    "give", [torch.from_dlpack, torch.as_tensor, lambda t: nb.to_framework(t, torch)]
)
def test_torch_never_writes_to_read_only_memory(give):
    data = bytes([1, 2])
    with mmap.mmap(-1, 2, access=mmap.ACCESS_READ) as mapping:
        assert give(nb.as_tensor(data)).add_(1).tolist() == [2, 3]
        assert give(nb.as_tensor(mapping)).add_(1).tolist() == [1, 1]
        nb.drain()
    assert list(data) == [1, 2]


def test_unless_a_copy_is_forbidden():
    tensor = nb.as_tensor(bytes(2))
    assert torch.from_dlpack(tensor, copy=False).data_ptr() == tensor.data_ptr
    assert address(np.from_dlpack(tensor)) == tensor.data_ptr


def test_torch_gets_no_negative_stride():
    tensor = nb.as_tensor(np.arange(3)[::-1])
    assert torch.from_dlpack(tensor).tolist() == [2, 1, 0]
    with pytest.raises(nb.CopyRequiredError, match="strides"):
        torch.from_dlpack(tensor, copy=False)


@pytest.mark.parametrize("dtype", [None, torch.float32])
@pytest.mark.parametrize("name", ["float32", "int32", "uint8", "bfloat16"])
def test_torch_asarray_is_right_or_fails(name, dtype):
    tensor = nb.as_tensor(np.arange(16).reshape(4, 4).astype(name))
    try:
        result = torch.asarray(tensor, dtype=dtype)
    except (BufferError, RuntimeError, ValueError):
        result = torch.asarray(nb.to_framework(tensor, "torch"), dtype=dtype)
    assert result.tolist() == np.arange(16).reshape(4, 4).tolist()


@pytest.mark.parametrize("name", ["int64", "uint64", "float64", "complex128"])
@pytest.mark.parametrize(
    "give",
    [
        jax.dlpack.from_dlpack,
        jax.numpy.from_dlpack,
        lambda t: nb.to_framework(t, "jax"),
    ],
)
def test_jax_narrows_nothing(name, give):
    array = np.array([2**40 + 5], name)
    with jax.enable_x64(False):
        with pytest.raises(TypeError, match=f"{name}.*jax_enable_x64"):
            give(nb.as_tensor(array))
        assert give(nb.as_tensor(np.complex64([1j]))).tolist() == [1j]
    with jax.enable_x64(True):
        assert_same(np.asarray(give(nb.as_tensor(array))), array)


@pytest.mark.parametrize("name", sorted(set(KINDS) - {"numpy", "ndbridge"}))
@pytest.mark.parametrize("dtype", ["float80", "complex_binary128"])
def test_no_other_framework_has_a_long_double(name, dtype):
    with pytest.raises(BufferError, match=f"has no type for {dtype}"):
        nb.to_framework(nb.as_tensor(np.ones(3), dtype=dtype), name)


def test_jax_takes_any_layout_and_shares_a_dense_one():
    array = nb.empty((2, 3, 4), "float32")
    array[:] = np.arange(24).reshape(2, 3, 4)
    for view in (array[:, ::2], array[::-1], array.transpose(1, 0, 2)):
        result = jax.dlpack.from_dlpack(nb.as_tensor(view))
        assert result.tolist() == view.tolist()
    assert result.unsafe_buffer_pointer() == address(array)


@pytest.mark.parametrize("name", [name for name in KINDS if name != "ndbridge"])
def test_no_framework_gets_stored_values_for_real_ones(name):
    scaled = nb.quantize([10.0, 20.0], 0.5)
    with pytest.raises(TypeError, match="dequantize.*stored"):
        nb.to_framework(scaled, name)
    assert np.asarray(nb.to_framework(scaled.stored(), name)).tolist() == [20, 40]


@pytest.mark.parametrize(
    "take",
    [
        torch.from_dlpack,
        torch.as_tensor,
        jax.dlpack.from_dlpack,
        jax.numpy.asarray,
        tf.constant,
        pa.array,
        pd.Series,
    ],
)
def test_nor_can_it_take_them(take):
    scaled = nb.quantize([10.0, 20.0], 0.5)
    try:
        result = take(scaled)
    except (BufferError, TypeError, ValueError):
        return
    # pandas keeps each element as the tensor that it is.
    assert [nb.dequantize(item).numpy() for item in result] == [10, 20]


def test_an_expanded_tensor_cannot_be_written():
    with pytest.raises(nb.CopyRequiredError, match="overlap each other"):
        nb.as_tensor(torch.zeros(1).expand(4), writable=True)


def test_torchs_dtypes_name_ours():
    for name in ("bool", "int16", "uint64", "bfloat16", "float8_e4m3fn", "complex64"):
        dtype = getattr(torch, name)
        made = nb.as_tensor([True], dtype=dtype)
        assert made.dtype == dtype
        assert nb.to_framework(made, torch).dtype == dtype
    assert nb.dtype(torch.long) == "int64"
    assert nb.dtype("float32") != torch.half
    with pytest.raises(TypeError, match="quint4x2"):
        nb.dtype(torch.quint4x2)
