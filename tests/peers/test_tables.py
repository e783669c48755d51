"""Columns and frames, and other arrays that carry more than their values."""

import dask.array as da
import kernel_probe
import ndbridge as nb
import numpy as np
import pandas as pd
import polars as pl
import probe
import pytest
import xarray as xr
from astropy.utils.masked import Masked
from frameworks import pa, torch
from PIL import Image
from support import address

HUGE = 2**53 + 1


def test_arrow_arrays():
    array = pa.array([1, 2, 3])[1:]
    view = nb.to_numpy(array, copy=False)
    assert (view.tolist(), view.flags.writeable) == ([2, 3], False)
    assert probe.like(array, view).buffers()[1].address == address(view)


@pytest.mark.parametrize("make", [pl.Series, pd.Series])
def test_a_column_of_numbers_is_shared(make):
    column = make([1.0, 2.0])
    tensor = nb.as_tensor(column, copy=False)
    assert tensor.data_ptr == address(column.to_numpy())
    assert tensor.readonly != column.to_numpy().flags.writeable


def chunked():
    return pl.concat([pl.Series([1]), pl.Series([2])], rechunk=False)


@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: pl.DataFrame({"a": [1] * 99, "b": [2] * 99}), [[1, 2]] * 99),
        (lambda: pl.Series([True, False]), [True, False]),
        (lambda: pl.Series(["a\0", "é"]), [b"a\0", "é".encode()]),
        (chunked, [1, 2]),
        (lambda: pd.DataFrame({"a": [1, 2], "b": [0.5, 4]}), [[1, 0.5], [2, 4]]),
        (lambda: pd.Series(["a\0", "é"]), [b"a\0", "é".encode()]),
        (lambda: pa.chunked_array([[1], [2]]), [1, 2]),
    ],
)
def test_what_cannot_be_shared_takes_one_copy(make, expected, copy):
    source, copies = make(), nb.stats().copies
    tensor = nb.as_tensor(source, copy=copy)
    assert nb.stats().copies == copies + 1
    assert tensor.copy_reason is not None
    assert tensor.numpy().tolist() == expected
    with pytest.raises(nb.CopyRequiredError):
        nb.as_tensor(source, copy=False)


BESIDE_FLOATS = [
    lambda n: pd.DataFrame({"id": pd.array([n], "Int64"), "x": [0.5]}),
    lambda n: pd.DataFrame({"id": pd.Series([n], dtype=object), "x": [0.5]}),
    lambda n: pd.DataFrame({"id": [n], "x": [0.5]}),
    lambda n: pl.DataFrame({"id": [n], "x": [0.5]}),
    lambda n: pa.table({"id": [n], "x": [0.5]}),
]


@pytest.mark.parametrize("make", BESIDE_FLOATS)
def test_an_integer_is_rounded_only_on_request(make):
    with pytest.raises(ValueError, match=r"2\*\*53"):
        nb.as_tensor(make(HUGE))
    assert nb.to_numpy(make(HUGE), dtype="float64").flat[0] == float(HUGE)
    assert nb.to_numpy(make(7)).flat[0] == 7


def test_a_huge_float_beside_small_integers_is_no_reason_to_refuse():
    frame = pd.DataFrame({"id": [1], "x": [1e300]})
    assert nb.to_numpy(frame).tolist() == [[1, 1e300]]


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        ("Float64", "Float64", "f8"),
        ("double[pyarrow]", "double[pyarrow]", "f8"),
        ("Int16", "uint8[pyarrow]", "i2"),
        ("bool", "float32", "f4"),
        ("boolean", "bool[pyarrow]", "?"),
        ("category", "Sparse[float]", "f8"),
        ("object", ">i4", "i8"),
    ],
)
def test_a_frame_of_any_columns_of_numbers(first, second, dtype):
    values = np.array([[1, 0], [0, 0], [1, 1]])
    frame = pd.DataFrame(values).astype({0: first, 1: second})
    copies = nb.stats().copies
    result = nb.to_numpy(frame)
    assert nb.stats().copies == copies + 1
    np.testing.assert_array_equal(result, values.astype(dtype), strict=True)
    assert nb.to_numpy(frame[[0]]).tolist() == [[1], [0], [1]]
    assert nb.as_tensor(frame.infer_objects()[:0]).shape == (0, 2)
    with pytest.raises(nb.CopyRequiredError):
        nb.as_tensor(frame, copy=False)


def test_a_frame_of_strings():
    frame = pd.DataFrame({"a": ["x", "é"], "b": ["", "y"]})
    assert nb.to_numpy(frame).tolist() == [[b"x", b""], ["é".encode(), b"y"]]
    with pytest.raises(TypeError, match="numbers in column 'c' and strings in .*'b'"):
        nb.as_tensor(frame.assign(c=1))


NULLABLE_NUMBERS = ["Int64", "Float32", "category", "int8[pyarrow]", "double[pyarrow]"]


