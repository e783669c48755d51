"""load_inline and load: compile a module of operators, cache it, and import it."""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import os
import posixpath
import re
import sys
import threading
import time
from collections.abc import Iterable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from ndbridge import _build_cache, _compiling, _core

_SUFFIXES = ".cc", ".cpp", ".cxx"
_QUOTED_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)


class Source(NamedTuple):
    """All that a module is made from. A call returns the module.

    Pickles hold this class, so its name and its fields must not change.
    """

    text: str
    flags: tuple[str, ...]
    headers: tuple[tuple[str, str], ...]  # The path from the source, and the text.

    def __call__(self) -> ModuleType:
        return _load(self, None)

    def package(self) -> str:
        """Saved graphs hold the result, so it must never change."""
        digest = hashlib.sha256()
        for part in ([self.text], self.flags, *self.headers):
            for text in part:
                data = text.encode("utf-8", "surrogateescape")
                digest.update(b"%d:%b" % (len(data), data))
            digest.update(b";")
        return f"ndbridge_{digest.hexdigest()[:16]}"


class _Module(ModuleType):
    """It pickles as its source, and so a function that uses it can be sent away."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Source.__call__, (self.__ndbridge_loader__,)


class _Loaded(NamedTuple):
    module: ModuleType
    compiler: object
    build: _build_cache.Build


# Both are by Source.package.
_loaded: dict[str, _Loaded] = {}
_locks: dict[str, threading.Lock] = {}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_locks.clear)


def load_inline(source: str, *, flags: Iterable[str] = ()) -> ModuleType:
    """Compiles C++ text that has an NDB_MODULE, and returns that module.

    `flags` are more arguments for the compiler, which is CXX or else the system's.
    The binary is kept in NDBRIDGE_CACHE_DIR, or else in the user's cache folder. The
    same source gives the same module, and an edited one gives a new module beside the
    old. A pickle of one of its operators holds the source, and so opens anywhere that
    has ndbridge and a compiler.

    Raises:
        RuntimeError: with the compiler's message, if the source does not compile.
    """
    if not isinstance(source, str):
        raise TypeError(
            f"the source must be a str, not a {type(source).__name__}; "
            "ndbridge.load takes a path"
        )
    return _load(Source(source, _checked(flags), ()), None)


def load(path: str | os.PathLike[str], *, flags: Iterable[str] = ()) -> ModuleType:
    """Like load_inline, for the C++ file at `path`.

    The headers that it includes by a relative path in quotes count as a part of the
    source, and so a pickle holds them too.
    """
    path = os.path.abspath(path)
    if not path.endswith(_SUFFIXES):
        raise ValueError(
            f"a C++ file's name ends in one of {_SUFFIXES}, unlike {path[-100:]!r}; "
            "ndbridge.load_inline takes text"
        )
    return _load(_read_source(path, _checked(flags)), path)


def _checked(flags: Iterable[str]) -> tuple[str, ...]:
    if isinstance(flags, str):
        raise TypeError(f"flags must be a list of arguments, such as {flags.split()}")
    checked = tuple(flags)
    for flag in checked:
        if not isinstance(flag, str):
            raise TypeError(f"a flag must be a str, not a {type(flag).__name__}")
        # The compiler would list the headers of only one source.
        if flag.endswith((".c", *_SUFFIXES)) and not flag.startswith("-"):
            raise ValueError(f"a module has one source, so #include {flag!r} in it")
    return checked


def _read_source(path: str, flags: tuple[str, ...]) -> Source:
    folder, own = os.path.split(path)
    texts: dict[str, str] = {}
    waiting = [own]
    while waiting:
        if (name := waiting.pop()) in texts:
            continue
        with open(
            os.path.join(folder, name), encoding="utf-8-sig", errors="surrogateescape"
        ) as file:
            texts[name] = file.read()
        for included in _QUOTED_INCLUDE.findall(texts[name]):
            near = posixpath.normpath(posixpath.join(posixpath.dirname(name), included))
            if not os.path.isabs(near) and os.path.isfile(os.path.join(folder, near)):
                waiting.append(near)
    return Source(texts.pop(own), flags, tuple(sorted(texts.items())))


def _write_source(source: Source, workspace: str) -> str:
    """Returns the path of the main file, which is deep enough for each "../"."""
    depth = max((name.split("/").count("..") for name, _ in source.headers), default=0)
    folder = os.path.join(workspace, *["_"] * (depth + 1))
    for name, text in (("load_inline.cc", source.text), *source.headers):
        path = os.path.normpath(os.path.join(folder, name))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(
            path, "x", encoding="utf-8", errors="surrogateescape", newline=""
        ) as file:
            file.write(text)
    return os.path.join(folder, "load_inline.cc")


def _build(
    source: Source,
    path: str | None,
    compiler: _compiling.Compiler,
    entry: _build_cache.Entry,
) -> _build_cache.Build:
    started = time.time_ns()
    with entry.workspace() as workspace:
        main = path or _write_source(source, workspace)
        folder, output = os.path.dirname(main), os.path.join(workspace, "module.out")
        read = compiler.compile(main, output, workspace if path else folder)
        if path and _read_source(path, source.flags) != source:
            raise RuntimeError(f"{path} changed while it was compiled; load it again")

        def plain(file: str) -> str:
            return os.path.normcase(os.path.abspath(file))

        own = {main, *(os.path.join(folder, name) for name, _ in source.headers)}
        own = set(map(plain, own))
        others = [file for file in dict.fromkeys(read) if plain(file) not in own]
        return entry.store(output, others, started)


def _module_name(binary: str) -> str:
    """Asks the binary, which no comment, string or #if of the source can mislead."""
    with open(binary, "rb") as file:
        found = set(re.findall(rb"PyInit_(\w+)\0", file.read()))
    try:
        library = ctypes.CDLL(binary)
    except OSError as error:
        raise ImportError(f"the compiled module does not load: {error}") from None
    names = [
        n for n in sorted(map(bytes.decode, found)) if hasattr(library, f"PyInit_{n}")
    ]
    if len(names) != 1:
        raise ValueError(
            "the source must define one module with NDB_MODULE(name, m) { ... }, from "
            f"<ndbridge/ndb/module.h>, but it defines {' and '.join(names) or 'none'}"
        )
    return names[0]


def _import(source: Source, package: str, binary: str) -> ModuleType:
    name = _module_name(binary)
    loader = ExtensionFileLoader(f"{package}.{name}", binary)
    spec = ModuleSpec(loader.name, loader, origin=binary)
    spec.has_location = True
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    vars(module)["__ndbridge_loader__"] = source
    module.__class__ = _Module
    parent = importlib.util.module_from_spec(ModuleSpec(package, None, is_package=True))
    setattr(parent, name, module)
    sys.modules.update({package: parent, spec.name: module})
    return module


def _load(source: Source, path: str | None) -> ModuleType:
    package = source.package()
    compiler = _compiling.Compiler(source.flags)
    identity = compiler.identity()
    with _locks.setdefault(package, threading.Lock()):
        last = _loaded.get(package)
        if last and last.compiler == identity and last.build.is_current():
            return last.module
        entry = _build_cache.Entry((package, path, identity, _core.__version__))
        build = entry.find() or _build(source, path, compiler, entry)
        if last and last.build.digest == build.digest:
            module = last.module
        else:
            module = _import(source, package, build.binary)
        _loaded[package] = _Loaded(module, identity, build)
        return module
