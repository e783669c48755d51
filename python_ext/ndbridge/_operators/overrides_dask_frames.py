"""Operators on Dask's DataFrames and Series, which take only elementwise ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dask.dataframe.utils import make_meta

from ndbridge._operators import overrides

if TYPE_CHECKING:
    from ndbridge._operators.overrides import Ufunc


def accepts(value: object) -> bool:
    return overrides.library_of(value) in ("dask_frames", "pandas")


def call(ufunc: Ufunc, inputs: Sequence[Any]) -> Any:
    if ufunc.signature is not None or ufunc.nout > 1:
        raise TypeError(
            f"the operator {ufunc.__name__} does not make one element of each, as "
            "Dask's frames need; pass .to_dask_array(), or use .map_partitions()"
        )
    # Without it, Dask tries the function on made-up rows, which that may refuse.
    meta = ufunc(*(make_meta(one) if accepts(one) else one for one in inputs))
    frame = next(one for one in inputs if overrides.library_of(one) == "dask_frames")
    return frame.__array_ufunc__(
        ufunc, "__call__", *inputs, meta=meta, transform_divisions=False
    )
