"""Finds the C++ compiler, and builds an extension module with one call of it."""

import functools
import os
import platform
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence

import ndbridge

_WINDOWS = sys.platform == "win32"
_COMPILERS = ("cl", "clang++", "g++") if _WINDOWS else ("c++", "g++", "clang++")
_HOW_TO_INSTALL = {
    "win32": "Install Visual Studio's C++ tools, and start Python from their x64 "
    "Native Tools Command Prompt",
    "darwin": "Run `xcode-select --install`",
}.get(sys.platform, "Install g++ or clang, as with `apt install g++`")
# With these, one command can find other files.
_VARIABLES = "CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH SDKROOT INCLUDE LIB CL _CL_"


@functools.cache
def _processor() -> str | None:
    """The model and the features of the processor, where the system tells them."""
    wanted = "vendor_id", "cpu family", "model", "flags", "Features", "CPU "
    lines = []
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
            while line := file.readline().strip():
                lines.append(line)
    except OSError:
        return None
    return "\n".join(line for line in lines if line.startswith(wanted)) or None


@functools.cache
def _python_headers() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return tuple(dict.fromkeys([paths["include"], paths["platinclude"]]))


def _find_compiler() -> list[str]:
    """The compiler's path, and the arguments that CXX has after its name."""
    if chosen := os.environ.get("CXX", "").strip():
        if path := shutil.which(chosen):
            return [path]
        name, *rest = (word.strip('"') for word in shlex.split(chosen, posix=False))
        if path := shutil.which(name):
            return [path, *rest]
        raise FileNotFoundError(
            f"the compiler {name!r}, which CXX names, was not found. Correct CXX, or "
            "unset it to use the system's compiler."
        )
    for name in _COMPILERS:
        if path := shutil.which(name):
            return [path]
    raise FileNotFoundError(
        f"no C++ compiler was found: PATH has none of {', '.join(_COMPILERS)}. "
        f"{_HOW_TO_INSTALL}, or set CXX to a compiler."
    )


class Compiler:
    """The compiler that the environment chooses now, with the user's flags."""

    def __init__(self, flags: Sequence[str]) -> None:
        self._program = _find_compiler()
        names = {os.path.basename(word).lower() for word in self._program}
        self._is_msvc = not names.isdisjoint({"cl", "cl.exe"})
        self._options = self._msvc_options() if self._is_msvc else self._gnu_options()
        if _WINDOWS and sysconfig.get_config_var("Py_GIL_DISABLED"):
            self._options.append("-DPy_GIL_DISABLED=1")  # pyconfig.h does not there.
        self._options += [
            f"-I{folder}" for folder in (ndbridge.get_include(), *_python_headers())
        ]
        self._flags = list(flags)

    @staticmethod
    def _msvc_options() -> list[str]:
        return ["/nologo", "/std:c++17", "/O2", "/EHsc", "/MD", "/LD", "/utf-8"]

    @staticmethod
    def _gnu_options() -> list[str]:
        # Nothing is fused or reordered, so every processor rounds alike.
        options = ["-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno"]
        if _WINDOWS:
            return [*options, "-shared", "-static"]
        # Two versions of a source would otherwise share their inline variables.
        options += ["-fvisibility=hidden", "-fPIC", "-pipe"]
        machine = os.uname().machine
        if sys.platform == "darwin":
            options += ["-arch", machine]  # Under Rosetta, the default is another.
            return [*options, "-bundle", "-undefined", "dynamic_lookup"]
        if machine == "x86_64" and _processor():
            options.append("-march=native")
        return [*options, "-shared"]

    def identity(self) -> list[object]:
        """All that decides what it makes, but for the source and its headers."""
        command = [*self._program, *self._options, *self._flags]
        found = filter(None, map(shutil.which, self._program))
        facts: list[object] = [
            command,
            [(file.st_size, file.st_mtime_ns) for file in map(os.stat, found)],
            [os.environ.get(name) for name in _VARIABLES.split()],
        ]
        if any(word.endswith("=native") for word in command):
            facts.append(_processor() or platform.node())
        return facts

    def compile(self, source: str, output: str, hidden: str) -> list[str]:
        """Builds `output`, and returns the paths of the files that it was made from.

        It leaves other files beside `output`. Messages name the files under the
        folder `hidden` as if that were the current one.
        """
        import subprocess

        if not os.path.isfile(os.path.join(_python_headers()[0], "Python.h")):
            version = sysconfig.get_python_version()
            raise FileNotFoundError(
                f"Python.h is not in {_python_headers()[0]}. Install this Python's "
                f"headers, as with `apt install python{version}-dev` or "
                f"`dnf install python{version}-devel`."
            )
        listing = f"{output}.d"
        libraries = os.path.join(sys.base_prefix, "libs")
        command = [*self._program, *self._options]
        if self._is_msvc:
            command += ["/sourceDependencies", listing, f"/Fo{output}.obj"]
            command += [f"/Fe{output}", f"/Tp{source}", *self._flags]
            command += [] if "/link" in self._flags else ["/link"]
            command += [f"/LIBPATH:{libraries}", f"/IMPLIB:{output}.lib", "/Brepro"]
        else:
            command += ["-MD", "-MF", listing, "-MT", "module", "-o", output]
            command += [f"-ffile-prefix-map={hidden}{os.sep}=", source, *self._flags]
            if _WINDOWS:
                version = sysconfig.get_config_var("py_version_nodot")
                version += "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
                command.append(os.path.join(libraries, f"python{version}.lib"))
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        said = result.stdout.replace(hidden + os.sep, "")
        if result.returncode != 0 or not os.path.isfile(output):
            raise RuntimeError(
                f"{self._program[0]} built no module (exit status "
                f"{result.returncode}):\n{said}"
            )
        if "warning" in said:
            print(said, end="", file=sys.stderr)
        with open(listing, "rb") as file:
            read = self._listed(file.read())
        return [*read, *filter(os.path.isfile, self._flags)]

    def _listed(self, listing: bytes) -> list[str]:
        if self._is_msvc:
            import json

            return list(json.loads(listing)["Data"]["Includes"])
        # A rule for make, with its escapes.
        rule = re.sub(r"\\\r?\n", " ", os.fsdecode(listing)).partition(":")[2]
        return [
            re.sub(r"\\(?=[ #])|\$(?=\$)", "", word)
            for word in re.findall(r"(?:\\ |[^ \r\n])+", rule)
        ]
