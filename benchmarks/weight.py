"""The size and the clean build time of a one-function module, on each library."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Row, at_most, faster, race

PROJECT = Path(__file__).with_name("minimal")
CMAKE = Path(sys.executable).with_name("cmake")
OURS = {
    "table_cc": "`ndb.h`",
    "table_c": "`c_api.h`",
    "from_source": "`ndbridge.h`, with the runtime",
}
RIVALS = {
    "split_mode": "nanobind in split mode",
    "static_mode": "nanobind",
    "on_tvm_ffi": "tvm-ffi",
    "on_pybind11": "pybind11",
}
TITLES = OURS | RIVALS
LEADS = {"split_mode": 1, "static_mode": 10}


def run(*command: str | Path) -> None:
    env = {k: v for k, v in os.environ.items() if not k.endswith("COMPILER_LAUNCHER")}
    subprocess.run(command, check=True, env=env, stdout=subprocess.DEVNULL)


def build_time(build: Path, target: str) -> float:
    run("ninja", "-C", build, "-t", "clean", target)
    start = time.perf_counter_ns()
    run("ninja", "-C", build, target)
    return time.perf_counter_ns() - start


def stripped_kilobytes(build: Path, target: str) -> float:
    [module] = build.glob(f"*{target}.*so")
    run("strip", module)
    return module.stat().st_size / 1000


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        build = Path(folder)
        options = "-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}"
        run(CMAKE, "-GNinja", "-S", PROJECT, "-B", build, *options)
        times = race({t: functools.partial(build_time, build, t) for t in TITLES}, 3)
        sizes = {target: stripped_kilobytes(build, target) for target in TITLES}
    costs = {target: f"{sizes[target]:,.0f} KB, {times[target]}" for target in TITLES}
    small = {"table_cc": at_most(sizes["table_cc"] / 40, 1, "40 KB")}
    ours = times["table_cc"].best
    rows: list[Row] = [
        [f"A module on {name}", costs[t], "", small.get(t, "")]
        for t, name in OURS.items()
    ]
    for target, name in RIVALS.items():
        lead = faster(times[target].best / ours, LEADS.get(target), "this")
        rows.append(
            [f"A module on {name}", "", costs[target], f"`ndb.h` builds {lead}"]
        )
    return rows
