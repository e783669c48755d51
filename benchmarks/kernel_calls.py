"""Kernels, the Eigen adapter, loops and views, beside their rivals."""

from collections.abc import Callable

import bench_kernels_nanobind as nanobind
import bench_kernels_pybind11 as pybind11
import ndbridge as nb
import numpy as np
import torch
from harness import Row, per_call, race, row, statement


def calls() -> list[Row]:
    x, gain = np.ones((4, 4), np.float32), np.ones(4, np.float32)
    rows = [
        row(
            title,
            statement("f(x, g)", 200, f=nanobind.scale, x=make(x), g=make(gain)),
            {"`nb::ndarray`": statement("f(x, g)", 200, f=f, x=make(x), g=make(gain))},
            target,
        )
        for title, make, f, target in (
            ("A kernel with a new result", np.array, nanobind.own_scale, 2.5),
            ("the same, from torch", torch.tensor, nanobind.own_scale_torch, 5),
        )
    ]
    tensors = {"x": torch.tensor(x), "g": torch.tensor(gain)}
    ours = statement("f(x, g)", 200, f=nanobind.scale, **tensors)
    times = race({"ours": ours, "torch": statement("x * g", 200, **tensors)}, 3000)
    ratio = times["ours"].best / times["torch"].best
    rows.append(["the same", *times.values(), f"{ratio:.1f}x torch's own `x * gain`"])
    matrix = np.ones((4, 4), order="F")
    own = {
        "nanobind's own": per_call(nanobind.own_twice, matrix),
        "pybind11's own": per_call(pybind11.own_twice, matrix),
    }
    title = "Eigen `Ref` in and `Matrix` out, under nanobind"
    return [*rows, row(title, per_call(nanobind.twice, matrix), own, 2)]


def loops() -> list[Row]:
    def add(function: object, *arrays: object) -> Callable[[], float]:
        return statement("f(*arrays)", 10, f=function, arrays=arrays)

    a, b, out = (np.ones((256, 256), np.float32) for _ in range(3))
    wide = np.ones((256, 512), np.float32)
    raw = {"a raw loop": add(nanobind.raw_add, a, b, out)}
    rows = [row("`a + b`, dense", add(nanobind.add, a, b, out), raw, 1.05, lead=False)]
    for title, arrays in {
        "every second element": (wide[:, ::2], b, out),
        "transposed": (a.T, b, out),
        "a column is broadcast": (a, b[:, :1], out),
        "rows of three": [x.reshape(-1, 4)[:, :3] for x in (a, b, out)],
        "into every second element": (a, b, wide[:, ::2]),
    }.items():
        numpy = {"NumPy": add(np.add, *arrays)}
        rows.append(row(f"the same, {title}", add(nanobind.add, *arrays), numpy, 1))
    return rows


def views() -> list[Row]:
    array = np.ones((16, 16), np.float32)
    return [
        row(
            f"`{code}`",
            statement(code, x=nb.as_tensor(array)),
            {"NumPy's": statement(code, x=array)},
            1,
            lead=False,
        )
        for code in ("x[1:, ::2]", "x[1]", "x.transpose()", "x.transpose(1, 0)")
    ]


def measure() -> list[Row]:
    return [*calls(), *loops(), *views()]
