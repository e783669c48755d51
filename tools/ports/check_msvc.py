"""Has Clang read the sources as nearly as it can in the way that MSVC would.

It takes the build folder of the Windows port, for its flags and MinGW's headers.
"""

import itertools
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
STRICT = ["-fsyntax-only", "-pedantic-errors", "-Werror"]
# The branches of platform/ that MSVC gets.
AS_MSVC = ["-DNDBRIDGE_MSVC=1", "-fms-extensions", "-Wno-language-extension-token"]
AS_MSVC += ["-Wno-implicit-function-declaration"]  # MinGW lacks some intrinsics.


def mingw_flags(compiler: str) -> list[str]:
    """What makes Clang use the headers of that compiler."""
    listing = subprocess.run(
        [compiler, "-xc++", "-E", "-v", "-"], input="", capture_output=True, text=True
    ).stderr
    folders = listing.partition("<...> search starts here:")[2].split("End of")[0]
    flags = ["--target=x86_64-w64-mingw32", "-nostdlibinc", "-Wno-#warnings"]
    # GCC's own headers of intrinsics are not for Clang.
    usable = (f for f in folders.split() if not Path(f, "xmmintrin.h").exists())
    for folder in usable:
        flags += ["-isystem" if "c++" in folder else "-idirafter", folder]
    return flags


def commands(build: Path) -> list[list[str]]:
    # The C table under MSVC's own ABI, which needs none of its headers.
    layout = ["--target=x86_64-pc-windows-msvc", "-ffreestanding", "-std=c11"]
    layout += ["-Wpadded", f"-I{ROOT}/bridge", *map(str, ROOT.glob("tests/c/*.c"))]
    found = [["clang-22", *STRICT, *layout]]
    entries = json.loads((build / "compile_commands.json").read_text("utf-8"))
    system = mingw_flags(shlex.split(entries[-1]["command"])[0].replace("gcc", "g++"))
    for entry in entries:
        words = shlex.split(entry["command"])
        target = words[words.index("-o") + 1]
        flags = [w for w in words if w.startswith(("-D", "-I", "-std"))]
        flags += [
            f"-isystem{b}" for a, b in itertools.pairwise(words) if a == "-isystem"
        ]
        flags += [*system, entry["file"]]
        if "/ndbridge_" in target or "/_core.dir" in target:
            found.append(["clang++-22", *STRICT, *AS_MSVC, *flags])
        if "/ndb_probe.dir" in target or "/probe.dir" in target:
            # The public headers, in a program that has all of Windows's macros.
            found.append(["clang++-22", *STRICT, *AS_MSVC, "-includewindows.h", *flags])
        if "/windows/" in entry["file"] or entry["file"].endswith("/windows.cc"):
            found.append(["clang-tidy-22", "--quiet", entry["file"], "--", *flags[:-1]])
    return found


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        codes = list(pool.map(subprocess.call, commands(Path(sys.argv[1]))))
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
