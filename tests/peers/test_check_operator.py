"""ndbridge.testing.check_operator, on right operators and on wrong ones."""

import importlib.util
import re

import jax
import ml_dtypes
import ndbridge as nb
import numpy as np
import operator_probe as ops
import pytest
import torch
from ndbridge.testing import Check, check_operator
from support import run_python

# Each has one of the faults that authors make.
SOURCE = r"""
#include <ndbridge/ndb/module.h>
#include <algorithm>
using In = ndb::In<double>;
using Out = ndb::Out<double>;
using Reals = ndb::Types<float, double>;
using Any = ndb::Array<const double>;
using ndb::Error;

Error Copy(In xs, Out outs) {
  return ndb::ForEach([](auto x, auto& out) { out = x; }, xs, outs);
}
Error Relu(In xs, Out outs) {
  return ndb::ForEach([](double x, auto& out) { out = std::max(x, 0.0); }, xs, outs);
}
Error Forgets(In xs, Out outs) {
  return ndb::ForEach([](auto x, auto& out) { if (x > 0) out = x; }, xs, outs);
}
Error Adds(In xs, In, Out outs) {
  return ndb::ForEach([](auto x, auto& out) { out += x; }, xs, outs);
}
void Scribbles(const Any& x, const ndb::Array<double>& out) {
  const_cast<double*>(x.data())[0] = out.data()[0] = 7;
}
void ReadsFlat(const Any& x,
               const ndb::Array<double, ndb::AnyShape, NDB_C_ORDER>& out) {
  std::copy_n(x.data(), x.view().size(), out.data());
}
void WritesFlat(const ndb::Array<const double, ndb::AnyShape, NDB_C_ORDER>& x,
                const ndb::Array<double>& out) {
  std::copy_n(x.data(), x.view().size(), out.data());
}
Error Reverses(In xs, ndb::Out<double, ndb::kInPlace> outs) {
  return ndb::ForEachItem([](auto x, auto out) {
    for (int64_t i = 0, n = x.length(0); i < n; ++i) out(i) = x(n - 1 - i);
  }, xs, outs);
}
Error Same(ndb::In<Reals> xs, ndb::Out<Reals> outs) {
  return ndb::ForEach([](auto x, auto& out) { out = x; }, xs, outs);
}
Error SameVjp(ndb::In<Reals>, ndb::In<Reals> gs, ndb::Out<Reals> dxs) {
  return ndb::ForEach([](auto g, auto& dx) { dx = sizeof g == 4 ? 2 * g : g; },
                      gs, dxs);
}
Error Square(ndb::In<float> xs, ndb::Out<float> outs) {
  return ndb::ForEach([](auto x, auto& out) { out = x * x; }, xs, outs);
}

NDB_MODULE(faults, m) {
  const char* elements = "x[...] -> out[...]";
  m.Operator("relu", elements, Relu);
  m.Operator("square", elements, Square);
  m.Operator("forgets", elements, Forgets);
  m.Operator("forgets_a_term", "x[... d] -> out[+ d]", Forgets);
  m.Operator("adds_in_its_vjp", elements, Copy).Vjp(Adds);
  m.Operator("scribbles", "x[...] -> out[]", Scribbles);
  m.Operator("reads_flat", elements, ReadsFlat);
  m.Operator("writes_flat", elements, WritesFlat);
  m.Operator("reverses", "x[... d] -> out[... d]", Reverses);
  m.Operator("wrong_in_float32", elements, Same).Vjp(SameVjp);
}
"""

RANDOM = np.random.default_rng(0)
X, W, LARGE = (RANDOM.normal(size=shape) for shape in [(4, 3), 3, (50, 40)])
FRAMEWORKS = ["torch", "jax", "tensorflow"]
IN_A_FRAMEWORK = ["eager", "traced", "mapped", "gradient"]


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NDBRIDGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return nb.load_inline(SOURCE)


def in_numpy(op, *examples, **keywords):
    return check_operator(op, *examples, frameworks=(), **keywords)


def gradient_passes(op, *examples, **keywords):
    passed = in_numpy(op, *examples, **keywords).passed
    return names(passed, "numpy").count("gradient") == len(examples)


def names(checks, framework):
    return [check.name for check in checks if check.framework == framework]


def test_it_is_imported_when_first_used_and_imports_no_framework():
    run_python(
        "-c",
        """if True:
        import sys, ndbridge as nb, operator_probe as ops
        assert "ndbridge.testing" not in sys.modules and "testing" in dir(nb)
        assert nb.testing.check_operator(ops.multiply, (2.0, 3.0), frameworks=[]).passed
        assert not {"torch", "jax", "tensorflow"} & set(sys.modules)
        """,
    )


