"""The casters of both interfaces, beside each binding library's own array type."""

import bench_nanobind_casters as nanobind
import bench_pybind11_casters as pybind11
import bench_split as split
import numpy as np
import torch
from harness import faster, per_call, race, table

COLUMNS = {
    "nanobind: `ndb.h`": (nanobind, "ndb_"),
    "`ndbridge.h`": (nanobind, ""),
    "`nb::ndarray`": (nanobind, "own_"),
    "Split mode: `ndb.h`": (split, "ndb_"),
    "its `nb::ndarray`": (split, "own_"),
    "pybind11: `ndb.h`": (pybind11, "ndb_"),
    "its `ndbridge.h`": (pybind11, ""),
    "`py::array_t`": (pybind11, "own_"),
}
TYPED = "float32, rank 2, C order"


def measure() -> str:
    array = np.ones((16, 16), np.float32)
    rows = {}
    for title, name, arguments in (
        ("Any array", "any", [array]),
        (TYPED, "typed", [array]),
        ("the same, as the second overload", "overloaded", [array]),
        ("the same, from torch", "typed", [torch.ones(16, 16)]),
        ("Returning a runtime's tensor", "result", []),
    ):
        timers = {
            column: per_call(getattr(module, prefix + name), *arguments)
            for column, (module, prefix) in COLUMNS.items()
        }
        rows[title] = race(timers, 2000)
    ratio = rows[TYPED]["`nb::ndarray`"].best / rows[TYPED]["nanobind: `ndb.h`"].best
    lines = [[title, *times.values()] for title, times in rows.items()]
    return (
        table(["Nanoseconds per call", *COLUMNS], lines)
        + f"\n\nA typed parameter on `ndb.h` is {faster(ratio, 2, '`nb::ndarray`')}."
    )
