"""Operators on ndarrays: their arguments, sums, threads, errors and identity."""

import copy
import inspect
import pickle
import sys
import threading

import ml_dtypes
import ndbridge as nb
import numpy as np
import operator_probe as ops
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import byte_swapped, misaligned, run_python

X = np.arange(1.0, 13).reshape(3, 4)
W = np.array([1, 2, -1, 0.5])
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def rms_norm(x, w, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


def sum_to(values, shape):
    extra = values.ndim - len(shape)
    ones = [extra + i for i, length in enumerate(shape) if length == 1]
    return values.sum((*range(extra), *ones)).reshape(shape)


def small_integers(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@pytest.fixture
def threads():
    yield nb.set_num_threads
    nb.set_num_threads(2)


def test_it_looks_like_a_function():
    assert isinstance(ops.rms_norm, nb.Operator)
    assert (ops.rms_norm.__module__, ops.rms_norm.__name__) == (
        "operator_probe",
        "rms_norm",
    )
    assert ops.rms_norm.__doc__.startswith("Scales each row")
    assert ops.multiply.__doc__ is None
    assert ops.rms_norm.signature == "x[... d], w[d], eps=1e-6 -> out[... d]"
    assert str(inspect.signature(ops.affine)) == (
        "(scale: float, x, shift: int = 0, negate: bool = False, *, out=None)"
    )


def test_keywords_and_defaults():
    np.testing.assert_allclose(ops.rms_norm(X, W), rms_norm(X, W))
    for result in ops.rms_norm(X, W, 3), ops.rms_norm(eps=np.float32(3), w=W, x=X):
        np.testing.assert_allclose(result, rms_norm(X, W, 3))
    assert ops.affine(2, [1, 2]).tolist() == [2, 4]
    assert ops.affine(2, [1, 2], np.int64(-3), negate=np.True_).tolist() == [-5, -7]
    assert ops.affine.__call__(2, x=[1]).tolist() == [2]


@pytest.mark.parametrize(
    ("arguments", "keywords", "kind", "message"),
    [
        ((2,), {}, TypeError, r"affine\(\) is missing the argument 'x'"),
        ((2, X, 0, False, X), {}, TypeError, "at most 4 positional"),
        ((2, X), {"scale": 2}, TypeError, "multiple values for argument 'scale'"),
        ((2, X), {"shifts": 2}, TypeError, "unexpected keyword argument 'shifts'"),
        ((2, None), {}, TypeError, "'x' must be an array, not None"),
        (("2", X), {}, TypeError, "'scale' must be a float"),
        ((np.array(2.0), X), {}, TypeError, "'scale' must be a float"),
        ((2j, X), {}, TypeError, "'scale' must be a float"),
        ((2, X, 1.0), {}, TypeError, "'shift' must be an int"),
        ((2, X, 128), {}, OverflowError, "'shift': 128 does not fit int8"),
        ((2, X, 2**64), {}, OverflowError, "too big"),
        ((2, X, 0, 1), {}, TypeError, "'negate' must be a bool"),
        ((2, X * 1j), {}, TypeError, "argument 'x'.*complex128"),
        ((2, X), {"out": (X, X)}, TypeError, "`out` must be a tuple"),
        ((2, X), {"out": np.empty(3)}, ValueError, r"'out' has shape \(3,\)"),
        ((2, X), {"out": X}, ValueError, "shares memory with argument 'x'"),
    ],
)
def test_a_wrong_argument_is_named(arguments, keywords, kind, message):
    with pytest.raises(kind, match=message):
        ops.affine(*arguments, **keywords)


@pytest.mark.parametrize(
    "dirty",
    [
        np.asfortranarray,
        byte_swapped,
        misaligned,
        np.ndarray.tolist,
        nb.as_tensor,
        lambda x: x.repeat(2, 1)[:, ::2],
    ],
)
def test_any_layout_gives_the_same_values(dirty):
    assert np.array_equal(ops.rms_norm(dirty(X), W), ops.rms_norm(X, W))


def test_several_outputs_and_out():
    top, place, total = ops.summarize(X * W)
    assert place.dtype == np.int32
    assert place.tolist() == (X * W).argmax(1).tolist()
    assert total.tolist() == (X @ W).tolist()
    given = np.empty(3)
    results = ops.summarize(X * W, out=(given, None, None))
    assert results[0] is given
    assert given.tolist() == top.tolist()
    x = X.copy()
    assert ops.rms_norm(x, W, out=x) is x
    np.testing.assert_allclose(x, rms_norm(X, W))
    narrow = np.empty(4, np.float32)
    assert ops.total(X, out=narrow).tolist() == X.sum(0).tolist()


def test_a_scalar_gives_a_length():
    assert ops.histogram([[0, 2], [2, 9]]).tolist() == [1, 0, 2, 0]
    assert ops.histogram([1], bins=0).shape == (0,)
    assert ops.histogram.infer([1], bins=7) == ((7,), "int32")
    with pytest.raises(ValueError, match="'bins' is a length, so it cannot be -1"):
        ops.histogram([1], bins=-1)
    with pytest.raises(ValueError, match="has length 4 as the scalar of that name"):
        ops.histogram([1], out=np.empty(3, np.int32))


def test_types_that_cannot_be_broadcast_get_a_copy():
    x = X.astype(np.float32)
    assert np.array_equal(ops.add_columns(x, x[:1]), x + x[:1])
    big = small_integers((700, 900), np.float32)
    assert np.array_equal(ops.add_columns(big, big), 2 * big)


@settings(max_examples=200)
@given(
    mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=4),
    st.sampled_from(FLOATS),
)
def test_a_gradient_is_summed_to_its_inputs_shape(shapes, dtype):
    a, b = (
        small_integers(shape, seed=i) for i, shape in enumerate(shapes.input_shapes)
    )
    g = small_integers(shapes.result_shape, seed=2)
    d_a, d_b = ops.multiply._vjp(*(np.asarray(x, dtype) for x in (a, b, g)))
    for found, terms, like in (d_a, g * b, a), (d_b, g * a, b):
        assert found.dtype == dtype
        assert np.array_equal(found, sum_to(terms, like.shape).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.complex128])
