"""One crossing through the C table, beside other libraries with a shared runtime."""

from collections.abc import Callable
from pathlib import Path

import bench_floor as floor
import bench_ndb as ours
import bench_split as split
import numpy as np
import tvm_ffi
from harness import Row, floor_row, per_call

COLUMNS = ("ndbridge", "floor", "nanobind", "tvm-ffi")


def row(title: str, limit: float | None, *timers: Callable[[], float] | None) -> Row:
    named = zip(COLUMNS, timers, strict=True)
    given = {column: timer for column, timer in named if timer}
    return floor_row(f"`ndb.h`: {title}", limit, given, 1500)


def measure() -> list[Row]:
    tvm = tvm_ffi.load_module(str(Path(ours.__file__).with_name("libbench_tvm_ffi.so")))
    export_tensor = tvm.export_tensor
    array = np.ones((16, 16), np.float32)

    def on_array(
        *functions: Callable[..., object] | None,
    ) -> list[Callable[[], float] | None]:
        return [per_call(f, array) if f else None for f in functions]

    exports = ours.export, floor.export, split.own_result
    return [
        row(
            "C++ tensor to ndarray",
            1.15,
            *map(per_call, exports),
            per_call(lambda: np.from_dlpack(export_tensor())),
        ),
        row(
            "ndarray to owning C++ tensor",
            1.25,
            *on_array(ours.own, floor.own, split.own_any, tvm.own),
        ),
        row(
            "the same, and then its `view()`",
            None,
            *on_array(ours.own_and_view, floor.own, None, None),
        ),
        row(
            "the same, requiring float32 in C order",
            1.35,
            *on_array(ours.own_checked, floor.own, split.own_checked, tvm.own_checked),
        ),
        row(
            "ndarray borrowed for one call",
            1.3,
            *on_array(ours.borrow, floor.borrow, None, tvm.borrow),
        ),
    ]
