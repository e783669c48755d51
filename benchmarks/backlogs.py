"""Whether releases that may wait keep up with their drops, beside a busy thread."""

import mmap
import time
import weakref

import bench_ndbridge as ours
import numpy as np
from harness import table
from releases import spin

SECONDS = 2


def drop_steadily(name: str, freed: np.ndarray, target: int) -> list[str]:
    """Drops what is held over SECONDS. Each release writes its time to `freed`."""
    ours.start(len(freed) // (SECONDS * 1000), 1000)
    spin(ours)
    while not freed.all():
        pass
    dropped = np.frombuffer(ours.finish(), np.int64)[::2]
    rate = len(freed) / (freed.max() - dropped[0]) * 1e9
    waiting = np.arange(1, len(freed) + 1) - np.searchsorted(np.sort(freed), dropped)
    missed = "" if rate >= target else ", **missed**"
    return [
        name,
        f"{len(freed) / (dropped[-1] - dropped[0]) * 1e9:,.0f}",
        f"{rate:,.0f} (target ≥ {target:,}{missed})",
        f"{waiting.max():,}",
        f"{np.percentile(freed - dropped, 99) / 1e6:.1f}",
    ]


def blocking_destructors() -> list[str]:
    freed = np.zeros(SECONDS * 120_000, np.int64)
    ours.hold_blocking(freed)
    return drop_steadily("Destructors that may block", freed, 100_000)


def mapped_files() -> list[str]:
    freed = np.zeros(SECONDS * 2_000, np.int64)

    def record(index: int) -> None:
        freed[index] = time.monotonic_ns()

    for index in range(len(freed)):
        mapped = mmap.mmap(-1, 4096)
        weakref.finalize(mapped, record, index)
        ours.hold(mapped)
        del mapped
    return drop_steadily("`mmap` objects, which give up the GIL", freed, 1_000)


def measure() -> str:
    return table(
        [
            "Owners",
            "Dropped a second",
            "Released a second",
            "Most waiting at once",
            "Milliseconds until released, p99",
        ],
        [blocking_destructors(), mapped_files()],
    )
