"""Operators in torch: eager, differentiated, mapped, traced and compiled."""

import functools
import gc
import itertools
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import operator_probe as probe
import pytest
import torch
import torch._inductor.config
import torch.autograd.forward_ad as forward_ad
from ndbridge import _core
from ndbridge._operators import torch_autograd, torch_library
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch._subclasses import FakeTensorMode
from torch.func import grad, jacrev, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

# torch's compilers use parts of torch that it has deprecated.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:torch", "ignore::FutureWarning"
)
F64 = torch.float64
product = probe.multiply_no_vjp.with_vjp(lambda a, b, g: (g * b, g * a))


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def rand(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape, dtype=dtype).requires_grad_(grad)


def rms(x, w, eps=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * w


def gradients(function, *inputs):
    """The result, and the gradients of a weighted sum of it."""
    leaves = [one.detach().requires_grad_(one.is_floating_point()) for one in inputs]
    result = function(*leaves)
    weights = torch.arange(result.numel()).reshape(result.shape).cos().to(result.dtype)
    needed = [one for one in leaves if one.requires_grad]
    return result, *torch.autograd.grad(result, needed, weights)


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def message_of(function, *args, **kwargs):
    with pytest.raises((TypeError, ValueError, BufferError, OverflowError)) as caught:
        function(*args, **kwargs)
    return str(caught.value)


class Dispatched(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append(op)
        return op(*args, **kwargs or {})


class Norm(torch.nn.Module):
    def __init__(self, op=probe.rms_norm):
        super().__init__()
        self.op, self.w = op, torch.nn.Parameter(torch.tensor([1.0, -2.0, 3.0]))

    def forward(self, x):
        return self.op(x, self.w)


def calls():
    ids, wide = torch.tensor([2, 0, 2]), rand(3, 4, dtype=F64)
    return [
        (probe.rms_norm, (rand(2, 3), rand(3)), {"eps": 0.5}),
        (probe.rms_norm, (rand(0, 3), [1, 2, 3]), {}),
        (probe.rms_norm, (wide.T, np.arange(3, dtype="f4")[::-1]), {}),
        (probe.multiply, (rand(2, 1, 3), rand(4, 1, dtype=F64)), {}),
        (probe.multiply, (rand(3, dtype=torch.bfloat16), 0.1), {}),
        (probe.multiply, (rand(3, dtype=torch.half), rand(dtype=F64)), {}),
        (probe.multiply, (2, ids), {}),
        (probe.multiply, (rand(), rand()), {}),
        (probe.multiply_integers, (ids, 3), {}),
        (probe.multiply_complex, (rand(3, dtype=torch.cfloat), 2j), {}),
        (probe.summarize, (wide[:, ::2],), {}),
        (probe.take, (rand(3), ids), {}),
        (probe.total, (rand(2, 4, 3),), {}),
        (probe.histogram, (ids,), {"bins": 3}),
        (probe.affine, (2, rand(3), -3), {"negate": True}),
        (probe.add_columns, (rand(2, 3), rand(2, 3)), {}),
    ]


def specs(result):
    outputs = result if isinstance(result, tuple) else (result,)
    return [(one.shape, one.dtype, one.stride()) for one in outputs]


@pytest.mark.parametrize("index", range(len(calls())))
def test_the_dispatcher_and_its_fake_rule_agree_with_a_kernel(index):
    op, args, scalars = calls()[index]
    inputs, all_scalars, _ = op._bind(*args, **scalars)
    direct = op._run(inputs, all_scalars)
    assert_close(op(*args, **scalars), direct, rtol=0, atol=0)
    with Dispatched() as mode:
        seen = op(*args, **scalars)
    assert torch_library.ops_of(op).public in mode.seen
    assert_close(seen, direct, rtol=0, atol=0)
    with FakeTensorMode() as fake:
        fakes = [fake.from_tensor(x) if torch.is_tensor(x) else x for x in args]
        assert specs(op(*fakes, **scalars)) == specs(seen)
    metas = [x.to("meta") if torch.is_tensor(x) else x for x in args]
    assert specs(op(*metas, **scalars)) == specs(seen)


@pytest.mark.parametrize("rows", [2, 20_000])
def test_plain_tensors_never_reach_python(rows):
    x, w, entered = rand(rows, 3), torch.nn.Parameter(rand(3)), []
    probe.rms_norm(x, w)
    with torch.no_grad():
        sys.setprofile(lambda frame, event, _: entered.append(event))
        result = probe.rms_norm(x, w)
        sys.setprofile(None)
    assert "call" not in entered
    assert_close(result, rms(x, w))


def test_a_call_of_small_arrays_can_be_large():
    args = rand(400, 1), rand(400)
    ours, theirs = gradients(probe.multiply, *args), gradients(torch.mul, *args)
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_tensor_among_the_arguments_makes_the_result_a_tensor():
    assert_close(probe.multiply(np.float32([2]), torch.ones(1)), torch.tensor([2.0]))
    out = np.zeros(1, "f4")
    assert probe.multiply(torch.ones(1), 3, out=out) is out
    assert out[0] == 3


@pytest.mark.parametrize("tracked", [False, True])
def test_lazy_tensors_give_their_values(tracked):
    z = rand(3, dtype=torch.cdouble, grad=tracked)
    assert_close(probe.multiply_complex(z.conj(), z), z.conj() * z)
    assert z.conj().imag.is_neg()
    assert_close(probe.multiply(z.conj().imag, z.real), -z.imag * z.real)
    zeros = torch._efficientzerotensor(3, dtype=F64)
    assert probe.multiply(zeros, z.real).tolist() == [0, 0, 0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_that_are_not_dense_are_refused():
    x = rand(2, 3)
    for odd, why in [
        (x.to_sparse(), "has the layout torch.sparse_coo"),
        (x.to_sparse().requires_grad_(), "has the layout torch.sparse_coo"),
        (torch.nested.nested_tensor([x, x]), "is nested"),
    ]:
        assert message_of(probe.multiply, x, odd).startswith(f"argument 'b': it {why}")
    shrunk = rand(2, 3)
    shrunk.untyped_storage().resize_(4)
    with pytest.raises(RuntimeError, match="'b': it lies outside its storage"):
        probe.multiply(x, shrunk)


def test_large_calls_use_torchs_threads():
    x, before = torch.zeros(1 << 20), torch.get_num_threads()
    public = torch_library.ops_of(probe.piece_size).public
    try:
        for threads, run in itertools.product([1, 2], [probe.piece_size, public]):
            torch.set_num_threads(threads)
            sizes = run(x)
            assert sizes.min() > 0
            assert (sizes.max() < len(x)) == (threads > 1)
    finally:
        torch.set_num_threads(before)


def test_an_error_in_the_function_is_raised_and_leaks_nothing():
    x = -torch.ones(3)
    public = torch_library.ops_of(probe.root).public
    with pytest.raises(ValueError, match="a negative number has no root"):
        probe.root(x)
    for throws, text in [(False, "has no root"), (True, "thrown at a negative")]:
        with pytest.raises(RuntimeError, match=text):
            public(x, throws)
    assert x._use_count() == 1
    with pytest.raises(RuntimeError, match="has no root"):
        compiled(lambda x: probe.root(x))(x)
    with Dispatched(), pytest.raises(RuntimeError, match="argument 'ids'"):
        probe.take(x, torch.tensor([1 << 32]))


def test_a_wrong_id_is_refused():
    x = rand(3)
    # The second has as many arguments, but two of them are tensors.
    for wrong in (0, probe.multiply._id, probe.rms_norm._id, probe.summarize._id):
        with pytest.raises(RuntimeError, match="no operator with these arguments"):
            torch_library.ops_of(probe.root).bare(x, True, wrong)
    assert x._use_count() == 1
    with pytest.raises(RuntimeError, match="'shift'"):
        torch_library.ops_of(probe.affine).bare(x, 1.0, 1000, False)


# ---- Gradients.


def differentiable_calls():
    leaf = functools.partial(rand, dtype=F64, grad=True)
    complex_leaf = functools.partial(rand, dtype=torch.cdouble, grad=True)
    return [
        (probe.rms_norm, (leaf(2, 2, 3), leaf(3))),
        (probe.multiply, (leaf(2, 1, 3), leaf(2, 1))),
        (probe.multiply, (leaf(2), 3.0)),
        (product, (leaf(2, 1, 3), leaf(2, 1))),
        (product, (leaf(), torch.arange(3))),
        (probe.multiply_complex, (complex_leaf(2), complex_leaf(2, 1))),
        (probe.multiply_complex, (complex_leaf(2), leaf(2))),
        (lambda x: probe.summarize(x)[::2], (leaf(2, 3),)),
        (probe.take, (leaf(4), torch.tensor([3, 0, 3]))),
        (probe.total, (leaf(2, 3),)),
    ]


@pytest.mark.parametrize("index", range(len(differentiable_calls())))
def test_gradcheck(index):
    op, args = differentiable_calls()[index]
    assert torch.autograd.gradcheck(op, args, check_batched_grad=True)


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_opcheck():
    x, w = rand(2, 3, grad=True), rand(3, grad=True)
    for op, args in [(probe.rms_norm, (x, w, 0.1)), (probe.summarize, (x,))]:
        report = torch.library.opcheck(torch_library.ops_of(op).public, args)
        assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("op", [probe.multiply, product])
def test_gradients_have_their_inputs_dtypes(op):
    args = rand(600, 3, dtype=torch.bfloat16), rand(3), rand(dtype=F64)
    for pair in itertools.combinations(args[::-1], 2):
        ours, theirs = gradients(op, *pair), gradients(torch.mul, *pair)
        assert_close(ours, theirs, rtol=0.02, atol=0.1)


def test_a_derivative_that_was_not_given_raises():
    x, w = rand(2, 3, grad=True), rand(3)
    missing = functools.partial(pytest.raises, NotImplementedError)
    result = probe.multiply_no_vjp(x, w).sum()
    with missing(match="multiply_no_vjp was given no gradient"):
        result.backward()
    half = probe.multiply.with_vjp(lambda a, b, g: (None, g * a))
    with missing(match="no gradient for 'a'"):
        half(x, w).sum().backward()
    assert_close(grad(lambda w: half(x.detach(), w).sum())(w), x.sum(0))
    with missing(match="no forward-mode derivative"):
        torch.func.jvp(probe.rms_norm, (x, w), (x, w))
    with forward_ad.dual_level():
        assert_close(probe.rms_norm(x, w), rms(x, w))
        with missing(match="no forward-mode derivative"):
            probe.rms_norm(x.detach(), forward_ad.make_dual(w, w))
    [first] = torch.autograd.grad(probe.rms_norm(x, w).sum(), x, create_graph=True)
    with missing(match="rms_norm was given no second derivative"):
        first.sum().backward()
    with missing(match="no second derivative"):
        grad(grad(lambda a: probe.multiply(a, a)))(rand())


def test_a_python_vjp_can_be_differentiated():
    args = rand(2, 3, dtype=F64, grad=True), rand(3, dtype=F64, grad=True)
    assert torch.autograd.gradgradcheck(product, args)


def test_a_wrong_result_of_a_python_vjp_is_named():
    x = rand(3, grad=True)
    for result, why in [(rand(2), "of shape"), (np.ones(3), "not a tensor")]:
        op = probe.root.with_vjp(lambda x, g, throws, result=result: result)
        assert why in message_of(op(x.abs()).sum().backward)


def test_backward_notices_a_changed_input():
    for change in (torch.Tensor.zero_, lambda x: probe.multiply(x, 2, out=x)):
        x, w = rand(3), rand(3, grad=True)
        result = probe.multiply(x, w).sum()
        change(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    x, w = rand(2, 3, grad=True), rand(3, grad=True)
    checkpoint(probe.rms_norm, x, w, use_reentrant=reentrant).sum().backward()
    assert_close((x.grad, w.grad), torch.autograd.grad(rms(x, w).sum(), (x, w)))


def test_inference_mode():
    model = Norm()
    with torch.inference_mode():
        x = rand(2, 3)
        for run in (model, compiled(model), vmap(model)):
            assert run(x).is_inference()
            assert_close(run(x), rms(x, model.w))


@pytest.mark.parametrize("op", [probe.multiply, product])
def test_autocast_leaves_the_promotion_alone(op):
    def step(x, m, w, op=op):
        with torch.autocast("cpu"):
            return op(x @ m, w) + op(x @ m, 2.0)

    args = rand(2, 3), rand(3, 3), rand(3)
    expected = gradients(functools.partial(step, op=torch.mul), *args)
    for run in (step, compiled(step)):
        assert_close(gradients(run, *args), expected, rtol=0.02, atol=0.02)


# ---- Transforms.


def looped(function, axes, args):
    count = next(x.shape[a] for x, a in zip(args, axes, strict=True) if a is not None)
    rows = [
        function(*(x if a is None else x.select(a, i) for x, a in zip(args, axes)))  # noqa: B905
        for i in range(count)
    ]
    if isinstance(rows[0], tuple):
        return tuple(map(torch.stack, zip(*rows, strict=True)))
    return torch.stack(rows)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (probe.multiply, [(2,), (2, 1, 2)]),
        (probe.multiply, [(), (2,)]),
        (product, [(2, 1), (3,)]),
        (probe.rms_norm, [(2, 3), (3,)]),
        (probe.total, [(2, 3)]),
        (probe.summarize, [(2, 3)]),
    ],
)
def test_vmap_over_any_operand(op, shapes):
    def loss(*args):
        result = op(*args)
        return (result[0] * result[2] if op is probe.summarize else result).sin().sum()

    slopes = grad(loss, tuple(range(len(shapes))))
    for axes in itertools.product([None, 0, -1], repeat=len(shapes)):
        if set(axes) == {None}:
            continue
        args = [
            rand(*shape) if axis is None else rand(2, *shape).movedim(0, axis)
            for shape, axis in zip(shapes, axes, strict=True)
        ]
        assert_close(vmap(op, axes)(*args), looped(op, axes, args))
        assert_close(vmap(slopes, axes)(*args), looped(slopes, axes, args))
        assert_close(
            gradients(vmap(loss, axes), *args),
            gradients(lambda *args, axes=axes: looped(loss, axes, args), *args),
        )


def test_vmap_nested_empty_and_of_a_fixed_rank():
    a, b = rand(2, 3), rand(4, 3)
    outer = vmap(vmap(probe.multiply, (None, 0)), (0, None))
    assert_close(outer(a, b), a[:, None] * b)
    assert_close(vmap(probe.add_columns, (0, None))(b[None], b), 2 * b[None])
    assert vmap(probe.multiply)(a[:0], b[:0]).shape == (0, 3)
    result, slope, _ = gradients(vmap(probe.rms_norm, (None, 0)), a, b[:0])
    assert result.shape == (0, 2, 3)
    assert_close(slope, torch.zeros(2, 3))


def test_grad_vjp_and_jacrev():
    x, w = rand(2, 3), rand(3)
    for transform in (
        lambda f: grad(lambda *args: f(*args).sum(), (0, 1))(x, w),
        lambda f: torch.func.vjp(f, x, w)[1](x),
        lambda f: jacrev(f, (0, 1))(x, w),
        lambda f: torch.autograd.functional.jacobian(f, (x, w), vectorize=True),
    ):
        assert_close(transform(probe.rms_norm), transform(rms))


# ---- Modes, subclasses and tracers.


def test_modes_see_the_op_and_its_gradient():
    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    x, w, seen = rand(2, 3), rand(3, grad=True), []
    ops = [torch_library.ops_of(op)[0] for op in (probe.rms_norm, probe.rms_norm._vjp)]
    with Functions():
        probe.rms_norm(x, x[0])
    assert ops[0] in seen
    with Dispatched() as mode:
        probe.rms_norm(x, w).sum().backward()
    assert [op for op in mode.seen if op.namespace == "ndbridge"] == ops


def test_subclasses_keep_their_class():
    class Marked(torch.Tensor):
        pass

    x, y, w = rand(2, 3), rand(2, 3), rand(3)
    assert type(probe.rms_norm(x.as_subclass(Marked), w)) is Marked
    pair = probe.rms_norm(TwoTensor(x, y), w)
    assert_close((pair.a, pair.b), (rms(x, w), rms(y, w)))


def jit_trace(function, *args):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch no longer has torch.jit.trace")
    return torch.jit.trace(function, args)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "trace",
    [
        lambda f, *args: make_fx(f)(*args),
        lambda f, *args: make_fx(f, tracing_mode="symbolic")(*args),
        lambda f, *args: torch.fx.symbolic_trace(f),
        jit_trace,
    ],
)
def test_a_traced_graph_keeps_the_op_and_its_gradient(trace):
    def function(x, w):
        return probe.multiply(probe.rms_norm(x, w, eps=0.5), 2)

    graph = trace(function, rand(2, 3), rand(3))
    args = rand(5, 3), rand(3)
    assert_close(gradients(graph, *args), gradients(function, *args))


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (probe.rms_norm, (rand(2, 3), rand(4))),
        (probe.multiply, (rand(2, 3), rand(4, 3))),
        (probe.take, (rand(3), rand(2))),
    ],
)
def test_errors_read_the_same_everywhere(op, args):
    text = message_of(op._run, *op._bind(*args))
    assert message_of(op, *args) == text
    assert message_of(op, *(x.clone().requires_grad_() for x in args)) == text
    assert message_of(op, *(x.to("meta") for x in args)) == text
    traced = make_fx(lambda a, b: op(a, b), tracing_mode="symbolic")
    assert message_of(traced, *args) == text
    with pytest.raises(RuntimeError) as caught:
        compiled(lambda a, b: op(a, b), dynamic=True)(*args)
    assert text in str(caught.value).replace("\\", "")


