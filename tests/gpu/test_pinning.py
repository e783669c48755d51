"""The GPU transfers directly only what one registration covers and allows."""

import contextlib
import mmap

import cuda_driver as cu
import ndbridge as nb
import numpy as np
import pytest

GPU = "cuda:0"
ROW = 1 << 16  # No system's pages are larger.
PORTABLE, READ_ONLY = 1, 8
HAS_READ_ONLY = cu.get("DeviceGetAttribute", 113, 0) != 0


@pytest.fixture
def batch():
    memory = np.empty(4 * ROW, "u1")
    array = memory[-memory.ctypes.data % ROW :][: 3 * ROW].reshape(3, ROW)
    array[:] = np.random.default_rng(0).integers(0, 200, array.shape)
    return array


@contextlib.contextmanager
def registered(array, flags=PORTABLE):
    """As another library pins it."""
    cu.call("MemHostRegister", array.ctypes.data, array.nbytes, flags)
    try:
        yield
    finally:
        cu.call("MemHostUnregister", array.ctypes.data)


def check_both_ways(array):
    expected = array + 1
    assert np.array_equal(nb.as_tensor(array, device=GPU).numpy(), array)
    nb.copy_into(array, nb.as_tensor(expected, device=GPU))
    assert np.array_equal(array, expected)


def read_only(array):
    view = array[:]
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("rows", [[0, 1, 2], [0, 2], [0], [2]], ids=str)
def test_a_batch_whose_rows_are_pinned_apart_is_not_pinned(batch, rows):
    with contextlib.ExitStack() as stack:
        for row in rows:
            stack.enter_context(registered(batch[row]))
        check_both_ways(batch)
        nb.as_tensor(batch[rows[0]], device="cuda_host", copy=False)
        with pytest.raises(nb.CopyRequiredError):
            nb.as_tensor(batch, device="cuda_host", copy=False)
        with pytest.raises(ValueError, match="a part of its memory is pinned"):
            nb.pin(batch)


def test_rows_that_we_pinned_one_by_one(batch):
    rows = [nb.pin(row) for row in batch]
    check_both_ways(batch)
    assert {row.device for row in rows} == {"cuda_host"}


def test_pinning_a_read_only_view_leaves_its_array_writable(batch):
    view = nb.pin(read_only(batch))
    assert (view.device, view.numpy().flags.writeable) == ("cuda_host", False)
    check_both_ways(batch)
    whole = nb.pin(batch)
    cu.Stream(1).write(whole.data_ptr, [0.0])  # As the user's own GPU work.
    cu.Stream(1).synchronize()
    assert not batch[0, :4].any()


@pytest.mark.skipif(not HAS_READ_ONLY, reason="needs read-only registration")
def test_a_read_only_registration_is_never_written_by_the_gpu(batch):
    with registered(batch, PORTABLE | READ_ONLY):
        check_both_ways(batch)
        assert nb.pin(read_only(batch)).data_ptr == batch.ctypes.data
        with pytest.raises(nb.CopyRequiredError):
            nb.as_tensor(batch, device="cuda_host", copy=False)
        with pytest.raises(ValueError, match="pinned already.*read-only"):
            nb.pin(batch)


@pytest.mark.skipif(not cu.IS_DOUBLE, reason="a driver may refuse a file's pages")
def test_memory_that_is_mapped_read_only(batch, tmp_path):
    batch.tofile(tmp_path / "weights")
    with open(tmp_path / "weights") as file:
        mapped = np.frombuffer(
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), "u1"
        )
    if not HAS_READ_ONLY:
        with pytest.raises(RuntimeError, match="pin read-only memory"):
            nb.pin(mapped)
        return
    there = nb.as_tensor(nb.pin(mapped), device=GPU)
    assert np.array_equal(there.numpy(), batch.ravel())
