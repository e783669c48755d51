"""Dropping arrays on a C++ worker while a Python thread is busy."""

import sys
import time
import weakref
from collections.abc import Iterable
from types import ModuleType

import bench_nanobind as nanobind
import bench_ndbridge as ours
import bench_pybind11 as pybind11
import numpy as np
from harness import Row, at_most, duration, faster, listed, missed


def spin(module: ModuleType) -> float:
    """Runs bytecode until the worker is done; returns loops per second."""
    loops, start = 0, time.perf_counter()
    while not module.done():
        loops += 1
    return loops / (time.perf_counter() - start)


def drop(module: ModuleType, count: int, gap_us: int) -> tuple[np.ndarray, np.ndarray]:
    """Nanoseconds that each drop took, and until its array was freed."""
    freed = np.zeros(count, np.int64)

    def record(index: int) -> None:
        freed[index] = time.monotonic_ns()

    for index in range(count):
        array = np.ones((16, 16), np.float32)
        weakref.finalize(array, record, index)
        module.hold(array)
        del array
    module.start(1, gap_us)
    spin(module)
    while not freed.all():
        pass
    start, end = np.frombuffer(module.finish(), np.int64).reshape(-1, 2).T
    return end - start, freed - start


def loops_per_second(last_reference: bool) -> float:
    """The busy thread's speed under 50,000 releases a second, or under none."""
    count, batch = (2500, 50) if last_reference else (1, 1)
    for _ in range(count):
        ours.hold(np.ones((16, 16), np.float32))
    ours.start(batch, 1000 if last_reference else 50_000)
    speed = spin(ours)
    ours.finish()
    return speed


def measure() -> list[Row]:
    modules = (ours, nanobind, pybind11)
    drops = [drop(module, 4000 if module is ours else 400, 500) for module in modules]
    p50, p99 = np.transpose([np.percentile(took, (50, 99)) for took, _ in drops])
    until_freed = [np.median(wait) for _, wait in drops]
    cold = np.median(drop(ours, 9, 300_000)[0])
    # Many short pairs, because the machine's own speed drifts.
    pairs = [loops_per_second(True) / loops_per_second(False) for _ in range(100)]
    slowdown = 100 * (1 - float(np.median(pairs)))
    interval = sys.getswitchinterval() * 1e9

    def cells(times: Iterable[float]) -> list[str]:
        mine, *theirs = map(duration, times)
        return [mine, listed(dict(zip(("nanobind", "pybind11"), theirs, strict=True)))]

    return [
        ["The last drop, p50", *cells(p50), ""],
        [
            "The last drop, p99",
            *cells(p99),
            faster(p99[1] / p99[0], 1000, "nanobind", 0),
        ],
        ["A drop that must wake the reaper, p50", duration(cold), "", ""],
        [
            "From the drop until the array is freed, p50",
            *cells(until_freed),
            at_most(until_freed[0] / interval, 2, "Python's switch interval"),
        ],
        [
            "The busy thread, under 50,000 releases a second",
            f"{slowdown:.1f}% slower",
            "",
            f"target ≤ 5%{missed(slowdown > 5)}",
        ],
    ]
