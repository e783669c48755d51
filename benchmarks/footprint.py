"""What ndbridge costs to import, to hold and to compile against."""

import functools
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bench_ndbridge
import ndbridge as nb
import numpy as np
from harness import Row, at_most, duration, per_call, race

IMPORT_BOTH = """
import time
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import ndbridge
print(middle - start, time.perf_counter() - middle)
"""


def import_seconds() -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode.
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [
            subprocess.check_output(
                [sys.executable, "-c", IMPORT_BOTH], env=env
            ).split()
            for _ in range(15)
        ]
    numpy, ndbridge = np.array(runs).astype(float).min(axis=0)
    return numpy, ndbridge


def resident_bytes() -> int:
    return (
        int(Path("/proc/self/statm").read_text("utf-8").split()[1])
        * resource.getpagesize()
    )


def bytes_per_tensor() -> float:
    array = np.ones((16, 16), np.float32)
    held = np.full(2_000_000, None)
    before = resident_bytes()
    for index in range(len(held)):
        held[index] = nb.as_tensor(array)
    return (resident_bytes() - before) / len(held)


def compile_seconds(name: str) -> float:
    build = Path(bench_ndbridge.__file__).parents[1]
    commands = json.loads((build / "compile_commands.json").read_text("utf-8"))
    [entry] = (c for c in commands if c["file"].endswith(f"minimal/{name}.cc"))
    command = shlex.split(entry["command"])
    command[command.index("-o") + 1] = os.devnull
    start = time.perf_counter()
    subprocess.run(command, cwd=entry["directory"], check=True)
    return time.perf_counter() - start


def allocation(name: str, count: int) -> Row:
    plain = per_call(getattr(np, name), count, number=2000 if count == 16 else 1)
    times = race({"aligned": nb.aligned_allocations()(plain), "plain": plain}, 40)
    result = at_most(times["aligned"].best / times["plain"].best, None, "without")
    return [
        f"`np.{name}({count})` under `aligned_allocations`",
        *times.values(),
        result,
    ]


def measure() -> list[Row]:
    numpy, ndbridge = import_seconds()
    names = ("ndbridge", "pybind11")
    builds = race({name: functools.partial(compile_seconds, name) for name in names}, 2)
    ours, theirs = (builds[name].best for name in names)
    return [
        [
            "Compiling a module's one file, on `ndbridge.h`",
            duration(ours * 1e9),
            duration(theirs * 1e9),
            at_most(ours / theirs, 0.5, "pybind11's"),
        ],
        [
            "`import ndbridge` after NumPy",
            duration(ndbridge * 1e9),
            duration(numpy * 1e9),
            at_most(ndbridge / numpy, 0.05, "NumPy's"),
        ],
        ["A live `nb.Tensor` of rank 2", f"{bytes_per_tensor():.0f} bytes", "", ""],
        *(
            allocation(name, count)
            for name in ("zeros", "ones")
            for count in (16, 8 << 20)
        ),
    ]
