"""The cost of one zero-copy crossing, called from Python."""

from collections.abc import Callable

import bench_floor as floor
import bench_nanobind as nanobind
import bench_ndbridge as ours
import bench_pybind11 as pybind11
import ml_dtypes
import numpy as np
from harness import Row, floor_row, per_call


def row(title: str, limit: float, **timers: Callable[[], float]) -> Row:
    return floor_row(f"`ndbridge.h`: {title}", limit, timers, 3000)


def measure() -> list[Row]:
    small = np.ones((16, 16), np.float32)
    narrow = small.astype(ml_dtypes.bfloat16)
    huge = np.empty((16384, 16384), np.float32)
    return [
        row(
            "C++ tensor to ndarray",
            1.15,
            ndbridge=per_call(ours.export),
            floor=per_call(floor.export),
            nanobind=per_call(nanobind.export),
            pybind11=per_call(pybind11.export),
        ),
        row(
            "the same, bfloat16",
            1.15,
            ndbridge=per_call(ours.export_bfloat16),
            floor=per_call(floor.export),
        ),
        row(
            "ndarray to owning C++ tensor",
            1.5,
            ndbridge=per_call(ours.own, small),
            floor=per_call(floor.own, small),
            nanobind=per_call(nanobind.own, small),
            pybind11=per_call(pybind11.own, small),
        ),
        *(
            row(
                title,
                1.5,
                ndbridge=per_call(ours.own, array),
                floor=per_call(floor.own, array),
            )
            for title, array in (
                ("the same, bfloat16", narrow),
                ("the same, 1 GiB", huge),
            )
        ),
        row(
            "the same, requiring a float32 matrix in C order",
            1.25,
            ndbridge=per_call(ours.own_checked, small),
            floor=per_call(floor.own, small),
            nanobind=per_call(nanobind.own_checked, small),
            pybind11=per_call(pybind11.own_checked, small),
        ),
        row(
            "ndarray borrowed for one call",
            1.5,
            ndbridge=per_call(ours.borrow, small),
            floor=per_call(floor.borrow, small),
        ),
    ]