@pytest.mark.parametrize(
    "shapes",
    [
        [(300_001,), ()],
        [(3, 100_003), (3, 1)],
        [(3, 100_003), (100_003,)],
        [(701, 1), (1, 699)],
        [(37, 1, 53, 3), (1, 41, 1, 3)],
        [(1, 2, 300, 517), (2, 1, 1, 517)],
        [(0, 1), (1, 200_000)],
    ],
    ids=str,
)
def test_a_large_gradient_is_summed_in_pieces(shapes, dtype):
    op = ops.multiply_complex if dtype is np.complex128 else ops.multiply
    a, b = (small_integers(shape, seed=i) for i, shape in enumerate(shapes))
    g = small_integers(np.broadcast_shapes(*shapes), seed=2)
    found = op._vjp(*(np.asarray(x, dtype) for x in (a, b, g)))
    assert np.array_equal(found[0], sum_to(g * b, a.shape).astype(dtype))
    assert np.array_equal(found[1], sum_to(g * a, b.shape).astype(dtype))


def test_a_gradient_matches_differences():
    g = small_integers(X.shape)
    d_x, d_w = ops.rms_norm._vjp(X, W, g, eps=0.5)
    for found, move in (d_x, lambda h: (X + h, W)), (d_w, lambda h: (X, W + h)):
        h = 1e-6 * small_integers(found.shape, seed=1)
        change = (g * (rms_norm(*move(h), 0.5) - rms_norm(*move(-h), 0.5))).sum() / 2
        assert (found * h).sum() == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_a_sum_has_a_wide_accumulator(dtype):
    x = np.ones((2049, 2), dtype)
    x[0] = 2.0**14 if dtype is np.float16 else 2.0**26
    assert np.array_equal(ops.total(x), x.astype(float).sum(0).astype(dtype))
    assert ops.total(x[:0]).tolist() == [0, 0]


def test_a_sum_of_integers_does_not_wrap():
    assert ops.total_of_integers([2**62, -(2**62), 2**62]) == 2**62
    assert ops.total_of_integers(np.uint64([2**63, 2**62])) == 3 * 2**62
    for terms in (
        [2**62] * 4,
        [-(2**62)] * 3,
        np.uint64([2**63] * 2),
        np.full(1 << 19, 2**44),
    ):
        with pytest.raises(OverflowError, match="'total': the sum does not fit"):
            ops.total_of_integers(terms)


def test_a_type_limits_the_terms_and_not_the_sum():
    x = small_integers((300, 2000), np.float32)
    assert np.array_equal(ops.total_of_rows(x), x.sum(0))
    for wrong in x[0, :3], x[None]:
        with pytest.raises(ValueError, match="'total': it is summed, so its type must"):
            ops.total_of_rows(wrong)


def test_an_empty_batch_needs_no_terms():
    assert ops.total(np.ones((0, 10**6, 10**6))).shape == (10**6,)


def test_a_sum_does_not_depend_on_the_threads(threads):
    x = np.random.default_rng(0).standard_normal((3000, 257))
    results = []
    for count in 1, 2, 5:
        threads(count)
        results.append(ops.total(x).tobytes())
    assert len(set(results)) == 1
    np.testing.assert_allclose(np.frombuffer(results[0]), x.sum(0), atol=1e-10)


def test_a_sum_needs_no_temporary_for_the_whole_batch():
    pytest.importorskip("resource")
    script = """
import resource, numpy as np, operator_probe as ops
x = np.broadcast_to(np.ones(1024, np.float32), (65536, 1024))
ops.total(x[:1024])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert (ops.total(x) == 65536).all()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
"""
    assert float(run_python("-c", script)) < 1.5  # The terms would take 256 MiB.


