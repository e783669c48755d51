"""Builds and runs a piece of the last release against today's code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import release
import systems
from release import FOLDER, ROOT

# What build/default's Python has. Any other import needs build/peers.
ORDINARY = {*sys.stdlib_module_names, "ml_dtypes", "ndbridge", "numpy", "pytest"}


class FailureError(Exception):
    """A compiler or a program failed. The message is its output."""


def call(*command, **options):
    result = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=600,
        **options,
    )
    if result.returncode != 0:
        raise FailureError(f"{command} gave {result.returncode}:\n{result.stdout}")
    return result.stdout


def link_modules(folder, modules):
    """Makes each file importable from `folder`, under its key."""
    folder.mkdir(exist_ok=True)
    for name, file in modules.items():
        (folder / f"{name}.so").symlink_to(file)
    return folder


def built_by_release(*names):
    return {name: next(release.PACKAGE.glob(f"{name}.*.so")) for name in names}


class Run:
    """A place to run one form of the release, with the programs that `names` lists."""

    def __init__(self, form, folder, names=(), peers=False):
        programs = {name: release.programs(form)[name] for name in names}
        peers = peers or any(program.peers for program in programs.values())
        self.root, self.folder = FOLDER / form, folder
        self.build = ROOT / "build" / ("peers" if peers else "default")
        cache = (self.build / "CMakeCache.txt").read_text("utf-8")
        self.python = re.search(r"^Python_EXECUTABLE:\w+=(.*)", cache, re.M)[1]
        self.files = {name: self.compile(p) for name, p in programs.items()}
        modules = {p.module: self.files[n] for n, p in programs.items() if p.module}
        self.modules = link_modules(folder / "modules", modules)

    def compile(self, program):
        call("cmake", "--build", self.build, "--target", program.target)
        note = self.build / f"tests/released/{program.target}.path"
        return Path(note.read_text("utf-8"))

    def __call__(self, *command, gpu=False, package=None, cwd=None):
        base = systems.with_driver_from(self.build / "double") if gpu else os.environ
        path = [self.modules, package or self.build / "python"]
        env = base | {"PYTHONPATH": os.pathsep.join(map(str, path)), "VIRTUAL_ENV": ""}
        return call(*command, env=env, cwd=cwd or self.folder)


def run_block(name, form, folder):
    """A block of the manual, or a program of breaks.toml."""
    code = release.files_of(form)[name]
    gpu = "Needs a GPU" in code
    if release.is_native(name):
        run = Run(form, folder, [name])
        return run(run.files[name], gpu=gpu)
    modules = modules_of(name, form)
    others = imports_of(code) - ORDINARY - {Path(module).stem for module in modules}
    run = Run(form, folder, modules, peers=bool(others))
    output = run(run.python, "-W", "error", "-c", code, gpu=gpu)
    if output:
        raise FailureError(output)


def imports_of(code):
    return set(re.findall(r"^(?:import|from) (\w+)", code, re.M))


def modules_of(name, form):
    """The blocks that a Python block imports."""
    imported = imports_of(release.files_of(form)[name])
    return [
        path
        for path, program in release.programs(form).items()
        if path not in release.EXAMPLES and program.module in imported
    ]


# Its modules on the C table, and its tests of each.
TABLE_TESTS = {
    "ndb_probe": "tests/python/test_table.py",
    "kernel_probe": "tests/python/test_kernels.py",
    "callback_probe": "tests/python/test_callbacks.py",
}


def run_tests(name, form, folder):
    """Its modules on the table are its own binaries. Any other module is today's."""
    peers = name.startswith("tests/peers/")
    run = Run(form, folder, peers=peers)
    if peers:
        call("cmake", "--build", run.build, "--target", "peer_tests", "probe")
    link_modules(run.modules, built_by_release(*TABLE_TESTS))
    options = "-q", "--tb=short", "-p", "no:cacheprovider", "-k", "not linked"
    return run(run.python, "-m", "pytest", *options, name, cwd=run.root)
