"""Columns that come through Arrow's C data interface."""

import gc

import ndbridge as nb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from frameworks import pa
from support import address, assert_same


class OnlyArrow:
    """A producer with no other protocol to fall back on."""

    def __init__(self, column):
        self.length = len(column)
        for name in ("__arrow_c_array__", "__arrow_c_stream__"):
            if hasattr(column, name):
                setattr(self, name, getattr(column, name))

    def __len__(self):
        return self.length


def lists(array):
    column = pa.array(array.ravel())
    for size in array.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


HOLDERS = {
    "array": lambda column: column,
    "bare array": OnlyArrow,
    "bare stream": lambda column: OnlyArrow(pa.chunked_array([column[:0], column])),
    "table": lambda column: pa.table({"x": column})["x"],
    # Polars 1.30 itself fails on a slice of lists that has a mask of nulls.
    "polars": lambda c: pl.Series(pa.concat_arrays([c]) if c.buffers()[0] else c),
}


def in_pandas(column):
    return pd.Series(column, dtype=pd.ArrowDtype(column.type))


HOLDERS["pandas"] = in_pandas
# polars has neither runs nor dictionaries of numbers.
ENCODED_HOLDERS = [name for name in HOLDERS if name != "polars"]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("shape", [(6,), (6, 4), (6, 2, 3)])
@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_one_chunk_is_shared(holder, shape, dtype):
    array = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    tensor = nb.as_tensor(HOLDERS[holder](lists(array)[2:5]), copy=False)
    assert (tensor.data_ptr, tensor.readonly) == (address(array[2:]), True)
    assert_same(tensor.numpy(), array[2:5])


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2), (0, 2, 1, 3)])
def test_a_column_of_tensors_is_shared(axes):
    array = np.arange(120, dtype="f4").reshape(5, 2, 3, 4).transpose(axes)
    shape, order = [2, 3, 4], [axis - 1 for axis in axes[1:]]
    column = pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.float32(), shape, permutation=order),
        lists(array.base.reshape(5, 24)),
    )
    tensor = nb.as_tensor(column[1:], copy=False)
    assert tensor.data_ptr == address(array[1:])
    np.testing.assert_array_equal(tensor.numpy(), array[1:], strict=True)


TEXT = ["", "é\0", "longer than a view's twelve bytes", "x"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1.5, 2, 3, 4], pa.float64()),
        ([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.int16(), 2)),
        ([True, False, False] * 7, pa.bool_()),
        (TEXT, pa.string()),
        (TEXT, pa.large_string()),
        (TEXT, pa.string_view()),
        (TEXT, pa.binary()),
    ],
)
def test_several_chunks_take_one_copy(values, kind):
    column = pa.array(values, kind)
    source, copies = (
        OnlyArrow(pa.chunked_array([column[1:], column])),
        nb.stats().copies,
    )
    expected = [v.encode() if isinstance(v, str) else v for v in values[1:] + values]
    tensor = nb.as_tensor(source)
    assert nb.stats().copies == copies + 1
    assert tensor.numpy().tolist() == expected
    with pytest.raises(nb.CopyRequiredError):
        nb.as_tensor(source, copy=False)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    "column",
    [
        pa.array([1, 2, None, 4]),
        pa.array(["a", "b", None, "c"]),
        pa.array([[1], [2], None, [4]], pa.list_(pa.float32(), 1)),
        pa.array([[1, 1], [2, 2], [3, None], [4, 4]], pa.list_(pa.int8(), 2)),
    ],
)
def test_a_null_is_refused_by_its_row(holder, column):
    with pytest.raises(TypeError, match="null in row 1"):
        nb.as_tensor(HOLDERS[holder](column[1:]))
    assert len(nb.as_tensor(HOLDERS[holder](column[:2]))) == 2
    assert len(nb.as_tensor(HOLDERS[holder](column[3:]))) == 1


def test_nulls_become_nan_only_where_floats_are_asked_for():
    values = nb.to_numpy(pl.Series([1, None]), dtype="float32")
    np.testing.assert_array_equal(values, [1, np.nan])


def test_an_empty_column_keeps_its_shape():
    column = pa.chunked_array([], pa.list_(pa.float32(), 8))
    assert nb.as_tensor(column, copy=False).shape == (0, 8)


