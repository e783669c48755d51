"""The size and the build time of the smallest host, on each library."""

import functools
import os
import resource
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import ndbridge as nb
import pybind11
from harness import Row, at_most, faster, race

ROOT = Path(__file__).parents[1]
LIBRARIES = sysconfig.get_config_var("LIBDIR")
OURS = f"-I{nb.get_include()}"
COMMANDS: dict[str, list[str | Path]] = {
    "`ndb/host.h`": ["c++", "-std=c++17", OURS, ROOT / "examples/minimal/host.cc"],
    "`host.h`": ["cc", "-std=c11", OURS, ROOT / "examples/minimal/host.c"],
    "`pybind11::embed`": [
        *("c++", "-std=c++17", "-fvisibility=hidden", f"-I{pybind11.get_include()}"),
        f"-I{sysconfig.get_path('include')}",
        ROOT / "benchmarks/minimal/pybind11_host.cc",
        f"-L{LIBRARIES}",
        f"-Wl,-rpath,{LIBRARIES}",
        f"-lpython{sysconfig.get_config_var('LDVERSION')}",
    ],
}


def build_seconds(command: list[str | Path], program: Path) -> float:
    """The processor's time, which other programs disturb less than the clock's."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*command, "-O2", "-DNDEBUG", "-s", "-o", program], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure() -> list[Row]:
    env = os.environ | {"VIRTUAL_ENV": sys.prefix}
    with tempfile.TemporaryDirectory() as folder:
        programs = {title: Path(folder, f"host{i}") for i, title in enumerate(COMMANDS)}
        builds = {
            title: functools.partial(build_seconds, COMMANDS[title], program)
            for title, program in programs.items()
        }
        times = {title: timing.best for title, timing in race(builds, 5).items()}
        sizes = {title: path.stat().st_size / 1000 for title, path in programs.items()}
        for program in programs.values():
            assert subprocess.check_output(program, env=env) == b"the length is 5\n"
    *ours, theirs = COMMANDS
    costs = {name: f"{sizes[name]:.0f} KB, {times[name]:.2f} s" for name in COMMANDS}
    return [
        [
            f"A host on {name}",
            costs[name],
            costs[theirs],
            f"{at_most(sizes[name] / 60, 1, '60 KB')}; builds "
            + faster(times[theirs] / times[name], 8, theirs),
        ]
        for name in ours
    ]
