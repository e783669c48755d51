"""Kernels on objects that override `__array_ufunc__`."""

import astropy.units
import dask.array
import kernel_probe as kernels
import ndbridge as nb
import numpy as np
import pandas as pd
import pint
import polars as pl
import pytest
import xarray as xr

GRID = np.arange(4.0).reshape(2, 2)


def refused(*arguments):
    with pytest.raises(TypeError, match="Quantity (overrides|would lose its unit)"):
        kernels.add(*arguments)


def misaligned(*arguments):
    with pytest.raises(ValueError, match=r"argument .* has other labels"):
        kernels.add(*arguments)


def test_astropys_units_are_not_dropped():
    metre, kilometre = [1.0] * astropy.units.m, [1.0] * astropy.units.km
    refused(metre, kilometre)
    refused([metre, kilometre], 1)
    refused(1, [1], metre)
    refused(dask.array.from_array(metre, asarray=False), 1)
    assert kernels.add(metre.to_value("m"), kilometre.to_value("m")) == 1001


def test_a_dask_array_is_refused_without_its_private_sample():
    array = dask.array.from_array(GRID)
    values = array.compute()
    del array._meta
    with pytest.raises(TypeError, match="cannot say whether an array has a unit"):
        kernels.add(array, 1)
    assert kernels.add(values, 1).tolist() == (GRID + 1).tolist()


def test_pints_units_are_not_dropped():
    quantity = pint.Quantity
    metre, kilometre = quantity(np.ones(1), "m"), quantity(np.ones(1), "km")
    refused(metre, kilometre)
    refused(np.ones(1), quantity(1, "km"))
    refused(xr.DataArray(metre), 1)


def test_xarrays_labels_must_agree():
    x = xr.DataArray(GRID, dims=["row", "column"], coords={"column": ["a", "b"]})
    for other in x.T, x[:, 0], x[:, ::-1], x.variable.T:
        misaligned(x, other)
    for other in x, x[0], x.variable, x.drop_vars("column"), GRID, 1:
        assert kernels.add(x, other).tolist() == (x + other).values.tolist()


def test_pandas_labels_must_agree():
    frame = pd.DataFrame(GRID, columns=["a", "b"])
    column, row = frame["a"], frame.iloc[0]
    misaligned(column, column[::-1])
    for other in frame[::-1], frame[["b", "a"]], column:
        misaligned(frame, other)
    for a, b in (frame, frame), (frame, row), (column, frame["b"]), (column, GRID[0]):
        assert kernels.add(a, b).tolist() == (a + b).to_numpy().tolist()


@pytest.mark.parametrize(
    "make", [pl.Series, dask.array.from_array, pd.Index, pd.array, pd.Series]
)
def test_what_pairs_elements_by_position_is_accepted(make):
    assert kernels.add(make(GRID[0]), make(GRID[1])).tolist() == [2, 4]


def test_no_import_drops_a_unit():
    for metres in np.ones(2) * astropy.units.m, pint.Quantity(np.ones(2), "m"):
        for given in metres, [metres], metres[0], [metres[0]]:
            with pytest.raises(TypeError, match="would lose its unit"):
                nb.as_tensor(given)
    assert nb.to_numpy(metres.m_as("cm")).tolist() == [100, 100]
