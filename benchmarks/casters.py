"""The casters of both interfaces, beside each binding library's own array type."""

import bench_nanobind_casters as nanobind
import bench_pybind11_casters as pybind11
import numpy as np
import torch
from harness import Row, faster, listed, per_call, race

BINDERS = {
    "nanobind": (nanobind, "`nb::ndarray`"),
    "pybind11": (pybind11, "`py::array_t`"),
}


def measure() -> list[Row]:
    array = np.ones((16, 16), np.float32)
    cases = [
        ("any array", "any", [array]),
        ("a float32 matrix in C order", "typed", [array]),
        ("the same, as the second overload", "overloaded", [array]),
        ("the same, from torch", "typed", [torch.ones(16, 16)]),
        ("returning a tensor", "result", []),
    ]
    rows: list[Row] = []
    for binder, (module, own) in BINDERS.items():
        for index, (title, name, arguments) in enumerate(cases):
            prefixes = {"ndb": "ndb_", "`ndbridge.h`": "", own: "own_"}
            timers = {
                who: per_call(getattr(module, prefix + name), *arguments)
                for who, prefix in prefixes.items()
            }
            times = race(timers, 2000)
            ours, theirs = times.pop("ndb"), times.pop(own)
            target = 2 if (binder, index) == ("nanobind", 1) else None
            result = faster(theirs.best / ours.best, target, own)
            rows.append(
                [
                    f"Under {binder}: {title}",
                    f"{ours} ({listed(times)})",
                    theirs,
                    result,
                ]
            )
    return rows
