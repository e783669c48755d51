"""Whether releases that may wait keep up with their drops, beside a busy thread."""

import mmap
import time
import weakref

import bench_ndbridge as ours
import numpy as np
from harness import Row, duration, missed
from releases import spin

SECONDS = 2


def drop_steadily(name: str, freed: np.ndarray, target: int) -> Row:
    """Drops what is held over SECONDS. Each release writes its time to `freed`."""
    ours.start(len(freed) // (SECONDS * 1000), 1000)
    spin(ours)
    while not freed.all():
        pass
    dropped = np.frombuffer(ours.finish(), np.int64)[::2]
    rate = len(freed) / (freed.max() - dropped[0]) * 1e9
    waiting = np.arange(1, len(freed) + 1) - np.searchsorted(np.sort(freed), dropped)
    given = len(freed) / (dropped[-1] - dropped[0]) * 1e9
    late = duration(float(np.percentile(freed - dropped, 99)))
    return [
        f"{name}, {given:,.0f} dropped a second",
        f"{late} until released, p99; at most {waiting.max():,} waiting",
        "",
        f"{rate:,.0f} released a second (target ≥ {target:,}{missed(rate < target)})",
    ]


def blocking_destructors() -> Row:
    freed = np.zeros(SECONDS * 120_000, np.int64)
    ours.hold_blocking(freed)
    return drop_steadily("Destructors that may block", freed, 100_000)


def mapped_files() -> Row:
    freed = np.zeros(SECONDS * 2_000, np.int64)

    def record(index: int) -> None:
        freed[index] = time.monotonic_ns()

    for index in range(len(freed)):
        mapped = mmap.mmap(-1, 4096)
        weakref.finalize(mapped, record, index)
        ours.hold(mapped)
        del mapped
    return drop_steadily("`mmap` objects, which give up the GIL", freed, 1_000)


def measure() -> list[Row]:
    return [blocking_destructors(), mapped_files()]
