"""The casters, beside each binding library's own array type."""

import bench_nanobind_casters as nanobind
import bench_pybind11_casters as pybind11
import numpy as np
import torch
from harness import per_call, race, table

COLUMNS = (
    "ndbridge in nanobind",
    "`nb::ndarray`",
    "ndbridge in pybind11",
    "`py::array_t`",
)


def measure() -> str:
    array = np.ones((16, 16), np.float32)
    rows = []
    for title, name, arguments in (
        ("Any array", "any", [array]),
        ("float32, rank 2, C order", "typed", [array]),
        ("the same, as the second overload", "overloaded", [array]),
        ("the same, from torch", "typed", [torch.ones(16, 16)]),
        ("Returning a runtime's tensor", "result", []),
    ):
        functions = [
            getattr(module, prefix + name)
            for module in (nanobind, pybind11)
            for prefix in ("", "own_")
        ]
        timers = [per_call(function, *arguments) for function in functions]
        times = race(dict(zip(COLUMNS, timers, strict=True)), 200)
        rows.append([title, *times.values()])
    return table(["Nanoseconds per call", *COLUMNS], rows)
