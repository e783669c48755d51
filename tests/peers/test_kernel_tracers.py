"""Kernels and imports under the frameworks' tracers, which cannot see them."""

import kernel_probe as kernels
import ndbridge as nb
import numpy as np
import pytest
from frameworks import jax, tf, torch
from support import run_python
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

pytestmark = pytest.mark.filterwarnings(
    r"ignore:.*torch\.jit.*:DeprecationWarning", r"ignore:.*torch\.jit.*:FutureWarning"
)

# Each doubles a tensor, through another way into the library.
each_way = pytest.mark.parametrize(
    "double",
    [
        lambda x: kernels.add(x, x),
        lambda x: kernels.add(x, [0.0]) * 2,
        lambda x: x * 0 + kernels.add([x], 0).tolist()[0][0] * 2,
        lambda x: x * 0 + nb.to_numpy(x).tolist()[0] * 2,
    ],
    ids=["plain call", "full call", "in a list", "import"],
)


def jit_trace(function, x):
    # The newest torch no longer offers it publicly.
    return torch.jit._trace.trace(function, x, check_trace=False)


GRAPHS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "symbolic": lambda function, x: make_fx(function, tracing_mode="symbolic")(x),
    "jit": jit_trace,
}
each_graph = pytest.mark.parametrize("trace", GRAPHS.values(), ids=GRAPHS)


@torch.library.custom_op("ndbridge_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return kernels.add(x, x)


twice.register_fake(torch.empty_like)


@each_way
@each_graph
def test_a_graph_gets_no_constant(trace, double):
    with pytest.raises(BufferError, match=r"traces a graph.*custom_op"):
        trace(double, torch.ones(1))
    assert double(torch.ones(1)).item() == 2


@each_graph
def test_a_custom_op_is_traced(trace):
    graph = trace(lambda x: twice(x), torch.ones(1))
    assert graph(torch.full([1], 4.0)).item() == 8


def test_a_dispatch_mode_misses_no_kernel():
    x = torch.ones(1)
    with FlopCounterMode(display=False):
        with pytest.raises(BufferError, match="TorchDispatchMode"):
            kernels.add(x, x)
        assert twice(x).item() == 2
        assert nb.to_numpy(x).tolist() == [1]


@each_way
def test_a_tangent_is_not_lost(double):
    x = torch.ones(1)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.clone())
        with pytest.raises(BufferError, match=r"tangent.*detach"):
            double(dual)
        assert double(dual.detach()).item() == double(x).item() == 2
        with pytest.raises(BufferError, match=r"'out'.*tangent"):
            kernels.add(np.ones(1, "f4"), 1, dual)


def test_an_autograd_function_supplies_the_tangent():
    class Twice(torch.autograd.Function):
        forward = jvp = staticmethod(lambda context, x: kernels.add(x, x))

    with forward_ad.dual_level():
        y = Twice.apply(forward_ad.make_dual(torch.ones(1), torch.full([1], 3.0)))
        assert [part.item() for part in forward_ad.unpack_dual(y)] == [2, 6]


@each_way
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.grad(lambda x: f(x).sum()),
        lambda f: lambda x: torch.func.vmap(f)(x[None]),
        torch.func.jacfwd,
        torch.func.functionalize,
    ],
)
def test_torchs_transforms_are_refused(transform, double):
    with pytest.raises(BufferError):
        transform(double)(torch.ones(1))


@each_way
def test_what_records_nothing_is_no_obstacle(double):
    x = torch.ones(1)
    for context in torch.device("cpu"), torch.inference_mode(), torch.autocast("cpu"):
        with context:
            assert double(x).item() == 2
    assert torch.func.grad(lambda w: (w * double(x)).sum())(x).item() == 2


