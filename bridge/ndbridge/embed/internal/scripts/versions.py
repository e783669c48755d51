"""A version: one copy of a folder's modules, from its loading to its end.

A version that no longer serves is *retired*. It then lives only for as long as
something refers to its code, because `sys.modules` holds its modules weakly.
"""

from __future__ import annotations

import gc
import importlib
import itertools
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import FunctionType, ModuleType
from typing import Any

from . import finder, folders
from .callers import ScriptLoader
from .names import Filing, Name, split, top_of

# A lookup compares all the keys of one spelling, so at most this many versions that
# serve have one, and as many that are retired. The others get theirs on demand.
CROWD = 16

numbers = itertools.count(1)
retired_names: Counter[str] = Counter()
retired_versions: weakref.WeakSet[Version] = weakref.WeakSet()


def before_collection(phase: str, about: dict[str, int]) -> None:
    """Lets go of the modules that retired versions have looked up since the last."""
    # As Python ends, it sets this module's globals to None.
    if phase == "start" and about["generation"] == 2 and retired_versions:
        for version in list(retired_versions):
            version.weaken()


def is_compiled(spec: ModuleSpec) -> bool:
    """Whether it is an extension module, or a package that holds one."""
    places = (spec.submodule_search_locations or []) if spec.origin else []
    inside = (
        name for place in places for *_, names in os.walk(place) for name in names
    )
    suffixes = tuple(machinery.EXTENSION_SUFFIXES)
    return any(
        f.endswith(suffixes) for f in itertools.chain([spec.origin or ""], inside)
    )


def forget(keys: dict[str, Name], retired: set[str], package: str) -> None:
    """Removes what a version that has been freed left in `sys.modules`."""
    for key in [*keys.values(), package]:
        sys.modules.pop(key, None)
    for top in retired:
        retired_names[top] -= 1
        if not retired_names[top]:
            del retired_names[top]


class Version:
    """The loaders of its modules keep it alive."""

    def __init__(self, folder: folders.Folder) -> None:
        self.folder = folder
        self.number = next(numbers)
        self.own_package = f"{folder.package}_{self.number}"  # For use in a crowd.
        self.serves = False
        self.retired = False
        self.keys: dict[str, Name] = {}
        self.full_names: dict[str, str] = {}  # By top-level plain name.
        self.compiled: set[str] = set()  # These load once, in the shared version.
        self.kept: dict[str, Any] = {}  # By plain name, once it is retired.
        self.retired_names: set[str] = set()
        self.finders: dict[str, FileFinder] = {}
        # The text of its files. Once it is `frozen`, the disk has another version's.
        self.sources: dict[str, bytes] = {}
        self.frozen = False
        self.has_read: set[str] = set()
        # run(function, *arguments) calls that as this version's code would.
        self.run: Callable[..., Any] = FunctionType(
            (lambda function, *arguments: function(*arguments)).__code__,
            {"__loader__": ScriptLoader("", "", self)},
        )
        end = weakref.finalize(
            self, forget, self.keys, self.retired_names, self.own_package
        )
        end.atexit = False

    def has(self, top: str) -> bool:
        return (
            top in self.full_names
            or self.folder.has(top)
            or (self.frozen and bool(self.frozen_file(top, list(self.folder.roots))))
        )

    def full_name(self, plain: str) -> str:
        """The `__name__` of that module."""
        top, folder, record = top_of(plain), self.folder, finder.record
        with record.lock:
            if top not in self.full_names:
                name = top
                if folder.copies[top] >= CROWD:
                    name = f"{self.own_package}.{top}"
                elif record.is_taken(top, folder):
                    name = f"{folder.package}.{top}"
                if folder.copies[top]:
                    record.follow_threads()
                folder.copies[top] += not self.retired
                folder.has_special_names |= name != top
                self.full_names[top] = name
                folders.mark_entries()
        return self.full_names[top] + plain.removeprefix(top)

    def read(self, file: str) -> bytes:
        if not self.frozen or file in self.has_read or file not in self.sources:
            with open(file, "rb") as stream:
                self.sources[file] = stream.read()
        self.has_read.add(file)
        return self.sources[file]

    def frozen_file(self, tail: str, places: Sequence[str]) -> str | None:
        endings = os.path.join(tail, "__init__.py"), tail + ".py"
        files = (os.path.join(p, ending) for p in places for ending in endings)
        return next((file for file in files if file in self.sources), None)

    def find(self, plain: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """The ordinary spec of one of its modules."""
        folder, tail = self.folder, plain.rpartition(".")[2]
        file = folder.scripts.get(plain)
        if self.frozen and not file:
            file = self.frozen_file(tail, path or folder.search_path())
        if file:
            return ModuleSpec(plain, SourceFileLoader(plain, file), origin=file)
        if path is None:
            return folder.find(plain)
        if spec := folders.search(filter(None, map(self.finders.get, path)), tail):
            return spec
        self.finders |= {place: FileFinder(place, *folders.LOADERS) for place in path}
        return folders.search(map(self.finders.__getitem__, path), tail)

    def spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """How to import `name`, which is plain or private, as one of its modules."""
        plain = split(name)[1]
        found = self.find(plain, path)
        if found is None and plain not in self.kept:
            return None
        if found and not path and self is not self.folder.shared and is_compiled(found):
            self.compiled.add(plain)
            return finder.record.shared_version(self.folder.path).spec(name, path)
        full = self.full_name(plain)
        spec = ModuleSpec(full, None)
        if found and found.origin:
            kind: Any = type(found.loader)
            loader = kind(full, found.origin)
            if kind is SourceFileLoader:
                loader = ScriptLoader(full, found.origin, self)
            spec = spec_from_file_location(full, found.origin, loader=loader) or spec
        elif found:
            spec.submodule_search_locations = found.submodule_search_locations

        def existing() -> Any:
            return self.kept.get(plain) or importlib.import_module(full)

        is_new = name == full and plain not in self.kept
        key = self.keys.setdefault(name, Name(name, self.number))
        return Filing(spec, None if is_new else existing).under(key)

    def thin_out(self) -> None:
        """Gives up the plain names that a crowd of other versions has."""
        for name, key in self.keys.copy().items():
            if not key.package and self.full_name(name).startswith(self.own_package):
                sys.modules.pop(key, None)

    def retire(self) -> None:
        self.retired = self.frozen = True
        self.retired_names.update(self.full_names)
        retired_names.update(self.retired_names)
        self.folder.copies -= Counter(self.retired_names)
        self.weaken()
        for key in self.keys.copy().values():
            if retired_names[key.top] > CROWD:
                sys.modules.pop(key, None)
        retired_versions.add(self)
        if before_collection not in gc.callbacks:
            gc.callbacks.append(before_collection)

    def weaken(self) -> None:
        for key in self.keys.copy().values():
            if (module := key.weaken()) is not None:
                self.kept[split(key)[1]] = module

    def modules(self) -> list[ModuleType]:
        found = (sys.modules.get(key) for key in self.keys.copy().values())
        return [module for module in found if module is not None]
