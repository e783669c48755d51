"""Allocating, pinning, and copies that the driver does in rows."""

import random
import time
import weakref

import cuda_driver as cu
import gpu_operator
import ndbridge as nb
import numpy as np
import pytest
from producers import VALUES, DLPack, Table, freed, view_on_gpu

GPU = "cuda:0"
two_gpus = pytest.mark.skipif(cu.DEVICES < 2, reason="needs two GPUs")


@pytest.mark.parametrize("rule", ["current", None])
def test_empty_on_a_gpu(rule):
    tensor = nb.empty((2, 2), "f4", device=GPU, stream=rule, alignment=4096)
    assert (tensor.device, tensor.shape, tensor.data_ptr % 4096) == (GPU, (2, 2), 0)
    cu.slow(cu.Stream(1))
    cu.Stream(1).write(tensor.data_ptr, VALUES)
    assert tensor.numpy().ravel().tolist() == VALUES


def test_empty_on_the_host_is_an_array():
    assert isinstance(nb.empty(2, "f4", device="cpu"), np.ndarray)
    nb.as_tensor(nb.empty(2, "f4", device="cuda_host"), device="cuda_host", copy=False)
    for option in ("pinned", "shared"):
        with pytest.raises(ValueError, match=option):
            nb.empty(2, "f4", device=GPU, **{option: True})


@two_gpus
def test_cuda_is_the_current_gpu():
    with cu.device(1):
        assert nb.as_tensor([1], device="cuda").device == "cuda:1"
        assert nb.empty(1, "f4", device="cuda").device == "cuda:1"
    assert nb.as_tensor([1], device="cuda").device == GPU


def test_an_array_is_pinned_where_it_is(stream):
    array = np.zeros(1 << 16, "f4")
    reference = weakref.ref(array)
    for _ in range(2):
        tensor = nb.pin(array)
        assert (tensor.device, tensor.data_ptr) == ("cuda_host", array.ctypes.data)
        assert nb.pin(array[5:]).device == "cuda_host"
        nb.copy_into(tensor[:4], nb.as_tensor(np.float32(VALUES), device=GPU))
        assert array[:4].tolist() == VALUES
        del tensor
        nb.drain()
        with pytest.raises(nb.CopyRequiredError):
            nb.as_tensor(array, device="cuda_host", copy=False)
    with cu.Gate(stream):
        nb.pin(array)
        del array
        assert not freed(reference, 0.1)
    assert freed(reference, 10)


def test_a_second_pin_outlives_the_first(stream):
    array = np.zeros(1 << 16, "f4")
    with cu.Gate(stream):
        nb.pin(array)
        second = nb.pin(array[9:])
    nb.drain()
    assert (
        nb.as_tensor(array[9:], device="cuda_host", copy=False).device == second.device
    )
    del second
    nb.drain()
    first = nb.pin(array[:99])
    with pytest.raises(ValueError, match="a part of its memory is pinned"):
        nb.pin(array)
    del first
    assert nb.pin(array).shape == array.shape


def test_what_cannot_be_pinned():
    assert nb.pin(np.zeros((0, 3))).shape == (0, 3)
    with pytest.raises(nb.CopyRequiredError):
        nb.pin(np.zeros(3, ">f4"))
    with pytest.raises(TypeError, match="cannot pin .* on cuda:0"):
        nb.pin(nb.empty(3, "f4", device=GPU))


def test_pinned_batches_do_not_wait_for_another_stream(stream):
    with cu.Gate(stream), nb.aligned_allocations(pinned=True):
        addresses = {np.empty(32 << 20, "u1").ctypes.data for _ in range(12)}
    assert len(addresses) == 12  # That stream might have been reading any of them.


def test_pinned_blocks_are_used_again():
    addresses = set()
    for _ in range(20):
        addresses.add(nb.empty(70_001, "u1", pinned=True).ctypes.data)
        nb.drain()
    assert len(addresses) <= 3


@two_gpus
def test_pinned_memory_is_held_for_another_gpu():
    with cu.device(1):
        second = cu.Stream()
    array = nb.empty(123_456, "u1", pinned=True)
    address = array.ctypes.data
    with cu.Gate(second):
        del array
        later = []
        for _ in range(5):
            later.append(nb.empty(123_456, "u1", pinned=True))
            time.sleep(0.02)
        assert address not in [array.ctypes.data for array in later]


