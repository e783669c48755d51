"""Operators under JAX's transformations. x64 is on, and there are four devices."""

import itertools
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import frameworks  # noqa: F401  # It configures JAX.
import jax
import jax.numpy as jnp
import ndbridge as nb
import numpy as np
import operator_probe as probe
import pytest
import test_compiling
from jax import export, grad, jit, vmap
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from ndbridge._operators import jax as route
from support import PLAIN, ROOT, run_python

# JAX raises the second if a program that it has run before fails at once.
Failure = jax.errors.JaxRuntimeError, ValueError
QUICKLY = {"xla_backend_optimization_level": 0}
UNCHECKED = [export.DisabledSafetyCheck.custom_call("ndbridge_operator")]


def normal(*shape, dtype=np.float64, seed=0):
    random = np.random.default_rng([seed, *shape])
    values = random.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.normal(size=shape)
    return np.asarray(values).astype(dtype)


def put(*arrays):
    return jax.device_put(arrays)


def assert_same(got, wanted, tolerance=1e-12):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        wide = (np.asarray(one).astype(complex) for one in (ours, theirs))
        np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance)


def rms_norm(x, w):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


def summarize(x):
    return x.max(-1), x.argmax(-1).astype(np.int32), x.sum(-1)


NATIVE = {
    probe.rms_norm: rms_norm,
    probe.multiply: jnp.multiply,
    probe.multiply_complex: jnp.multiply,
    probe.summarize: summarize,
    probe.take: lambda table, ids: table[ids],
    probe.total: lambda x: x.sum(tuple(range(x.ndim - 1))),
}


def loss(function):
    """A real number that every float of the function's results changes."""

    def of(*inputs):
        results = jax.tree.leaves(function(*inputs))
        return sum(jnp.sin((one * (1 + 2j)).real).sum() for one in results)

    return of


def gradients(function):
    def of(*inputs):
        floats = [i for i, one in enumerate(inputs) if one.dtype.kind != "i"]
        return grad(loss(function), floats)(*inputs)

    return of


def compare(transform, op, *inputs, native=None, tolerance=1e-12):
    """The operator and JAX's own function agree, in one compilation."""
    functions = transform(op), transform(native or NATIVE[op])
    both = jit(lambda *xs: [one(*xs) for one in functions], compiler_options=QUICKLY)
    assert_same(*both(*inputs), tolerance)


X, W = normal(4, 3), normal(3)
EXAMPLES = [
    (probe.rms_norm, X, W),
    (probe.multiply, normal(2, 1, 3), normal(4, 1)),
    (probe.multiply, normal(), normal(2, 3)),
    (probe.multiply_complex, normal(2, 3, dtype=complex), normal(3, dtype=complex)),
    (probe.summarize, X),
    (probe.take, normal(5), np.array([4, 0, 4], np.int32)),
    (probe.total, normal(2, 4, 3)),
]
examples = pytest.mark.parametrize("example", EXAMPLES, ids=lambda one: one[0].__name__)


# ---- Calls


@pytest.mark.parametrize(
    "example",
    [
        *EXAMPLES,
        (probe.multiply, normal(), normal()),
        (probe.rms_norm, normal(0, 3), W),
        (probe.total, normal(0, 3)),
        (probe.histogram, np.array([1, 1, 3, 9], np.int32)),
        (probe.add_columns, *(normal(2, 3, dtype="f", seed=i) for i in (0, 1))),
        (probe.rms_norm, normal(512, 512), normal(512)),
    ],
    ids=lambda one: one[0].__name__,
)
def test_eager_and_compiled_calls_give_what_numpy_gets(example):
    op, *inputs = example
    eager = op(*put(*inputs))
    assert all(isinstance(one, jax.Array) for one in jax.tree.leaves(eager))
    assert_same(eager, op(*inputs), 0)
    assert_same(jit(op)(*inputs), eager, 0)


def test_operands_that_xla_lays_out_otherwise():
    compare(lambda f: lambda x, w: f(x.T[::2], w[::-1]).T, probe.rms_norm, X.T, W)


