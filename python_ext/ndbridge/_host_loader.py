"""Tells a host's ndb_host_load which libraries to open.

Programs that were built with any earlier release call `steps` and `steps_here`, so
neither may change its meaning. The first runs in a child of the host, without the rest
of this package, and so imports little. A step is a letter and a text:

    D folder    Lets later libraries find those in the folder. Only Windows can.
    G library   Opens a library, and lets later ones see its symbols.
    L library   Opens a library.
    T program   Ends with ndb_host_table(program), of the last library.
    E message   Ends with that error.

A host ignores other letters. It cannot close what it has opened, so all that can be
checked is checked here first.
"""

import os
import sys
from importlib.machinery import PathFinder

HOST_VERSION = 1  # As NDB_HOST_VERSION in host.h.
PACKAGE = os.path.dirname(os.path.abspath(__file__))
CHOOSE = "with VIRTUAL_ENV or the host's options"


class Refusal(Exception):
    """Says why the host cannot use this Python, and what to do."""


def steps(version: str, process: str, linked: str, *_later: str) -> list[str]:
    """For a host with that NDB_HOST_VERSION and process ID.

    `linked` is the `sys.version` of a libpython that the host has, or is empty.
    """
    try:
        check_version(int(version))
        loaded = mapped_files(process)
        if linked:
            check_same_build(linked)
        python = [] if linked else ["G" + choose_libpython(loaded)]
        folders = ["D" + folder for folder in dll_folders()]
        core = open_core()
        runtime = ["L" + library for library in cxx_library(core, loaded)]
    except Refusal as refusal:
        return [f"E{refusal}"]
    # Later calls find the table among the symbols that all can see.
    return [*python, *folders, *runtime, "G" + core, "T" + sys.executable]


def steps_here(version: int) -> bytes:
    """For a host inside this Python. Each step ends with a NUL."""
    from ndbridge import _core

    try:
        check_version(version)
        answer = [f"L{_core.__file__}", f"T{sys.executable or 'python'}"]
    except Refusal as refusal:
        answer = [f"E{refusal}"]
    return os.fsencode("\0".join([*answer, ""]))


def check_version(version: int) -> None:
    if version > HOST_VERSION:
        raise Refusal(
            f"the ndbridge package in '{PACKAGE}' is too old for this host: it has "
            f"version {HOST_VERSION} of the hosting table, not {version}; upgrade it"
        )


def mapped_files(process: str) -> list[str]:
    """The files that a process has loaded, or none if the system does not tell."""
    try:
        with open(f"/proc/{process}/maps", "rb") as maps:
            lines = os.fsdecode(maps.read()).split("\n")
    except OSError:
        return []
    return sorted({line[line.index("/") :] for line in lines if "/" in line})


def named(start: str, files: list[str]) -> list[str]:
    return [file for file in files if os.path.basename(file).startswith(start)]


def check_same_build(linked: str) -> None:
    import re

    # A build's program and its library may be compiled one after the other.
    theirs, ours = (re.sub(r"\d+:\d\d:\d\d|\s", "", v) for v in (linked, sys.version))
    if theirs != ours:
        raise Refusal(
            f"this process already has the library of Python {linked}, but "
            f"'{sys.executable}' is Python {sys.version}; choose an environment of "
            f"the first, {CHOOSE}"
        )


def choose_libpython(loaded: list[str]) -> str:
    library = find_libpython()
    for other in named("libpython3.", loaded):
        # libpython3.so only refers to the real one.
        if not other.endswith("3.so") and other != os.path.realpath(library):
            raise Refusal(
                f"this process has already loaded '{other}', but '{sys.executable}' "
                f"needs '{library}'; choose an environment of the first, {CHOOSE}"
            )
    return library


