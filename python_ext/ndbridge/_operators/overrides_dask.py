"""Operators on Dask's arrays: a task for each chunk of "...", and nothing run yet."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask import config, utils
from dask.array.utils import meta_from_array

from ndbridge import _core
from ndbridge._operators import overrides_axes, tracing
from ndbridge._operators.overrides_axes import Axes, Axis

if TYPE_CHECKING:
    from ndbridge._operators.overrides import Ufunc


_ODD_LENGTH = 7919  # No type is likely to ask for it.


def accepts(value: object) -> bool:
    return isinstance(value, da.Array)


def _index(axes: Sequence[Axis]) -> tuple[str, ...]:
    return tuple(map(str, axes))  # Dask sorts them.


def _run(ufunc: Ufunc, *blocks: Any) -> tuple[Any, ...]:
    # Not the call itself, which would let a chunk of another class make the result.
    arrays = tuple(np.asarray(b) if isinstance(b, np.generic) else b for b in blocks)
    result = ufunc.operator._run(arrays, ufunc.scalars, None)
    return result if ufunc.nout > 1 else (result,)


def _pick(results: tuple[Any, ...], index: int, more_axes: int) -> Any:
    return results[index][(None,) * more_axes + (...,)]


def _narrow(total: Any, dtype: str) -> Any:
    return _core.to_numpy(np.asarray(total), dtype=dtype)


def _can_cut(ufunc: Ufunc, arrays: Sequence[Any], axes: Axes) -> bool:
    """Whether the function may see only a part of "..."."""
    op = ufunc.operator
    if all(one.batched or one.summed for one in op._outputs):
        # The type of a parameter may fix its lengths.
        longer = [
            tracing.ArraySpec(
                tuple(
                    _ODD_LENGTH if isinstance(axis, int) else length
                    for axis, length in zip(own, array.shape, strict=True)
                ),
                array.dtype,
            )
            for array, own in zip(arrays, axes.inputs, strict=True)
        ]
        with contextlib.suppress(ValueError):
            tracing.plan(op, longer, ufunc.scalars)
            return True
    return False


def _join_chunks(array: Any, whole: Sequence[int]) -> Any:
    """`array` with one chunk along each axis of `whole` that has a known length."""
    chunks: dict[int, int | str] = {
        i: -1
        for i in whole
        if array.numblocks[i] > 1 and not math.isnan(array.shape[i])
    }
    if not chunks:
        return array
    size = math.prod(
        array.shape[i] if i in whole else max(lengths)
        for i, lengths in enumerate(array.chunks)
    )
    if size * array.itemsize > utils.parse_bytes(config.get("array.chunk-size")):
        chunks = dict.fromkeys(range(array.ndim), "auto") | dict.fromkeys(whole, -1)
    return array.rechunk(chunks)


def _common_chunks(ufunc: Ufunc, all_chunks: Sequence[Any]) -> tuple[Any, ...]:
    """The chunks of an axis that are cut wherever one of `all_chunks` is."""
    known = [chunks for chunks in all_chunks if not math.isnan(sum(chunks))]
    if len(known) == len(all_chunks):
        ends = {end for chunks in known for end in itertools.accumulate(chunks)}
        cuts = itertools.pairwise(sorted({0, *ends}))
        return tuple(end - start for start, end in cuts) or (0,)
    counts = {len(chunks) for chunks in all_chunks}
    if counts != {1} and (known or len(counts) > 1):
        raise ValueError(
            f"the operator {ufunc.__name__} cannot pair chunks of unknown lengths; "
            "call .compute_chunk_sizes() first"
        )
    return tuple((known or all_chunks)[0])


def _map(ufunc: Ufunc, arrays: list[Any], axes: Axes, cut: Sequence[int]) -> Any:
    """An array with the axes `cut`, each of whose chunks is a tuple of results."""
    sizes = [
        dict(zip(own, array.shape, strict=True))
        for array, own in zip(arrays, axes.inputs, strict=True)
    ]
    # Each task gets the whole of a named or a broadcast axis, which Dask does for an
    # index that no other array has.
    indices: list[list[Axis]] = []
    for i, own in enumerate(axes.inputs):
        indices.append(
            [
                axis
                if axis in cut
                and (sizes[i][axis] != 1 or all(s.get(axis, 1) == 1 for s in sizes))
                else f"{i}.{n}"
                for n, axis in enumerate(own)
            ]
        )
        whole = [n for n, index in enumerate(indices[i]) if index not in cut]
        arrays[i] = _join_chunks(arrays[i], whole)
    pairs = list(zip(arrays, indices, strict=True))
    chunks: dict[Axis, tuple[Any, ...]] = {
        axis: _common_chunks(
            ufunc,
            [array.chunks[own.index(axis)] for array, own in pairs if axis in own],
        )
        for axis in cut
    }
    arguments = []
    for array, index in pairs:
        wanted = {
            n: chunks[axis]
            for n, axis in enumerate(index)
            if axis in chunks and not math.isnan(array.shape[n])
        }
        arguments += [array.rechunk(wanted) if wanted else array, _index(index)]
    return da.blockwise(
        functools.partial(_run, ufunc),
        _index(cut),
        *arguments,
        align_arrays=False,
        concatenate=True,
        adjust_chunks=dict(zip(_index(cut), chunks.values(), strict=True)),
        meta=np.empty((0,) * len(cut), object),
        token=ufunc.__name__,
    )


def call(ufunc: Ufunc, inputs: Sequence[Any]) -> Any:
    op = ufunc.operator
    for one, value in zip(op._inputs, inputs, strict=True):
        if accepts(value):  # Its chunks may have a mask or a unit.
            tracing.blamed(one.name, _core.as_tensor, meta_from_array(value))
    plan = tracing.plan(op, inputs, ufunc.scalars)
    arrays = [
        value
        if accepts(value)
        else da.from_array(tracing.constant(op, i, value, plan.inputs[i]), chunks=-1)
        for i, value in enumerate(inputs)
    ]
    axes = overrides_axes.axes_of(op, [array.ndim for array in arrays])
    cut = axes.batch if _can_cut(ufunc, arrays, axes) else ()
    mapped = _map(ufunc, arrays, axes, cut)
    results = []
    for i, (shape, dtype) in enumerate(plan.outputs):
        # A summed output first has a term for each chunk.
        terms = cut if op._outputs[i].summed else ()
        rest = shape[len(cut) - len(terms) :]
        new_axes = {str(n): length for n, length in enumerate(rest)}
        result = da.blockwise(
            functools.partial(_pick, index=i, more_axes=len(terms)),
            (*_index(cut), *new_axes),
            mapped,
            _index(cut),
            align_arrays=False,
            new_axes=new_axes,
            adjust_chunks=dict.fromkeys(_index(terms), 1),
            meta=np.empty((0,) * (len(cut) + len(rest)), dtype.numpy),
            token=f"{ufunc.__name__}.{op._outputs[i].name}",
        )
        if terms:
            wide = {"i": "int64", "u": "uint64", "c": "complex128"}
            total = result.astype(wide.get(result.dtype.kind, "float64"))
            result = total.sum(tuple(range(len(terms)))).map_blocks(
                _narrow, dtype.name, meta=np.empty((0,) * len(rest), dtype.numpy)
            )
        results.append(result)
    return tuple(results) if ufunc.nout > 1 else results[0]
