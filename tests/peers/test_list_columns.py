"""Columns whose rows are lists or arrays."""

import gc
import random

import ndbridge as nb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from frameworks import pa, torch
from support import address, assert_same
from test_arrow import OnlyArrow, in_pandas

FORMS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
HOLDERS = [lambda c: c, OnlyArrow, in_pandas, lambda c: pa.chunked_array([c[:0], c])]


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("form", FORMS)
def test_lists_of_one_length_are_shared(form, hold):
    rows = [[1], None, [2, 3], [4, 5], [6, 7], [8, None, 9]]
    column = pa.array(rows, form(pa.float32()))
    tensor = nb.as_tensor(hold(column[2:5]), copy=False)
    assert tensor.readonly
    assert tensor.data_ptr == column.values.buffers()[1].address + 4
    assert_same(tensor.numpy(), np.float32(rows[2:5]))


def test_a_list_column_of_polars_is_shared():
    column = pl.Series([[[1]], [[2, 3]], [[4, 5]]])[1:]
    tensor = nb.as_tensor(column, copy=False)
    assert tensor.numpy().tolist() == column.to_list()
    assert tensor.data_ptr == nb.as_tensor(column, copy=False).data_ptr
    with pytest.raises(ValueError, match="row 2 has one of 1 items .* has 2"):
        nb.as_tensor(pl.Series([[1, 2], [3, 4], [5], []]))
    with pytest.raises(TypeError, match="null in row 1"):
        nb.as_tensor(pl.Series([[1.0], [None]]), dtype="float64")


def first_bad_row(rows):
    """The first row with a null, or else with another shape; and the error."""

    def levels(row):
        return [row, *row] if row is not None else [None]

    for i, row in enumerate(rows):
        if any(part is None or None in part for part in levels(row)):
            return TypeError, f"null in row {i},"
    for i, row in enumerate(rows):
        if len(row) != len(rows[0]) or any(len(x) != len(rows[0][0]) for x in row):
            return ValueError, f"row {i} has"
    return None


@pytest.mark.parametrize(
    ("kind", "values"),
    [(pa.int16(), [1, 2, 3]), (pa.bool_(), [True, False]), (pa.binary(), [b"", b"a"])],
)
def test_nested_lists_in_any_chunks_and_slices(kind, values):
    rng = random.Random(0)

    def make(shape):
        if rng.random() < 0.01:
            return None
        if not shape:
            return rng.choice(values)
        return [make(shape[1:]) for _ in range(shape[0] + (rng.random() < 0.03))]

    for _ in range(150):
        shape = [rng.randint(1, 3), rng.randint(0, 2)]
        form = rng.choice(FORMS)(rng.choice(FORMS)(kind))
        chunks = [
            pa.array([make(shape) for _ in range(4)], form)[rng.randint(0, 2) : 3]
            for _ in range(rng.randint(1, 3))
        ]
        column = pa.chunked_array(chunks)
        if bad := first_bad_row(column.to_pylist()):
            with pytest.raises(bad[0], match=bad[1]):
                nb.as_tensor(column)
        else:
            assert nb.to_numpy(column).tolist() == column.to_pylist()


@pytest.mark.parametrize(
    ("starts", "shared"),
    [([0, 3, 6], True), ([6, 3, 0], True), ([1, 2, 3], True), ([4, 0, 2], False)],
)
def test_list_views_in_any_order(starts, shared):
    column = pa.ListViewArray.from_arrays(starts, [2] * 3, pa.array(range(8)))
    tensor = nb.as_tensor(column)
    assert tensor.numpy().tolist() == column.to_pylist()
    assert (tensor.copy_reason is None) == shared


def test_lists_beside_other_forms():
    fixed = pa.array([[[1, 2]], [[3, 4]]], pa.list_(pa.list_(pa.int8()), 1))
    inner = pa.array([[[1, 2]], [[3, 4]]], pa.list_(pa.list_(pa.int8(), 2)))
    coded = pa.ListArray.from_arrays([0, 1, 2], pa.array([7, 7]).dictionary_encode())
    for column in (fixed, inner, coded):
        assert nb.to_numpy(column[1:]).tolist() == column[1:].to_pylist()


@pytest.mark.parametrize("form", FORMS)
def test_a_column_without_items(form):
    column = pa.array([[], []], form(pa.float32()))
    assert_same(nb.to_numpy(column, copy=False), np.empty((2, 0), "f4"))
    assert_same(nb.to_numpy(column[:0], copy=False), np.empty((0, 0), "f4"))


