"""Decides which module a name means, and finds it for importlib."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import caches, callers, folders, versions
from .names import (
    PREFIX,
    Filing,
    Name,
    PrivatePackage,
    plain_modules,
    set_aside,
    split,
    top_of,
)


class Record:
    """The process's scripts. It is an entry of `sys.meta_path`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Never held while a script runs.
        self.folders: dict[str, folders.Folder] = {}  # By path.
        self.packages: dict[str, folders.Folder] = {}  # The same, by private package.
        self.holders: dict[str, list[folders.Folder]] = {}  # By name, earliest first.
        self.versions: weakref.WeakValueDictionary[int, versions.Version]
        self.versions = weakref.WeakValueDictionary()
        # For a name that a folder has: the directory of an installed module that has
        # it too, and whether that module has been imported.
        self.installed: dict[str, str | None] = {}
        self.imported: set[str] = set()
        self.host_modules: set[str] = set()  # These hide any file.
        self.starters: weakref.WeakKeyDictionary[threading.Thread, int] | None = None

    # Which module a name means.

    def owner(self, package: str, top: str) -> versions.Version | None:
        """The version whose module this thread means, unless it means no script's."""
        caller = callers.running()
        version: versions.Version | None = caller
        if package:
            version = self.private_owner(package, top, caller)
        elif top in self.host_modules:
            return None
        else:
            if caller is None or not caller.has(top):
                if caller is not None and callers.asker()[1]:
                    return None  # A script never imports another folder's module.
                version = self.first_holder(top)
            if (
                version
                and self.installed.get(top)
                and self.yields(version, top, caller)
            ):
                return None
        return version.folder.shared if version and top in version.compiled else version

    def private_owner(
        self, package: str, top: str, caller: versions.Version | None
    ) -> versions.Version | None:
        digest, _, number = package.removeprefix(PREFIX).partition("_")
        folder = self.packages.get(PREFIX + digest)
        named = self.versions.get(int(number)) if number.isdecimal() else None
        if named and named.own_package == package:
            return named
        # A pickle from another process may name a folder that has since moved.
        if caller and folder in (None, caller.folder) and caller.has(top):
            return caller
        return self.copy_of(folder, top) if folder else self.first_holder(top)

    def first_holder(self, top: str) -> versions.Version | None:
        copies = (self.copy_of(folder, top) for folder in self.holders.get(top, ()))
        return next((copy for copy in copies if copy and copy.has(top)), None)

    def copy_of(self, folder: folders.Folder, top: str) -> versions.Version | None:
        """The version of `folder` for code outside it, such as a pool's thread."""
        copies = folder.versions[::-1]
        if len(copies) > 1 and self.starters:
            for thread, number in list(self.starters.items()):
                if thread.ident == threading.get_ident() and thread.is_alive():
                    copies = [v for v in copies if v.number == number] or copies
        return max(copies, key=lambda v: (v.serves, top in v.full_names), default=None)

    def yields(
        self, version: versions.Version, top: str, caller: versions.Version | None
    ) -> bool:
        """Whether this thread means the installed module, and not `version`'s."""
        folder, is_caller = version.folder, version is caller
        if self.installed[top] == folder.path:  # They are one file.
            own_copy = version is not folder.shared or top in version.full_names
            return top in self.imported and not (is_caller and own_copy)
        frame, imports = callers.asker()
        if frame is None or callers.version_of(frame) is not version:
            # A library that the script calls still imports what is installed.
            is_plain = version.full_names.get(top) == top
            return imports or not is_plain or (top in self.imported and not is_caller)
        # So does a script that is named after a library.
        file = os.path.join(folder.path, top + ".py")
        if frame.f_globals.get("__file__") == file and file in folder.script_files:
            return True
        # A directory without __init__.py gives way, as it does on sys.path.
        return top not in version.full_names and not (
            (spec := version.find(top, None)) and spec.loader
        )

    def is_taken(self, top: str, folder: folders.Folder) -> bool:
        """Whether `folder`'s module of that name needs a private one."""
        is_script = os.path.join(folder.path, top + ".py") in folder.script_files
        shadows = self.find_installed(top) not in (None, folder.path)
        first = self.holders.get(top, [folder])[0]
        return first is not folder or (shadows and (is_script or top in self.imported))

    def may_shadow(self, name: str) -> bool:
        """Built-in and frozen modules come first under `python script.py` too."""
        return not (
            name in ("", "__main__", *sys.builtin_module_names)
            or "." in name
            or name in self.host_modules
            or FrozenImporter.find_spec(name)
        )

    def follow_threads(self) -> None:
        """From now on, notes which version starts each thread. A thread has no record
        of that, and Python 3.11 has no hook for it."""
        if self.starters is not None:
            return
        starters = self.starters = weakref.WeakKeyDictionary()
        original = threading.Thread.start

        @functools.wraps(original)
        def start(thread: threading.Thread) -> None:
            if version := callers.running():
                with contextlib.suppress(TypeError):  # A subclass may have no hash.
                    starters[thread] = version.number
            original(thread)

        type.__setattr__(threading.Thread, "start", start)

    # What importlib calls.

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        name = str(name)
        package, plain = split(name)
        if not plain:
            loader: Any = self
            return ModuleSpec(name, loader, is_package=True) if package else None
        top, caller = top_of(plain), callers.running()
        if plain == top:
            path = None
            if caller:
                caller.folder.claim_entries()
            for folder in [caller.folder] if caller else list(self.folders.values()):
                folder.refresh()
        if not (package or top in self.holders or (caller and caller.has(top))):
            return None
        if not (package or self.may_shadow(top)):
            return None
        self.find_installed(top)
        version = self.owner(package, top)
        if version and ((spec := version.spec(name, path)) or plain != top or package):
            return spec
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(
            filter(None, (f.find_spec(name, path, target) for f in later)), None
        )
        if spec is None:
            return None
        self.imported.add(top)
        if plain == top and not self.installed.get(top):  # sys.path has grown since.
            self.installed[top] = directory_of(spec)
        return Filing(spec).under(Name(name))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return PrivatePackage(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def find_root(self, path: str) -> folders.Root:
        """A path hook, for when somebody has emptied `sys.path_importer_cache`."""
        for folder in list(self.folders.values()):
            if path in folder.roots:
                return folder.roots[path]
        raise ImportError("it is no script's folder", path=path)

    def find_installed(self, top: str) -> str | None:
        if top not in self.installed:
            paths = [path for path in sys.path if not folders.owner_of(path)]
            spec = PathFinder.find_spec(top, paths)
            for other in sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]:
                spec = spec or other.find_spec(top, None)
            self.installed.setdefault(top, directory_of(spec) if spec else None)
        return self.installed[top]

    # Folders and versions come and go.

    def add_holder(self, name: str, folder: folders.Folder) -> None:
        with self.lock:
            is_open = self.folders.get(folder.path) is folder
            if name in folder.names or not is_open or not self.may_shadow(name):
                return
            folder.names.add(name)
            if name not in self.holders and name in sys.modules:
                for loaded, module in plain_modules({name}).items():
                    self.set_aside_installed(loaded, module)
            self.holders.setdefault(name, []).append(folder)

    def set_aside_installed(self, name: str, module: Any) -> None:
        if "." not in name:
            spec = getattr(module, "__spec__", None)
            self.installed[name] = directory_of(spec) if spec else os.devnull
            self.imported.add(name)
        set_aside(Name(name), module)

    def adopt(self, version: versions.Version) -> None:
        """Gives keys to the modules that a script has put in `sys.modules` itself."""
        folder = version.folder
        with self.lock:
            for name, module in plain_modules(self.holders).items():
                top = top_of(name)
                if top in self.host_modules:
                    continue
                # This does not make a lazy module load.
                is_module = issubclass(type(module), ModuleType)
                names = object.__getattribute__(module, "__dict__") if is_module else {}
                place = os.path.dirname(
                    os.path.realpath(names.get("__file__") or os.sep)
                )
                if place in folder.roots and version.has(top):
                    version.full_names.setdefault(top, top)
                    set_aside(
                        version.keys.setdefault(name, Name(name, version.number)),
                        module,
                    )
                elif "." not in name and not version.has(top):
                    self.set_aside_installed(name, module)

    def begin(self, path: str) -> versions.Version:
        """Makes a new version of the folder at `path`."""
        caches.forget_names()
        with self.lock:
            if path in self.folders:
                self.adopt(self.folders[path].versions[-1])
            else:
                folder = self.folders[path] = folders.Folder(path)
                self.packages[folder.package] = folder
            version = versions.Version(self.folders[path])
            self.versions[version.number] = version
            version.folder.versions.append(version)
            version.folder.refresh()
            return version

    def shared_version(self, path: str) -> versions.Version:
        with self.lock:
            shared = self.folders[path].shared if path in self.folders else None
            if shared is None:
                shared = self.begin(path)
                shared.serves, shared.folder.shared = True, shared
            shared.folder.refresh()
            return shared

    def retire(self, version: versions.Version) -> None:
        with self.lock:
            folder = version.folder
            folder.versions.remove(version)
            version.retire()
            if folder.versions:
                return
            folder.close()
            del self.folders[folder.path], self.packages[folder.package]
            sys.modules.pop(folder.package, None)
            for name in folder.names:
                self.holders[name].remove(folder)
                if not self.holders[name]:
                    del self.holders[name]
                    if name not in self.imported:
                        self.installed.pop(name, None)

    def needs_preparation(self) -> bool:
        """Whether plain Python, in a child process, could take a wrong module."""
        known = list(self.folders.values())
        return len(known) > 1 or any(folder.has_special_names for folder in known)


def directory_of(spec: ModuleSpec) -> str:
    """Where a top-level module or package lies."""
    place = next(iter(spec.submodule_search_locations or []), spec.origin)
    return os.path.realpath(os.path.dirname(place)) if place else os.devnull


def number_meant(package: str, top: str) -> int:
    version = record.owner(package, top)
    return version.number if version else 0


record = Record()
Name.meant = number_meant
