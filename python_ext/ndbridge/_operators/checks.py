"""`check_operator`, which makes the checks of the other files and reports them."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ndbridge._operators import checks_frameworks, checks_numpy
from ndbridge._operators.checks_example import Example, Mismatch, NotChecked
from ndbridge._operators.checks_gradients import Gradients
from ndbridge._operators.operator import Operator


class Check(NamedTuple):
    """One check of one example, which counts from 0, in one framework."""

    example: int
    framework: str
    name: str

    def __str__(self) -> str:
        return f"example {self.example}, {self.framework}, {self.name}"


class Report(NamedTuple):
    """The checks that passed, and those that were not made, each with the reason."""

    passed: list[Check]
    skipped: dict[Check, str]

    def __str__(self) -> str:
        lines = [f"passed: {check}" for check in self.passed]
        lines += [f"skipped: {check}: {why}" for check, why in self.skipped.items()]
        return "\n".join(lines)


def _reasons_to_skip(frameworks: Iterable[str] | None) -> dict[str, str | None]:
    known = list(checks_frameworks.FRAMEWORKS)
    if frameworks is None:
        return {
            name: None if importlib.util.find_spec(name) else "it is not installed"
            for name in known
        }
    chosen = [frameworks] if isinstance(frameworks, str) else list(frameworks)
    for name in chosen:
        if name not in known:
            raise ValueError(f"a framework must be one of {known}, not {name!r}")
        importlib.import_module(name)
    return {name: None if name in chosen else "it was not asked for" for name in known}


def check_operator(
    op: Operator,
    /,
    *examples: tuple[Any, ...],
    frameworks: Iterable[str] | None = None,
    tolerance: float | None = None,
) -> Report:
    """Checks `op` on each example, in NumPy and in the frameworks.

    An example is a tuple of arguments, and may end with a dict of keywords. Its arrays
    are copied, in the dtypes that the function gets from NumPy.

    With NumPy it checks that the function leaves its inputs alone and writes all of
    its outputs, that strides, working in place and cutting "..." change nothing, and
    that the vjp agrees with central differences. Each framework must then give NumPy's
    results when eager, traced, mapped over each input, and differentiated.

    Args:
        frameworks: some of "torch", "jax" and "tensorflow", which must be installed.
            By default it is all those that are.
        tolerance: the relative difference to accept, in place of one for each dtype.

    Raises:
        AssertionError: for the first check that fails.
    """
    if not isinstance(op, Operator):
        raise TypeError(f"it checks an Operator, not a {type(op).__name__}")
    if not examples or not all(isinstance(one, tuple) for one in examples):
        raise TypeError("it needs examples, each of which is a tuple of arguments")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"the tolerance must be 0 or more, not {tolerance}")
    reasons = _reasons_to_skip(frameworks)
    report = Report([], {})

    def make(check: Check, function: Callable[[], None]) -> None:
        try:
            function()
        except NotChecked as reason:
            report.skipped[check] = str(reason)
        except Mismatch as error:
            raise AssertionError(f"{op._key}: {check}: {error}") from None
        except Exception as error:
            raise AssertionError(f"{op._key}: {check}: it raised {error!r}") from error
        else:
            report.passed.append(check)

    for index, arguments in enumerate(examples):
        example = Example.of(op, arguments, tolerance)
        for name, own in checks_numpy.CHECKS.items():
            make(Check(index, "numpy", name), functools.partial(own, example))
        gradients = Gradients(example)
        make(
            Check(index, "numpy", "gradient"),
            functools.partial(gradients.check_numpy, excused=frameworks is not None),
        )
        for framework, reason in reasons.items():
            for name in checks_frameworks.CHECKS:
                check = Check(index, framework, name)
                if reason is None:
                    run = checks_frameworks.run
                    make(check, functools.partial(run, framework, name, gradients))
                else:
                    report.skipped[check] = reason
    return report


Check.__module__ = Report.__module__ = check_operator.__module__ = "ndbridge.testing"
