"""Which axes of a call's arrays are the same one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ndbridge._operators.operator import ArrayParameter, Operator

# An int counts back from the end of "...", from -1. A str is the name or the fixed
# length of a dimension, or is "#1" for the last axis of an array without brackets.
Axis = int | str


class Axes(NamedTuple):
    inputs: list[tuple[Axis, ...]]
    outputs: list[tuple[Axis, ...]]
    batch: tuple[int, ...]


def is_elementwise(op: Operator) -> bool:
    return all(one.batched and not one.dimensions for one in op._inputs + op._outputs)


def rank_of(value: Any) -> int:
    """It never converts an object that overrides, which could start a computation."""
    if hasattr(value, "ndim"):
        return int(value.ndim)
    if hasattr(value, "shape"):
        return len(value.shape)
    if isinstance(value, list | tuple):
        return 1 + (rank_of(value[0]) if value else 0)
    return 0 if hasattr(value, "__array_ufunc__") else np.ndim(value)


def _of_input(one: ArrayParameter, rank: int) -> tuple[Axis, ...]:
    named = [str(dimension) for dimension in one.dimensions or ()]
    if one.batched:
        return (*range(len(named) - rank, 0), *named[:rank])
    # With a wrong rank the runtime refuses the call, but each axis needs a name first.
    return (*named[:rank], *(f"#{n}" for n in range(rank - len(named), 0, -1)))


def axes_of(op: Operator, ranks: Sequence[int]) -> Axes:
    inputs = [_of_input(*pair) for pair in zip(op._inputs, ranks, strict=True)]
    given = {axis for axes in inputs for axis in axes}
    batch = tuple(sorted(axis for axis in given if isinstance(axis, int)))
    given.update(scalar.name for scalar in op._scalars)
    outputs: list[tuple[Axis, ...]] = []
    for one in op._outputs:
        if one.dimensions is None:
            named = [axis for axis in inputs[0] if isinstance(axis, str)]
            batched = op._inputs[0].batched
        else:
            named = [
                str(dimension)
                for i, dimension in enumerate(one.dimensions)
                if i < one.required or isinstance(dimension, int) or dimension in given
            ]
            batched = one.batched
        outputs.append((*(batch if batched else ()), *named))
    return Axes(inputs, outputs, batch)


def gufunc_signature(op: Operator, ranks: Sequence[int]) -> str | None:
    """Unless every output has "...", its axes are core dimensions like the others."""
    if is_elementwise(op):
        return None
    axes = axes_of(op, ranks)
    loops = all(one.batched for one in op._outputs)

    def spell(own: Sequence[Axis], owner: ArrayParameter) -> str:
        names = (
            f"_{-axis}"
            if isinstance(axis, int)
            else axis.replace("#", f"{owner.name}_")
            for axis in own
            if isinstance(axis, str) or not loops
        )
        return f"({','.join(names)})"

    inputs = map(spell, axes.inputs, op._inputs)
    outputs = (spell(own, op._inputs[0]) for own in axes.outputs)
    return f"{','.join(inputs)}->{','.join(outputs)}"


def check_same_labels(name: str, axis: object, first: Any, own: Any) -> None:
    """Refuses two indexes of a named dimension that differ in more than order.

    To align them would add to each item or take from it, and so change all its results.
    """
    if not first.equals(own) and not (
        len(first) == len(own) and first.is_unique and first.isin(own).all()
    ):
        raise ValueError(
            f"argument '{name}' has other labels along {axis!r} than an earlier "
            "argument; select the same ones in both"
        )
