"""Operators on objects that override `__array_ufunc__`."""

import pickle
import sys
import types

import astropy.units
import astropy.utils.masked
import dask
import dask.array as da
import ml_dtypes
import ndbridge as nb
import numpy as np
import operator_probe as ops
import pandas as pd
import pint
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, run

# Forms of signature that operator_probe lacks.
SOURCE = r"""
#include <ndbridge/ndb/module.h>
using In = ndb::In<double>;
using Out = ndb::Out<double>;

ndb::Error Same(In xs, Out outs) {
  return ndb::ForEach([](auto x, auto& out) { out = x; }, xs, outs);
}
ndb::Error BelowOne(In xs, Out outs) {
  return ndb::ForEach([](auto x, auto& out) -> ndb::Error {
    if (x <= 0 || x >= 1) return {NDB_VALUE_ERROR, "it is no probability"};
    out = x;
    return {};
  }, xs, outs);
}
ndb::Error Apply(In xs, In ms, Out outs) {
  return ndb::ForEachItem([](auto x, auto m, auto out) {
    for (int64_t i = 0; i < m.length(0); ++i) {
      out(i) = 0;
      for (int64_t j = 0; j < m.length(1); ++j) out(i) += m(i, j) * x(j);
    }
  }, xs, ms, outs);
}
ndb::Error Dot(In as, In bs, Out outs) {
  return ndb::ForEachItem([](auto a, auto b, auto out) {
    out() = 0;
    for (int64_t i = 0; i < a.length(0); ++i) out() += a(i) * b(i);
  }, as, bs, outs);
}
// With no "..." in its output, it needs all of its input at once.
void Center(const ndb::Array<const double, ndb::AnyShape, NDB_C_ORDER>& x,
            const ndb::Array<double, ndb::AnyShape, NDB_C_ORDER>& out) {
  const int64_t size = x.view().size();
  double sum = 0;
  for (int64_t i = 0; i < size; ++i) sum += x.data()[i];
  for (int64_t i = 0; i < size; ++i) out.data()[i] = x.data()[i] - sum / size;
}
void Four(const ndb::Array<const double, ndb::Shape<4>, NDB_C_ORDER>& x,
          const ndb::Array<double, ndb::Shape<4>, NDB_C_ORDER>& out) {
  for (int i = 0; i < 4; ++i) out.data()[i] = x.data()[i];
}

NDB_MODULE(forms, m) {
  m.Operator("apply", "x[... k], m[n k] -> out[... n]", Apply);
  m.Operator("rotate", "x[... 3], m[3 3] -> out[... 3]", Apply);
  m.Operator("below_one", "x[...] -> out[...]", BelowOne);
  m.Operator("dot", "a[... d], b[... d] -> out[...]", Dot);
  m.Operator("image", "x[h w c?] -> out[h w c?]", Same);
  m.Operator("center", "x -> out", Center);
  m.Operator("center_batch", "x[... d] -> out", Center);
  m.Operator("four", "x[...] -> out[...]", Four);
}
"""

RANDOM = np.random.default_rng(0)
X, W, CUBE = (RANDOM.random(shape) for shape in [(5, 3), 3, (4, 5, 3)])
IDS = np.array([2, 0, 2, 1], np.int32)
FRAME = pd.DataFrame(X, list("pqrst"), list("abc"))
ARRAY = xr.DataArray(
    X,
    {"time": range(5), "band": list("abc"), "width": ("band", [7, 8, 9])},
    ["time", "band"],
    name="light",
    attrs={"source": "test"},
)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NDBRIDGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield nb.load_inline(SOURCE)


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def several(result):
    return result if isinstance(result, tuple) else (result,)


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("it computed")


def message(function, *args):
    with pytest.raises((TypeError, ValueError, OverflowError)) as caught:
        function(*args)
    return caught.type, str(caught.value)


# The protocol.


class Spy:
    ndim = 2

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return types.SimpleNamespace(**locals())


def test_an_override_gets_a_ufunc_with_the_scalars_bound():
    spy = Spy()
    seen = ops.affine(2.0, spy, shift=3)
    assert (seen.method, seen.inputs, seen.keywords) == ("__call__", (spy,), {})
    ufunc = pickle.loads(pickle.dumps(seen.ufunc))
    assert (ufunc.nin, ufunc.nout, ufunc.nargs, ufunc.operator) == (1, 1, 2, ops.affine)
    assert ufunc.types == ["f->f", "d->d"]
    assert_same(ufunc(X), X * 2 + 3)
    assert ops.summarize(spy).ufunc.types == ["f->fif", "d->did"]
    with pytest.raises(TypeError, match="gives float64, not float32"):
        ufunc(X, dtype="float32")