@pytest.mark.parametrize("x64", [False, True])
def test_dtypes_are_those_of_a_kernel(x64):
    others = [0.5, 2, [1, 2, 3], np.float32(2), W, W.astype(np.float16)[::-1]]
    with jax.enable_x64(x64):
        weak = jnp.asarray(0.5)
        for dtype in (jnp.bfloat16, np.int32):
            (x,) = put(np.arange(3).astype(dtype))
            pairs = [(x, other) for other in (*others, weak, *put(W.astype("f")))]
            wanted = [probe.multiply._run(pair, {}) for pair in pairs]
            traced = jit(lambda x, y: [probe.multiply(x, z) for z in (*others, *y)])
            assert_same(traced(x, [one for _, one in pairs[-2:]]), wanted, 0)
        assert_same(probe.multiply(0.5, x), wanted[0], 0)
        assert_same(probe.multiply(x, weak), wanted[-2], 0)


def test_an_integer_that_does_not_fit_is_refused():
    (small,) = put(np.array([1, 2], np.int8))
    traced = jit(probe.multiply_integers)
    assert_same(traced(small, 3), np.array([3, 6], np.int8))
    with pytest.raises(Failure, match="'b'.* does not fit"):
        traced(small, 300).block_until_ready()
    with pytest.raises(OverflowError, match="'b'.* does not fit"):
        probe.multiply_integers(small, 300)
    with pytest.raises(Failure, match="argument 'ids'"):
        probe.take(*put(W, np.array([1 << 32]))).block_until_ready()


def test_nothing_is_narrowed_without_x64():
    with jax.enable_x64(False):
        (a,) = put(np.ones(2, np.complex64))
        with pytest.raises(TypeError, match="'out'.*complex128.*jax_enable_x64"):
            probe.multiply_complex(a, a)
        with pytest.raises(TypeError, match="'out'.*complex128.*jax_enable_x64"):
            jit(lambda a: probe.multiply_complex(a, 1j))(a)


def test_the_runtime_makes_casts_that_jax_cannot():
    with jax.enable_x64(False):
        traced = jit(probe.shift_right)
        assert traced(200, np.int32([0, 3])).tolist() == [200, 25]
        with pytest.raises(Failure, match="'a'.* does not fit"):
            traced(-1, np.int32([0, 3])).block_until_ready()


def test_a_dtype_of_few_bits_is_widened():
    (x,) = put(np.array([1, -2, 7], jnp.int4))
    assert_same(probe.multiply_integers(x, x), np.array([1, 4, 49], np.int8))


def test_scalars_of_each_type():
    (x,) = put(W)
    assert_same(probe.affine(2, x, -3, negate=True), W * -2 - 3)
    assert_same(jit(lambda x: probe.affine(0.5, x, shift=1))(x), W / 2 + 1)
    assert probe.histogram(*put(np.int32([1, 1])), bins=2).tolist() == [0, 2]


def test_scalars_are_cached_by_their_bits():
    (x,) = put(np.float32([0]))
    route._compiled.cache_clear()
    for scale in (1, 1.0, np.float32(1), math.nan, float("nan"), 0.0, -0.0):
        assert_same(probe.affine(scale, x), probe.affine(scale, np.float32([0])))
    info = route._compiled.cache_info()
    assert (info.misses, info.maxsize) == (4, 256)
    with pytest.raises(TypeError, match="'negate' must be a bool"):
        probe.affine(1, x, negate=1)
    both = jit(lambda x: [probe.rms_norm(x, x, eps) for eps in (0.0, -0.0)])
    assert "-0.000000e+00" in both.lower(x).as_text()


def test_a_traced_scalar_is_refused():
    with pytest.raises(TypeError, match="'eps' must be a float.*scalars are static"):
        jit(probe.rms_norm)(X, W, 0.1)
    static = jit(probe.rms_norm, static_argnames="eps")
    assert_same(static(X, W, eps=0.1), probe.rms_norm(X, W, 0.1))


def test_out_is_refused():
    x, w = put(X, W)
    for inputs, out in (((x, w), np.empty_like(X)), ((X, W), x)):
        with pytest.raises(TypeError, match="immutable"):
            probe.rms_norm(*inputs, out=out)


