"""Operators on torch's CUDA tensors, on a GPU or on the preloaded double.

torch's own kernels do nothing on the double, so values that need one of them are
checked only on a GPU.
"""

import ctypes
import functools
from concurrent.futures import ThreadPoolExecutor

import cuda_driver as cu
import gpu_operator_cuda as operators
import pytest
import torch
from producers import VALUES
from torch._subclasses import FakeTensorMode

COPY = ctypes.cast(cu.function("MemcpyAsync"), ctypes.c_void_p).value
first = functools.partial(operators.first, copy=COPY)
ZEROS = [0] * 4


def pinned(values):
    return torch.tensor(values, dtype=torch.float32).pin_memory()


def on_gpu(values, device=0):
    tensor = pinned(values).cuda(device)
    torch.cuda.synchronize(device)
    return tensor


@pytest.fixture(autouse=True)
def idle():
    yield
    torch.cuda.synchronize()


@pytest.fixture
def spy():
    """A function to copy with, and the arguments and the device of each call."""
    calls = []

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 4)
    def copy(*arguments):
        calls.append((*arguments, cu.get("CtxGetDevice")))
        cu.call("MemcpyAsync", *arguments)
        return 0

    yield ctypes.cast(copy, ctypes.c_void_p).value, calls
    del copy  # It had to live until here.


@pytest.mark.parametrize("side", [False, True])
def test_the_function_gets_addresses_and_the_current_stream(side, spy):
    (copy, calls), x = spy, on_gpu(VALUES)
    with torch.cuda.stream(torch.cuda.Stream() if side else None):
        first(x, x)  # A first allocation may wait.
        handle = torch.cuda.current_stream().cuda_stream or 1
        with cu.Gate(cu.Stream(handle)):
            result = operators.first(x, x, copy)
        assert result.tolist() == VALUES
    assert calls == [(result.data_ptr(), x.data_ptr(), 16, handle, 0)]


@pytest.mark.skipif(cu.DEVICES < 2, reason="needs two GPUs")
def test_the_tensors_device_is_current_during_the_call(spy):
    (copy, calls), x = spy, on_gpu(VALUES, 1)
    result = operators.first(x, x, copy)
    assert (result.device, result.tolist()) == (x.device, VALUES)
    assert (calls[0][-1], torch.cuda.current_device()) == (1, 0)
    with pytest.raises(ValueError, match="'b': it is on cuda:0, but 'a' is on cuda:1"):
        first(x, on_gpu(VALUES))


def test_a_new_thread_has_a_context():
    x = on_gpu(VALUES)
    first(x, x)  # The next result needs no call of the driver for its memory.
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(first, x, x).result().tolist() == VALUES


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_a_graph_captures_the_function_and_its_gradient(mode):
    x, w, slope = on_gpu(ZEROS).requires_grad_(), on_gpu(ZEROS), on_gpu(ZEROS)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        result = first(first(x, w), w)
        [gradient] = torch.autograd.grad(result, x, slope)
    for values in (VALUES, VALUES[::-1]):
        x.detach().copy_(pinned(values))
        slope.copy_(pinned(values[::-1]))
        graph.replay()
        assert (result.tolist(), gradient.tolist()) == (values, values[::-1])


def test_torch_makes_inputs_dense_and_sums(spy):
    copy, calls = spy
    x = on_gpu([[1, 2, 3], [4, 5, 6]]).T.requires_grad_()
    w = on_gpu([0, 0]).double().requires_grad_()
    result = operators.first(x, w, copy)
    dx, dw = torch.autograd.grad(result, (x, w), x.detach())
    total = operators.total(w, x, copy)
    assert [size for _, _, size, _, _ in calls] == [24] * 4
    assert x.data_ptr() not in [source for _, source, _, _, _ in calls]
    assert (dx.shape, dw.shape, dw.dtype, total.shape) == ((3, 2), (2,), w.dtype, (2,))
    if not cu.IS_DOUBLE:
        assert result.tolist() == dx.tolist() == x.tolist()
        assert dw.tolist() == operators.total(x, w, COPY).tolist() == [6, 15]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_compiled_function_and_its_gradient():
    x, slope = on_gpu(VALUES).requires_grad_(), on_gpu(VALUES[::-1])
    run = torch.compile(lambda x: first(x, slope), fullgraph=True, backend="aot_eager")
    result = run(x)
    [gradient] = torch.autograd.grad(result, x, slope)
    assert (result.tolist(), gradient.tolist()) == (VALUES, VALUES[::-1])


@pytest.mark.parametrize(
    ("op", "device", "text"),
    [
        (
            operators.no_cuda,
            "cuda:0",
            "argument 'a': it is on cuda:0, and the operator gpu_operator_cuda.no_cuda "
            "runs only on the CPU",
        ),
        (operators.first, "cpu", "argument 'b': it is on cpu, but 'a' is on cuda:0"),
    ],
)
def test_a_device_is_refused_by_name(op, device, text):
    for context in (torch.no_grad(), FakeTensorMode()):
        with context:
            a, b = torch.empty(4, device="cuda:0"), torch.empty(4, device=device)
            with pytest.raises(ValueError, match=f"^{text}$"):
                op(a, b, COPY)


def test_other_errors():
    x = on_gpu(VALUES).requires_grad_()
    result = operators.no_cuda_vjp(x, x, COPY)
    with pytest.raises(ValueError, match="no_cuda_vjp.vjp runs only on the CPU"):
        result.backward(x.detach())
    with pytest.raises(ValueError, match="there is no function to copy with"):
        operators.first(x, x, 0)
    with pytest.raises(TypeError, match="'b': .* from torch.int64 to torch.int32"):
        operators.with_ids(x, torch.empty(4, dtype=torch.int64, device="cuda"), COPY)
    shrunk = on_gpu(VALUES)
    shrunk.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="out of bounds for storage"):
        first(x, shrunk)
