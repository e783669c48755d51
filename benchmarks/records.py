"""Records and times: a typed parameter, and conversions of 4 MiB on one thread."""

import bench_records as module
import ndbridge as nb
import numpy as np
from harness import Row, instruction_sets, per_call, row, statement
from numpy.typing import ArrayLike, DTypeLike

PARTICLE = np.dtype([("at", "f8", 3), ("mass", "f4"), ("id", "i4")])


def conversion(title: str, x: ArrayLike, dtype: DTypeLike) -> Row:
    dtype = np.dtype(dtype)
    assert np.array_equal(nb.to_numpy(x, dtype=dtype), np.asarray(x).astype(dtype))
    ours = statement("f(x, dtype=d)", 1, f=nb.to_numpy, x=x, d=dtype)
    theirs = statement("x.astype(d)", 1, x=x, d=dtype)
    return row(title, ours, {"`astype`": theirs}, 3, rounds=200)


def measure() -> list[Row]:
    nb.set_num_threads(1)
    particles = np.ones(4, PARTICLE)
    ours = per_call(module.records, particles)
    floats = per_call(module.floats, np.ones(4, "f4"))
    rows = [
        row(
            "A parameter of records",
            ours,
            {"`array_t`": per_call(module.own, particles)},
            3,
            rounds=500,
        ),
        row("the same", ours, {"ours of floats": floats}, 1.5, lead=False, rounds=500),
    ]
    wide = np.ones(2**17, [("at", "f4", 3), ("mass", "f8"), ("id", "i8")])
    flat = np.ones(2**17, [(name, "f8") for name in "xyzw"])
    packed = np.ones(2**18, [("tag", "i1"), ("n", "i4"), ("x", "f8")])
    times = np.arange(2**19).view("M8[ms]")
    for name in instruction_sets():
        rows += [
            conversion(
                f"{name}: records with a sub-array, all fields cast", wide, PARTICLE
            ),
            conversion(
                "four fields, float64 to float32", flat, [(n, "f4") for n in "xyzw"]
            ),
            conversion(
                "packed to aligned", packed, np.dtype(packed.dtype.descr, align=True)
            ),
            conversion("milliseconds to nanoseconds", times, "M8[ns]"),
            conversion("nanoseconds to milliseconds", times.astype("M8[ns]"), "M8[ms]"),
        ]
    return rows