def test_a_large_call_is_split_and_a_small_one_is_not(threads):
    large = np.ones((2, 1 << 19), np.float32)
    threads(2)
    assert set(ops.piece_size(large[:, :100]).flat) == {200}
    assert ops.piece_size(large).max() < large.size / 2
    threads(1)
    assert ops.piece_size(large).min() == large.size


def test_a_large_call_releases_the_gil():
    x, out = np.zeros(1 << 20), np.empty(1 << 20)
    inside, seen, done = False, threading.Event(), threading.Event()

    def watch():
        while not done.wait(0.0002):
            if inside:
                seen.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Only a call that lets go can let `watch` run.
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for _ in range(2000):
            inside = True
            ops.root(x, out=out)
            inside = False
            if seen.is_set():
                break
    finally:
        done.set()
        watcher.join()
        sys.setswitchinterval(interval)
    assert seen.is_set()


@pytest.mark.parametrize("size", [3, 1 << 20])
@pytest.mark.parametrize(
    ("throws", "kind", "message"),
    [(False, ValueError, "has no root"), (True, RuntimeError, "thrown at")],
)
def test_an_error_in_the_function_leaks_nothing(size, throws, kind, message):
    x = np.ones(size)
    x[-1] = -1
    nb.drain()
    before = nb.stats().live, sys.getrefcount(x)
    with pytest.raises(kind, match=message):
        ops.root(x, throws)
    nb.drain()
    assert (nb.stats().live, sys.getrefcount(x)) == before


def test_infer_passes_symbols_on():
    def spec(*shape, dtype="float32"):
        return nb.ArraySpec(shape, dtype)

    assert ops.rms_norm.infer(spec("n", None), spec(4)) == (("n", 4), "float32")
    assert ops.rms_norm.infer(spec("n", 4), spec("d")).shape == ("n", 4)
    assert ops.multiply.infer(spec("a", 1, "c", 1), spec("b", 5, 1)).shape == (
        "a",
        "b",
        5,
        1,
    )
    assert ops.multiply.infer(spec(2, dtype="float16"), 0.5).dtype == "float16"
    assert [one.dtype for one in ops.summarize.infer(X)] == [
        "float64",
        "int32",
        "float64",
    ]
    with pytest.raises(ValueError, match=r"shape \(\?, 3\): axis 1 has length 3"):
        ops.multiply.infer(spec(4), spec("n", 3))


ARGUMENTS = [
    *(np.ones(shape, dtype) for shape in [(), (3,), (2, 4)] for dtype in "?bqefdF"),
    *(1, 0.5, 1j, True, [0, 1, 1], [0.5, 1], np.float32(2), [np.float32(2)] * 2),
]


@pytest.mark.parametrize(
    "op",
    [ops.multiply, ops.multiply_integers, ops.rms_norm, ops.take, ops.add_columns],
    ids=lambda op: op.__name__,
)
def test_infer_agrees_with_a_call(op):
    def outcome(function, *arguments):
        try:
            result = function(*arguments)
        except (TypeError, ValueError) as error:
            return type(error), str(error)
        return result.shape, nb.dtype(result.dtype)

    # These two fail on an empty list for reasons of their own.
    arguments = ARGUMENTS if op in (ops.take, ops.add_columns) else [*ARGUMENTS, []]
    for a in arguments:
        for b in arguments:
            assert outcome(op.infer, a, b) == outcome(op, a, b), (a, b)


def twice(x, w, d_out, *, eps):
    return 2 * d_out, d_out


def test_it_pickles_by_name():
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(ops.take, protocol)) is ops.take
    assert copy.deepcopy(ops.take) is copy.copy(ops.take) is ops.take
    stored = b"cndbridge._operators.operator\n_find\n(Voperator_probe\nVtake\ntR."
    assert pickle.dumps(ops.take, 0).replace(b"p0\n", b"").startswith(stored[:36])
    script = f"import pickle; print(pickle.loads({stored!r}).__name__)"
    assert run_python("-c", script).strip() == "take"


def test_with_vjp_makes_a_new_operator(monkeypatch):
    op = ops.rms_norm.with_vjp(twice)
    assert op is not ops.rms_norm
    assert (op.signature, op.__doc__) == (ops.rms_norm.signature, ops.rms_norm.__doc__)
    assert np.array_equal(op(X, W), ops.rms_norm(X, W))
    assert pickle.loads(pickle.dumps(op))._vjp is twice
    with pytest.raises(TypeError, match="needs a function"):
        op.with_vjp(3)
    base = ops.rms_norm
    monkeypatch.setattr(ops, "rms_norm", op)
    assert pickle.loads(pickle.dumps(base)) is base
    assert pickle.loads(pickle.dumps(op))._vjp is twice


def test_no_framework_is_imported():
    script = """
import sys, ndbridge
assert "ndbridge._operators" not in sys.modules
import operator_probe
operator_probe.rms_norm([1.0], [2.0])
print([name for name in sys.modules if name.endswith(("torch", "jax", "tensorflow"))])
"""
    assert run_python("-c", script).strip() == "[]"
