"""Scripts' folders: their files, and their entries in `sys.path`."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec
from typing import TYPE_CHECKING, Any

from . import callers, children, finder
from .names import PREFIX, top_of

if TYPE_CHECKING:
    from .versions import Version

LOADERS: list[Any] = [
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
]

owners: dict[int, Folder] = {}  # By the id of an entry, which the folder keeps alive.


class NamespacePath(list[str]):
    def __repr__(self) -> str:  # importlib.resources looks for the class's name.
        return f"NamespacePath({list(self)})"


def search(finders: Iterable[FileFinder], name: str) -> ModuleSpec | None:
    """The first module of that name, or else a package of all such directories."""
    portions = NamespacePath()
    for each in finders:
        if spec := FileFinder.find_spec(each, name):
            if spec.loader:
                return spec
            portions += spec.submodule_search_locations or []
    spec = ModuleSpec(name, None)
    spec.submodule_search_locations = portions
    return spec if portions else None


def owner_of(entry: object) -> Folder | None:
    """The folder to which that very entry of `sys.path` belongs."""
    return owners.get(id(entry))


def ordinary_entries() -> list[str]:
    """Those that `sys.path` has for everybody, and not only for a script's folder."""
    return [p for p in sys.path if type(p) is str and not owner_of(p)]


def mark_entries() -> None:
    """Entries stay plain strings until a child process would need to know more."""
    for index, path in enumerate(sys.path if finder.record.needs_preparation() else []):
        if type(path) is str and (folder := owner_of(path)):
            sys.path[index] = folder.entry(path)


class Root(FileFinder):
    """Finds the modules in one of a folder's entries, for that folder's code alone."""

    def __init__(self, path: str, folder: Folder) -> None:
        super().__init__(path, *LOADERS)
        self.folder = folder
        self.names: set[str] = set()
        self.modified: float | None = None

    def refresh(self) -> bool:
        """Lists the directory, unless it cannot have changed. Returns which."""
        try:
            modified = os.stat(self.path).st_mtime
            if modified == self.modified:
                return False
            # A change within the same tick of the file system's clock would not show.
            tick = 0.02 if modified % 1 else 2.0
            self.modified = modified if abs(time.time() - modified) > tick else None
            entries = list(os.scandir(self.path))
        except OSError:
            entries = []
        suffixes = tuple(machinery.all_suffixes())
        self.names = {
            top_of(entry.name)
            for entry in entries
            if entry.name.endswith(suffixes) or entry.is_dir()
        }
        self.invalidate_caches()
        return True

    def find_spec(self, name: str, target: Any = None) -> ModuleSpec | None:
        spec = super().find_spec(name, target)
        if spec is None or "." in name:
            return spec
        if self.path in map(os.path.abspath, ordinary_entries()):
            return spec
        version = callers.running()
        if version is None or version.folder is not self.folder:
            return None
        # Without a loader, it may be a portion of an installed namespace package.
        return spec if not spec.loader or finder.record.owner("", name) else None


class Folder:
    """A script's directory, and those in or around it that it adds to `sys.path`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.package = PREFIX + hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        self.earlier_entries = set(ordinary_entries())
        self.entries: dict[tuple[str, bool], str] = {}
        self.roots: dict[str, Root] = {}
        self.names: set[str] = set()  # Its top-level modules, past and present.
        self.script_files: set[str] = set()
        self.scripts: dict[str, str] = {}  # Files that no import statement can mean.
        self.versions: list[Version] = []  # Those that load or serve, oldest first.
        self.shared: Version | None = None  # The one that is never loaded again.
        self.copies: Counter[str] = Counter()  # How many versions use each name.
        self.has_special_names = False  # Which plain Python could not import.
        ours = (i for i, entry in enumerate(sys.path) if owner_of(entry))
        sys.path.insert(max(ours, default=-1) + 1, self.entry(path))

    def close(self) -> None:
        sys.path[:] = [p for p in sys.path if owner_of(p) is not self]
        for entry in self.entries.values():
            del owners[id(entry)]
        for path in list(sys.path_importer_cache):
            if path in self.roots or path.startswith(self.path + os.sep):
                sys.path_importer_cache.pop(path, None)

    def entry(self, path: str, inherited: bool = False) -> str:
        """`path`, as an object of this folder's own."""
        # Python keeps only one copy of a shorter string.
        marked = inherited or len(path) < 2 or finder.record.needs_preparation()
        new = children.InheritedEntry(path) if marked else path[:1] + path[1:]
        entry = self.entries.setdefault((path, marked), new)
        owners[id(entry)] = self
        if path not in self.roots:
            self.roots[path] = Root(path, self)
        sys.path_importer_cache[path] = self.roots[path]
        return entry

    def claim_entries(self) -> None:
        """Takes the entries that its code has added to `sys.path` as its own."""
        for index, path in enumerate(sys.path if self.versions else []):
            if owner := owner_of(path):
                # A sibling has added their parent, so this script may not do so again.
                shared = path not in self.roots and path != owner.path
                if shared and self.path.startswith(os.path.realpath(path) + os.sep):
                    sys.path.append(self.entry(str(path)))
            elif type(path) is str and path not in self.earlier_entries:
                real = os.path.realpath(path)
                inside = (
                    real.startswith(self.path + os.sep) and "site-packages" not in real
                )
                near = inside or self.path.startswith(real + os.sep)
                ours = (
                    near and real not in finder.record.folders and os.path.isdir(real)
                )
                if ours or real == self.path:
                    sys.path[index] = self.entry(path)

    def refresh(self) -> None:
        for root in list(self.roots.values()):
            for name in root.names - self.names if root.refresh() else ():
                finder.record.add_holder(name, self)

    def has(self, top: str) -> bool:
        roots = list(self.roots.values())
        return top in self.scripts or any(top in root.names for root in roots)

    def search_path(self) -> list[str]:
        listed = [p for p in sys.path if isinstance(p, str) and p in self.roots]
        return list(dict.fromkeys([*listed, self.path]))

    def find(self, top: str) -> ModuleSpec | None:
        return search((self.roots[path] for path in self.search_path()), top)

    def name_script(self, file: str) -> str:
        """The plain name by which to import a script."""
        base = os.path.basename(file)
        name = base.removesuffix(".py")
        self.script_files.add(file)
        spec = self.find(name)
        found = spec.origin == file if spec else name != base
        if found and finder.record.may_shadow(name):
            finder.record.add_holder(name, self)
            return name
        name = base.replace(".", "_") + "_script"  # Pickles store this.
        self.scripts[name] = file
        self.has_special_names = True
        finder.record.add_holder(name, self)
        return name
