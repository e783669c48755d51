"""One example of `check_operator`, and how results are compared."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from ndbridge._operators import tracing

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator


class Mismatch(Exception):
    """A check failed."""


class NotChecked(Exception):
    """A check does not apply."""


def is_inexact(array: Any) -> bool:
    return "float" in array.dtype.name or "complex" in array.dtype.name


def epsilon(array: Any) -> float:
    return float(ml_dtypes.finfo(array.dtype).eps)  # type: ignore[no-untyped-call]


def widened(array: Any) -> Any:
    if not is_inexact(array):
        return array
    return array.astype(complex if "complex" in array.dtype.name else float)


def magnitude(array: Any) -> float:
    """The mean size of its finite elements."""
    sizes = np.abs(widened(array))
    sizes = sizes[np.isfinite(sizes)]
    return float((sizes / sizes.size).sum())


@dataclasses.dataclass(frozen=True)
class Example:
    op: Operator
    arrays: Sequence[Any]  # ndarrays, in the dtypes in which the function sees them.
    scalars: Mapping[str, Any]
    tolerance: float | None

    @staticmethod
    def of(op: Operator, given: tuple[Any, ...], tolerance: float | None) -> Example:
        has_keywords = bool(given) and isinstance(given[-1], dict)
        args, keywords = (given[:-1], given[-1]) if has_keywords else (given, {})
        inputs, scalars, out = op._bind(*args, **keywords)
        if out is not None:
            raise TypeError("an example cannot have `out`")
        plain = [x.detach() if getattr(x, "requires_grad", 0) else x for x in inputs]
        return Example(op, (), scalars, tolerance).on(plain)

    def on(self, inputs: Sequence[Any]) -> Example:
        """The same call with other arrays."""
        casts = tracing.plan(self.op, inputs, self.scalars).inputs
        arrays = [
            tracing.constant(self.op, i, value, cast).copy()
            for i, (value, cast) in enumerate(zip(inputs, casts, strict=True))
        ]
        return dataclasses.replace(self, arrays=arrays)

    def call(self, *arrays: Any, out: Any = None) -> tuple[Any, ...]:
        """The outputs for any framework's arrays."""
        names = [one.name for one in self.op._inputs]
        result = self.op(
            **dict(zip(names, arrays, strict=True)), **self.scalars, out=out
        )
        return result if isinstance(result, tuple) else (result,)

    def results(self) -> tuple[Any, ...]:
        return self.call(*(array.copy() for array in self.arrays))

    def compare(
        self,
        what: str,
        actual: Any,
        expected: Any,
        scale: float = 0,
        exact: bool = False,
    ) -> None:
        """`scale` is the size of the terms, of which `expected` may be a small sum."""
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise Mismatch(
                f"{what} is {actual.dtype} of shape {actual.shape}, but should be "
                f"{expected.dtype} of shape {expected.shape}"
            )
        got, wanted = np.asarray(widened(actual)), np.asarray(widened(expected))
        with np.errstate(all="ignore"):
            wrong = (got != wanted) & ((got == got) | (wanted == wanted))
            gaps = np.abs(got.astype(complex) - wanted)
            if is_inexact(expected) and not exact:
                allowed = self.tolerance_of(expected) * (
                    np.abs(wanted) + max(scale, magnitude(wanted))
                )
                wrong &= ~(np.isfinite(gaps) & (gaps <= allowed))
        if wrong.any():
            place = np.unravel_index(np.where(wrong, gaps, -1).argmax(), wrong.shape)
            raise Mismatch(
                f"{what} differs in {wrong.sum()} of {wrong.size} elements; the "
                f"largest difference is {gaps[place]:.3g}, at {tuple(map(int, place))}"
                f", which is {got[place]} and should be {wanted[place]}"
            )

    def compare_outputs(
        self, how: str, actual: Sequence[Any], expected: Sequence[Any]
    ) -> None:
        for one, got, wanted in zip(self.op._outputs, actual, expected, strict=True):
            self.compare(f"{how}'{one.name}'", got, wanted)

    def tolerance_of(self, array: Any) -> float:
        """Two thirds of the digits of its dtype must be right."""
        if self.tolerance is None:
            return float(epsilon(array) ** (2 / 3))
        return self.tolerance
