"""Values survive the trip, in every dtype and layout."""

import pickle
import random

import cuda_driver as cu
import ndbridge as nb
import numpy as np
import pytest
from producers import view_on_gpu

NUMERIC = [
    d
    for d in nb.dtypes()
    if d.name not in ("string", "resource", "float80", "complex160")
]
GPU = "cuda:0"
A = np.arange(24, dtype="f4").reshape(2, 3, 4)
two_gpus = pytest.mark.skipif(cu.DEVICES < 2, reason="needs two GPUs")


def same(actual, expected):
    return (actual.dtype, actual.shape, actual.tobytes()) == (
        expected.dtype,
        expected.shape,
        expected.tobytes(),
    )


def random_view(seed):
    choose = random.Random(seed).choice
    shape = [choose([0, 1, 2, 3, 5, 9, 9, 40, 40]) for _ in range(choose(range(5)))]
    dtype = choose(["u1", "i2", "f4", "c16"])
    base = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    steps = (slice(None, None, choose([1, 1, -1, 2, -3, 7, 20])) for _ in shape)
    view = base[(*steps, ...)]
    view = view.transpose(np.random.default_rng(seed).permutation(len(shape)))
    return base, np.broadcast_to(view, (3, *view.shape)) if seed % 5 == 0 else view


def test_the_device_has_the_bytes(stream):
    tensor = nb.as_tensor(A.T, dtype="f4", order="C", device=GPU, stream=stream)
    assert (tensor.device, tensor.copy_reason) == (GPU, "device")
    assert stream.read(tensor.data_ptr, 24)() == A.T.ravel().tolist()


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_dtype(dtype):
    top = 2 if dtype.name == "bool" else 1 << min(dtype.bits, 8)
    raw = np.random.default_rng(0).integers(0, top, 15 * dtype.numpy.itemsize, "u1")
    array = raw.view(dtype.numpy).reshape(3, 5).T
    for packed in (False, True):
        tensor = nb.as_tensor(array, dtype=dtype, packed=packed, device=GPU)
        assert (tensor.dtype, tensor.packed) == (dtype, packed and dtype.bits < 8)
        assert same(tensor.numpy(), array)
        assert same(nb.as_tensor(tensor, copy=True).numpy(), array)


@pytest.mark.parametrize("seed", range(100))
def test_any_layout_both_ways(seed):
    base, view = random_view(seed)
    assert same(nb.as_tensor(view, device=GPU).numpy(), view)
    there = view_on_gpu(base, view)
    assert same(there.numpy(), view)
    wide = nb.to_numpy(there, dtype="c16", order="F")
    assert wide.flags.f_contiguous
    assert same(wide, view.astype("c16"))


@pytest.mark.parametrize(
    "cut",
    [np.s_[:], np.s_[::-1, :, ::2], np.s_[:, :, 7], np.s_[:, ::9], np.s_[::2, ::5, :3]],
    ids=str,
)
def test_larger_than_a_staging_buffer(cut):
    base = np.arange(3 * 2001 * 2003, dtype="i4").reshape(3, 2001, 2003)
    assert same(view_on_gpu(base, base[cut]).numpy(), base[cut])
    tensor = nb.as_tensor(base[cut].T, dtype="f8", order="C", device=GPU)
    assert same(tensor.numpy(), base[cut].T.astype("f8"))


def test_swapped_misaligned_and_listed_sources():
    odd = np.zeros(A.nbytes + 1, "u1")[1:].view("f4").reshape(A.shape)
    odd[:] = A
    for source in (A.astype(">f4"), odd, A.tolist()):
        assert same(nb.as_tensor(source, dtype="f4", device=GPU).numpy(), A)


def test_a_scale_travels_and_a_pickle_comes_home():
    tensor = nb.as_tensor(nb.quantize(A, 0.5), device=GPU)
    restored = pickle.loads(pickle.dumps(tensor))
    assert restored.device == "cpu"
    assert same(nb.dequantize(restored).numpy(), A)


def test_pinned_arrays_are_shared():
    array = nb.empty((2, 3), "bfloat16", alignment=1 << 16, pinned=True)
    assert array.ctypes.data % (1 << 16) == 0
    tensor = nb.as_tensor(array[1], device="cuda_host", copy=False)
    assert tensor.device == "cuda_host"
    assert np.shares_memory(tensor.numpy(copy=False), array)
    with pytest.raises(nb.CopyRequiredError, match="cuda_host is required"):
        nb.as_tensor(A, device="cuda_host", copy=False)
    for source in (A, nb.as_tensor(A, device=GPU)):
        assert same(nb.as_tensor(source, device="cuda_host").numpy(copy=False), A)
    assert nb.empty((0, 3), "f4", pinned=True).shape == (0, 3)


def test_numpy_allocates_pinned_memory():
    for _ in range(2):  # The second time, from blocks that were used.
        with nb.aligned_allocations(4096, pinned=True):
            zeros, grown = np.zeros(1000), np.arange(5)
            many = [np.ones(n) for n in range(1, 300)]
        assert not zeros.any()
        zeros[:] = 1
        grown.resize(100_000, refcheck=False)
        assert grown[:6].tolist() == [0, 1, 2, 3, 4, 0]
        for array in (zeros, grown, *many):
            nb.as_tensor(array, device="cuda_host", alignment=4096, copy=False)
        del zeros, grown, many, array
        nb.drain()