def holders_in_pandas(values, dtype):
    column = pd.Series(values, dtype=dtype)
    return column, column.array, pd.Index(column), pd.DataFrame({0: column, 1: column})


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1, dtype) for dtype in NULLABLE_NUMBERS]
    + [(True, dtype) for dtype in ("boolean", "object", "bool[pyarrow]")]
    + [("a", dtype) for dtype in (None, "string", "object", "category")],
)
def test_a_null_of_pandas_is_refused_by_its_row(value, dtype):
    for source in holders_in_pandas([value, value, None], dtype):
        with pytest.raises(TypeError, match="null in row 2"):
            nb.as_tensor(source)
        expected = value.encode() if value == "a" else value
        assert (nb.to_numpy(source[:2]) == expected).all()


@pytest.mark.parametrize("dtype", NULLABLE_NUMBERS)
def test_a_null_of_pandas_is_nan_where_floats_are_asked_for(dtype):
    for source in holders_in_pandas([1, None], dtype):
        result = nb.to_numpy(source, dtype="float32")
        assert (result[0] == 1).all()
        assert np.isnan(result[1]).all()


@pytest.mark.parametrize("dtype", ["float64", "Sparse[float]"])
def test_nan_is_a_value(dtype):
    column = pd.Series([np.nan], dtype=dtype)
    for source in (column, column.array, pd.DataFrame({0: column, 1: True})):
        assert np.isnan(nb.to_numpy(source).flat[0])


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("value", [1, 1.5, True, "a"])
def test_a_null_in_an_arrow_frame_is_refused_by_its_column(make, value):
    frame = make({"a": [value] * 3, "b": [value, value, None]})
    with pytest.raises(TypeError, match="null in row 1 of column 'b'"):
        nb.as_tensor(frame.slice(1))
    assert nb.as_tensor(frame.slice(0, 2)).shape == (2, 2)
    if type(value) in (int, float):
        assert np.isnan(nb.to_numpy(frame, dtype="float64")[2, 1])
    else:
        with pytest.raises(TypeError, match="null in row 2"):
            nb.as_tensor(frame, dtype="float64")


def test_a_date_beside_numbers_does_not_become_one():
    frame = pl.DataFrame({"x": [0.5], "day": pl.Series([1], dtype=pl.Date)})
    with pytest.raises(TypeError, match="dates in column 'day' and numbers"):
        nb.as_tensor(frame)


def test_an_interrupt_is_never_swallowed():
    class Types:
        def __iter__(self):
            raise KeyboardInterrupt

    class Frame:
        dtypes = Types()

        def __array__(self, dtype=None, copy=None):
            return np.ones((2, 2))

    class Column:
        def __arrow_c_array__(self):
            return pa.array([1.0, None]).__arrow_c_array__()

        @property
        def __array__(self):
            raise KeyboardInterrupt

    for source, dtype in ((Frame(), None), (Column(), "float64")):
        with pytest.raises(KeyboardInterrupt):
            nb.as_tensor(source, dtype=dtype)


def test_a_one_bit_image_counts_its_pixels():
    image = Image.new("1", (8, 1), 1)
    assert nb.to_numpy(image, dtype="bool").view("u1").sum() == 8


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: [m, m], lambda m: [m[1]]])
def test_astropys_mask_is_never_dropped(wrap):
    with pytest.raises(TypeError, match="Masked.* would lose its mask"):
        nb.as_tensor(wrap(Masked(np.ones(2), mask=[False, True])))


def test_a_tensor_beside_another_librarys_array_in_a_numpy_function():
    joined = np.concatenate([nb.as_tensor([1.0]), Masked([2.0], mask=[True])])
    assert joined.mask.tolist() == [False, True]


class Reader:
    """Ignores `copy=False`, and gives a view of what it has just read."""

    def __array__(self, dtype=None, copy=None):
        return np.zeros(3)[1:]


class Viewer:
    def __init__(self):
        self.values = np.zeros(3)

    def __array__(self, dtype=None, copy=None):
        return self.values[1:]


class BufferViewer:
    def __init__(self):
        self.values = torch.zeros(2, dtype=torch.float64)

    def __array__(self, dtype=None, copy=None):
        return self.values.numpy()


WRITES = [
    lambda target: nb.copy_into(target, np.ones(2)),
    lambda target: nb.as_tensor(target, writable=True).numpy().fill(1),
    lambda target: kernel_probe.add_to(target, np.ones(2)),
    lambda target: kernel_probe.add(np.ones(2), np.zeros(2), target),
]


@pytest.mark.parametrize(
    "make",
    [
        lambda: da.zeros(2, chunks=1),
        lambda: da.from_array(np.zeros(2)),
        lambda: da.zeros(2).persist(),
        lambda: xr.DataArray(np.zeros(2)).chunk(1),
        lambda: xr.Variable("x", np.zeros(2)).chunk(2),
        Reader,
    ],
)
def test_values_that_are_made_on_demand_are_not_shared(make):
    source = make()
    for use in [*WRITES, lambda target: nb.as_tensor(target, copy=False)]:
        with pytest.raises(nb.CopyRequiredError, match="has no memory"):
            use(source)
    tensor = nb.as_tensor(source)
    assert tensor.copy_reason is not None
    assert tensor.numpy().tolist() == [0, 0]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    "make", [lambda: xr.DataArray(np.zeros(2)), Viewer, BufferViewer]
)
def test_a_new_view_of_memory_that_the_object_keeps_is_shared(make, write):
    target = make()
    write(target)
    assert np.asarray(target).tolist() == [1, 1]
