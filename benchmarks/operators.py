"""Operators in each framework, beside that framework's own means."""

import importlib
import subprocess
import sys

import bench_kernels_nanobind
import bench_operators
import numpy as np
from harness import row, statement, table

# Each runs in a process of its own, since frameworks leave threads behind.
PARTS = ("torch", "jax", "tensorflow", "loading")


def on_ndarrays() -> list[object]:
    arrays = {"x": np.ones((4, 4), np.float32), "g": np.ones(4, np.float32)}
    ours = statement("f(x, g)", 200, f=bench_operators.scale, **arrays)
    kernel = statement("f(x, g)", 200, f=bench_kernels_nanobind.scale, **arrays)
    return row("NumPy", ours, {"a `Kernel`": kernel}, 1.1, lead=False)


def output_of(*arguments: str) -> str:
    return subprocess.check_output(
        [sys.executable, *arguments], encoding="utf-8"
    ).rstrip()


def main() -> None:
    if len(sys.argv) > 1:
        rows = importlib.import_module(f"operators_{sys.argv[1]}").rows()
        print(table([], rows).split("\n", 2)[2])
        return
    print(
        table(["Nanoseconds per call", "ndbridge", "Rival", "Result"], [on_ndarrays()])
    )
    for part in PARTS:
        print(output_of(__file__, part), flush=True)


if __name__ == "__main__":
    main()
