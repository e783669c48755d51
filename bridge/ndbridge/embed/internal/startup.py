"""What every host needs inside Python as it starts.

This file is compiled into the library.
"""

import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec

PACKAGES = ["numpy", "ml_dtypes"]


def inherit_as_from_main(is_hosts_thread: Callable[[], bool]) -> None:
    """Makes the threads that a host's thread starts non-daemon by default.

    To Python a host's thread is a daemon, and a new thread inherits that. It stays
    one to every other thread, so that nothing tries to wait for it.
    """
    original = vars(threading.Thread)["daemon"]

    def daemon(thread: threading.Thread) -> bool:
        if is_hosts_thread() and thread is threading.current_thread():
            return False
        return bool(original.fget(thread))

    threading.Thread.daemon = original.getter(daemon)


class Pinned:
    """Finds the modules that it has files for, whatever is on `sys.path`."""

    def __init__(self, files: dict[str, str]) -> None:
        self.files = files

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        file = self.files.get(name)
        return importlib.util.spec_from_file_location(name, file) if file else None


def pin_package(binary: bytes) -> None:
    """Makes `import ndbridge` give the package that has `binary`, if one has it."""
    core = os.fsdecode(binary)
    folder, name = os.path.split(core)
    if os.path.basename(folder) != "ndbridge" or not name.startswith("_core."):
        return
    if (imported := sys.modules.get("ndbridge._core")) is not None:
        other = imported.__file__ or ""
        if other != core and not os.path.samefile(other, core):
            raise RuntimeError(
                f"this host has opened '{core}', but Python has already imported "
                f"'{other}'; give ndb_host_load the environment that Python uses"
            )
        return
    files = {"ndbridge._core": core}
    # An editable installation keeps the rest elsewhere.
    if os.path.exists(package := os.path.join(folder, "__init__.py")):
        files["ndbridge"] = package
    sys.meta_path.insert(0, Pinned(files))


def numpy_problem(bundled: bool) -> str:
    """Imports NumPy. Returns what is missing and how to install it, or nothing."""
    try:
        version = importlib.import_module("numpy").__version__
    except ModuleNotFoundError as error:
        if error.name != "numpy":
            raise
        problem, packages = "has no NumPy", PACKAGES
    else:
        if not version.startswith(("0.", "1.")):
            return ""
        problem = f"has NumPy {version}, but ndbridge needs 2.0 or later"
        packages = ["numpy>=2", *PACKAGES[1:]]
    return f"the Python in '{sys.prefix}' {problem}; {advice(packages, bundled)}"


def advice(packages: list[str], bundled: bool) -> str:
    """How to install packages here, with the tools that this environment has."""
    import shutil
    import sysconfig

    python = [sys.executable, "-I"] if sys.flags.isolated else [sys.executable]
    pip = [*python, "-m", "pip", "install", *packages]
    uv = ["uv", "pip", "install", "--python", sys.executable, *packages]
    marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    if sys.prefix == sys.base_prefix and os.path.exists(marker):
        if not bundled:
            return (
                "the system manages its packages, so make an environment with "
                f"{typed(*python, '-m', 'venv', 'FOLDER')}, install NumPy there, and "
                "name FOLDER in VIRTUAL_ENV or the option `virtual_env`"
            )
        pip.append("--break-system-packages")
        uv.append("--break-system-packages")
    if conda := conda_program():
        # Its channels may lack ml_dtypes, which only some dtypes need.
        return f"run {typed(conda, 'install', '-p', sys.prefix, packages[0])}"
    if importlib.util.find_spec("pip"):
        return f"run {typed(*pip)}"
    if any(line.startswith("uv =") for line in lines("pyvenv.cfg")) or shutil.which(
        "uv"
    ):
        return f"run {typed(*uv)}"
    if importlib.util.find_spec("ensurepip"):
        return f"run {typed(*python, '-m', 'ensurepip')} and then {typed(*pip)}"
    elsewhere = typed("pip", "--python", sys.executable, "install", *packages)
    return f"it has no pip, so run another Python's: {elsewhere}"


def conda_program() -> str | None:
    """The program that last changed this environment, if it is conda's."""
    for line in reversed(lines("conda-meta", "history")):
        if line.startswith("# cmd:"):
            for word in line.replace("\\", "/").split():
                name = os.path.basename(word).partition(".")[0].removesuffix("-script")
                if name in ("conda", "mamba", "micromamba"):
                    return name
    return None


def lines(*path: str) -> list[str]:
    """Those of a file in the environment, or none if it cannot be read."""
    try:
        with open(os.path.join(sys.prefix, *path), "rb") as file:
            return file.read().decode(errors="replace").splitlines()
    except OSError:
        return []


def typed(*command: str) -> str:
    """A command as this system's shell takes it, in backquotes."""
    import shlex

    if os.name != "nt":
        return f"`{shlex.join(command)}`"
    words = (f'"{word}"' if set(word) & set(" >&'") else word for word in command)
    return f"`{' '.join(words)}`"
