"""An operator on ndarrays, beside a plain kernel."""

import bench_kernels_nanobind
import bench_operators
import numpy as np
from harness import Row, row, statement


def measure() -> list[Row]:
    arrays = {"x": np.ones((4, 4), np.float32), "g": np.ones(4, np.float32)}
    ours = statement("f(x, g)", 200, f=bench_operators.scale, **arrays)
    kernel = statement("f(x, g)", 200, f=bench_kernels_nanobind.scale, **arrays)
    return [row("An operator in NumPy", ours, {"a `Kernel`": kernel}, 1.1, lead=False)]