def test_a_number_that_does_not_fit_is_refused():
    for op, x in [
        (probe.multiply, rand(3, dtype=torch.half)),
        (probe.multiply_integers, torch.ones(3, dtype=torch.int8)),
    ]:
        text = message_of(op._run, (x, 70000), {})
        assert message_of(op, x, 70000) == message_of(op, x.to("meta"), 70000) == text


def test_other_devices_are_refused_by_name():
    x = rand(3)
    assert message_of(probe.multiply, x, x.to("meta")) == (
        "argument 'b': it is on meta, but 'a' is on cpu"
    )
    with FakeTensorMode():
        on_gpu = torch.empty(3, device="cuda:0")
        assert message_of(probe.multiply, on_gpu, 2) == (
            "argument 'a': it is on cuda:0, and the operator operator_probe.multiply "
            "runs only on the CPU"
        )


def test_out():
    def into(a, b, out):
        return probe.multiply_integers(a, b, out=out) is out

    a = torch.tensor([100, -7], dtype=torch.int8)
    for run in (into, compiled(into)):
        out = torch.zeros(4, dtype=torch.int32)
        assert run(a, a, out[::2])
        assert out.tolist() == [10000, 0, 49, 0]
    x, top = rand(2, 3), torch.empty(2)
    with Dispatched():
        assert probe.summarize(x, out=(top, None, None))[0] is top
    assert_close(top, x.amax(-1))
    assert "inputs make that (2, 3)" in message_of(probe.multiply, x, x, out=top)
    assert "cannot hold" in message_of(probe.multiply, x, x, out=x.int())
    for args, out in [((x, rand(grad=True)), x), ((x, x), rand(2, 3, grad=True))]:
        with pytest.raises(RuntimeError, match="don't support automatic diff"):
            probe.multiply(*args, out=out)


