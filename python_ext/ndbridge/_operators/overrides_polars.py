"""Operators on polars' Series. One of dtype Array has an axis for each of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ndbridge._operators import overrides_nulls

if TYPE_CHECKING:
    from ndbridge._operators.overrides import Ufunc


def accepts(value: object) -> bool:
    return isinstance(value, pl.Series)


def _values(ufunc: Ufunc, index: int, series: Any) -> tuple[Any, Any]:
    """The numbers of a Series, and where they are null."""
    flat, shape = series, [len(series)]
    while isinstance(flat.dtype, pl.Array):
        shape.append(flat.dtype.size)
        if flat.has_nulls() or (flat := flat.reshape((-1,))).has_nulls():
            raise overrides_nulls.refusal(ufunc, index)
    dtype = flat.dtype
    is_integer = dtype.is_integer() and not str(dtype).endswith("128")
    if not (is_integer or dtype.is_float() or dtype == pl.Boolean):
        raise TypeError(
            f"argument '{ufunc.operator._inputs[index].name}': a Series of "
            f"{series.dtype} holds no numbers that NumPy has; cast it"
        )
    filled = flat.fill_null(strategy="zero") if flat.has_nulls() else flat
    return filled.to_numpy().reshape(shape), series.is_null().to_numpy()


def call(ufunc: Ufunc, inputs: Sequence[Any]) -> Any:
    arrays, nulls = list(inputs), {}
    for i, value in enumerate(inputs):
        if accepts(value):
            arrays[i], nulls[i] = _values(ufunc, i, value)
    results, missing = overrides_nulls.run(ufunc, arrays, nulls)
    for i, result in enumerate(results):
        if result.ndim == 0:
            results[i] = result[()]
            continue
        if result.dtype.kind not in "biuf" or (missing is not None and result.ndim > 1):
            raise TypeError(
                f"a Series cannot hold this result of the operator {ufunc.__name__}, "
                f"of {result.dtype} and shape {result.shape}; pass .to_numpy()"
            )
        results[i] = pl.Series(inputs[min(nulls)].name, result)
        if missing is not None:
            results[i] = results[i].scatter(np.flatnonzero(missing), None)
    return tuple(results) if ufunc.nout > 1 else results[0]