@pytest.mark.parametrize(
    "example",
    [
        (probe.rms_norm, X, normal(4)),
        (probe.rms_norm, normal(), W),
        (probe.multiply, X, normal(2)),
        (probe.multiply, X, normal(3, dtype=complex)),
        (probe.take, W, W),
    ],
)
def test_a_wrong_argument_gets_one_error(example):
    op, *inputs = example
    errors = set()
    for function, given in (op, inputs), (op, put(*inputs)), (jit(op), inputs):
        with pytest.raises((TypeError, ValueError), match="argument '") as caught:
            function(*given)
        errors.add((caught.type, str(caught.value)))
    assert len(errors) == 1


@pytest.mark.parametrize("throws", [False, True])
def test_an_error_in_the_function(throws):
    message = "thrown at a negative" if throws else "a negative number has no root"
    (x,) = put(np.arange(200_000.0))
    with pytest.raises(Failure, match=f"operator_probe.root: .*{message}"):
        probe.root(100_000 - x, throws).block_until_ready()
    assert probe.root(x, throws)[49] == 7


def test_another_platform_is_refused():
    traced = jit(probe.rms_norm).trace(X, W)
    for platforms in ("cuda",), ("cpu", "tpu"):
        with pytest.raises(ValueError, match=f"rms_norm .* not on {platforms[-1]}$"):
            traced.lower(lowering_platforms=platforms)


def test_debugging_modes():
    x, w = put(X, W)
    with jax.disable_jit():
        assert_same(probe.rms_norm(x, w), probe.rms_norm(X, W))
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="ndbridge"):
        probe.rms_norm(x, w, -100.0)


def test_it_runs_while_another_thread_holds_the_gil():
    def step(_, x):
        return probe.rms_norm(x, W)

    # The product makes JAX think the program long enough for another thread.
    function = jit(lambda x: jax.lax.fori_loop(0, 1000, step, x @ x.T @ x))
    (x,) = put(normal(64, 3))
    wanted = function(x).block_until_ready()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        calls = (function(x) for _ in range(100))
        result = next(one for one in calls if not one.is_ready())
        deadline = time.monotonic() + 30
        while not result.is_ready():
            assert time.monotonic() < deadline
    finally:
        sys.setswitchinterval(interval)
    assert_same(result, wanted, 0)


# ---- The handler


def raw_call(op, results, *inputs, **scalars):
    names = {"ndbridge.id": np.int64(op._id), "ndbridge.key": op._key}
    return jax.ffi.ffi_call("ndbridge_operator", results)(*inputs, **names, **scalars)


@pytest.mark.parametrize(
    ("message", "result", "inputs", "scalars"),
    [
        ("does not have the arguments", W, [W, W], {"throws": 0}),
        ("does not have the arguments", W, [W], {}),
        ("no int64 for argument 'throws'", W, [W], {"throws": 0.5}),
        ("2 does not fit bool", W, [W], {"throws": 2}),
        ("argument 'out' has shape", X, [W], {"throws": 0}),
        ("'out': it must be a writable array", W.astype("i"), [W], {"throws": 0}),
        ("'x': .* XLA's type number 21", W, [np.ones(3, jnp.int4)], {"throws": 0}),
    ],
)
def test_the_handler_checks_its_call(message, result, inputs, scalars):
    with pytest.raises(Failure, match=f"operator_probe.root: .*{message}"):
        jax.block_until_ready(raw_call(probe.root, result, *inputs, **scalars))


def test_the_handler_knows_each_dtype():
    dtypes = [one.numpy for one in PLAIN if one.bits >= 8 and hasattr(jnp, one.name)]
    dtypes = [one for one in dtypes if "complex32" not in one.name]  # XLA lacks it.
    assert len(dtypes) >= 23
    inputs = [np.array([1, 2, 8], "f").astype(one) for one in dtypes]
    inputs += [np.array([-1, -2, -3], one) for one in dtypes if one.kind == "i"]
    like = np.empty(3, complex)
    squares = jit(lambda xs: [raw_call(probe.multiply_complex, like, x, x) for x in xs])
    assert_same(squares(inputs), [x.astype(complex) ** 2 for x in inputs])


