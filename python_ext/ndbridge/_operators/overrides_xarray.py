"""Operators on xarray's objects.

The named dimensions of a signature are the last dims of each array, as they are in
NumPy. The other dims are broadcast and aligned by name.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from ndbridge._operators import overrides, overrides_axes
from ndbridge._operators.overrides_axes import Axes, Axis

if TYPE_CHECKING:
    from ndbridge._operators.overrides import Ufunc

Dims = tuple[Hashable, ...]


def _is_own(value: object) -> bool:
    return overrides.library_of(value) == "xarray"


def accepts(value: object) -> bool:
    """As in xarray's ufuncs, the others must be arrays that it could wrap."""
    return _is_own(value) or hasattr(value, "__array_function__")


def _apply(function: Any, inputs: Sequence[Any], **keywords: Any) -> Any:
    options = xr.get_options()
    return xr.apply_ufunc(
        function,
        *inputs,
        join=options["arithmetic_join"],
        dataset_join=options["arithmetic_join"],
        dataset_fill_value=math.nan,
        dask="allowed",
        keep_attrs=options["keep_attrs"] is not False,
        **keywords,
    )


def _dims_by_axis(
    ufunc: Ufunc, dims: Mapping[int, Dims], axes: Axes
) -> dict[Axis, list[Hashable]]:
    """The dims of "...", and of each named dimension, which `m[n n]` has two of."""
    op = ufunc.operator
    found: dict[Axis, list[Hashable]] = {"...": []}
    roles: dict[Hashable, Axis] = {}
    for i, own in dims.items():
        for dim, axis in zip(own, axes.inputs[i], strict=True):
            role = "..." if isinstance(axis, int) else axis
            names = found.setdefault(role, [])
            if dim not in names:
                names.append(dim)
            most = max(axes.inputs[j].count(role) for j in dims)
            if roles.setdefault(dim, role) != role or 0 < most < len(names):
                given = " and ".join(f"{op._inputs[j].name}{dims[j]}" for j in dims)
                raise ValueError(
                    f"the dims of {given} do not fit '{op.signature}', whose named "
                    "dimensions are the last dims of each array; transpose or "
                    "rename them"
                )
    return found


def _output_dims(
    own: Sequence[Axis], known: Mapping[Axis, Sequence[Hashable]], batched: bool
) -> Dims:
    dims = list(known["..."]) if batched else []
    taken = {dim for names in known.values() for dim in names}
    for axis in own:
        if isinstance(axis, str):
            new = axis if axis.isidentifier() else f"dim_{axis.lstrip('#')}"
            while new in taken or new in dims:
                new += "_"
            dims.append(next((d for d in known.get(axis, ()) if d not in dims), new))
    return tuple(dims)


def _align_items(
    ufunc: Ufunc, inputs: Sequence[Any], batch: Sequence[Hashable]
) -> list[Any]:
    """Orders each named dimension as its first array does, which a join might not."""
    seen: dict[Hashable, Any] = {}
    aligned = []
    for one, value in zip(ufunc.operator._inputs, inputs, strict=True):
        for dim in value.dims if isinstance(value, xr.DataArray) else ():
            if dim not in batch and dim in value.indexes:
                own = value.indexes[dim]
                if not (first := seen.setdefault(dim, own)).equals(own):
                    overrides_axes.check_same_labels(one.name, dim, first, own)
                    value = value.isel({dim: own.get_indexer(first)})
        aligned.append(value)
    return aligned


def call(ufunc: Ufunc, inputs: Sequence[Any]) -> Any:
    op = ufunc.operator
    if ufunc.signature is None:
        return _apply(ufunc, inputs, output_core_dims=[()] * ufunc.nout)
    dims: dict[int, Dims] = {}
    for i, value in enumerate(inputs):
        if isinstance(value, xr.DataArray | xr.Variable):
            dims[i] = value.dims
        elif _is_own(value):
            raise TypeError(
                f"argument '{op._inputs[i].name}': a {type(value).__name__} has no "
                f"last dims for '{op.signature}'; use its .map() to pass each array"
            )
    axes = overrides_axes.axes_of(op, [overrides_axes.rank_of(one) for one in inputs])
    known = _dims_by_axis(ufunc, dims, axes)
    batch = known["..."]
    inputs = _align_items(ufunc, inputs, batch)
    # To xarray every dim is a core dim, since an output need not have "...". So it
    # only transposes, and the axes to broadcast along are added here.
    core: list[Dims] = [()] * len(inputs)
    keys = {}
    for i, own in dims.items():
        shared = [dim for dim in batch if dim in own]
        core[i] = (*shared, *own[len(shared) :])
        spanned = batch[batch.index(shared[0]) :] if shared else []
        if spanned != shared:
            keys[i] = tuple(slice(None) if dim in own else None for dim in spanned)

    def broadcasting(*arrays: Any) -> Any:
        return ufunc(*(a[keys[i]] if i in keys else a for i, a in enumerate(arrays)))

    outputs = [
        _output_dims(own, known, any(isinstance(axis, int) for axis in own))
        for own in axes.outputs
    ]
    return _apply(broadcasting, inputs, input_core_dims=core, output_core_dims=outputs)