def test_the_signature_is_true_of_the_call(forms):
    spy = Spy()
    for seen, signature in [
        (ops.multiply(spy, 1), None),
        (ops.rms_norm(spy, W), "(d),(d)->(d)"),
        (ops.summarize(spy), "(d)->(),(),()"),
        (ops.total(spy), "(_1,d)->(d)"),
        (ops.histogram(spy), "(_2,_1)->(bins)"),
        (forms.rotate(spy, X[:3]), "(3),(3,3)->(3)"),
        (forms.image(spy), "(h,w)->(h,w)"),
        (forms.center(spy), "(x_2,x_1)->(x_2,x_1)"),
    ]:
        assert seen.ufunc.signature == signature


def test_out_is_passed_on_and_may_be_what_overrides():
    spy, out = Spy(), np.empty_like(X)
    assert ops.multiply(X, X, out=spy).keywords == {"out": (spy,)}
    assert ops.summarize(X, out=(None, spy, None)).keywords["out"] == (None, spy, None)
    seen = ops.multiply(spy, X, out=out)
    assert seen.ufunc(X, X, **seen.keywords) is out
    assert_same(out, X * X)


def test_overrides_are_asked_in_numpys_order():
    asked = []

    class Base:
        def __array_ufunc__(self, *args, **kwargs):
            asked.append(type(self))
            return NotImplemented

    Derived = type("Derived", (Base,), {})
    Other = type("Other", (), {"__array_ufunc__": Base.__array_ufunc__})
    for a, b, out in [
        (Base, Other, Derived),
        (Other, Base, Base),
        (Derived, Other, Base),
    ]:
        with pytest.raises(TypeError):
            np.multiply(a(), b(), out=out())
        expected, asked[:] = asked[:], []
        names = rf"\(\w+\.{a.__name__}, \w+\.{b.__name__}, \w+\.{out.__name__}\)"
        with pytest.raises(TypeError, match=f"operator_probe.multiply .* for {names}"):
            ops.multiply(a(), b(), out=out())
        assert asked == expected
        asked.clear()


def test_what_opts_out_of_ufuncs_is_refused_unless_it_is_a_tensor():
    class Aloof:
        __array_ufunc__ = None

        def __array__(self, dtype=None, copy=None):
            return W

    class Tensor(Aloof):
        def __dlpack__(self, **keywords):
            return W.__dlpack__(**keywords)

        def __dlpack_device__(self):
            return W.__dlpack_device__()

    with pytest.raises(TypeError, match="__array_ufunc__"):
        ops.multiply(Aloof(), 1)
    with pytest.raises(TypeError, match="whose __array_ufunc__ is None"):
        ops.multiply(Spy(), Aloof())
    for tensor in Tensor(), nb.as_tensor(W):
        assert_same(nb.to_numpy(ops.multiply(tensor, W)), W * W)
        assert_same(ops.multiply(tensor, pd.Series(W)).to_numpy(), W * W)
        assert_same(ops.multiply(tensor, da.from_array(W)).compute(), W * W)


def test_a_cupy_array_is_a_tensor(monkeypatch):
    # A double in host memory, with the two protocols that the real class has.
    class CupyArray(Spy):
        def __dlpack__(self, **keywords):
            return W.__dlpack__(**keywords)

        def __dlpack_device__(self):
            return W.__dlpack_device__()

    module = types.ModuleType("cupy")
    module.ndarray = CupyArray
    monkeypatch.setitem(sys.modules, "cupy", module)
    assert_same(ops.multiply(W, CupyArray()), W * W)