# Each struct of xla_ffi.h, with XLA's name for it and for each of its fields.
HEADER = "header.size=struct_size header.extensions=extension_start"
LAYOUTS = {
    "Version=Api_Version": f"{HEADER} major_number=major_version "
    "minor_number=minor_version",
    "Metadata=Metadata": "size=struct_size version=api_version traits=traits",
    "MetadataQuery=Metadata_Extension": "extension=extension_base "
    "extension.kind=extension_base.type answer=metadata",
    "NewError=Error_Create_Args": f"{HEADER} message=message code=errc",
    "Api=Api": "version=api_version make_error=XLA_FFI_Error_Create",
    "Buffer=Buffer": f"{HEADER} dtype=dtype data=data rank=rank shape=dims",
    "Text=ByteSpan": "data=ptr size=len",
    "Scalar=Scalar": "dtype=dtype value=value",
    "Items=Args": "count=size kinds=types values=args",
    "Items=Rets": "count=size kinds=types values=rets",
    "Attributes=Attrs": "count=size kinds=types names=names values=attrs",
    "Frame=CallFrame": f"{HEADER} api=api stage=stage inputs=args outputs=rets "
    "attributes=attrs",
}
FACTS = [
    "kMajorVersion == XLA_FFI_API_MAJOR",
    "kMetadataQuery == XLA_FFI_Extension_Metadata",
    "kExecuteStage == XLA_FFI_ExecutionStage_EXECUTE",
    "kBufferItem == XLA_FFI_ArgType_BUFFER && kBufferItem == XLA_FFI_RetType_BUFFER",
    "kScalarAttribute == XLA_FFI_AttrType_SCALAR",
    "kStringAttribute == XLA_FFI_AttrType_STRING",
    "sizeof(XLA_FFI_ArgType) == sizeof(int) && sizeof(XLA_FFI_AttrType) == sizeof(int)",
]


@test_compiling.pytestmark
def test_the_declarations_fit_jaxlibs_header():
    facts = list(FACTS)
    for structs, fields in LAYOUTS.items():
        ours, theirs = structs.replace("=", "=XLA_FFI_").split("=")
        for a, b in (pair.split("=") for pair in fields.split()):
            facts.append(f"offsetof({ours}, {a}) == offsetof({theirs}, {b})")
            facts.append(f"sizeof({ours}().{a}) == sizeof({theirs}().{b})")
    source = """
        #include "python_ext/operators/xla_ffi.h"
        #include "xla/ffi/api/c_api.h"
        using namespace ndbridge::python_ext::xla;
    """ + "".join(f"static_assert({fact});\n" for fact in facts)
    assert not test_compiling.errors(source, f"-I{ROOT}", f"-I{jax.ffi.include_dir()}")


def test_no_call_is_taken_for_an_earlier_one():
    """There are more places in the program than the handler remembers."""
    shapes = [(2, 3), (3, 2), (3,), (1, 3), (6,), (0, 3), ()]
    inputs = [normal(*shape, dtype=one) for shape in shapes for one in "fd"]

    def calls(inputs):
        return [
            (probe.affine(i, x, i % 2), probe.multiply(x, x * 2**i))
            for x in inputs
            for i in range(5)
        ]

    function = jit(calls, compiler_options=QUICKLY)
    for given in (inputs, [np.asarray(-x) for x in inputs]):
        assert_same(function(given), calls(given), 0)


def test_large_calls_at_once_share_the_threads():
    x, w = normal(1024, 256), normal(256)
    function = jit(lambda x: [probe.rms_norm(x + i, w) for i in range(4)])
    wanted = [probe.rms_norm(x + i, w) for i in range(4)]
    nb.set_num_threads(4)
    try:
        with ThreadPoolExecutor(4) as pool:
            for results in pool.map(function, [x] * 4):
                assert all(map(np.array_equal, results, wanted))
        assert probe.piece_size(*put(x.astype("f")))[0, 0] < x.size
    finally:
        nb.set_num_threads(os.cpu_count())


