"""Side-by-side timing, and Markdown tables of the results."""

import itertools
import statistics
import timeit
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ndbridge import _core

Row = list[object]
HEADER = ("Work", "ndbridge", "Rival", "Result")  # Of most tables.


def duration(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= 0.9995 * size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.0f} ns"


@dataclass(frozen=True)
class Timing:
    """Nanoseconds for one call: the fastest round, and the median one."""

    best: float
    median: float

    def __str__(self) -> str:
        return duration(self.median)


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


def missed(so: bool) -> str:
    return ", **missed**" if so else ""


def mark(figure: float, met: bool) -> str:
    """Bold if it misses its target."""
    return f"{figure:.2f}" if met else f"**{figure:.2f}**"


def at_most(ratio: float, limit: float | None, what: str) -> str:
    if limit is None:
        return f"{ratio:.2f}x {what}"
    return f"{ratio:.2f}x {what} (target ≤ {limit:g}{missed(ratio > limit)})"


def faster(ratio: float, limit: float | None, what: str, digits: int = 1) -> str:
    if limit is None:
        return f"{ratio:,.{digits}f}x as fast as {what}"
    target = f"target ≥ {limit:g}{missed(ratio < limit)}"
    return f"{ratio:,.{digits}f}x as fast as {what} ({target})"


def statement(code: str, number: int = 1000, **names: object) -> Callable[[], float]:
    setup = f"{', '.join(names)}, = given"
    timer = timeit.Timer(code, setup, globals={"given": names.values()})
    return lambda: timer.timeit(number) / number * 1e9


def lead_row(
    title: str,
    ours: Timing,
    theirs: Timing,
    name: str,
    least: float | None,
    digits: int = 1,
) -> Row:
    return [title, ours, theirs, faster(theirs.best / ours.best, least, name, digits)]


def lag_row(
    title: str, ours: Timing, theirs: Timing, name: str, most: float | None
) -> Row:
    return [title, ours, theirs, at_most(ours.best / theirs.best, most, name)]


def row(
    title: str,
    ours: Callable[[], float],
    rivals: dict[str, Callable[[], float]],
    target: float | None,
    lead: bool = True,
    rounds: int = 3000,
) -> Row:
    """`target` is the least lead over the fastest rival, or else the most lag."""
    times = race({"ours": ours, **rivals}, rounds)
    name = min(rivals, key=lambda rival: times[rival].best)
    make = lead_row if lead else lag_row
    return make(title, times["ours"], times[name], name, target)


def floor_row(
    title: str,
    most: float | None,
    timers: Mapping[str, Callable[[], float]],
    rounds: int,
) -> Row:
    """Compares the timer "ndbridge" with "floor", and lists the others."""
    times = race(timers, rounds)
    ours = times.pop("ndbridge")
    result = at_most(ours.best / times["floor"].best, most, "floor")
    return [title, ours, listed(times), result]


def listed(times: Mapping[str, object]) -> str:
    """Several rivals in one cell."""
    return ", ".join(f"{name} {time}" for name, time in times.items())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