def test_a_subclass_keeps_its_own_method():
    class Counted(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
            plain = map(np.asarray, inputs)
            return super().__array_ufunc__(ufunc, method, *plain, **keywords), "seen"

    def subclass(base):
        def method(self, *args, **keywords):
            return base.__array_ufunc__(self, *args, **keywords), "seen"

        return type("Subclass", (base,), {"__array_ufunc__": method})

    for value in W.view(Counted), subclass(pl.Series)(W), subclass(pd.Series)(W):
        result, seen = ops.multiply(value, 2.0)
        assert (list(result), seen) == (list(W * 2), "seen")
    # pandas would hand over the columns as rows.
    with pytest.raises(TypeError, match="not implemented for"):
        ops.total(subclass(pd.DataFrame)(X[:3]))


@pytest.mark.parametrize("make", [da.from_array, pd.Series, pl.Series, xr.DataArray])
def test_what_the_libraries_refuse(make):
    with pytest.raises(TypeError, match="takes no `out`"):
        ops.multiply(make(W), W, out=np.empty(3))
    with pytest.raises(TypeError, match="takes no `out`"):
        ops.multiply(W, W, out=make(W))
    with pytest.raises(TypeError, match="would lose its mask"):
        ops.multiply(make(W), np.ma.masked_less(W, 0.5))
    assert message(ops.rms_norm, make(W), X[:, 0]) == message(ops.rms_norm, W, X[:, 0])
    assert message(ops.rms_norm, X, make(X[:, 0])) == message(ops.rms_norm, X, X[:, 0])
    small = IDS.astype(np.int8)
    assert message(ops.multiply_integers, make(small), 300) == message(
        ops.multiply_integers, small, 300
    )


def test_a_frameworks_tensor_is_refused_beside_labels():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="argument 'a'.* would lose its gradient"):
        ops.multiply(torch.ones(3, requires_grad=True), pd.Series(W))


def test_no_unit_is_dropped():
    metres = pint.Quantity(W, "m")
    # pint has a rule for NumPy's function of this name, which is not this operator's.
    for value in metres, xr.DataArray(metres):
        with pytest.raises(TypeError, match="operator_probe.multiply .*pint.Quantity"):
            ops.multiply(value, W)
    metres = W * astropy.units.m
    for value in metres, xr.DataArray(metres):
        with pytest.raises(TypeError, match="operator_probe.multiply"):
            ops.multiply(value, W)
    with pytest.raises(TypeError, match="Quantity"):
        ops.multiply(da.from_array(metres, asarray=False), W)
    for other in pd.Series(W), pl.Series(W), da.from_array(W):
        for quantity in metres, pint.Quantity(W, "m"), [metres[0]] * 3:
            with pytest.raises(TypeError):
                ops.multiply(other, quantity)


def test_no_mask_is_dropped():
    hidden = X[1, 2] == X
    masked = np.ma.array(X, mask=hidden)
    for value in masked, da.from_array(masked, asarray=False):
        with pytest.raises(TypeError, match="argument 'x'.* would lose its mask"):
            ops.rms_norm(value, W)
    masked = astropy.utils.masked.Masked(X, hidden)
    assert_same(ops.multiply(masked, W).mask, hidden)
    rows = ops.rms_norm(masked, W)
    assert_same(rows.unmasked, ops.rms_norm(X, W))
    assert rows.mask.tolist() == [[row == 1] * 3 for row in range(5)]
    assert ops.total(masked).mask[2]


# Dask.


def check_lazy(op, plain, lazy, **scalars):
    with dask.config.set(scheduler=refuse_to_compute):
        results = several(op(*lazy, **scalars))
    computed = dask.compute(*results)
    expected = several(op(*plain, **scalars))
    for result, value, wanted in zip(results, computed, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(value, wanted, rtol=1e-12)
        if result.ndim:  # What follows relies on the chunks that it declares.
            last = result.blocks[(-1,) * result.ndim]
            assert last.compute().shape == last.shape


@st.composite
def chunked(draw, array):
    cuts = (st.lists(st.integers(0, n), max_size=2) for n in array.shape)
    chunks = [
        tuple(np.diff([0, *sorted(draw(one)), n]).tolist())
        for one, n in zip(cuts, array.shape, strict=True)
    ]
    return da.from_array(array, tuple(chunks))


CALLS = [
    ("multiply", CUBE, X[:, :1]),
    ("multiply", X[:1], X[:0, :1]),
    ("multiply", np.array(2.0), np.array(3, np.int8)),
    ("multiply_complex", X * 1j, W),
    ("rms_norm", CUBE, W),
    ("rms_norm", W, W),
    ("summarize", CUBE),
    ("take", W, IDS),
    ("total", CUBE),
    ("total", X[:0]),
    ("total", W),
    ("histogram", IDS.reshape(2, 2)),
    ("add_columns", X, X),
    ("apply", CUBE, X),
    ("rotate", X, X[:3]),
    ("dot", CUBE[:, :1], X),
    ("image", X),
    ("image", CUBE),
    ("center", X),
    ("center_batch", X),
    ("four", CUBE[:, 0, 0]),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_dask_gives_what_numpy_does_however_it_is_chunked(forms, call):
    name, *plain = call
    op = getattr(ops, name, None) or getattr(forms, name)

    @settings(max_examples=8)
    @given(st.tuples(*map(chunked, plain)), st.integers(0, 3))
    def check(lazy, kept):
        lazy = list(lazy)
        if kept < len(lazy) == 2:
            lazy[kept] = plain[kept]
        check_lazy(op, plain, lazy)

    check()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8])
