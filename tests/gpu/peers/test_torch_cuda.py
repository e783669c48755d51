"""torch's own allocator, streams and graphs, on a GPU or on the preloaded double.

No test relies on a kernel, because those do nothing on the double.
"""

import contextlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cuda_driver as cu
import gpu_operator
import gpu_probe
import ndbridge as nb
import numpy as np
import pytest
import torch
from producers import VALUES

pytestmark = pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
two_gpus = pytest.mark.skipif(cu.DEVICES < 2, reason="needs two GPUs")
MODES = ["global", "thread_local", "relaxed"]
ZEROS = [0] * 4
STEP = 64 << 20


def pinned(values):
    return torch.tensor(values, dtype=torch.float32).pin_memory()


def on_gpu(values):
    tensor = pinned(values).cuda()
    torch.cuda.synchronize()
    return tensor


def current():
    return cu.Stream(torch.cuda.current_stream().cuda_stream or 1)


def nothing(address, stream):
    return stream


@pytest.fixture(autouse=True)
def idle():
    yield
    torch.cuda.synchronize()
    nb.drain()
    torch.cuda.empty_cache()


@pytest.fixture(params=["default", "side"])
def each_stream(request):
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side" else None):
        yield


@contextlib.contextmanager
def captured(mode="global"):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        yield graph
        time.sleep(0.05)  # For a thread of ndbridge's to do harm.


@pytest.mark.parametrize("mode", MODES)
def test_an_operator_is_captured_and_replayed(mode):
    source = on_gpu(ZEROS)
    with captured(mode) as graph:
        result = gpu_operator.clone(gpu_operator.clone(source))
    for values in (VALUES, VALUES[::-1]):
        source.copy_(pinned(values))
        graph.replay()
        assert result.tolist() == values


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("other", [False, True])
@pytest.mark.parametrize("released", [False, True])
def test_a_borrow_is_captured(mode, other, released, stream):
    source, out = on_gpu(VALUES), on_gpu(ZEROS)
    with captured(mode) as graph:
        on = stream.handle if other else current().handle

        def copy(address, _=None):
            cu.call("MemcpyAsync", out.data_ptr(), address, 16, on)

        (gpu_probe.use if released else gpu_operator.borrow)(source, on, copy)
    assert out.tolist() == ZEROS
    graph.replay()
    assert out.tolist() == VALUES


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "make",
    [
        lambda: nb.as_tensor(VALUES, device="cuda"),
        lambda: nb.as_tensor(VALUES, device="cuda", stream="current"),
        lambda: nb.as_tensor(on_gpu(VALUES)),
        lambda: nb.as_tensor(on_gpu(VALUES), stream="current"),
        lambda: torch.from_dlpack(nb.as_tensor(VALUES, device="cuda")),
        lambda: gpu_probe.relay(on_gpu(VALUES), 1, nb.as_tensor(0)),
        lambda: nb.empty(9, "f4", pinned=True),
        lambda: nb.empty(300 << 20, "u1", pinned=True),
        lambda: nb.pin(np.ones(1 << 16)),
    ],
)
def test_a_drop_leaves_a_capture_alone(mode, make):
    source, held = on_gpu(VALUES), make()
    nb.drain()
    with captured(mode) as graph:
        del held
        result = gpu_operator.clone(source)
    graph.replay()
    assert result.tolist() == VALUES


