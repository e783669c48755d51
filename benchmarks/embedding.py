"""A call into Python from a C++ thread."""

import subprocess
from pathlib import Path

import bench_ndbridge
import numpy as np
from harness import faster, table


def measure() -> str:
    program = Path(bench_ndbridge.__file__).parents[1] / "benchmarks/bench_embed"
    output = subprocess.check_output([program, Path(__file__).parent])
    rounds = np.array(output.split()).astype(float).reshape(-1, 3)
    best, median = rounds.min(axis=0), np.median(rounds, axis=0)
    rows = [
        ["ndbridge", f"{median[0]:,.0f}", faster(best[1] / best[0], 2, "pybind11")],
        ["pybind11", f"{median[1]:,.0f}", ""],
        ["pybind11, with a thread state kept by hand", f"{median[2]:,.0f}", ""],
    ]
    return table(["One tensor in, one out", "Nanoseconds", "Result"], rows)
