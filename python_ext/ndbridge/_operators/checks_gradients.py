"""How `check_operator` judges gradients.

The first gradients that it gets, in the widest float, must agree with central
differences. All others must agree with those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ndbridge._operators import checks_numpy, tracing
from ndbridge._operators.checks_example import (
    Example,
    Mismatch,
    NotChecked,
    epsilon,
    is_inexact,
    magnitude,
    widened,
)
from ndbridge._operators.operator import Operator

# It takes an example, the inputs to differentiate, and the gradient of each output or
# None. It returns an ndarray or None for each of those inputs.
Differentiate = Callable[[Example, Sequence[int], Sequence[Any]], Sequence[Any]]

_MOST_ELEMENTS = 32  # Of one input, that are moved one at a time.


def _noise(random: np.random.Generator, like: Any) -> Any:
    values = random.uniform(0.5, 1, like.shape) * random.choice([-1, 1], like.shape)
    if "complex" in like.dtype.name:
        values = values * np.exp(1j * random.uniform(0, np.pi, like.shape))
    return np.asarray(values).astype(like.dtype)


def _dot(a: Any, b: Any) -> float:
    return float(np.vdot(widened(a), widened(b)).real)


def _in_numpy(
    example: Example, wanted: Sequence[int], weights: Sequence[Any]
) -> list[Any]:
    op, arrays = example.op, example.arrays
    given = [
        np.zeros_like(result) if weight is None else weight.copy()
        for weight, result in zip(weights, example.results(), strict=True)
    ]
    found = tracing.gradients(op, [a.copy() for a in arrays], given, example.scalars)
    for i in wanted:
        if found[i] is not None:
            gradient = widened(np.asarray(found[i]))
            axes = tracing.axes_to_sum(op, i, gradient.shape, arrays[i].shape)
            total = np.asarray(gradient.sum(axes)).reshape(arrays[i].shape)
            is_complex = "complex" in arrays[i].dtype.name
            found[i] = (total if is_complex else total.real).astype(arrays[i].dtype)
    return [found[i] for i in wanted]


class Gradients:
    def __init__(self, example: Example) -> None:
        self.example = example
        self._wanted = [
            i for i, array in enumerate(example.arrays) if is_inexact(array)
        ]
        self._reference: dict[int, Any] | None = None

    @functools.cached_property
    def _weights(self) -> list[Any]:
        """A gradient for each output, or None."""
        random = np.random.default_rng(0)
        results = self.example.results()
        return [_noise(random, one) if is_inexact(one) else None for one in results]

    def check_numpy(self, excused: bool) -> None:
        """If `excused`, a vjp in Python may be written for the frameworks alone."""
        example, vjp = self.example, self.example.op._vjp
        self._check_applies()
        if isinstance(vjp, Operator):
            pairs = zip(
                example.op._outputs, self._weights, example.results(), strict=True
            )
            given = [
                np.zeros_like(result) if weight is None else weight
                for one, weight, result in pairs
                if one.differentiable
            ]
            own = Example(vjp, (), example.scalars, example.tolerance)
            for check in checks_numpy.VJP_CHECKS:
                check(own.on([*example.arrays, *given]))
        elif excused:
            try:
                _in_numpy(example, self._wanted, self._weights)
            except (TypeError, AttributeError) as error:
                raise NotChecked(f"its vjp takes no ndarrays: {error!r}") from None
        self.check(_in_numpy)

    def _check_applies(self) -> None:
        if self.example.op._vjp is None:
            raise NotChecked("it has no vjp")
        if not self._wanted or all(weight is None for weight in self._weights):
            raise NotChecked("it needs an input and an output of floats")

    def check(self, differentiate: Differentiate) -> None:
        example = self.example
        self._check_applies()
        if self._reference is None:
            self._reference = self._verified(differentiate)
        if not self._reference:
            raise NotChecked("its vjp gives only None")
        found = differentiate(example, list(self._reference), self._weights)
        size = max(magnitude(one) for one in example.results() if is_inexact(one))
        for (i, wide), actual in zip(self._reference.items(), found, strict=True):
            what = f"the gradient of '{example.op._inputs[i].name}'"
            if actual is None:
                raise Mismatch(f"{what} is None")
            # Where its terms cancel, their rounding is all that is left.
            scale = size / max(magnitude(example.arrays[i]), 1)
            expected = wide.astype(example.arrays[i].dtype)
            example.compare(what, actual, expected, max(scale, 4 * magnitude(wide)))

    def _verified(self, differentiate: Differentiate) -> dict[int, Any]:
        wide = self.example.on([widened(array) for array in self.example.arrays])
        weights = [
            None if weight is None else weight.astype(result.dtype)
            for weight, result in zip(self._weights, wide.results(), strict=True)
        ]
        found = zip(
            self._wanted, differentiate(wide, self._wanted, weights), strict=True
        )
        reference = {i: gradient for i, gradient in found if gradient is not None}
        for i, gradient in reference.items():
            with np.errstate(all="ignore"):
                _compare_with_differences(wide, i, gradient, weights)
        return reference


def _moves(x: Any) -> Iterator[tuple[str, Any]]:
    """Small steps from `x`: of single elements, and if those are not all, of all."""
    random = np.random.default_rng(1)
    sizes = np.maximum(np.abs(widened(x)), magnitude(x) / 100 or 1)
    steps = np.maximum(np.minimum(sizes, 1), sizes * epsilon(x) ** (1 / 3))
    steps = np.where(np.isfinite(steps), steps * epsilon(x) ** (1 / 3), 0)
    for flat in sorted(random.permutation(x.size)[:_MOST_ELEMENTS]):
        place = tuple(map(int, np.unravel_index(flat, x.shape)))
        move = np.zeros(x.shape)
        move[place] = steps[place]
        yield f"at {place}", move
        if "complex" in x.dtype.name:
            yield f"at {place}, in the imaginary part", move * 1j
    for _ in range(4 if x.size > _MOST_ELEMENTS else 0):
        yield "along a random direction", steps * _noise(random, widened(x))


def _compare_with_differences(
    example: Example, index: int, gradient: Any, weights: Sequence[Any]
) -> None:
    x, middle = example.arrays[index], example.results()
    name = example.op._inputs[index].name

    def change(moved: Any) -> tuple[float, float]:
        """Of the weighted sum of the outputs, and how much of it may be rounding."""
        arrays = [*example.arrays[:index], moved, *example.arrays[index + 1 :]]
        total = rounding = 0.0
        for weight, new, old in zip(
            weights, example.call(*arrays), middle, strict=True
        ):
            if weight is not None:
                kept = np.isfinite(widened(old))
                total += _dot(weight[kept], widened(new[kept]) - widened(old[kept]))
                # The errors of many elements add up as random ones do.
                near = widened(
                    old[kept & (new != old)] if (new != old).any() else old[kept]
                )
                rounding += 8 * epsilon(old) * float(np.linalg.norm(near))
        return total, rounding

    faults: list[tuple[float, float, float, str]] = []
    for where, move in _moves(x):
        if not (length := np.abs(move).max()):
            continue
        above, below = (np.asarray(x + one).astype(x.dtype) for one in (move, -move))
        (up, rounding), (down, more) = change(above), change(below)
        moved = move != 0
        span = widened(above[moved]) - widened(below[moved])
        claimed = _dot(gradient[moved], span)
        terms = float(np.linalg.norm(widened(gradient[moved]) * span))
        # At a kink, any slope between those of the two sides is right.
        allowed = abs(up + down) + rounding + more
        allowed += 16 * example.tolerance_of(x) * terms
        gap = abs(claimed - (up - down))
        if np.isfinite(up - down) and not gap <= allowed:
            width = 2 * length
            faults.append((gap / width, claimed / width, (up - down) / width, where))
    if faults:
        gap, claimed, measured, where = max(faults)
        raise Mismatch(
            f"the gradient of '{name}' differs from central differences in {x.dtype}; "
            f"the largest difference is {gap:.3g}, {where}, where the vjp gives "
            f"{claimed:.6g} and they give {measured:.6g}"
        )