@pytest.mark.parametrize("rule", ["current", None])
def test_a_download_returns_at_once(rule):
    producer = Table()
    with cu.Gate(producer.stream):
        producer.compute()
        tensor = nb.as_tensor(producer, device="cpu", stream=rule, non_blocking=True)
    assert tensor.numpy(copy=False).tolist() == VALUES


def test_a_download_that_casts_is_complete():
    tensor = nb.as_tensor(np.float32(VALUES), device=GPU)
    wide = nb.as_tensor(tensor, device="cpu", dtype="f8", non_blocking=True)
    assert wide.numpy().tolist() == VALUES


def random_cut(seed):
    choose = random.Random(seed).choice
    shape = [choose([1, 2, 3, 5, 9]) for _ in range(choose([1, 2, 3, 4]))]
    base = np.arange(np.prod(shape)).astype(choose(["u1", "f4"])).reshape(shape)
    cut = tuple(slice(choose([None, 1]), None, choose([1, 1, 2, -1])) for _ in shape)
    axes = np.random.default_rng(seed).permutation(len(shape)).tolist()
    return base, lambda whole: whole[cut].transpose(axes)


@pytest.mark.parametrize("seed", range(40))
def test_a_strided_source_is_made_dense_on_the_gpu(seed):
    base, cut = random_cut(seed)
    dense = nb.as_tensor(view_on_gpu(base, cut(base)), order="C", copy=True)
    assert dense.device == GPU
    assert np.array_equal(dense.numpy(), cut(base))


@pytest.mark.parametrize("source", ["cpu", "cuda_host", GPU, "wider"])
@pytest.mark.parametrize("seed", range(15))
def test_a_strided_destination_keeps_its_gaps(seed, source):
    base, cut = random_cut(seed)
    there = nb.as_tensor(base, device=GPU)
    values = cut(base)[::-1] + 1
    cut(base)[...] = values
    given = values.astype(">f8" if base.dtype == "f4" else "u4")
    if source != "wider":
        given = nb.as_tensor(values, device=source)
    nb.copy_into(cut(there), given)
    assert np.array_equal(there.numpy(), base)


@pytest.mark.skipif(not cu.IS_DOUBLE, reason="the double counts them")
def test_rows_travel_in_one_pitched_copy():
    cache = nb.empty((64, 800, 16), "f4", device=GPU)
    host = nb.empty((64, 2, 16), "f4", pinned=True)
    for action in (
        lambda: nb.copy_into(cache[:, :2], host),
        lambda: nb.copy_into(host, cache[:, :2]),
        lambda: nb.as_tensor(cache[:, :2], order="C"),
    ):
        assert [c for c in cu.calls_in(action) if "Memcpy" in c] == ["Memcpy3DAsync"]


@pytest.mark.parametrize("device", [GPU, pytest.param("cuda:1", marks=two_gpus)])
def test_an_images_channels_are_split_in_three_calls(device):
    image = np.random.default_rng(0).integers(0, 256, (27, 48, 3), "u1")
    there = nb.as_tensor(image, device=GPU).transpose((2, 0, 1))

    def split():
        return nb.as_tensor(there, order="C", device=device)

    assert np.array_equal(split().numpy(), image.transpose(2, 0, 1))
    if cu.IS_DOUBLE:
        assert sum("Memcpy" in call for call in cu.calls_in(split)) == 3


def test_a_layout_that_takes_too_many_calls_is_refused():
    there = nb.empty((257, 257, 257), "u1", device=GPU).transpose()
    with pytest.raises(BufferError, match="cannot cast or reorder"):
        nb.as_tensor(there, order="C")


@two_gpus
def test_the_fence_covers_another_gpu_that_it_was_told_of():
    with cu.device(1):
        second = cu.Stream()
    reference = weakref.ref(producer := DLPack())
    with cu.Gate(second):
        gpu_operator.record_use(producer, second.handle, lambda *_: None)
        del producer
        assert not freed(reference, 0.1)
    assert freed(reference, 10)
