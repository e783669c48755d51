"""Finds shared libraries in a host as conda's `python` program finds them.

That program has its environment's `lib` as a run path, which Linux then searches for
every library in the process. Some packages rely on it, as conda's torch does for MKL.
A host has no such path, and a running process cannot get one. But a library's run path
also serves all that is loaded on its behalf. So when a library is not found, it is
loaded again on behalf of an empty one that has the path.

This file is compiled into the library.
"""

import _imp
import os
import sys
from collections.abc import Callable
from typing import Any


def lend_run_path() -> None:
    """Changes how extension modules and the libraries of ctypes are loaded."""
    if sys.platform != "linux" or sys.maxsize < 2**32:
        return
    if not os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
        return
    import ctypes

    folder = os.path.join(sys.base_prefix, "lib")
    dlopen, create_dynamic = vars(ctypes)["_dlopen"], _imp.create_dynamic

    def load(plainly: Callable[[], Any], library: Any, flags: int) -> Any:
        try:
            return plainly()
        except (ImportError, OSError) as error:
            missing, found, _ = str(error).partition(": cannot open shared object")
            if not found or not os.path.exists(os.path.join(folder, missing)):
                raise
            import tempfile

            with tempfile.NamedTemporaryFile(suffix=".so") as file:
                file.write(empty_library(os.fsencode(library), os.fsencode(folder)))
                file.flush()
                try:
                    dlopen(file.name, flags)
                except OSError as later:
                    raise type(error)(str(later)) from None
        return plainly()

    def open_library(name: Any, mode: int = ctypes.DEFAULT_MODE) -> Any:
        return load(lambda: dlopen(name, mode), name, mode)

    def create_module(spec: Any, *file: Any) -> Any:
        flags = sys.getdlopenflags()
        return load(lambda: create_dynamic(spec, *file), spec.origin, flags)

    vars(ctypes)["_dlopen"] = open_library
    vars(_imp)["create_dynamic"] = create_module


def empty_library(needed: bytes, run_path: bytes) -> bytes:
    """A 64-bit ELF library for this machine, which only names those two."""
    import struct

    with open("/proc/self/exe", "rb") as program:
        model = program.read(64)
    # Its header and three segments come first, and these after them.
    dynamic, symbols, strings = 232, 344, 368
    names = b"\0".join([b"", needed, run_path, b""])
    size = strings + len(names)
    header = struct.pack(
        "=16sH2sIQQQ4s6H",
        *(model[:16], 3, model[18:20], 1, 0, 64, 0, model[48:52], 64, 56, 3, 0, 0, 0),
    )
    # PT_LOAD, PT_DYNAMIC and PT_GNU_STACK. None of them can be executed.
    page = os.sysconf("SC_PAGESIZE")
    segments = [(1, 0, size, page), (2, dynamic, 112, 8), (0x6474E551, 0, 0, 16)]
    for kind, start, length, alignment in segments:
        header += struct.pack("=II6Q", kind, 6, *[start] * 3, length, length, alignment)
    # DT_NEEDED, DT_RPATH, DT_STRTAB, DT_STRSZ, DT_SYMTAB, DT_SYMENT and DT_NULL.
    tags = {
        1: 1,
        15: len(needed) + 2,
        5: strings,
        10: len(names),
        6: symbols,
        11: 24,
        0: 0,
    }
    entries = b"".join(struct.pack("=QQ", *entry) for entry in tags.items())
    return header + entries + bytes(24) + names
