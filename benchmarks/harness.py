"""Side-by-side timing, and Markdown tables of the results."""

import itertools
import statistics
import timeit
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ndbridge import _core


@dataclass(frozen=True)
class Timing:
    """Nanoseconds for one call: the fastest round, and the median one."""

    best: float
    median: float

    def __str__(self) -> str:
        return f"{self.median:,.0f}"


def race(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, Timing]:
    """Runs the timers in turn, so that noise falls on all of them alike.

    A shared machine is often slow for a second at a time, and a race should outlast
    that.
    """
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            samples[name].append(timer())
    return {
        name: Timing(min(times), statistics.median(times))
        for name, times in samples.items()
    }


def per_call(
    function: Callable[..., object], *argument: object, number: int = 1000
) -> Callable[[], float]:
    """A timer for `function`, with one argument or none, from a Python loop."""
    timer = timeit.Timer(
        "f(x)" if argument else "f()",
        setup="f, x = given",
        globals={"given": (function, argument[0] if argument else None)},
    )
    return lambda: timer.timeit(number) / number * 1e9


def instruction_sets() -> Iterator[str]:
    """Makes ndbridge use the processor's best, and then AVX2 if that is another."""
    targets = list(itertools.takewhile(bool, map(_core._use_target, itertools.count())))
    for index, target in enumerate(targets):
        if index == 0 or target == "N_AVX2":
            _core._use_target(index)
            yield {"N_AVX3": "AVX-512"}.get(str(target), str(target)[2:])
    _core._use_target(0)


def at_most(ratio: float, limit: float, what: str) -> str:
    missed = "" if ratio <= limit else ", **missed**"
    return f"{ratio:.2f}x {what} (target ≤ {limit:g}{missed})"


def faster(ratio: float, limit: float, what: str, digits: int = 1) -> str:
    missed = "" if ratio >= limit else ", **missed**"
    return f"{ratio:,.{digits}f}x faster than {what} (target ≥ {limit:g}{missed})"


def statement(code: str, number: int = 1000, **names: object) -> Callable[[], float]:
    setup = f"{', '.join(names)}, = given"
    timer = timeit.Timer(code, setup, globals={"given": names.values()})
    return lambda: timer.timeit(number) / number * 1e9


def row(
    title: str,
    ours: Callable[[], float],
    rivals: dict[str, Callable[[], float]],
    target: float | None,
    lead: bool = True,
    rounds: int = 3000,
) -> list[object]:
    """`target` is the least lead over the fastest rival, or else the most lag."""
    times = race({"ours": ours, **rivals}, rounds)
    name = min(rivals, key=lambda rival: times[rival].best)
    ratio = times["ours"].best / times[name].best
    if target is None:
        text = (
            f"{1 / ratio:,.1f}x faster than {name}" if lead else f"{ratio:.2f}x {name}"
        )
        return [title, times["ours"], times[name], text]
    result = faster(1 / ratio, target, name) if lead else at_most(ratio, target, name)
    return [title, times["ours"], times[name], result]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
