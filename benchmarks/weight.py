"""The size and the clean build time of a one-function module, on each library."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import at_most, faster, race, table

PROJECT = Path(__file__).with_name("minimal")
CMAKE = Path(sys.executable).with_name("cmake")
TITLES = {
    "table_cc": "`ndb.h`",
    "table_c": "`c_api.h`",
    "split_mode": "nanobind, split mode",
    "static_mode": "nanobind",
    "on_tvm_ffi": "tvm-ffi",
    "on_pybind11": "pybind11",
    "from_source": "`ndbridge.h`, with the runtime",
}


def run(*command: str | Path) -> None:
    env = {k: v for k, v in os.environ.items() if not k.endswith("COMPILER_LAUNCHER")}
    subprocess.run(command, check=True, env=env, stdout=subprocess.DEVNULL)


def build_seconds(build: Path, target: str) -> float:
    run("ninja", "-C", build, "-t", "clean", target)
    start = time.perf_counter()
    run("ninja", "-C", build, target)
    return time.perf_counter() - start


def stripped_kilobytes(build: Path, target: str) -> float:
    [module] = build.glob(f"*{target}.*so")
    run("strip", module)
    return module.stat().st_size / 1000


def measure() -> str:
    with tempfile.TemporaryDirectory() as folder:
        build = Path(folder)
        options = "-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}"
        run(CMAKE, "-GNinja", "-S", PROJECT, "-B", build, *options)
        times = race({t: functools.partial(build_seconds, build, t) for t in TITLES}, 3)
        sizes = {target: stripped_kilobytes(build, target) for target in TITLES}
    ours = times["table_cc"].best
    results = {
        "table_cc": at_most(sizes["table_cc"] / 40, 1, "40 KB"),
        "split_mode": faster(times["split_mode"].best / ours, 1, "this"),
        "static_mode": faster(times["static_mode"].best / ours, 10, "this"),
    }
    rows = [
        [title, f"{sizes[t]:,.1f}", f"{times[t].median:.2f}", results.get(t, "")]
        for t, title in TITLES.items()
    ]
    return table(["Module on", "KB, stripped", "Seconds to build", "`ndb.h` is"], rows)
