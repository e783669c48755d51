"""A call into Python from a C++ thread, and a call back into the host."""

import subprocess
from pathlib import Path

import bench_ndbridge
import numpy as np
from harness import Row, Timing, at_most, faster, lag_row, lead_row, listed


def measure() -> list[Row]:
    program = Path(bench_ndbridge.__file__).parents[1] / "benchmarks/bench_embed"
    output = subprocess.check_output([program, Path(__file__).parent])
    rounds = np.array(output.split()).astype(float).reshape(-1, 13)
    times = map(Timing, rounds.min(axis=0), np.median(rounds, axis=0))
    function, limited, generic, compiled_in, callback, binder, wrapper, *rest = times
    kept, table, header, host, holding, releasing = rest

    def lead(title: str, ours: Timing) -> Row:
        return lead_row(title, ours, wrapper, "pybind11's `std::function`", 10)

    def lag(title: str, ours: Timing, limit: float | None) -> Row:
        return lag_row(title, ours, function, "`ndbridge::Function`", limit)

    return [
        [
            "`ndbridge::Function`",
            function,
            listed({"pybind11": binder, "with a thread state kept by hand": kept}),
            faster(binder.best / function.best, 2, "pybind11"),
        ],
        lag("`ndb::Function`", header, 1.25),
        lag("The hosting table, from C", table, 1.25),
        lag("`Object`, and then `ToValue`", generic, None),
        lag("A call with a deadline", limited, None),
        lead("`ndbridge::Callback`", compiled_in),
        lead("`ndb::Callback`", callback),
        [
            "A script calls the host's `f(1.5, 3)`",
            host,
            listed({"pybind11": holding, "releasing the GIL as ours does": releasing}),
            at_most(host.best / holding.best, None, "pybind11's"),
        ],
    ]