def test_dask_promotes_as_numpy_does(dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    lazy = da.from_array(x, 1)
    for other in 2, 0.5, [1, 2, 3], np.float32(2), np.ones(3, np.int32):
        result = ops.multiply(lazy, other)
        assert result.dtype == ops.multiply(x, other).dtype
        assert_same(result.compute(), ops.multiply(x, other))
    assert_same(ops.total(lazy).compute(), ops.total(x))


def test_dask_keeps_the_chunks_of_the_batch():
    x = da.from_array(X, (2, 1))
    assert ops.rms_norm(x, W).chunks == ((2, 2, 1), (3,))
    assert ops.add_columns(x, x).chunks == ((2, 2, 1), (3,))
    sizes = ops.piece_size(da.ones(5, chunks=2, dtype="f4"))
    assert sizes.compute().tolist() == [2, 2, 2, 2, 1]
    # To join the columns would make a chunk too large.
    with dask.config.set({"array.chunk-size": "48B"}):
        result = ops.rms_norm(da.from_array(X, (5, 1)), W)
    assert result.chunksize == (2, 3)
    assert_same(result.compute(), ops.rms_norm(X, W))


def test_dask_adds_the_sums_of_chunks_in_a_wide_type():
    x = np.array([[2048]] + [[1]] * 8, np.float16)
    assert ops.total(da.from_array(x, 1)).compute().tolist() == [2056]


def test_dask_with_unknown_lengths():
    x = da.from_array(X, 2)
    rows, kept = x[x[:, 0] > 0.5], X[X[:, 0] > 0.5]
    assert np.isnan(ops.rms_norm(rows, W).shape[0])
    assert_same(ops.rms_norm(rows, W).compute(), ops.rms_norm(kept, W))
    assert_same(ops.multiply(rows, rows).compute(), kept * kept)
    assert_same(ops.multiply(rows, X[:1]).compute(), kept * X[:1])
    np.testing.assert_allclose(ops.total(rows).compute(), ops.total(kept))
    assert_same(ops.take(rows[:, 0], [1, 0]).compute(), kept[[1, 0], 0])
    assert_same(ops.summarize(rows.T)[0].compute(), kept.max(axis=0))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ops.multiply(rows, kept)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ops.multiply(rows, x)


def test_dask_runs_nothing_on_dummy_data_and_reports_a_real_error(forms):
    assert_same(forms.below_one(da.from_array(W, 2)).compute(), W)
    result = ops.root(da.from_array(-W, 1))
    with pytest.raises(ValueError, match="a negative number has no root"):
        result.compute()


def test_dask_names_a_result_by_what_decides_it():
    x = da.from_array(W)
    names = [
        result.name
        for result in [
            ops.affine(0.0, x),
            ops.affine(-0.0, x),
            ops.affine(0.0, x, 1),
            ops.multiply(x, 2),
            ops.multiply(x, 3),
            ops.multiply_no_vjp(x, 2),
            *ops.summarize(x),
        ]
    ]
    assert len(set(names)) == len(names)
    with dask.config.set({"tokenize.ensure-deterministic": True}):
        assert ops.affine(0.0, x).name == names[0]


def test_a_dask_dataframe_takes_an_elementwise_operator(forms):
    pytest.importorskip("pyarrow")
    import dask.dataframe as dd

    frame = FRAME.reset_index(drop=True)
    lazy = dd.from_pandas(frame, 2)
    pd.testing.assert_frame_equal(ops.affine(2.0, lazy).compute(), frame * 2)
    result = ops.multiply(lazy["a"], lazy["b"]).compute()
    pd.testing.assert_series_equal(result, frame["a"] * frame["b"])
    with pytest.raises(TypeError, match="to_dask_array"):
        ops.total(lazy)
    # It refuses the ones that Dask would try it on.
    pd.testing.assert_frame_equal(forms.below_one(lazy).compute(), frame)
    other = dd.from_pandas(frame["b"][1:], 3)
    result = ops.multiply(lazy["a"], other).compute()
    pd.testing.assert_series_equal(result, frame["a"] * frame["b"][1:])


CLUSTER = """
import os, sys
import dask.array as da, distributed, ndbridge as nb, numpy as np
import operator_probe as ops

def stay_on_loopback(event, arguments):
    if event == "socket.connect" and isinstance(to := arguments[1], tuple):
        if to[0] != "127.0.0.1":
            print("refused", to, flush=True)
            raise OSError("only the loopback may be used")

sys.addaudithook(stay_on_loopback)

if __name__ == "__main__":
    source, cache = sys.argv[1:]
    forms = nb.load_inline(open(source, encoding="utf-8").read())
    os.environ["NDBRIDGE_CACHE_DIR"] = cache
    x = np.random.default_rng(0).random((40, 3))
    work = lambda x: ops.total(forms.apply(ops.rms_norm(x, [1, 2, 3]), np.eye(3)[::-1]))
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1",
            dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert os.listdir(cache) == []
        np.testing.assert_allclose(work(da.from_array(x, (4, 2))).compute(), work(x))
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        for result in client.run(forms.center, x).values():
            np.testing.assert_array_equal(result, forms.center(x))
        try:
            ops.root(da.from_array(-x, 20)).compute()
        except ValueError as error:
            print(error)
"""


def test_a_cluster_of_processes_runs_operators_and_builds_them(forms, tmp_path):
    for name, text in ("cluster.py", CLUSTER), ("forms.cc", SOURCE):
        (tmp_path / name).write_text(text, "utf-8")
    (tmp_path / "cache").mkdir()
    output = run(
        sys.executable, "cluster.py", "forms.cc", tmp_path / "cache",
        cwd=tmp_path, timeout=300,
    )  # fmt: skip
    assert "a negative number has no root" in output
    assert "refused" not in output, output
    assert any((tmp_path / "cache").iterdir())


# pandas.


def test_pandas_keeps_labels_along_every_axis(forms):
    equal, equal_series = pd.testing.assert_frame_equal, pd.testing.assert_series_equal
    rows, columns = FRAME.axes
    # Its columns are in two blocks.
    mixed = FRAME.astype({"b": np.float32})
    plain = mixed.to_numpy()
    equal(ops.rms_norm(mixed, W), pd.DataFrame(ops.rms_norm(plain, W), rows, columns))
    equal_series(ops.total(mixed), pd.Series(ops.total(plain), columns))
    for got, wanted in zip(ops.summarize(mixed), ops.summarize(plain), strict=True):
        equal_series(got, pd.Series(wanted, rows))
    equal(forms.apply(FRAME, FRAME[:2]), FRAME @ FRAME[:2].T)
    equal(forms.center(FRAME), FRAME - X.mean())
    assert ops.summarize(FRAME["a"])[0] == X[:, 0].max()
    ids = pd.Series(IDS, list("wxyz"), name="ids")
    equal_series(ops.take(W, ids), pd.Series(W[IDS], ids.index, name="ids"))
    equal_series(ops.take(FRAME["a"], IDS), pd.Series(X[IDS, 0], name="a"))
    equal_series(ops.histogram(ids, 3), pd.Series([1, 1, 2], dtype="i4", name="ids"))
    with pytest.raises(ValueError, match=r"cannot label .* shape \(4, 5, 3\)"):
        ops.multiply(FRAME, CUBE)


def test_pandas_aligns_as_its_own_arithmetic_does():
    column, row = FRAME["a"], FRAME.iloc[0]
    twice = pd.Series([1.0, 2.0, 3.0], list("ppq"))
    for a, b in [
        (column, column[::-1]),
        (column[:3], FRAME["b"][2:]),
        (column, column[:0]),
        (twice, column),
        (twice, twice),
        (twice, twice[::-1]),
        (column, X[:, 1]),
    ]:
        pd.testing.assert_series_equal(ops.multiply(a, b), a * b)
    for a, b in [
        (FRAME, FRAME.iloc[:0:-1, 1:]),
        (FRAME, row[::-1]),
        (row[1:], FRAME),
        (W, FRAME),
    ]:
        pd.testing.assert_frame_equal(ops.multiply(a, b), a * b)
    pd.testing.assert_frame_equal(
        ops.rms_norm(FRAME, row[::-1]), ops.rms_norm(FRAME, X[0])
    )
    for other in row[1:], column[:3]:
        with pytest.raises(ValueError, match="'w' has other labels along 'd'"):
            ops.rms_norm(FRAME, other)


def test_pandas_does_not_take_an_operator_for_numpys_of_that_name():
    product = ops.multiply(pd.Series([1, 2]), pd.Series([3, 4]))
    assert_same(product.to_numpy(), np.array([3.0, 8.0]))


def test_pandas_keeps_attrs_and_kinds():
    column = FRAME["a"].copy()
    column.attrs["source"] = "test"
    assert ops.root(column).attrs == np.sqrt(column).attrs == column.attrs
    index = pd.Index(W, name="w")
    pd.testing.assert_index_equal(ops.root(index), np.sqrt(index))
    array = pd.array([4, None, 9])
    pd.testing.assert_extension_array_equal(ops.root(array), np.sqrt(array))


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "int64[pyarrow]"])
def test_pandas_keeps_nulls(dtype):
    if "pyarrow" in dtype:
        pytest.importorskip("pyarrow")
    column = pd.Series([4, -1, 9], dtype=dtype)
    # The function would refuse the number that stays under the null.
    column[1] = pd.NA
    expected = pd.Series([2, None, 3], dtype="Float64")
    pd.testing.assert_series_equal(ops.root(column), expected)
    pd.testing.assert_series_equal(ops.multiply(column[::2], column), expected**4)
    frame = pd.DataFrame({"a": column, "b": [1.0, 4.0, 9.0]})
    pd.testing.assert_frame_equal(
        ops.root(frame), pd.DataFrame({"a": expected, "b": [1, 2, 3]}, dtype="Float64")
    )
    with pytest.raises(ValueError, match="argument 'x' has nulls"):
        ops.total(frame)
    assert ops.total(frame.dropna()).tolist() == [13, 10]