def test_a_drop_leaves_a_capture_alone_without_torchs_capture_stream():
    script = f"""
import sys, time
sys.path[:] = {sys.path!r}
import ndbridge as nb, torch
del torch.cuda.graph.default_capture_stream
source = torch.tensor([1.0, 2.0]).pin_memory().cuda()
result, held = torch.empty_like(source), nb.as_tensor([0.0], device="cuda")
torch.cuda.synchronize()
nb.drain()
live, graph = nb.stats().live, torch.cuda.CUDAGraph()
with torch.cuda.stream(torch.cuda.Stream()):
    graph.capture_begin()
    del held
    time.sleep(0.05)  # For a thread of ndbridge's to do harm.
    result.copy_(source)
    graph.capture_end()
graph.replay()
nb.drain()
assert result.tolist() == [1, 2] and nb.stats().live < live
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize("mode", MODES)
def test_a_loader_thread_leaves_a_capture_alone(mode):
    source, held = on_gpu(VALUES), [nb.as_tensor(VALUES, device="cuda")]

    def load():
        held.clear()
        return [nb.empty(4321, "f4", pinned=True).size for _ in range(3)]

    nb.drain()
    with ThreadPoolExecutor(1) as loader, captured(mode) as graph:
        assert loader.submit(load).result() == [4321] * 3
        result = gpu_operator.clone(source)
    graph.replay()
    assert result.tolist() == VALUES


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rule", ["current", None])
def test_an_old_weight_is_handed_over_in_a_capture(mode, rule):
    weight = nb.as_tensor(np.float32(VALUES), device="cuda", stream=rule)
    with captured(mode) as graph:
        result = gpu_operator.clone(torch.from_dlpack(weight))
    graph.replay()
    assert result.tolist() == VALUES


@pytest.mark.parametrize("busy", ["torchs", "another"])
@pytest.mark.parametrize(
    "step",
    [
        lambda x, stream: gpu_operator.borrow(x, 0, nothing),
        lambda x, stream: gpu_operator.take(x, stream.handle, nothing),
        lambda x, stream: gpu_probe.use(x, 0),
        lambda x, stream: nb.as_tensor(x, stream="current"),
    ],
)
def test_torchs_peak_memory_is_its_own(each_stream, stream, busy, step):
    def peak(step):
        torch.cuda.reset_peak_memory_stats()
        for _ in range(40):
            step(torch.empty(STEP, dtype=torch.uint8, device="cuda"), stream)
        return torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()

    alone = peak(lambda *_: None)
    with cu.Gate(current() if busy == "torchs" else stream):
        assert peak(step) == alone


def test_a_result_comes_from_torchs_allocator(each_stream):
    source = on_gpu(VALUES)
    before = torch.cuda.memory_allocated()
    result = gpu_operator.clone(source)
    assert torch.cuda.memory_allocated() > before
    assert (result.device, result.tolist()) == (source.device, VALUES)
    del result
    assert torch.cuda.memory_allocated() == before


def test_torch_reads_a_released_runtimes_result(each_stream, stream):
    cu.slow(stream)
    result = gpu_probe.compute(
        torch.empty(0), stream.handle, lambda address: stream.write(address, VALUES)
    )
    assert result.tolist() == VALUES


def released_use(tensor, stream, kernel):
    gpu_probe.use(tensor, stream, lambda address: kernel(address, stream))


@pytest.mark.parametrize("use", [gpu_operator.borrow, gpu_operator.take, released_use])
def test_torchs_stream_waits_for_ours(each_stream, stream, use):
    tensor, zeros, reads = on_gpu(ZEROS), pinned(ZEROS), []
    cu.slow(stream)
    use(tensor, stream.handle, lambda address, _: stream.write(address, VALUES))
    assert tensor.tolist() == VALUES
    cu.slow(stream)
    use(tensor, stream.handle, lambda at, _: reads.append(stream.read(at, 4)))
    tensor.copy_(zeros, non_blocking=True)
    assert reads[0]() == VALUES


def test_all_defaults_inside_a_side_stream():
    tensor, source = on_gpu(ZEROS), np.float32(VALUES)
    with torch.cuda.stream(torch.cuda.Stream()):
        cu.slow(cu.Stream(1))
        gpu_probe.use(tensor, 1, lambda at: cu.Stream(1).write(at, VALUES))
        assert tensor.tolist() == VALUES
        cu.slow(current())
        tensor.copy_(pinned(ZEROS), non_blocking=True)
        assert nb.to_numpy(tensor).tolist() == ZEROS
        cu.slow(current())
        tensor.copy_(pinned(ZEROS), non_blocking=True)
        nb.copy_into(tensor, source)
        assert tensor.tolist() == VALUES


def test_current_is_torchs_stream_without_a_producer():
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = nb.empty(4, "f4", device="cuda", stream="current")
        assert gpu_operator.borrow(tensor, 0, nothing) == current().handle


@two_gpus
def test_a_pinned_array_is_held_for_torchs_upload_to_another_gpu():
    array = nb.empty(54_321, "f4", pinned=True)
    array[:] = 7
    there = torch.empty(len(array), device="cuda:1")
    with cu.device(1):
        cu.slow(cu.Stream(1))
    there.copy_(torch.from_numpy(array), non_blocking=True)
    del array
    for _ in range(5):
        nb.empty(54_321, "f4", pinned=True)[:] = 0
        time.sleep(0.01)
    assert set(there.tolist()) == {7}


@two_gpus
def test_cuda_is_torchs_current_device():
    with torch.cuda.device(1):
        torch.empty(1, device="cuda")
        for device in ("cuda", torch.device("cuda")):
            assert nb.as_tensor(VALUES, device=device).device == "cuda:1"
        assert gpu_operator.clone(on_gpu(VALUES)).device == torch.device("cuda:1")


@pytest.mark.parametrize("kind", [torch.cuda.Stream, lambda: torch.Stream("cuda")])
def test_torchs_devices_and_streams_are_accepted(kind):
    theirs = kind()
    handle = cu.Stream(theirs.native_handle)
    with cu.Gate(handle):
        tensor = nb.as_tensor(
            np.float32(VALUES), device=torch.device("cuda:0"), stream=theirs
        )
        values = handle.read(tensor.data_ptr, 4)
    assert values() == VALUES
    assert nb.as_tensor(tensor, device=torch.device("cpu")).device == "cpu"


def test_torch_takes_our_pinned_tensor():
    ours = nb.as_tensor(np.float32(VALUES), device="cuda_host")
    theirs = torch.from_dlpack(ours)
    assert (theirs.data_ptr(), theirs.is_pinned()) == (ours.data_ptr, True)


def test_slices_of_torchs_tensors_are_copied():
    base = np.arange(48, dtype="f4").reshape(4, 3, 4)
    cache = torch.from_numpy(base.copy()).cuda()
    base[:, :2] = host = -base[:, :2]
    nb.copy_into(cache[:, :2], host)
    assert cache.tolist() == base.tolist()
    dense = torch.from_dlpack(nb.as_tensor(cache[:, 1:], order="C", stream="current"))
    assert (dense.is_contiguous(), dense.tolist()) == (True, base[:, 1:].tolist())


@pytest.mark.skipif(not cu.IS_DOUBLE, reason="the double counts them")
def test_driver_calls_with_torch(each_stream, stream):
    tensor, array = on_gpu(VALUES), np.ones(1024, "u1")
    assert cu.calls_in(lambda: gpu_operator.borrow(tensor, 0, nothing)) == []
    assert cu.calls_in(lambda: gpu_operator.clone(tensor)) == ["MemcpyAsync"]
    calls = cu.calls_in(lambda: gpu_operator.borrow(tensor, stream.handle, nothing))
    assert len(calls) <= 4, calls
    calls = cu.calls_in(
        lambda: nb.as_tensor(array, device="cuda:0", stream="current"), 64
    )
    assert len(calls) <= 8 * 64, calls


@pytest.mark.parametrize("mode", MODES)
def test_our_own_result_outlives_torchs_capture(mode):
    source = on_gpu(ZEROS)
    with captured(mode) as graph:
        result = nb.as_tensor(
            nb.as_tensor(source, copy=True, stream="current"),
            copy=True,
            stream="current",
        )
    for values in (VALUES, VALUES[::-1]):
        source.copy_(pinned(values))
        graph.replay()
        torch.cuda.synchronize()
        assert result.numpy().tolist() == values
