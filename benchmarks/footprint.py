"""What ndbridge costs to import and to hold."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import ndbridge as nb
import numpy as np
from harness import at_most, table

IMPORT_BOTH = """
import time
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import ndbridge
print(middle - start, time.perf_counter() - middle)
"""


def import_seconds() -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode.
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [
            subprocess.check_output(
                [sys.executable, "-c", IMPORT_BOTH], env=env
            ).split()
            for _ in range(15)
        ]
    numpy, ndbridge = np.array(runs).astype(float).min(axis=0)
    return numpy, ndbridge


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def bytes_per_tensor() -> float:
    array = np.ones((16, 16), np.float32)
    held = np.full(2_000_000, None)
    before = resident_bytes()
    for index in range(len(held)):
        held[index] = nb.as_tensor(array)
    return (resident_bytes() - before) / len(held)


def measure() -> str:
    numpy, ndbridge = import_seconds()
    rows = [
        [
            "`import ndbridge` after NumPy",
            f"{ndbridge * 1e3:.1f} ms",
            at_most(ndbridge / numpy, 0.05, f"NumPy's {numpy * 1e3:.0f} ms"),
        ],
        ["A live `nb.Tensor` of rank 2", f"{bytes_per_tensor():.0f} bytes", ""],
    ]
    return table(["Cost", "ndbridge", "Result"], rows)