def test_the_column_lives_as_long_as_the_tensor():
    gc.collect()
    before = pa.total_allocated_bytes()
    view = nb.as_tensor(OnlyArrow(pa.array(range(1000))))[-1:]
    assert pa.total_allocated_bytes() > before
    assert view.numpy().tolist() == [999]
    del view
    nb.drain()
    assert pa.total_allocated_bytes() == before


def test_python_objects_are_not_taken_for_their_addresses():
    with pytest.raises(TypeError):
        nb.as_tensor(pl.Series([object()], dtype=pl.Object))


def test_a_dictionary_is_looked_up_and_keeps_its_nulls():
    column = pa.chunked_array([pa.array([5, 7, 5, None]).dictionary_encode()])
    assert nb.to_numpy(column[:3]).tolist() == [5, 7, 5]
    with pytest.raises(TypeError, match="null in row 3"):
        nb.as_tensor(column, dtype="float64")


def encode(values, encoding):
    """Five rows that stand for the values at 3, 3, 1, 2, 2."""
    if encoding == "runs":
        return pa.RunEndEncodedArray.from_arrays([3, 4, 6], values.take([3, 1, 2]))[1:]
    indices = pa.array([0, 2, 2, 0, 1, 1], encoding)
    return pa.DictionaryArray.from_arrays(indices, values[1:])[1:]


@pytest.mark.parametrize("holder", ENCODED_HOLDERS)
@pytest.mark.parametrize("encoding", ["int8", "uint16", "int64", "runs"])
@pytest.mark.parametrize("values", [[None, 1.5, 2, 3], [True, False, True, True], TEXT])
def test_encoded_values_are_looked_up(holder, encoding, values):
    source = HOLDERS[holder](encode(pa.array(values), encoding))
    expected = [values[i] for i in (3, 3, 1, 2, 2)]
    expected = [v.encode() if isinstance(v, str) else v for v in expected]
    assert nb.to_numpy(source).tolist() == expected
    with pytest.raises(nb.CopyRequiredError):
        nb.as_tensor(source, copy=False)


@pytest.mark.parametrize("holder", ENCODED_HOLDERS)
@pytest.mark.parametrize("encoding", ["int32", "runs"])
def test_a_null_among_encoded_values_matters_only_if_it_is_used(holder, encoding):
    column = encode(pa.array([0, 1, None, 3]), encoding)
    with pytest.raises(TypeError, match="null in row 3"):
        nb.as_tensor(HOLDERS[holder](column))
    assert nb.to_numpy(HOLDERS[holder](column[:3])).tolist() == [3, 3, 1]


def test_a_null_is_found_wherever_it_hides():
    hidden = encode(pa.array([0, 1, None, 3]), "int8")[1:]
    for source, row in (
        (pa.FixedSizeListArray.from_arrays(hidden, 2), 1),
        (pa.table({"x": hidden}), 2),
        (pd.DataFrame({"x": in_pandas(hidden), "y": 1}), 2),
        (pa.chunked_array([pa.nulls(2)]), 0),
        (pl.Series([{"x": 1.0}, {"x": None}]), 1),
        (pa.array([{"x": 1.0}, None]), 1),
    ):
        with pytest.raises(TypeError, match=f"null in row {row}"):
            nb.as_tensor(source)


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_outside_its_dictionary_is_refused(index):
    column = pa.DictionaryArray.from_arrays(pa.array([index]), [1, 2], safe=False)
    with pytest.raises(ValueError, match="outside its dictionary"):
        nb.as_tensor(column)


def test_bool8_is_bool():
    stored = pa.array([0, 1, -3], pa.int8())
    column = pa.ExtensionArray.from_storage(pa.bool8(), stored)
    tensor = nb.as_tensor(column, copy=False)
    assert (tensor.dtype.name, tensor.data_ptr) == ("bool", stored.buffers()[1].address)
    assert nb.to_numpy(column, dtype="bool").view("u1").tolist() == [0, 1, 1]
    table = pa.table({"flag": column, "x": [0.5] * 3})
    assert nb.to_numpy(table)[:, 0].tolist() == [0, 1, 1]
