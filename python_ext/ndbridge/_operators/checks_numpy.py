"""The faults of an operator's function that `check_operator` finds with NumPy alone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ndbridge._operators import overrides_axes
from ndbridge._operators.checks_example import (
    Example,
    Mismatch,
    NotChecked,
    is_inexact,
    magnitude,
    widened,
)
from ndbridge._operators.overrides_axes import Axes


def _axes(example: Example) -> Axes:
    return overrides_axes.axes_of(example.op, [array.ndim for array in example.arrays])


def _part(example: Example, parts: dict[Any, slice]) -> Example:
    """The example with slices of some axes of "...". A broadcast axis stays."""
    arrays = []
    for array, own in zip(example.arrays, _axes(example).inputs, strict=True):
        key = [
            parts.get(axis, slice(None)) if length != 1 else slice(None)
            for axis, length in zip(own, array.shape, strict=True)
        ]
        arrays.append(array[(*key, ...)])
    return example.on(arrays)


def _inputs_are_kept(example: Example) -> None:
    given = [array.copy() for array in example.arrays]
    example.call(*given)
    for one, after, before in zip(
        example.op._inputs, given, example.arrays, strict=True
    ):
        example.compare(f"after the call, '{one.name}'", after, before, exact=True)


def _outputs_are_written(example: Example) -> None:
    examples = [example]
    if any(one.summed for one in example.op._outputs):
        # Only the term of a lone item is written straight to the caller's array.
        with contextlib.suppress(ValueError):
            examples.append(
                _part(example, dict.fromkeys(_axes(example).batch, slice(1)))
            )
    for each in examples:
        like = each.results()
        found = [
            each.call(*each.arrays, out=tuple(np.full_like(one, fill) for one in like))
            for fill in (0, 1)
        ]
        for one, zeros, ones in zip(each.op._outputs, *found, strict=True):
            try:
                each.compare(f"'{one.name}'", ones, zeros, exact=True)
            except Mismatch as error:
                raise Mismatch(
                    "an output depends on what its array held, so the function does "
                    f"not write all of it, or reads it first, or is not pure: {error}"
                ) from None


def _layouts(array: Any) -> Iterator[Any]:
    """Copies in so much memory that a function which ignores strides stays in it."""
    rank = array.ndim
    others, back = slice(None, None, 2), slice(None, None, -1)
    doubled = [2 * length for length in array.shape]
    choices: list[tuple[Any, Any, Any]] = [
        (doubled, "C", [others] * (rank - 1) + [slice(n) for n in array.shape[-1:]]),
        (doubled, "C", [others] * rank),
        ((2, *array.shape), "C", [0, *[back] * rank]),
        (array.shape, "F", []),
    ]
    for shape, order, key in choices:
        view = np.ones(shape, array.dtype, order)[(*key, ...)]
        view[...] = array
        yield view


def _strides_do_not_matter(example: Example) -> None:
    expected = example.results()
    for i, one in enumerate(example.op._inputs):
        for view in _layouts(example.arrays[i]):
            actual = example.call(*example.arrays[:i], view, *example.arrays[i + 1 :])
            how = f"with the strides {view.strides} in '{one.name}', "
            example.compare_outputs(how, actual, expected)
    for i, one in enumerate(example.op._outputs):
        for view in _layouts(np.zeros_like(expected[i])):
            actual = _call_into(example, example.arrays, i, view)
            if actual is not None:
                how = f"with the strides {view.strides} in '{one.name}', "
                example.compare_outputs(how, actual, expected)


def _call_into(example: Example, arrays: Any, index: int, out: Any) -> Any:
    """The outputs, or None if the runtime does not let the function write there."""
    outs = tuple(out if i == index else None for i in range(len(example.op._outputs)))
    try:
        return example.call(*arrays, out=outs)
    except (TypeError, ValueError) as error:
        if str(error).startswith("argument '"):
            return None
        raise


def _works_in_place(example: Example) -> None:
    expected, checked = example.results(), False
    for i, wanted in enumerate(expected):
        for j, one in enumerate(example.op._inputs):
            arrays = [array.copy() for array in example.arrays]
            fits = (arrays[j].shape, arrays[j].dtype) == (wanted.shape, wanted.dtype)
            if fits and (actual := _call_into(example, arrays, i, arrays[j])):
                example.compare_outputs(
                    f"written over '{one.name}', ", actual, expected
                )
                checked = True
    if not checked:
        raise NotChecked("no output can be written over an input")


def _cuts_do_not_matter(example: Example) -> None:
    op, axes = example.op, _axes(example)
    if not all(one.batched or one.summed for one in op._outputs):
        raise NotChecked("an output has no '...', so the function gets all of it")
    lengths = {
        axis: length
        for array, own in zip(example.arrays, axes.inputs, strict=True)
        for axis, length in zip(own, array.shape, strict=True)
        if axis in axes.batch and length > 1
    }
    if not lengths:
        raise NotChecked("'...' has no axis to cut")
    expected = example.results()
    for axis, length in lengths.items():
        for end in sorted({1, length // 2}):
            try:
                parts = [
                    _part(example, {axis: s}) for s in (slice(end), slice(end, None))
                ]
            except ValueError:
                raise NotChecked("its types fix the lengths of '...'") from None
            found = zip(*(part.results() for part in parts), strict=True)
            position = axes.batch.index(axis)
            for one, (a, b), wanted in zip(op._outputs, found, expected, strict=True):
                what = f"with axis {position} of '...' cut at {end}, '{one.name}'"
                if one.summed:
                    total = np.asarray(widened(a) + widened(b)).astype(a.dtype)
                    scale = magnitude(a) if is_inexact(a) else 0
                    example.compare(what, total, wanted, scale)
                else:
                    example.compare(what, np.concatenate([a, b], position), wanted)


# An earlier check finds what would make a later one misleading.
CHECKS: dict[str, Callable[[Example], None]] = {
    "inputs kept": _inputs_are_kept,
    "outputs written": _outputs_are_written,
    "strides": _strides_do_not_matter,
    "in place": _works_in_place,
    "cuts": _cuts_do_not_matter,
}
# These also apply to a vjp in C++, whose outputs have no brackets.
VJP_CHECKS = (_inputs_are_kept, _outputs_are_written, _strides_do_not_matter)