def test_torch_compile_runs_a_kernel_between_its_graphs():
    compiled = torch.compile(lambda x: kernels.add(x + 1, x) * 2, backend="aot_eager")
    with pytest.warns(UserWarning, match="Dynamo"):
        assert [compiled(torch.full([1], x)).item() for x in (1.0, 2.0)] == [6, 10]


def test_tracers_show_without_torchs_dispatch_keys():
    script = """
import kernel_probe, torch
del torch._C._parse_dispatch_key
x = torch.ones(1)
print(kernel_probe.add(x, x).item())
try:
    torch.jit._trace.trace(lambda x: kernel_probe.add(x, x), x)
except BufferError as error:
    print(error)
"""
    output = run_python("-W", "ignore", "-c", script)
    assert output.startswith("2.0\nargument 'a': cannot share a torch tensor while")


def test_imports_stay_safe_without_torchs_private_functions():
    script = """
import kernel_probe, ndbridge as nb, torch
from torch.fx.experimental.proxy_tensor import make_fx
names = "_increment_version", "_len_torch_dispatch_stack"
hidden = {name: vars(torch._C).pop(name) for name in names}
x = torch.ones(1)
nb.as_tensor(x)  # It looks for them only once.
vars(torch._C).update(hidden)
nb.copy_into(x, [2.0])
print(x.item(), x._version > 0)
for call in make_fx(lambda x: nb.as_tensor(x)), lambda x: kernel_probe.add(x, x):
    try:
        call(x)
    except BufferError as error:
        print(error)
"""
    written, traced, kernel = run_python("-W", "ignore", "-c", script).splitlines()
    assert written == "2.0 True"
    assert "traces a graph" in traced
    assert "cannot say whether a TorchDispatchMode" in kernel


@each_way
def test_jaxs_transforms_are_refused(double):
    for transform in jax.jit, jax.jacfwd, jax.jacrev:
        with pytest.raises((TypeError, AttributeError), match=r"(?i)trace"):
            transform(double)(jax.numpy.ones(1))


@each_way
def test_tensorflows_gradients_are_not_lost(double):
    x, variable = tf.ones(1), tf.Variable([1.0])
    with tf.GradientTape() as tape:
        assert double(x).numpy() == 2
        tape.watch(x)
        for watched in x, x * 1, variable:
            with pytest.raises(BufferError, match=r"GradientTape.*stop_gradient"):
                double(watched)
            assert double(tf.stop_gradient(watched)).numpy() == 2
        with tape.stop_recording():
            assert double(x).numpy() == 2
    with (
        tf.autodiff.ForwardAccumulator(x, tf.ones(1)),
        pytest.raises(BufferError, match="ForwardAccumulator"),
    ):
        double(x)
    assert double(x).numpy() == double(variable).numpy() == 2


def test_a_custom_gradient_supplies_tensorflows():
    @tf.custom_gradient
    def double(x):
        return kernels.add(x, x), lambda dy: kernels.add(dy, dy)

    x = tf.Variable([3.0])
    with tf.GradientTape() as tape:
        y = double(x * x)
    assert (y.numpy(), tape.gradient(y, x).numpy()) == (18, 12)


def test_a_tape_is_refused_without_tensorflows_private_names(monkeypatch):
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.ops import custom_gradient

    x = tf.ones(1)
    monkeypatch.delattr(custom_gradient, "_eager_mode_decorator")
    with tf.GradientTape() as tape:
        tape.watch(x)
        with pytest.raises(BufferError, match="GradientTape"):
            nb.as_tensor(x)
    monkeypatch.delattr(pywrap_tfe, "TFE_Py_TapeSetPossibleGradientTypes")
    with pytest.raises(BufferError, match="cannot say"):
        nb.as_tensor(x)


def test_a_dataset_may_call_a_kernel():
    def in_graph(x):
        return tf.py_function(lambda x: kernels.add(x, x), [x], tf.float32)

    doubled = tf.data.Dataset.from_tensors([1.0]).map(in_graph)
    assert [x.numpy() for x in doubled] == [2]
