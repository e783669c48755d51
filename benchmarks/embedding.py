"""A call into Python from a C++ thread, and a call back into the host."""

import subprocess
from pathlib import Path

import bench_ndbridge
import numpy as np
from harness import at_most, faster, table


def measure() -> str:
    program = Path(bench_ndbridge.__file__).parents[1] / "benchmarks/bench_embed"
    output = subprocess.check_output([program, Path(__file__).parent])
    rounds = np.array(output.split()).astype(float).reshape(-1, 13)
    best, median = rounds.min(axis=0), np.median(rounds, axis=0)
    labels = [
        ("`Function`", faster(best[5] / best[0], 2, "pybind11")),
        ("`Function`, with a deadline", ""),
        ("`Object`, and then `ToValue`", ""),
        ("`ndbridge::Callback`", faster(best[6] / best[3], 10, "`std::function`")),
        ("`ndb::Callback`", faster(best[6] / best[4], 10, "`std::function`")),
        ("pybind11", ""),
        ("pybind11's `std::function`", ""),
        ("pybind11, with a thread state kept by hand", ""),
        ("The hosting table, from C", at_most(best[8] / best[0], 1.25, "`Function`")),
        ("`ndb::Function`", at_most(best[9] / best[0], 1.25, "`Function`")),
        ("A typed host function", f"{best[10] / best[11]:.2f}x pybind11's"),
        ("pybind11's, which holds the GIL", ""),
        ("pybind11's, releasing the GIL as ours does", ""),
    ]
    rows = [
        [label, f"{time:,.0f}", result]
        for (label, result), time in zip(labels, median, strict=True)
    ]
    calls = table(["One tensor in, one out", "Nanoseconds", "Result"], rows[:10])
    back = table(["A script calls `f(1.5, 3)`", "Nanoseconds", "Result"], rows[10:])
    return f"{calls}\n\n{back}"