# ---- Mapping and gradients


def stacked(array, size, axis):
    """`size` different arrays like this one, along `axis`."""
    items = [
        np.roll(array, i) if array.dtype.kind == "i" else array + i for i in (0, 1)
    ]
    return array if axis is None else np.stack(items, axis).take(range(size), axis)


def each_mapping(transform, inputs, size):
    """`transform(f, axes)` for each choice of mapped inputs, and of their axes."""
    choices = itertools.product((0, None), (-1, None))
    choices = [axes for axes in choices if axes != (None, None)]
    choices = choices if len(inputs) == 2 else [(0,), (-1,)]
    given = [[*map(stacked, inputs, [size] * 2, axes)] for axes in choices]

    def run(function):
        return lambda given: [
            transform(function, axes)(*arrays)
            for axes, arrays in zip(choices, given, strict=True)
        ]

    return run, given


@examples
@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(vmap, id="vmap"),
        pytest.param(lambda f, axes: vmap(gradients(f), axes), id="vmap(grad)"),
        pytest.param(lambda f, axes: gradients(vmap(f, axes)), id="grad(vmap)"),
    ],
)
def test_mapping_any_operand(example, transform):
    op, *inputs = example
    run, given = each_mapping(transform, inputs, 2)
    compare(run, op, given)


@pytest.mark.parametrize("example", EXAMPLES[:2], ids=["looped", "batched"])
def test_a_mapped_length_of_zero(example):
    op, *inputs = example
    run, given = each_mapping(lambda f, axes: vmap(gradients(f), axes), inputs, 0)
    compare(run, op, given)


@pytest.mark.parametrize("op", [probe.rms_norm, probe.multiply])
def test_nested_mapping(op):
    def nest(f):
        both = vmap(vmap(lambda *xs: (f(*xs), gradients(f)(*xs)), (None, 1)), (2, None))
        return vmap(both, out_axes=1)

    compare(nest, op, normal(2, 4, 3, 5), normal(2, 3, 6))


def test_mapping_loops_only_where_it_must():
    def text(function, *inputs):
        return str(jax.make_jaxpr(function)(*inputs))

    assert "scan" not in text(gradients(vmap(probe.rms_norm, (0, None))), X, W)
    assert "scan" not in text(vmap(gradients(probe.multiply), (0, None)), X, W)
    assert "scan" in text(vmap(probe.rms_norm), X, X)
    # Its types fix the rank.
    a = normal(2, 4, 3, dtype="f")
    assert_same(vmap(probe.add_columns)(a, a), a + a)


@examples
def test_gradients(example):
    compare(lambda f: lambda *xs: (gradients(f)(*xs), f(*xs)), *example)


def test_transformations_without_jit():
    wanted = jit(vmap(gradients(rms_norm), (0, None)))(X, W)
    assert_same(vmap(gradients(probe.rms_norm), (0, None))(*put(X, W)), wanted)


def test_gradients_of_mixed_dtypes():
    x, w = X.astype(jnp.bfloat16), W.astype(np.float32)
    compare(gradients, probe.multiply, x, w, tolerance=1e-2)
    compare(gradients, probe.multiply_complex, X, normal(3, dtype=complex))
    compare(gradients, probe.multiply, X, np.arange(3))
    compare(
        lambda f: grad(loss(lambda s: f(W.astype("f"), s))),
        probe.multiply,
        2.0,
        tolerance=1e-6,
    )


def test_an_unused_output_and_jacobians():
    compare(lambda f: grad(lambda x: f(x)[0].sum()), probe.summarize, X)
    compare(lambda f: jax.jacrev(f, (0, 1)), probe.rms_norm, X, W)
    compare(lambda f: jax.jacrev(f, (0, 1)), probe.multiply, X, W)