# ---- torch.compile and torch.export.


@torch._inductor.config.patch({"cpp.vec_isa_ok": False})  # It would try a compiler.
def test_inductor_with_dynamic_shapes_and_a_first_use_inside():
    def vjp(a, b, g):
        return probe.multiply(g, b), probe.multiply(g, a)

    model, new = Norm(), probe.multiply_no_vjp.with_vjp(vjp)

    def step(x, y):
        return probe.total(new(model(x.T), y))

    def reference(x, y):
        return (rms(x.T, model.w) * y).sum(0)

    counter = CompileCounterWithBackend("inductor")
    run = torch.compile(step, fullgraph=True, dynamic=True, backend=counter)
    counters["aot_autograd"].clear()
    for count in (4, 7):
        args = rand(3, count), rand(count, 3)
        assert_close(gradients(run, *args), gradients(reference, *args))
    assert counter.frame_count == 1
    # A derivative that was kept on disk would outlive an edit of `vjp`.
    assert not counters["aot_autograd"]["autograd_cache_saved"]
    with torch.profiler.profile(acc_events=True) as profile:
        gradients(run, *args)
    names = {event.name for event in profile.events() if "ndbridge::" in event.name}
    assert len(names) == 6
    assert all(name.startswith("ndbridge::bare_") for name in names)