def test_pandas_refuses_what_is_no_number():
    for column in [
        pd.Series([1, 2], dtype="category"),
        pd.Series(pd.date_range("2020", periods=2)),
        pd.Series(pd.date_range("2020", periods=2, tz="UTC")),
        pd.Series(["1", "2"]),
    ]:
        with pytest.raises(TypeError, match="argument 'x'"):
            ops.root(column)
    with pytest.raises(TypeError, match="not implemented for"):
        ops.multiply(pd.Series(W), pl.Series(W))


# polars.


def test_polars_series():
    series = pl.Series("w", W)
    result = ops.rms_norm(series, W)
    assert result.name == "w"
    assert_same(result.to_numpy(), ops.rms_norm(W, W))
    assert ops.summarize(series) == ops.summarize(W)
    assert ops.multiply(pl.Series([1, 2]), 2).dtype == pl.Float64
    assert ops.histogram(pl.Series(IDS), 3).to_list() == [1, 1, 2]
    rows = pl.Series("rows", X)
    assert_same(ops.rms_norm(rows, series).to_numpy(), ops.rms_norm(X, W))
    assert ops.summarize(rows)[1].to_list() == X.argmax(axis=1).tolist()
    for column in pl.Series([1]).cast(pl.Date), pl.Series([1], dtype=pl.Int128):
        with pytest.raises(TypeError, match="argument 'x'.* holds no numbers"):
            ops.root(column)
    with pytest.raises(TypeError, match="cannot hold this result"):
        ops.multiply_complex(series, 1j)


