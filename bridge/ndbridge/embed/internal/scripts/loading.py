"""What the C++ classes call to load a script, once or again and again."""

from __future__ import annotations

import gc
import importlib
import marshal
import operator
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import caches, folders
from .finder import record
from .names import Filing, Name
from .sources import add_imported
from .versions import Version

loaded: dict[str, ModuleType] = {}  # What `load_once` has run, by file.
_STILL_NEEDED = "; the host has got that function, so each version must keep it"


class Garbage:
    """Retired versions, which may each hold a model's weights."""

    waiting = False

    @classmethod
    def add(cls, version: Version) -> None:
        record.retire(version)
        cls.waiting = True
        caches.forget_modules(list(version.kept.values()))
        caches.forget_names()

    @classmethod
    def collect(cls, always: bool) -> None:
        if cls.waiting or always:
            cls.waiting = False
            gc.collect()


def run(version: Version, file: str) -> ModuleType:
    folder = version.folder
    entries = len(sys.path)
    try:
        name = version.full_name(folder.name_script(file))
        # With a Name, it does not wait for the lock of another version's script.
        version.run(__import__, Name(name, version.number))
        module: ModuleType = version.run(importlib.import_module, name)
    finally:
        folder.claim_entries()
        if len(sys.path) > entries:  # Each version may add the same ones.
            seen: dict[tuple[object, str], str] = {}
            for path in sys.path:
                seen.setdefault((folders.owner_of(path), str(path)), path)
            sys.path[:] = seen.values()
    record.adopt(version)
    version.thin_out()
    return module


def pack(file: str, sources: dict[str, bytes]) -> bytes:
    """Equal files give equal bytes, since marshal's format 2 shares no objects."""
    return marshal.dumps((file, dict(sorted(sources.copy().items()))), 2)


def unpack(path: str, packed: bytes) -> tuple[str, dict[str, bytes]]:
    """The script's real path, and the files to use in place of the disk's."""
    file, sources = marshal.loads(packed) if packed else (path, {})
    return file, sources


def copy_sources(file: str) -> bytes:
    with open(file, "rb") as stream:
        sources = {file: stream.read()}
    add_imported(sources, [os.path.dirname(file)])
    return pack(file, sources)


def load_once(path: str, packed: bytes | None, alias: str) -> tuple[ModuleType, bytes]:
    """The script's module in its folder's shared version, and if `packed` is not
    None, a copy of that version's files."""
    file, sources = unpack(path, packed or b"")
    if file not in loaded or packed is not None:
        version = record.shared_version(os.path.dirname(file))
        version.frozen |= bool(sources)
        version.sources = sources | version.sources
        if file not in loaded:
            module = run(version, file)
            if type(getattr(getattr(module, "__spec__", 0), "loader", 0)) is Filing:
                return module, b""  # It is still loading, and has asked for itself.
            loaded[file] = sys.modules[alias] = module
        if packed is not None:
            add_imported(version.sources, version.folder.search_path())
            return loaded[file], pack(file, version.sources)
    return loaded[file], b""


class Prepared:
    """A version that has loaded. It is retired when this is dropped."""

    def __init__(self, script: Script, version: Version, file: str) -> None:
        self.script: Script | None = script
        self.version, self.file = version, file
        self.module: ModuleType | None = None

    def sources(self) -> bytes:
        return pack(self.file, self.version.sources)

    def commit(self) -> None:
        script, self.script = self.script, None
        assert script is not None
        with record.lock:
            loser: Prepared | None = self
            old = script.current
            if old is None or old.version.number < self.version.number:
                self.version.serves = True
                loser, script.current, script.module = old, self, self.module
        if loser is not None:
            loser.retire()

    def retire(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # It lets go of both, since a reference to this may be slow to go.
        if not exiting() and (version := vars(self).pop("version", None)):
            Garbage.add(version)
            del self.module

    __del__ = retire


class Script:
    """What a C++ Script holds."""

    def __init__(self) -> None:
        self.current: Prepared | None = None
        self.module: ModuleType | None = None
        self.functions: set[str] = set()

    def prepare(self, path: str, packed: bytes) -> Prepared:
        """Loads a new version, while the old one goes on serving."""
        if self.current is not None:
            self.current.version.frozen = True
        Garbage.collect(always=self.current is not None)
        file, sources = unpack(path, packed)
        version = record.begin(os.path.dirname(file))
        version.sources, version.frozen = sources, bool(sources)
        prepared = Prepared(self, version, file)
        try:
            prepared.module = run(version, file)
            for name in self.functions.copy():
                find_function(prepared.module, name, _STILL_NEEDED)
            add_imported(version.sources, version.folder.search_path())
        except BaseException:
            prepared.retire()
            raise
        return prepared

    def function(self, name: str) -> Callable[..., Any]:
        find_function(self.module, name)
        self.functions.add(name)
        find = operator.attrgetter(name)
        return lambda *arguments: find(self.module)(*arguments)


def find_function(module: ModuleType | None, name: str, why: str = "") -> None:
    try:
        found = operator.attrgetter(name)(module)
    except AttributeError as error:
        file = os.path.basename(str(getattr(module, "__file__", "the script")))
        # The cause says more only if the script's own code raised it.
        own = error.__traceback__ is not None and error.__traceback__.tb_next
        raise AttributeError(
            f"{file} has no '{name}'{why}", name=error.name, obj=error.obj
        ) from (error if own else None)
    if not callable(found):
        kind = type(found).__name__
        raise TypeError(f"'{name}' is of type {kind}, not a callable{why}")