def test_compile_raises_for_a_missing_gradient_only_when_it_is_asked_for():
    x = rand(3, grad=True)
    for function, values in [
        (lambda x: probe.multiply_no_vjp(x, x), x * x),
        (grad(lambda x: probe.multiply(x, x).sum()), 2 * x),
    ]:
        result = compiled(function)(x)
        assert_close(result, values)
        with pytest.raises(NotImplementedError, match="was given no"):
            result.sum().backward()


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_a_call_from_a_frame_that_is_not_compiled():
    @torch.compiler.disable(recursive=False)
    def skipped(x):
        return probe.multiply(probe.multiply(x, x), [1, 2, 3])

    run, x = torch.compile(lambda x: skipped(x), backend="eager"), rand(3)
    assert_close(gradients(run, x), gradients(skipped, x))


def test_compile_takes_every_form_of_call():
    cases = calls()

    def every():
        return [op(*args, **scalars) for op, args, scalars in cases]

    del cases[2]  # torch.compile cannot read an ndarray that runs backwards.
    assert_close(compiled(every)(), every(), rtol=0, atol=0)


def test_compile_follows_scalars_and_operators_that_change():
    def step(op, x, eps, factor):
        return probe.multiply(op(w=np.ones(3, "f4"), x=x, eps=eps), factor)

    run, x = compiled(step, dynamic=True), rand(2, 3)
    flat = probe.rms_norm.with_vjp(lambda x, w, g, eps: (g, g))
    for op, *numbers in [
        (probe.rms_norm, 0.5, 2),
        (probe.rms_norm, 2.5, 3),
        (flat, 2.5, 3),
    ]:
        ours, eager = (
            gradients(lambda x, f=f, op=op, numbers=numbers: f(op, x, *numbers), x)
            for f in (run, step)
        )
        assert_close(ours, eager)


