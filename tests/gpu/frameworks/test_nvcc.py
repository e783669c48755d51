"""An operator that nvcc compiles. Its kernels need a real GPU."""

import importlib.util
import subprocess
import sysconfig
from pathlib import Path

import cuda_driver as cu
import ndbridge as nb
import pytest
import torch

pytestmark = pytest.mark.filterwarnings("default")
on_a_gpu = pytest.mark.skipif(cu.IS_DOUBLE, reason="kernels need a real GPU")


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    built = tmp_path_factory.mktemp("nvcc") / "gated.so"
    options = [
        "-O2",
        "-std=c++17",
        "-shared",
        "-Xcompiler",
        "-fPIC",
        "-Werror",
        "all-warnings",
    ]
    folders = f"-I{nb.get_include()}", f"-I{sysconfig.get_path('include')}"
    source = Path(__file__).with_name("gated.cu")
    command = ["nvcc", *options, *folders, source, "-o", built]
    subprocess.run(command, check=True, timeout=200)
    spec = importlib.util.spec_from_file_location("gated", built)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.gated


def reference(x, a):
    return x * torch.sigmoid(a * x)


def agrees(function, dtype, device):
    """On a transposed input, and a broadcast one whose gradient is a sum."""
    torch.manual_seed(0)
    x = torch.randn(300, 70).to(device, dtype).T.requires_grad_()
    a = torch.rand(300).to(device, dtype).requires_grad_()
    out = function(x, a)
    ours = out, *torch.autograd.grad(out.sum(), (x, a))
    assert all(one.dtype == dtype and one.device == x.device for one in ours)
    x, a = (one.detach().double().requires_grad_() for one in (x, a))
    out = reference(x, a)
    exact = out, *torch.autograd.grad(out.sum(), (x, a))
    tolerance = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(
        ours, exact, rtol=tolerance, atol=tolerance, check_dtype=False
    )


def test_it_compiles_without_warnings_and_runs_on_the_cpu(gated):
    agrees(gated, torch.float32, "cpu")


@on_a_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_values_and_gradients(gated, dtype):
    with torch.cuda.stream(torch.cuda.Stream()):
        agrees(gated, dtype, "cuda")


@on_a_gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_trains(gated, mode):
    x = torch.linspace(-3, 3, 4096, device="cuda").reshape(-1, 4)
    wanted = torch.tensor([0.5, 1, 1.5, 2], device="cuda")
    a = torch.ones(4, device="cuda", requires_grad=True)
    target = reference(x, wanted)
    loss = torch.compile(
        lambda a: (gated(x, a) - target).square().mean(), fullgraph=True, mode=mode
    )
    optimizer = torch.optim.Adam([a], lr=0.05)
    for _ in range(300):
        optimizer.zero_grad()
        loss(a).backward()
        optimizer.step()
    torch.testing.assert_close(a.detach(), wanted, rtol=0, atol=0.01)


@on_a_gpu
def test_a_graph_replays_it_on_new_values(gated):
    x, a = torch.zeros(1000, device="cuda"), torch.tensor(2.0, device="cuda")
    gated(x, a)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = gated(x, a)
    for value in (1, -2):
        x.fill_(value)
        graph.replay()
        torch.testing.assert_close(out, reference(x, a))


@on_a_gpu
def test_vmap_autocast_and_no_elements(gated):
    x, a = torch.randn(5, 7, device="cuda"), torch.rand(7, device="cuda")
    torch.testing.assert_close(torch.vmap(gated, (0, None))(x, a), reference(x, a))
    with torch.autocast("cuda", torch.bfloat16):
        mixed = gated(x.bfloat16(), a)
    torch.testing.assert_close(mixed, reference(x.bfloat16(), a))
    assert gated(x[:0], a).shape == (0, 7)


@on_a_gpu
def test_the_functions_error_is_raised(gated):
    x = torch.ones(3, device="cuda", dtype=torch.float64)
    with pytest.raises(TypeError, match="no kernel for float64"):
        gated(x, x)