def test_checkpoint_scan_and_cond():
    def model(f):
        def step(x, w):
            x = jax.lax.cond(w[0] > 0, jax.checkpoint(f), lambda x, w: f(x, -w), x, w)
            return x, jit(f)(w, w)

        return lambda x, ws: jax.lax.scan(step, x, ws)

    both = lambda f: lambda *xs: (model(f)(*xs), gradients(model(f))(*xs))  # noqa: E731
    compare(both, probe.rms_norm, X, normal(5, 3), tolerance=1e-9)


PYTHON_VJP = probe.multiply_no_vjp.with_vjp(lambda a, b, g: (g * b, g * a))


def test_a_python_vjp():
    a, b = normal(2, 1, 3), normal(4, 1)
    for transform in (
        gradients,
        lambda f: vmap(gradients(f), (0, None)),
        lambda f: gradients(vmap(f, (None, 0))),
        lambda f: gradients(gradients(f)),
    ):
        compare(transform, PYTHON_VJP, a, b, native=jnp.multiply)
    op = probe.multiply_complex.with_vjp(lambda a, b, g: (g * b.conj(), g * a.conj()))
    compare(gradients, op, *EXAMPLES[3][1:], native=jnp.multiply)


def test_a_python_vjp_belongs_to_its_own_operator_and_sees_values():
    op = probe.affine.with_vjp(lambda x, g, scale, **_: np.asarray(g) * scale)
    assert grad(lambda x: op(3, x))(1.0) == 3
    doubled = probe.multiply.with_vjp(lambda a, b, g: (2 * g * b, None))
    assert [jit(grad(f))(1.0, 3.0) for f in (probe.multiply, doubled)] == [3, 6]


def test_a_python_vjp_is_summed_in_float32():
    x = np.ones(4096, jnp.bfloat16)
    assert jit(grad(lambda s: PYTHON_VJP(x, s).sum()))(x[0]) == 4096


def test_a_python_vjp_of_the_wrong_shape():
    op = probe.multiply.with_vjp(lambda a, b, g: (g.T, g))
    with pytest.raises(ValueError, match=r"shape \(3, 4\) for 'a'"):
        jax.eval_shape(gradients(op), X, W)


ONE_GRADIENT = probe.multiply.with_vjp(lambda a, b, g: (g * b, None))


def square(x):
    return probe.multiply(x, x)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("what", "function"),
    [
        (
            "multiply_no_vjp was given no gradient",
            grad(lambda x: probe.multiply_no_vjp(x, x)),
        ),
        ("no gradient for 'b'", grad(lambda x: ONE_GRADIENT(x, x))),
        ("multiply was given no forward-mode", lambda x: jax.jvp(square, (x,), (x,))),
        ("no forward-mode", jax.jacfwd(square)),
        ("no forward-mode", grad(lambda x: jax.jvp(square, (x,), (x,))[1])),
        ("multiply was given no second derivative", grad(grad(square))),
        ("no (forward-mode|second) derivative", jax.hessian(square)),
    ],
)
def test_a_missing_derivative_raises(what, function, compiled):
    with pytest.raises(NotImplementedError, match=what):
        (jit(function) if compiled else function)(2.0)


def test_a_derivative_that_nothing_needs_is_not_missed():
    def function(x):
        constant = jax.lax.stop_gradient(probe.multiply_no_vjp(x, x))
        return ONE_GRADIENT(x, constant) + probe.multiply_no_vjp(jnp.ones(()), 2.0)

    assert jit(grad(function))(3.0) == 9


# ---- Devices


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("i", "j"), (kind, kind))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_shard_map_with_a_replicated_weight(kind):
    mesh = mesh_of(kind)
    specs = P("i", "j"), P()

    def sharded(f):
        def shard(x, w):
            mapped = vmap(f, (0, None))(x, w) + vmap(f, (None, 0))(w, x[:, 0])[:, None]
            return f(x, w) + f(W, w) + f(x, W) + mapped

        whole = jax.shard_map(shard, mesh=mesh, in_specs=specs, out_specs=specs[0])
        return lambda *xs: (whole(*xs), gradients(whole)(*xs))

    places = [NamedSharding(mesh, spec) for spec in specs]
    inputs = jax.device_put([normal(4, 2, 3), W], places)
    with jax.set_mesh(mesh):
        compare(sharded, probe.rms_norm, *inputs)
        compare(sharded, PYTHON_VJP, *inputs, native=jnp.multiply)