def find_libpython() -> str:
    if sys.platform == "win32":
        import _winapi

        return _winapi.GetModuleFileName(sys.dllhandle)
    release = "{}.{}".format(*sys.version_info)
    name = f"libpython{release}{sys.abiflags}"
    # The programs of conda and Debian have all of CPython in them, and do not use
    # the library. What sysconfig says about it is wrong for conda, or once moved.
    machine = getattr(sys.implementation, "_multiarch", "")
    files = named(f"{name}.so", mapped_files("self")) + [
        os.path.join(sys.base_exec_prefix, folder, name + ending)
        for folder in (sys.platlibdir, "lib", f"lib/{machine}")
        for ending in (".so.1.0", ".dylib", ".so")
    ]
    if framework := getattr(sys, "_framework", ""):
        files.insert(0, os.path.join(sys.base_exec_prefix, framework))
    for file in files:
        if os.path.isfile(file):
            return file
    if is_conda():
        remedy = "install conda's package libpython there, if it has one"
    elif sys.base_prefix == "/usr" and os.path.exists("/etc/debian_version"):
        remedy = f"run `apt install libpython{release}`"
    else:
        remedy = "build it with --enable-shared"
    raise Refusal(
        f"the Python '{sys.executable}' has no shared library, {name}, in "
        f"'{sys.base_exec_prefix}'; {remedy}, or choose another Python, {CHOOSE}"
    )


def is_conda() -> bool:
    return os.path.isdir(os.path.join(sys.base_prefix, "conda-meta"))


def dll_folders() -> list[str]:
    """Those of python.exe, and of the libraries that a wheel for Windows brings."""
    folders = [sys.base_prefix, f"{sys.base_prefix}\\Library\\bin", f"{PACKAGE}.libs"]
    return [folder for folder in folders if os.name == "nt" and os.path.isdir(folder)]


def open_core() -> str:
    """Opens the extension module as the host will, and returns its file."""
    from importlib.util import find_spec

    package = find_spec("ndbridge")  # An editable one has several folders.
    folders = package.submodule_search_locations if package else None
    spec = PathFinder.find_spec("_core", [PACKAGE, *(folders or [])])
    if spec is None or spec.origin is None:
        raise Refusal(
            f"the ndbridge package in '{PACKAGE}' was not built for the Python "
            f"'{sys.executable}'; install it again with that Python"
        )
    try:
        import ctypes
    except ImportError:
        return spec.origin
    try:
        if sys.platform == "win32":
            for folder in dll_folders():
                os.add_dll_directory(folder)
        ctypes.CDLL(spec.origin)["ndb_host_table"]
    except (OSError, AttributeError) as error:
        raise Refusal(
            f"the ndbridge package in '{PACKAGE}' cannot be opened ({error}); "
            "install it again"
        ) from None
    return spec.origin


def cxx_library(core: str, loaded: list[str]) -> list[str]:
    """The libstdc++ to open before the module, if any.

    A process gets only one, and conda's packages may need conda's.
    """
    ours = named("libstdc++.so", mapped_files("self"))
    if theirs := named("libstdc++.so", loaded):
        if ours and cxx_release(theirs[0]) < cxx_release(ours[0]):
            check_cxx_library(core, theirs[0], ours[0])
        return []
    condas = os.path.realpath(os.path.join(sys.base_prefix, "lib", "libstdc++.so.6"))
    if is_conda() and os.path.exists(condas):
        ours.append(condas)
    return [max(ours, key=cxx_release)] if ours and loaded else []


def cxx_release(file: str) -> list[int]:
    return [int(part) for part in os.path.basename(file).split(".") if part.isdigit()]


def check_cxx_library(core: str, theirs: str, ours: str) -> None:
    import re

    def versions(path: str) -> set[bytes]:
        with open(path, "rb") as file:
            start = file.read(1 << 20)  # The names for the system's loader are here.
        return {
            v
            for w in (b"GLIBCXX", b"CXXABI")
            for v in re.findall(w + rb"_[\d.]+\0", start)
        }

    if os.path.exists(theirs) and (missing := versions(core) - versions(theirs)):
        raise Refusal(
            f"the ndbridge package in '{PACKAGE}' needs {max(missing)[:-1].decode()}, "
            f"which this program's '{theirs}' lacks; put '{os.path.dirname(ours)}' in "
            "LD_LIBRARY_PATH, or link the program with -static-libstdc++"
        )
