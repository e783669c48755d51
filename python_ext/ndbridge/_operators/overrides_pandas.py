"""Operators on pandas' objects. A DataFrame is an array of rows by columns."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ndbridge._operators import overrides_axes, overrides_nulls, tracing
from ndbridge._operators.overrides_axes import Axes, Axis

if TYPE_CHECKING:
    from ndbridge._operators.overrides import Ufunc

_LABELLED = (pd.Series, pd.DataFrame)


def accepts(value: object) -> bool:
    return isinstance(value, (*_LABELLED, pd.Index, pd.api.extensions.ExtensionArray))


def _outer_join(indexes: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The joined index, and where each index has its labels, or -1."""
    joined, places = indexes[0], [np.arange(len(indexes[0]))]
    for index in indexes[1:]:
        left = right = None
        if not joined.equals(index):
            joined, left, right = joined.join(index, how="outer", return_indexers=True)
        if left is not None:
            places = [np.append(one, -1)[left] for one in places]
        places.append(np.arange(len(index)) if right is None else right)
    return joined, places


def _align(ufunc: Ufunc, inputs: list[Any], axes: Axes) -> dict[tuple[Axis, int], Any]:
    """Aligns `inputs` in place. Returns the index of each first or second `n`."""
    users: dict[tuple[Axis, int], list[tuple[int, int]]] = {}
    for i, own in enumerate(axes.inputs):
        for n, axis in enumerate(own if isinstance(inputs[i], _LABELLED) else ()):
            users.setdefault((axis, own[:n].count(axis)), []).append((i, n))
    labels = {}
    for key, found in users.items():
        indexes = [inputs[i].axes[n] for i, n in found]
        labels[key] = first = indexes[0]
        if all(first.equals(index) for index in indexes[1:]):
            continue
        if isinstance(key[0], int):
            labels[key], places = _outer_join(indexes)
        else:
            for (i, _), index in zip(found, indexes, strict=True):
                name = ufunc.operator._inputs[i].name
                overrides_axes.check_same_labels(name, key[0], first, index)
            places = [index.get_indexer(first) for index in indexes]
        for (i, n), place in zip(found, places, strict=True):
            numbered = inputs[i].set_axis(range(inputs[i].shape[n]), axis=n)
            inputs[i] = numbered.reindex(place, axis=n)
    return labels


def _values(value: Any) -> tuple[Any, Any]:
    """Its numbers, and where they are null, or None if its dtypes have no nulls."""
    if not isinstance(value, _LABELLED):
        value = pd.Series(value, copy=False)
    dtypes = set(value.dtypes) if value.ndim == 2 else {value.dtype}
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return value.to_numpy(), None
    plain = {dtype: getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes}
    for dtype, held in plain.items():
        if not isinstance(held, np.dtype) or held.kind not in "biuf":
            raise TypeError(f"the dtype {dtype} holds no plain numbers; convert it")
    common = np.result_type(*plain.values())

    def split(column: Any) -> tuple[Any, Any]:
        if isinstance(column.dtype, np.dtype):  # Its NaNs are numbers.
            return column.to_numpy(common), np.zeros(len(column), bool)
        zero = plain[column.dtype].type(0).item()
        return column.fillna(zero).to_numpy(common), column.isna().to_numpy()

    if value.ndim == 1:
        return split(value)
    numbers, nulls = zip(*(split(column) for _, column in value.items()), strict=True)
    return np.stack(numbers, axis=1), np.stack(nulls, axis=1)


def _nullable(column: Any, missing: Any) -> Any:
    if column.dtype == np.float16:  # pandas' own ufuncs widen it too.
        column = column.astype(np.float32)
    kinds = {"b": "Boolean", "i": "Integer", "u": "Integer", "f": "Floating"}
    if column.dtype.kind in kinds:
        kind = getattr(pd.arrays, f"{kinds[column.dtype.kind]}Array")
        return kind(np.ascontiguousarray(column), missing.copy())
    if missing.any():
        raise TypeError(f"pandas has no nulls of {column.dtype}; fill or drop them")
    return column


def _label(
    result: Any, missing: Any, own: Sequence[Axis], labels: Mapping[Any, Any]
) -> Any:
    """A Series or a DataFrame, whose dtype is nullable unless `missing` is None."""
    found = [labels.get((axis, own[:n].count(axis))) for n, axis in enumerate(own)]
    if result.ndim == 1:
        data = result if missing is None else _nullable(result, missing)
        return pd.Series(data, found[0], copy=False)
    if missing is None:
        return pd.DataFrame(result, *found, copy=False)
    frame = pd.DataFrame(
        dict(enumerate(map(_nullable, result.T, missing.T))), range(len(result))
    )
    for n, index in enumerate(found):
        frame = frame if index is None else frame.set_axis(index, axis=n)
    return frame


def call(ufunc: Ufunc, inputs: Sequence[Any]) -> Any:
    op = ufunc.operator
    ours = [value for value in inputs if accepts(value)]
    labelled = [value for value in ours if isinstance(value, _LABELLED)]
    axes = overrides_axes.axes_of(op, [overrides_axes.rank_of(one) for one in inputs])
    arrays, nulls = list(inputs), {}
    labels = _align(ufunc, arrays, axes)
    for i, value in enumerate(arrays):
        if accepts(value):
            arrays[i], mask = tracing.blamed(op._inputs[i].name, _values, value)
            if mask is not None:
                nulls[i] = mask
    results, missing = overrides_nulls.run(ufunc, arrays, nulls)
    names = {
        value.name if isinstance(value, pd.Series | pd.Index) else None
        for value in labelled or ours
    }
    name = names.pop() if len(names) == 1 else None
    for i, result in enumerate(results):
        if result.ndim == 0:
            results[i] = result[()]
            continue
        if result.ndim > 2:
            raise ValueError(
                f"pandas cannot label this result of the operator {op._key}, of "
                f"shape {result.shape}; pass .to_numpy(), or use xarray"
            )
        mask = np.zeros(result.shape, bool) if nulls and missing is None else missing
        # An empty list has axes that `axes` could not see.
        own = ("", "", *axes.outputs[i])[-result.ndim :]
        results[i] = made = _label(result, mask, own, labels)
        if len(labelled) == 1:
            made.attrs = copy.deepcopy(labelled[0].attrs)
        if result.ndim == 1:
            made.name = name
            if not labelled:
                is_index = any(isinstance(value, pd.Index) for value in ours)
                results[i] = pd.Index(made) if is_index else made.array
    return tuple(results) if ufunc.nout > 1 else results[0]
