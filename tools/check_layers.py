"""Checks the library's layers: who may include whom, and who may name a system.

It prints each fault as `path:line: message`, and then exits with 1.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Each layer is a list of path prefixes under bridge/ndbridge. A file belongs to
# the longest prefix that it has, and may include its own layer or an earlier one.
LAYERS = [
    ["platform/"],
    ["c_api.h", "host.h", "host/internal/loader.h"],
    ["core/"],
    ["sharing/"],
    ["device/"],
    ["convert/"],
    ["blocks/", "convert/block_tensor.h"],
    ["operators/"],
    ["cuda/"],
    # The manual shows these four headers under embed/, but they need no Python.
    [
        "worker/",
        "embed/function.h",
        "embed/object.h",
        "embed/script.h",
        "embed/worker.h",
    ],
    [
        "python/internal/cpython/",
        "python/internal/release/",
        "python/py_ref.h",
        "python/errors.",
        "python/release.h",
    ],
    ["python/internal/numpy/", "python/to_numpy."],
    ["python/internal/dlpack/", "python/exchange.h"],
    ["python/internal/frameworks/", "python/from_python.h"],
    ["python/"],
    ["ndb/", "ndb.h"],
    ["c/"],
    ["ndbridge.h"],
    ["embed/"],
    ["host/"],
    ["fortran/"],
    ["adapters/"],
]
# The only files outside cuda/ that include it. Others ask device/.
KNOW_CUDA = ("cuda/", "c/", "ndbridge.h")
# The headers that a module on the C table compiles, and all that they include.
STANDALONE = (
    "c_api.h",
    "core/call_options.h",
    "core/internal/described_types.h",
    "core/internal/element_types.h",
    "core/internal/ownership.h",
    "fortran/",
    "host.h",
    "host/internal/loader.h",
    "ndb.h",
    "ndb/",
    "platform/internal/compiler.h",
    "platform/internal/loading.h",
    "platform/internal/posix/loading.h",
    "platform/internal/system.h",
    "platform/internal/windows/loading.h",
)

# The headers in angle brackets that belong to no operating system. Those of
# standard C++ have no extension.
PORTABLE_HEADER = re.compile(
    r"[a-z_]+|(stddef|stdint|Python|cuda|cudaTypedefs|onnxruntime_c_api)\.h"
    r"|(ISO_Fortran_binding|datetime|fenv|float|limits)\.h"
    r"|(std(atomic|bool|io|lib)|string)\.h"
    r"|cuda_(bf16|fp16|fp8)\.h"
    r"|(numpy|dlpack|nanobind|pybind11|tensorflow|(unsupported/)?Eigen|opencv2|ATen)/.*"
)
SYSTEM_NAME = re.compile(
    r"__builtin_\w+|__attribute__|__declspec|__int128|\[\[(gnu|clang|msvc)::|\basm\b"
    r"|_Pragma|#\s*pragma|__(GNUC|clang|linux|APPLE|x86_64|aarch64)__|_MSC_VER|_WIN32"
    r"|\b(pthread_\w+|sched_\w+|sem_\w+|dl(open|sym|addr|error)|getpid|m(map|advise)"
    r"|sigaction)\(|__forceinline|__pragma|_M_X64"
    r"|\bNDBRIDGE_(WINDOWS|POSIX|LINUX|MSVC)\b"
)
# Only python/internal/cpython may use these.
PRIVATE_TO_CPYTHON = re.compile(
    r"\b_Py[A-Z_]\w*|\bPyUnstable_\w+|\bPy_REFCNT\b|->(thread_id|c_trace\w+|_status)\b"
    r"|\bPy(MemoryView|MethodDescr|GetSetDescr|CFunction|BaseException\w*)Object\b"
)
# CPython's conversions through `long`, which has 32 bits on Windows.
THROUGH_LONG = re.compile(
    r"\bPyLong_(As(Unsigned)?Long(Mask)?|FromUnsignedLong)\("
    r"|\b(Py_BuildValue|PyArg_Parse\w*|PyObject_CallFunction)\([^;\"]*\"[^\":;]*[kl]"
)


def layer_of(name: str) -> int | None:
    found = [
        (len(prefix), layer)
        for layer, prefixes in enumerate(LAYERS)
        for prefix in prefixes
        if name.startswith(prefix)
    ]
    return max(found)[1] if found else None


def include_fault(name: str, included: str) -> str | None:
    """What is wrong if the library's file `name` includes the path `included`."""
    own = included.removeprefix("ndbridge/")
    if name.startswith(STANDALONE) and not own.startswith(STANDALONE):
        return f"a header of the C table cannot include {included}"
    if own == included:
        return None
    if own.startswith("cuda/") and not name.startswith(KNOW_CUDA):
        return f"{included} belongs to one driver; use device/"
    ours, theirs = layer_of(name), layer_of(own)
    if ours is not None and theirs is not None and theirs > ours:
        return f"{included} belongs to a later layer"
    return None


def faults_of(name: str, text: str, in_library: bool) -> Iterator[tuple[int, str]]:
    if in_library and layer_of(name) is None:
        yield 1, "this file belongs to no layer"
    portable = not (in_library and name.startswith("platform/"))
    for found in THROUGH_LONG.finditer(text):
        number = text.count("\n", 0, found.start()) + 1
        yield number, "`long` may cut an address, a size or a stream; use `long long`"
    for number, line in enumerate(text.splitlines(), 1):
        code = line.partition("//")[0]
        quoted = re.match(r'#include "(.*)"', code)
        if quoted and in_library and (fault := include_fault(name, quoted[1])):
            yield number, fault
        angled = re.match(r"#include <(.*)>", code)
        if portable and angled and not PORTABLE_HEADER.fullmatch(angled[1]):
            yield number, f"only platform/ may include <{angled[1]}>"
        if portable and (named := SYSTEM_NAME.search(code)):
            yield number, f"only platform/ may name {named[0]}"
        private = PRIVATE_TO_CPYTHON.search(code)
        if private and not name.startswith("python/internal/cpython/"):
            yield number, f"only python/internal/cpython/ may use {private[0]}"


def faults(root: Path) -> Iterator[str]:
    library = root / "bridge/ndbridge"
    for folder in (library, root / "python_ext"):
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".h", ".c", ".cc"):
                name = path.relative_to(folder).as_posix()
                for line, fault in faults_of(
                    name, path.read_text("utf-8"), folder == library
                ):
                    yield f"{path.relative_to(root).as_posix()}:{line}: {fault}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=ROOT)
    sys.exit("\n".join(faults(parser.parse_args().root)) or 0)


if __name__ == "__main__":
    main()
