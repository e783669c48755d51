"""Dropping arrays on a C++ worker while a Python thread is busy."""

import sys
import time
import weakref
from types import ModuleType

import bench_nanobind as nanobind
import bench_ndbridge as ours
import bench_pybind11 as pybind11
import numpy as np
from harness import at_most, faster, table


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


def measure() -> str:
    modules = (ours, nanobind, pybind11)
    drops = [drop(module, 4000 if module is ours else 400, 500) for module in modules]
    p50, p99 = np.transpose([np.percentile(took, (50, 99)) for took, _ in drops])
    until_freed = [np.median(wait) for _, wait in drops]
    cold = np.median(drop(ours, 9, 300_000)[0])
    # Many short pairs, because the machine's own speed drifts.
    pairs = [loops_per_second(True) / loops_per_second(False) for _ in range(100)]
    slowdown = 100 * (1 - np.median(pairs))
    interval = sys.getswitchinterval() * 1e9
    rows = [
        ["Last drop, p50", *(f"{t:,.0f}" for t in p50), ""],
        [
            "Last drop, p99",
            *(f"{t:,.0f}" for t in p99),
            faster(p99[1] / p99[0], 1000, "nanobind"),
        ],
        ["A drop that must wake the reaper, p50", f"{cold:,.0f}", "", "", ""],
        [
            "From the drop until the array is freed, p50",
            *(f"{t:,.0f}" for t in until_freed),
            at_most(until_freed[0] / interval, 2, "switch interval"),
        ],
    ]
    return (
        table(["Nanoseconds", "ndbridge", "nanobind", "pybind11", "Result"], rows)
        + f"\n\nUnder 50,000 releases a second, the busy thread slows by "
        f"{slowdown:.1f}% (target ≤ 5%{'' if slowdown <= 5 else ', **missed**'})."
    )