def test_symbolic_lengths_broadcast_under_a_guard():
    run = compiled(lambda a, b: probe.multiply(a, b).flatten(), dynamic=True)
    for rows in [(4, 4), (1, 5), (5, 1)]:
        a, b = (rand(count, 3) for count in rows)
        assert_close(run(a, b), (a * b).flatten())


def test_compile_of_vmap_of_grad():
    def slopes(f):
        return vmap(grad(lambda x, w: f(x, w).sin().sum(), (0, 1)), (0, None))

    x, w = rand(2, 2, 3), rand(3)
    assert_close(compiled(slopes(probe.rms_norm))(x, w), slopes(rms)(x, w))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_keeps_its_gradient(strict):
    model, x = Norm(), rand(5, 3)
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model, (x[:2],), dynamic_shapes=shapes, strict=strict)
    for module in (program.module(), program.run_decompositions().module()):
        assert_close(gradients(module, x), gradients(model, x))
    assert_close(jacrev(program.module())(x), jacrev(model)(x))


VARIANTS = """
import operator_probe as probe
import functools
def vjp(a, b, g, factor=3):
    return factor * g * b, g * a
twice = probe.multiply.with_vjp(functools.partial(vjp, factor=2))
thrice = probe.multiply.with_vjp(vjp)
"""
LOAD = """
import sys
sys.path[:] = sys.argv[1:]
import ndbridge as nb, torch
nb.register_operators("torch")
import torch_variants
x = torch.ones(3, requires_grad=True)
torch.export.load(sys.path[0] + "/saved.pt2").module()(x).sum().backward()
print(x.grad.tolist())
try:
    torch.export.load(sys.path[0] + "/unnamed.pt2")
except RuntimeError:
    print("refused")
"""