def test_polars_keeps_nulls():
    a, b = pl.Series([1, None, 3, 4]), pl.Series([None, 2, 3, 4])
    assert ops.multiply_integers(a, b).to_list() == [None, None, 9, 16]
    assert ops.multiply(2, pl.Series([True, None])).to_list() == [2, None]
    pairs = pl.Array(pl.Float64, 2)
    for column in (
        a,
        pl.Series([[1, None]], dtype=pairs),
        pl.Series([None], dtype=pairs),
    ):
        with pytest.raises(ValueError, match="argument 'x' has nulls"):
            ops.total(column)


def test_polars_expressions(forms):
    frame = pl.DataFrame({"a": [1.0, None, 3.0], "b": [2.0, 2.0, 4.0]})
    result = frame.select(product=ops.multiply(pl.col("a"), pl.col("b")))
    assert result["product"].to_list() == [2, None, 12]
    frame = pl.DataFrame({"w": W})
    # With a dtype, polars does not try the function on made-up values.
    column = pl.col("w").map_batches(forms.below_one, return_dtype=pl.Float64)
    assert frame.select(column).equals(frame)


# xarray.


def test_xarray_is_as_with_its_own_ufuncs():
    pairs = [
        (ARRAY, ARRAY.T),
        (ARRAY[1:], ARRAY[:3, 0]),
        (ARRAY[0], ARRAY[:, 0]),
        (W, ARRAY),
        (ARRAY.variable, 2),
        (ARRAY.to_dataset(), ARRAY[0]),
        (ARRAY.chunk(time=2), ARRAY.T),
    ]
    for options in {}, {"arithmetic_join": "outer", "keep_attrs": False}:
        with xr.set_options(**options):
            for a, b in pairs:
                xr.testing.assert_identical(ops.multiply(a, b), np.multiply(a, b))