def test_shard_map_without_jit_and_with_an_unused_output():
    mesh = mesh_of(AxisType.Auto)
    shard = jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    assert_same(shard(probe.summarize)(*put(X)), probe.summarize(X))
    compare(lambda f: gradients(shard(lambda x: f(x)[0])), probe.summarize, X)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_inputs_are_gathered(kind):
    mesh = mesh_of(kind)
    x, w = normal(4, 6), normal(6)
    places = NamedSharding(mesh, P("i", "j")), NamedSharding(mesh, P("j"))
    inputs = jax.device_put((x, w), places)
    assert_same(probe.rms_norm(*inputs), probe.rms_norm(x, w))

    def everything(f):
        mapped = vmap(f, (0, None))
        every = gradients(f), mapped, gradients(mapped), vmap(gradients(f), (0, None))
        return jit(lambda *xs: [one(*xs) for one in every])

    with jax.set_mesh(mesh):
        results = everything(probe.rms_norm)(*inputs)
    assert_same(results, everything(rms_norm)(x, w))


def test_partial_sums_are_not_taken_for_values():
    def shard(x):
        return probe.root(jax.lax.pcast(x, "i", to="unreduced"))

    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        whole = jax.shard_map(shard, in_specs=P("i"), out_specs=P(unreduced={"i"}))
        with pytest.raises(ValueError, match="cannot take an unreduced array"):
            jax.eval_shape(whole, jax.device_put(X, P("i")))


# ---- Shapes, and saved programs


def test_eval_shape_and_infer():
    x = jax.ShapeDtypeStruct((10**6, 10**6, 3), np.float32)
    top, place, _ = jax.eval_shape(probe.summarize, x)
    assert (top.shape, top.dtype, place.dtype) == (x.shape[:2], x.dtype, np.int32)
    assert probe.rms_norm.infer(*put(X, W)) == (X.shape, nb.dtype("float64"))


def exported(function, *shapes, **options):
    scope = export.SymbolicScope()
    shapes = (export.symbolic_shape(shape, scope=scope) for shape in shapes)
    specs = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    return export.export(jit(function), **options)(*specs)


def test_export_with_symbolic_shapes():
    with pytest.raises(ValueError, match="ndbridge_operator"):
        exported(probe.rms_norm, "n, d", "d")

    def function(f):
        return lambda *xs: (f(*xs), vmap(gradients(f), (0, None))(*xs))

    for op in probe.rms_norm, probe.multiply, PYTHON_VJP:
        saved = exported(function(op), "n, d", "d", disabled_checks=UNCHECKED)
        wanted = jit(function(NATIVE.get(op, jnp.multiply)))(X, W)
        assert_same(saved.call(X, W), wanted)
    saved = exported(probe.rms_norm, "n, d", "e", disabled_checks=UNCHECKED)
    with pytest.raises(Failure, match="dimension 'd' has length 4"):
        saved.call(X, normal(4)).block_until_ready()


def test_a_saved_program_runs_in_another_process(tmp_path):
    saved = exported(probe.rms_norm, "n, 2", "2", disabled_checks=UNCHECKED)
    (tmp_path / "saved").write_bytes(saved.serialize(vjp_order=1))
    script = """if True:
        import sys, pathlib, jax, ndbridge, numpy as np
        ndbridge.register_operators("jax")
        data = pathlib.Path(sys.argv[1]).read_bytes()
        saved = jax.export.deserialize(bytearray(data))
        x, w = np.full((3, 2), 1e6), np.array([2.0, 3.0])
        try:
            saved.call(x, w).block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            print(error)
        import operator_probe
        print(saved.call(x, w)[0], jax.grad(lambda w: saved.call(x, w).sum())(w))
    """
    output = run_python("-c", script, tmp_path / "saved", timeout=200)
    assert "operator_probe.rms_norm is not defined; import its module" in output
    assert "[2. 3.] [3. 3.]" in output
