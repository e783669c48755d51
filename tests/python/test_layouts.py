"""dtype x shape x strides x flags, against NumPy."""

import ctypes

import ndbridge as nb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NUMERIC, SUB_BYTE, address, assert_same, layouts

F = np.arange(256, dtype="f4")


def expected_reason(array, order, alignment):
    if not array.dtype.isnative and array.itemsize > 1:
        return "byteorder"
    if order and not array.flags[f"{order}_CONTIGUOUS"]:
        return "order"
    if array.size and (not array.flags.aligned or address(array) % (alignment or 1)):
        return "alignment"
    return None


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@given(
    data=st.data(),
    order=st.sampled_from([None, "C", "F"]),
    alignment=st.sampled_from([0, 0, 64]),
)
def test_shares_or_says_why(dtype, data, order, alignment):
    array = data.draw(layouts(dtype))
    options = {"dtype": dtype, "order": order, "alignment": alignment}
    reason = expected_reason(array, order, alignment)
    tensor = nb.as_tensor(array, **options)
    back = tensor.numpy()
    assert_same(back, array)
    assert (tensor.copy_reason, tensor.dtype) == (reason, dtype)
    assert (tensor.shape, tensor.ndim, tensor.nbytes) == (
        array.shape,
        array.ndim,
        array.nbytes,
    )
    assert expected_reason(back, order, alignment) is None
    if reason is None:
        assert tensor.data_ptr == address(back) == address(array)
        assert tensor.strides == back.strides == array.strides
        assert back.flags.writeable == array.flags.writeable == (not tensor.readonly)
    else:
        assert not np.shares_memory(back, array)
        with pytest.raises(nb.CopyRequiredError) as error:
            nb.as_tensor(array, copy=False, **options)
        assert error.value.reason == reason


@pytest.mark.parametrize("dtype", SUB_BYTE, ids=str)
@given(data=st.data())
def test_packing_matches_numpys_packbits(dtype, data):
    array = data.draw(layouts(dtype))
    packed = nb.as_tensor(array, packed=True)
    codes = np.frombuffer(array.tobytes(), np.uint8).reshape(-1, 1)
    bits = np.unpackbits(codes, axis=1, count=dtype.bits, bitorder="little")
    expected = np.packbits(bits.ravel(), bitorder="little").tobytes()
    assert (packed.packed, packed.copy_reason) == (True, "packing")
    assert ctypes.string_at(packed.data_ptr, packed.nbytes) == expected
    assert_same(packed.numpy(), array)
    assert_same(nb.to_numpy(packed, order="F"), array)


@pytest.mark.parametrize("array", [F[::-1], F[::2], F.reshape(16, 16).T])
def test_strided_arrays_are_views_unless_an_order_is_required(array):
    assert nb.as_tensor(array).data_ptr == address(array)
    assert nb.as_tensor(array, order="C").copy_reason == "order"
    assert_same(nb.to_numpy(array, order="C"), array)


def test_a_broadcast_is_a_read_only_view():
    tensor = nb.as_tensor(np.broadcast_to(F[:16], (8, 16)))
    assert (tensor.strides, tensor.readonly, tensor.copy_reason) == ((0, 4), True, None)
    assert nb.as_tensor(np.broadcast_arrays(F[:16], np.ones((8, 1)))[0]).readonly


@pytest.mark.parametrize("shape", [(), (3, 0, 2), (1,) * 64])
@pytest.mark.parametrize("copy", [False, True])
def test_unusual_shapes_are_kept(shape, copy):
    assert_same(
        nb.to_numpy(np.full(shape, 3, "f4"), copy=copy), np.full(shape, 3, "f4")
    )


def test_a_field_of_a_record_array():
    records = np.zeros(3, [("tag", "u1"), ("x", "f4")])
    records["x"] = 1, 2, 3
    tensor = nb.as_tensor(records["x"])
    assert (tensor.copy_reason, tensor.numpy().tolist()) == ("alignment", [1, 2, 3])


def test_a_memory_mapped_file(tmp_path):
    np.save(tmp_path / "f.npy", F)
    tensor = nb.as_tensor(np.load(tmp_path / "f.npy", mmap_mode="r"), copy=False)
    assert tensor.readonly
    assert_same(tensor.numpy(), F)


def test_a_large_array_is_copied_for_a_runtime_that_needs_64_bytes():
    array = np.ones(1 << 24, "f4")
    tensor = nb.as_tensor(array[address(array) % 64 == 0 :], alignment=64)
    assert (tensor.copy_reason, tensor.data_ptr % 64) == ("alignment", 0)