@pytest.mark.parametrize("pinned", [False, True])
def test_copy_into_both_ways(pinned):
    tensor = nb.as_tensor(np.zeros(A.shape, "f4"), device=GPU)
    host = nb.empty(A.shape, "f4", pinned=pinned)
    host[:] = A
    nb.copy_into(tensor, host)
    host[:] = -1
    other = nb.as_tensor(host, device=GPU)
    nb.copy_into(other, tensor)
    nb.copy_into(host, other)
    assert same(host, A)
    strided = np.zeros((4, 3, 4), ">f8")[::2]
    nb.copy_into(strided, tensor)
    assert (strided == A).all()


def test_an_overflow_leaves_the_destination():
    wide = np.ones(3_000_000, "i8")
    wide[-1] = 1 << 40
    host = np.zeros(len(wide), "i4")
    tensor = nb.as_tensor(host, device=GPU)
    for to, source in ((tensor, wide), (host, nb.as_tensor(wide, device=GPU))):
        with pytest.raises(OverflowError, match=r"776 at index \(2999999,\).* int32"):
            nb.copy_into(to, source)
        assert not nb.to_numpy(to).any()


def test_a_copy_on_the_gpu_keeps_its_layout():
    view = A.transpose(1, 0, 2)
    copy = nb.as_tensor(view_on_gpu(A, view), copy=True)
    assert (copy.device, copy.strides) == (GPU, view.strides)
    assert same(copy.numpy(), view)


@two_gpus
def test_a_second_gpu(stream):
    with cu.device(1):
        theirs = cu.Stream()
    there = nb.as_tensor(A, device="cuda:1", stream=theirs)
    assert there.__dlpack_device__() == (2, 1)
    here = nb.as_tensor(there, device=GPU, stream=stream)
    assert (here.device, here.copy_reason) == (GPU, "device")
    assert same(here.numpy(), A)
    assert same(there.numpy(), A)
    with pytest.raises(ValueError, match="primary context of cuda:1"):
        nb.as_tensor(A, device="cuda:1", stream=stream)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: nb.as_tensor(t, dtype="f8"), BufferError, "cannot cast or reorder"),
        (lambda t: nb.copy_into(t, t), BufferError, "overlap"),
        (lambda t: nb.quantize(t, 1.0), BufferError, "cuda:0"),
        (lambda t: memoryview(t), BufferError, "cuda:0"),
        (lambda t: nb.as_tensor(["a"], device=GPU), TypeError, "not string"),
        (lambda t: nb.as_tensor(A, device="cuda:99"), ValueError, "no device cuda:99"),
        (lambda t: nb.as_tensor(t, device="cuda_managed"), BufferError, "cuda_managed"),
        (lambda t: nb.as_tensor(A, device=GPU, stream="1"), TypeError, "stream"),
        (lambda t: nb.as_tensor(A, device=GPU, stream=-1), ValueError, "stream"),
        (lambda t: t.__dlpack__(stream=0), ValueError, "forbids"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(nb.as_tensor(A, device=GPU))


def test_a_forbidden_copy_has_the_reason_device():
    tensor = nb.as_tensor(A, device=GPU)
    for call in (
        lambda: nb.to_numpy(tensor, copy=False),
        lambda: tensor.numpy(copy=False),
        lambda: tensor.__dlpack__(dl_device=(1, 0), copy=False),
        lambda: nb.as_tensor(A, device=GPU, copy=False),
        lambda: nb.as_tensor(A, device=GPU, writable=True),
    ):
        with pytest.raises(nb.CopyRequiredError) as error:
            call()
        assert error.value.reason == "device"


def test_running_out_of_memory_is_survived():
    huge = np.broadcast_to(np.uint8(0), (2 * cu.get("DeviceTotalMem", 0),))
    with pytest.raises(MemoryError, match="bytes on cuda:0.*OUT_OF_MEMORY"):
        nb.as_tensor(huge, device=GPU)
    assert same(nb.as_tensor(A, device=GPU).numpy(), A)


@pytest.mark.skipif(not cu.IS_DOUBLE, reason="needs a small device")
def test_an_allocation_waits_for_memory_that_was_dropped(stream):
    hogs = [cu.get("MemAlloc", cu.get("DeviceTotalMem", 0) - (3 << 20))]
    array = np.ones(2 << 20, "u1")
    cu.slow(stream)
    for _ in range(3):
        nb.as_tensor(array, device=GPU, stream=stream)
    cu.call("MemFree", *hogs)
    assert same(nb.as_tensor(array, device=GPU).numpy(), array)


def test_views_stay_on_the_device():
    tensor, copies = nb.as_tensor(A, device=GPU), nb.stats().copies
    view = tensor.reshape(6, 4)[::-2, 1:].transpose().view("int32")
    view = view.broadcast_to((2, 3, 3))
    assert (view.device, nb.stats().copies) == (GPU, copies)
    expected = A.reshape(6, 4)[::-2, 1:].T.view("i4")
    assert same(view.numpy(), np.broadcast_to(expected, (2, 3, 3)))
    piece = tensor.reshape(-1).view("uint8").piece(8, "float32", 2)
    assert piece.numpy().tolist() == [2, 3]


def test_blocks_are_carried_and_sliced_but_not_decoded_on_a_gpu():
    data = nb.quantize_blocks(np.ones((3, 32)), "gguf.q8_0").parts["blocks"]
    there = nb.BlockTensor("gguf.q8_0", (3, 32), blocks=nb.as_tensor(data, device=GPU))
    part = there[1:].parts["blocks"]
    assert part.device == GPU
    assert same(part.numpy(), data.numpy()[1:])
    with pytest.raises(BufferError, match="part 'blocks' is on cuda:0"):
        nb.dequantize(there)
