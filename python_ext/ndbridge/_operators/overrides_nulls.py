"""Operators on columns in which some values are missing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndbridge._operators import tracing

if TYPE_CHECKING:
    from ndbridge._operators.overrides import Ufunc


def refusal(ufunc: Ufunc, index: int) -> ValueError:
    return ValueError(
        f"argument '{ufunc.operator._inputs[index].name}' has nulls, which only an "
        "operator on single elements can pass on; fill them or drop them"
    )


def run(
    ufunc: Ufunc, arrays: Sequence[Any], nulls: Mapping[int, Any]
) -> tuple[list[Any], Any]:
    """The results, and where they are null or else None. `nulls` has inputs' masks.

    The function never sees what lies under a null, since it might refuse that.
    """
    op = ufunc.operator
    nulls = {i: mask for i, mask in nulls.items() if mask.any()}
    if not nulls:
        result = op._run(tuple(arrays), ufunc.scalars, None)
        return list(result) if ufunc.nout > 1 else [result], None
    plan = tracing.plan(op, arrays, ufunc.scalars)
    if ufunc.signature is not None:
        raise refusal(ufunc, min(nulls))
    missing = np.zeros(plan.outputs[0].shape, bool)
    for mask in nulls.values():
        missing |= mask
    present = []
    for i, array in enumerate(arrays):
        if i not in nulls:
            array = tracing.constant(op, i, array, plan.inputs[i])
        present.append(np.broadcast_to(array, missing.shape)[~missing])
    results = []
    for part in run(ufunc, present, {})[0]:
        results.append(np.zeros(missing.shape, part.dtype))
        results[-1][~missing] = part
    return results, missing