def test_a_right_operator_passes_everywhere_and_settings_stay():
    def settings():
        return (
            jax.config.jax_enable_x64,
            torch.is_grad_enabled(),
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
        )

    x = X.copy()
    with torch.no_grad():
        before = settings()
        report = check_operator(ops.rms_norm, (x, W, {"eps": 0.5}))
        assert settings() == before
    assert not report.skipped
    assert names(report.passed, "numpy") == [
        "inputs kept", "outputs written", "strides", "in place", "cuts", "gradient"
    ]  # fmt: skip
    for framework in FRAMEWORKS:
        assert names(report.passed, framework) == IN_A_FRAMEWORK
    assert (x == X).all()


@pytest.mark.parametrize(
    "call",
    [
        (ops.multiply, X.astype(ml_dtypes.bfloat16), 2),
        (ops.multiply_complex, X * 1j + 1, W * 1j - 2),
        (ops.summarize, X.astype(np.float32)),
        (ops.take, W, [2, 0, 2]),
        (ops.total, X.astype(np.float16)),
    ],
    ids=lambda call: call[0].__name__,
)
def test_other_forms_pass_everywhere(call):
    report = check_operator(call[0], call[1:])
    for framework in FRAMEWORKS:
        assert names(report.passed, framework) == IN_A_FRAMEWORK


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, float])
@pytest.mark.parametrize("scale", [1e-3, 1, 30])
def test_right_operators_raise_no_false_alarm(dtype, scale):
    x, w, large = ((one * scale).astype(dtype) for one in (X, W, LARGE))
    rows = [(x,), (large,), (w,), (x[:0],), (x[:, :1],), (np.ones_like(x),)]
    for op, examples in [
        (ops.rms_norm, [(one, np.ones(one.shape[-1], dtype)) for (one,) in rows]),
        (ops.multiply, [(x, w), (large[:, :1], large[0]), (x[0, 0], 2), (x * 0, w)]),
        (ops.total, rows),
        (ops.summarize, rows),
    ]:
        assert gradient_passes(op, *examples)


def test_an_example_may_have_a_models_parameters():
    weights = torch.nn.Parameter(torch.tensor(W))
    assert gradient_passes(ops.rms_norm, (torch.tensor(X), weights))
    assert weights.grad is None


def test_it_says_what_it_did_not_check(monkeypatch):
    report = in_numpy(ops.histogram, ([1, 2], {"bins": 3}), (1,))
    assert report.skipped[Check(0, "numpy", "gradient")] == "it has no vjp"
    assert report.skipped[Check(1, "numpy", "cuts")] == "'...' has no axis to cut"
    assert report.skipped[Check(1, "jax", "eager")] == "it was not asked for"
    assert "passed: example 0, numpy, cuts\n" in str(report)
    assert "skipped: example 0, torch, traced: it was not asked for" in str(report)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    report = check_operator(ops.add_columns, (X, X))
    assert report.skipped[Check(0, "tensorflow", "mapped")] == "it is not installed"
    assert {check.framework for check in report.passed} == {"numpy"}


@pytest.mark.parametrize(
    ("name", "check", "words"),
    [
        ("forgets", "outputs written", "does not write all of it"),
        ("forgets_a_term", "outputs written", "does not write all of it"),
        ("adds_in_its_vjp", "gradient", "reads it first.* 'd_x'"),
        ("scribbles", "inputs kept", "after the call, 'x' differs in 1 of 12"),
        ("reads_flat", "strides", "in 'x', 'out' differs"),
        ("writes_flat", "strides", "in 'out', 'out' differs"),
        ("reverses", "in place", "written over 'x'"),
    ],
)
def test_it_finds_a_fault_with_numpy_alone(faults, name, check, words):
    x = X.copy()
    text = f"faults.{name}.*: example 0, numpy, {check}: .*{words}.*largest difference"
    with pytest.raises(AssertionError, match=text):
        in_numpy(getattr(faults, name), (x,))
    assert (x == X).all()


def test_it_finds_a_result_that_depends_on_the_cut():
    text = "example 1, numpy, cuts: with axis 0 of '...' cut at 1, 'out' differs in "
    text += "12 of 12 elements; the largest difference is 9, at (0, 0)"
    with pytest.raises(AssertionError, match=re.escape(text)):
        in_numpy(ops.piece_size, (1.0,), (X,))