def test_a_saved_program_loads_in_a_new_process(tmp_path, monkeypatch):
    (tmp_path / "torch_variants.py").write_text(VARIANTS)
    monkeypatch.syspath_prepend(tmp_path)
    from torch_variants import thrice, twice

    model = torch.nn.Sequential(Norm(thrice), Norm(probe.multiply))
    torch.export.save(torch.export.export(model, (rand(3),)), tmp_path / "saved.pt2")
    unnamed = torch.export.export(Norm(twice), (rand(3),))
    torch.export.save(unnamed, tmp_path / "unnamed.pt2")
    command = [sys.executable, "-c", LOAD, *sys.path]
    printed = subprocess.check_output(command, text=True, timeout=300)
    assert printed.splitlines() == ["[3.0, 12.0, 27.0]", "refused"]


def test_a_closure_is_kept_only_for_a_graph():
    def vjp(a, b, g):
        return 2 * g * b, g * a

    op, x = probe.multiply.with_vjp(vjp), rand(4, 3)
    assert_close(
        vmap(torch.func.grad(lambda row, op=op: op(row, x[0]).sum()))(x),
        2 * x[:1].expand(4, 3),
    )
    alive = weakref.ref(op)
    del op
    gc.collect()
    assert alive() is None
    graph = make_fx(lambda a, b: probe.multiply.with_vjp(vjp)(a, b))(x, x + 1)
    gc.collect()
    assert_close(gradients(graph, x, x)[1], 2 * gradients(torch.mul, x, x)[1])


def test_saved_names_never_change():
    name = torch_library.ops_of(probe.rms_norm).public.name()
    assert name == "ndbridge::operator_probe_rms_norm_1831975dbb32"


def test_threads_register_once():
    op = probe.root.with_vjp(lambda x, g, throws: g)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(torch_library.ops_of, [op] * 8))) == 1


def test_a_torch_without_the_private_parts_or_a_native_kernel(monkeypatch):
    monkeypatch.setattr(torch_autograd, "_compile_context", None)
    monkeypatch.setattr(_core, "_add_torch_kernel", lambda op, name: False)
    op = probe.multiply.with_vjp(lambda a, b, g: (g * b, g * a))
    args = rand(3, 2).T, rand(3)
    expected = gradients(torch.mul, *args)
    assert_close(gradients(compiled(lambda a, b: op(a, b)), *args), expected)
    monkeypatch.setattr(torch_library, "_below_autograd", None)
    with Dispatched():
        assert_close(gradients(op, *args), expected)