@pytest.mark.parametrize("offsets", [[0, 4, 8], [-2, 0, 2], [2, 0, -2], [0, 2, 1]])
@pytest.mark.parametrize("last", [4, None])
def test_offsets_outside_the_values_are_refused(offsets, last):
    memory = np.int32([0, 2, 4])
    column = pa.ListArray.from_arrays(memory, pa.array([1, 2, 3, last]))
    memory[:] = offsets
    with pytest.raises(ValueError, match="offsets of a list lie outside"):
        nb.as_tensor(column)


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, pd.DataFrame])
def test_a_frame_of_list_columns(make):
    rows = [[1, 2], [3, 4], [5, 6]]
    assert nb.to_numpy(make({"a": rows})[1:]).tolist() == [[[3, 4]], [[5, 6]]]
    assert nb.to_numpy(make({"a": rows, "b": rows[::-1]}))[0].tolist() == rows[::2]
    with pytest.raises(TypeError, match=r"shape \(2,\) in column 'b' and numbers in"):
        nb.as_tensor(make({"a": [1, 2, 3], "b": rows}))
    with pytest.raises(ValueError, match=r"column 'a' .*(row 1|index \(1,\))"):
        nb.as_tensor(make({"a": [[1], [1, 2]]}))


def objects(rows):
    array = np.empty(len(rows), object)
    for i, row in enumerate(rows):
        array[i] = row
    return array


OBJECT_HOLDERS = [objects, lambda rows: pd.Series(objects(rows))]


@pytest.mark.parametrize("hold", OBJECT_HOLDERS)
@pytest.mark.parametrize(
    "make",
    [np.copy, np.ndarray.tolist, torch.tensor, lambda m: objects(list(m.copy()))],
)
def test_objects_that_are_rows_take_one_copy(hold, make):
    whole = np.arange(24.0).reshape(4, 3, 2)
    column, copies = hold([make(row) for row in whole]), nb.stats().copies
    assert_same(nb.to_numpy(column[1:]), whole[1:])
    assert nb.stats().copies == copies + 1
    with pytest.raises(nb.CopyRequiredError, match="objects that lie apart"):
        nb.as_tensor(column, copy=False)


@pytest.mark.parametrize("hold", OBJECT_HOLDERS)
def test_rows_of_one_array_are_shared(hold):
    whole = np.arange(24, dtype="f4").reshape(6, 4)
    expected = whole[::-2, ::2].copy()
    view = nb.to_numpy(hold(list(whole[::-2, ::2])), copy=False)
    assert (address(view), view.flags.writeable) == (address(whole[5]), False)
    for rows in ([whole[0], whole[1], whole[3]], [whole[0, :2], whole[1, ::2]]):
        assert_same(nb.to_numpy(hold(rows)), np.stack(rows))
    del whole, rows
    gc.collect()
    assert_same(view, expected)


def test_a_column_without_objects_has_the_dtype_that_is_asked_for():
    column = pd.Series([[1.5]])[:0]
    assert_same(nb.to_numpy(column, dtype="float32"), np.empty(0, "f4"))


def test_lists_that_arrow_gave_to_pandas_are_shared():
    column = pa.array([[1.0, 2.0], [3.0, 4.0]])
    view = nb.to_numpy(column.to_pandas(), copy=False)
    assert view.tolist() == column.to_pylist()


@pytest.mark.parametrize("hold", OBJECT_HOLDERS)
def test_objects_that_make_no_matrix(hold):
    with pytest.raises(ValueError, match=r"item at index \(2,\) does not fit"):
        nb.as_tensor(hold([np.ones(2), [1, 2], np.ones(3), []]))
    with pytest.raises(TypeError, match=r"null in row 1|index \(1,\).* NoneType"):
        nb.as_tensor(hold([np.ones(2), None]))
    with pytest.raises(ValueError, match="round the integer"):
        nb.as_tensor(hold([[2**53 + 1], [0.5]]))


def test_a_column_that_holds_itself_is_refused():
    array = objects([None])
    array[0] = array
    with pytest.raises(ValueError, match="nested"):
        nb.as_tensor(array)
    array[0] = pd.Series(array, copy=False, dtype=object)
    with pytest.raises(ValueError, match="nested"):
        nb.as_tensor(array)
    array[0] = None