@pytest.mark.parametrize("lazy", [False, True])
def test_xarray_with_named_dimensions(forms, lazy):
    x = ARRAY.chunk(time=2, band=2) if lazy else ARRAY
    w = xr.DataArray(W, {"band": list("abc")})
    m = xr.DataArray(X[:3], dims=["mix", "band"])
    with dask.config.set(scheduler=refuse_to_compute):
        results = [
            ops.rms_norm(x, W),
            ops.rms_norm(x, w[::-1]),
            *ops.summarize(x),
            ops.total(x),
            ops.total(x[:0]),
            forms.center(x),
        ]
        mixed = forms.apply(x, m), forms.apply(x, X[:3]), forms.rotate(x, m)
    normed = ARRAY.copy(data=ops.rms_norm(X, W))
    by_time, by_band = ARRAY.isel(band=0, drop=True), ARRAY.isel(time=0, drop=True)
    expected = [
        normed,
        normed,
        *(by_time.copy(data=one) for one in ops.summarize(X)),
        by_band.copy(data=ops.total(X)),
        by_band.copy(data=np.zeros(3)),
        ARRAY.copy(data=forms.center(X)),
    ]
    for result, wanted in zip(results, expected, strict=True):
        assert (result.chunks is not None) == lazy
        xr.testing.assert_allclose(result, wanted, rtol=1e-12)
        assert (result.name, result.attrs) == ("light", ARRAY.attrs)
    assert [result.dims[1] for result in mixed] == ["mix", "n", "band"]
    for result in mixed:
        np.testing.assert_allclose(result, X @ X[:3].T)


def test_xarray_broadcasts_the_batch_by_name(forms):
    a = xr.DataArray(CUBE, dims=["p", "q", "d"])
    for b in a.transpose("q", "p", "d"), a[:, 0], a[0].rename(q="r"), a[0, 0]:
        xr.testing.assert_allclose(forms.dot(a, b), xr.dot(a, b, dim="d"))
        xr.testing.assert_allclose(forms.dot(b, a), xr.dot(b, a, dim="d"))


def test_xarray_keeps_the_order_of_an_item_under_any_join():
    x, w = ARRAY[:, ::-1], xr.DataArray(W, {"band": list("abc")})
    with xr.set_options(arithmetic_join="outer"):
        assert_same(ops.rms_norm(x, w).values, ops.rms_norm(X[:, ::-1], W[::-1]))


def test_xarray_refuses_what_it_would_pair_wrongly():
    w = xr.DataArray(W, {"band": list("abc")})
    with pytest.raises(ValueError, match="transpose or rename"):
        ops.rms_norm(ARRAY[:3].T, w)
    with pytest.raises(ValueError, match="transpose or rename"):
        ops.take(w, w.astype(int))
    with pytest.raises(ValueError, match="'w' has other labels along 'band'"):
        ops.rms_norm(ARRAY, w[1:])
    with pytest.raises(TypeError, match=r"Dataset .* \.map\(\)"):
        ops.rms_norm(ARRAY.to_dataset(), w)
    mapped = ARRAY.to_dataset().map(ops.rms_norm, args=[w])
    assert_same(mapped["light"].values, ops.rms_norm(X, W))
    counts = ops.histogram(xr.DataArray(IDS, {"bins": range(4)}))
    assert (counts.dims, list(counts.coords)) == (("bins_",), [])