@pytest.mark.parametrize("dtype", [np.float16, float])
@pytest.mark.parametrize(
    "vjp",
    [
        lambda a, b, g: (g * a, g * b),
        lambda a, b, g: (g * b * 1.001, g * a),
        lambda a, b, g: (b + 0 * g, g * a),
        lambda a, b, g: (g * b * np.nan, g * a),
        lambda a, b, g: (g * b * (a != a.max()), g * a),
    ],
)
def test_it_finds_a_wrong_vjp(vjp, dtype):
    example = (LARGE.astype(dtype), LARGE[0].astype(dtype))
    assert gradient_passes(
        ops.multiply.with_vjp(lambda a, b, g: (g * b, g * a)), example
    )
    with pytest.raises(AssertionError, match="of 'a' differs from central differences"):
        in_numpy(ops.multiply.with_vjp(vjp), example)


def test_it_finds_other_faults_of_a_vjp(faults):
    with pytest.raises(AssertionError, match="differs from central differences"):
        in_numpy(
            ops.multiply_complex.with_vjp(lambda a, b, g: (g * b, g * a)), (W * 1j, W)
        )
    assert gradient_passes(faults.wrong_in_float32, (X,))
    with pytest.raises(AssertionError, match="the gradient of 'x' differs in 12 of 12"):
        in_numpy(faults.wrong_in_float32, (X.astype(np.float32),))
    assert gradient_passes(
        faults.square.with_vjp(lambda x, g: 2 * x * g), (X,), (LARGE,)
    )
    with pytest.raises(AssertionError, match="central differences in float32"):
        in_numpy(faults.square.with_vjp(lambda x, g: 2.2 * x * g), (X,))


def test_a_kink_takes_the_slope_of_either_side(faults):
    x = np.array([-1.0, 0, 1])
    for vjp in lambda x, g: g * (x > 0), lambda x, g: g * (x >= 0):
        assert gradient_passes(faults.relu.with_vjp(vjp), (x,))
    with pytest.raises(AssertionError, match=r"at \(1,\)"):
        in_numpy(faults.relu.with_vjp(lambda x, g: g * (x > 0) - g * (x == 0)), (x,))


def test_the_tolerance_can_be_chosen():
    rough = ops.multiply.with_vjp(lambda a, b, g: (g * b * 1.001, g * a))
    assert gradient_passes(rough, (X, W), tolerance=1e-2)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_it_finds_a_vjp_that_is_wrong_only_in_a_framework(framework):
    def vjp(a, b, g):
        return g * b, g * a * (1 if isinstance(g, np.ndarray) else 2)

    text = f"example 0, {framework}, gradient: the gradient of 'b' differs"
    with pytest.raises(AssertionError, match=text):
        check_operator(ops.multiply.with_vjp(vjp), (X, W), frameworks=[framework])


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_it_finds_a_result_that_mapping_changes(framework):
    # One item cannot be cut, but a map makes three of it.
    text = f"{framework}, mapped: mapped over 'x', 'out' differs in 3 of 3 elements"
    with pytest.raises(AssertionError, match=text):
        check_operator(ops.piece_size, (1.0,), frameworks=[framework])


def test_a_vjp_may_be_written_for_one_framework():
    def written(factor):
        return ops.multiply.with_vjp(lambda a, b, g: (g.mul(b), g.mul(a) * factor))

    report = check_operator(written(1), (X, W), frameworks="torch")
    assert "takes no ndarrays" in report.skipped[Check(0, "numpy", "gradient")]
    assert Check(0, "torch", "gradient") in report.passed
    with pytest.raises(AssertionError, match="torch, gradient: .*central differences"):
        check_operator(written(2), (X, W), frameworks="torch")
    with pytest.raises(AssertionError, match="numpy, gradient: it raised Attribute"):
        check_operator(written(1), (X, W))


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="an Operator, not a ufunc"):
        check_operator(np.add, (X, X))
    for examples in [], [X], [[X]]:
        with pytest.raises(TypeError, match="a tuple of arguments"):
            check_operator(ops.root, *examples)
    with pytest.raises(TypeError, match="cannot have `out`"):
        in_numpy(ops.root, (X, {"out": X.copy()}))
    with pytest.raises(ValueError, match="not 'keras'"):
        check_operator(ops.root, (X,), frameworks=["keras"])
    with pytest.raises(ValueError, match="the tolerance"):
        in_numpy(ops.root, (X,), tolerance=-1)
    with pytest.raises(ValueError, match="dimension 'd' has length 4"):
        in_numpy(ops.rms_norm, (X, X[:, 0]))
    with pytest.raises(AssertionError, match="a negative number has no root"):
        in_numpy(ops.root, (X,))
