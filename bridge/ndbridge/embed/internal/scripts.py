"""Loads a host's scripts, each with the modules in its own folder.

This file is compiled into the library, and runs in a namespace of its own.

A script and its siblings get their plain names, as `model` and `utils`, where
an ordinary import finds them under those. Their pickles then open anywhere. A
name that means something else already, such as a module of the standard library
or of another script, is left alone: that file is loaded inside a private package
for its folder, and `import` statements in the folder's modules are led there.
"""

import builtins
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, ModuleType
from typing import Any

SOURCE: str = globals()["SOURCE"]  # This file's text, set by whoever runs it.
PREFIX = "ndbridge_folder_"
# In the pickles of release 0.1, a script is this and a hash of its path.
STORED_PREFIX = "ndbridge_script_"


class ScriptLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Not from __pycache__, which misses an edit within the same second.
        return self.source_to_code(self.get_data(self.path), self.path)


class AliasLoader:
    """Gives a module that is loaded already a second name."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self.module


class LookupLoader:
    """Makes a module that asks `find` for each attribute, whenever it is used."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self.find = find

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = self.find


class Folder:
    def __init__(self, path: str, versioned: bool = False) -> None:
        self.path = path
        self.versioned = versioned  # It is one version, as versions.py describes.
        seed = os.urandom(16) if versioned else os.fsencode(path)
        self.package = PREFIX + hashlib.sha256(seed).hexdigest()[:16]
        self.plain: set[str] = set()
        self.private: set[str] = set()
        self.scripts: dict[str, str] = {}  # The file for each full module name.

    def full_name(self, name: str) -> str:
        private = name.partition(".")[0] in self.private
        return f"{self.package}.{name}" if private else name

    def holds(self, spec: ModuleSpec | None) -> bool:
        """Whether an import of `spec` would load only this folder's files."""
        if spec is None:
            return False
        places = list(spec.submodule_search_locations or [spec.origin or ""])
        return all(os.path.realpath(os.path.dirname(p)) == self.path for p in places)


class PathEntry(str):
    """A folder on `sys.path`, which sets its imports up again when unpickled.

    multiprocessing and joblib pickle `sys.path` for each process that they
    start, and offer no other way to prepare it.
    """

    folder: Folder

    def __reduce__(self) -> tuple[Any, ...]:
        start = "exec(SOURCE, globals()) or install().inherit(STATE)"
        return eval, (start, {"SOURCE": SOURCE, "STATE": vars(self.folder)})


def is_compiled(path: str, name: str) -> bool:
    """Whether the module `name` in that folder is, or holds, an extension module."""
    suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    spec = importlib.machinery.PathFinder.find_spec(name, [path])
    if spec is None or spec.origin is None:
        return False
    places = spec.submodule_search_locations or []
    files = (
        file for place in places for _, _, found in os.walk(place) for file in found
    )
    return spec.origin.endswith(suffixes) or any(f.endswith(suffixes) for f in files)


def callers() -> list[str]:
    """The names of the modules on this thread's stack, the nearest first."""
    names = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        names.append(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    return names


def is_loading(module: object) -> bool:
    return getattr(getattr(module, "__spec__", None), "_initializing", False)


def ordinary_spec(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except ValueError:  # It is loaded, and has none.
        return ModuleSpec(name, None)


class NdbridgeScripts:
    """The process's one record of scripts, which is also an import finder."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Never held while a script runs.
        self.folders: dict[str, Folder] = {}
        self.owners: dict[str, Folder] = {}  # By top-level module name.
        self.names: dict[str, str] = {}  # Each script's module, by its file.
        self.loaded: dict[str, ModuleType] = {}
        self.host_modules: set[str] = set()
        self.hooked = False
        self.places: set[str] = set()  # The paths of all folders, versions too.
        # For versions.py: its `Versions`, the plain names that it stands in for, and
        # how to get a module from what stands for it in `sys.modules`.
        self.versions: Any = None
        self.lent: set[str] = set()
        self.unwrap: Callable[[Any], ModuleType] = lambda module: module

    def prepare(self, file: str) -> ModuleType | str:
        """The script's module if it has run, and else the name to import."""
        with self.lock:
            if file in self.loaded:
                return self.loaded[file]
            if self.names.get(file, "") in ("", *self.host_modules):
                self.names[file] = self.add_script(file)
            return self.names[file]

    def finish(self, file: str, module: ModuleType, alias: str) -> None:
        if not is_loading(module):
            self.loaded[file] = module
        sys.modules[alias] = module

    def reserve(self, name: str) -> None:
        """Makes way for a module of the host's, which hides any file."""
        with self.lock:
            self.host_modules.add(name)
            for file, module in self.loaded.items():
                if self.names[file] == name and sys.modules.get(name) is module:
                    del sys.modules[name]

    def add_script(self, file: str) -> str:
        path = os.path.dirname(file)
        folder = self.folders.setdefault(path, Folder(path))
        self.sort_modules(folder)
        return self.name_script(folder, file)

    def add_version(self, file: str) -> tuple[Folder, str]:
        """Also gives the name of the script's module."""
        folder = Folder(os.path.dirname(file), versioned=True)
        self.sort_modules(folder)
        # An extension module cannot be loaded twice.
        free = {name for name in folder.plain if not is_compiled(folder.path, name)}
        folder.private |= free
        self.lent |= free
        folder.plain = set()
        return folder, self.name_script(folder, file)

    def forget_version(self, folder: Folder) -> list[str]:
        """Returns the loaded modules that may be a version's, or stand for one."""
        for index, entry in enumerate(sys.path):
            if getattr(entry, "folder", None) is folder:
                del sys.path[index]
                break
        lasting = {other.package for other in self.folders.values()}
        ours = (name for name in sys.modules.copy() if name.startswith(PREFIX))
        return [name for name in ours if name.partition(".")[0] not in lasting]

    def name_script(self, folder: Folder, file: str) -> str:
        path, base = os.path.split(file)
        name = base.removesuffix(".py")
        own = importlib.machinery.PathFinder.find_spec(name, [path])
        known = name in folder.plain | folder.private and name not in self.host_modules
        if own is None or own.origin != file or not known:
            # No import statement can mean this file.
            name = base.replace(".", "_") + "_script"
            folder.private.add(name)
        name = folder.full_name(name)
        folder.scripts[name] = file
        self.activate(folder)
        return name

    def sort_modules(self, folder: Folder) -> None:
        """Decides which of the folder's modules can have their plain names."""
        self.places.add(folder.path)
        if folder.path not in sys.path:
            sys.path.append(folder.path)
        importlib.invalidate_caches()
        modules = {found.name for found in pkgutil.iter_modules([folder.path])}
        bare = set(next(os.walk(folder.path), ("", [], []))[1]) - modules
        for name in (modules | bare) - folder.plain - folder.private:
            if "." in name or name == "__pycache__":
                continue
            spec = None if name in self.lent else ordinary_spec(name)
            if folder.holds(spec):
                folder.plain.add(name)
            elif spec is not None and spec.origin in ("built-in", "frozen"):
                continue  # These come first for `python script.py` too.
            elif name in modules or name in self.owners or self.is_ours(spec):
                # A folder without __init__.py gives way to an installed module.
                folder.private.add(name)

    def is_ours(self, spec: ModuleSpec | None) -> bool:
        """Whether nothing but scripts' folders has a package of that spec."""
        places = spec.submodule_search_locations if spec else []
        return places is not None and all(
            os.path.realpath(os.path.dirname(place)) in self.places for place in places
        )

    def activate(self, folder: Folder) -> str:
        """Returns the folder's entry in `sys.path`."""
        for name in folder.plain:
            self.owners.setdefault(name, folder)
        if not folder.private:
            return folder.path
        self.owners[folder.package] = folder
        entry = PathEntry(folder.path)
        entry.folder = folder
        if folder.versioned:
            sys.path.append(entry)
        elif entry in sys.path:
            sys.path[sys.path.index(entry)] = entry
        self.hook_imports()
        return entry

    def inherit(self, state: dict[str, Any]) -> str:
        key = state["package" if state["versioned"] else "path"]
        folder = self.folders.setdefault(key, Folder(state["path"]))
        vars(folder).update(state)
        return self.activate(folder)

    def folder_for(self, name: str, importer: Mapping[str, Any]) -> Folder | None:
        """The folder whose private module `importer` means by `name`."""
        own_name = str(importer.get("__name__"))
        folder = self.owners.get(own_name.partition(".")[0])
        top = name.partition(".")[0]
        if folder is None or top not in folder.private or top in self.host_modules:
            return None
        # A script that is named after a library imports that, and not itself.
        if own_name == folder.full_name(top) and top not in self.owners:
            return None if own_name in folder.scripts else folder
        return folder

    def hook_imports(self) -> None:
        if self.hooked:
            return
        self.hooked = True
        statement, function = builtins.__import__, importlib.import_module

        def __import__(
            name: str,
            globals: Mapping[str, Any] | None = None,
            locals: Mapping[str, Any] | None = None,
            fromlist: Sequence[str] | None = (),
            level: int = 0,
        ) -> ModuleType:
            # C code passes an empty list, and then looks in `sys.modules`.
            ours = level == 0 and globals and fromlist != [] and type(name) is str
            if ours and (folder := self.folder_for(name, globals or {})):
                globals, level = {"__package__": folder.package}, 1
                function(folder.package)
            return self.unwrap(statement(name, globals, locals, fromlist, level))

        def import_module(name: str, package: str | None = None) -> ModuleType:
            folder = self.folder_for(name, sys._getframe(1).f_globals)
            full_name = folder.full_name(name) if folder else name
            return self.unwrap(function(full_name, package))

        vars(builtins)["__import__"] = __import__
        vars(importlib)["import_module"] = import_module

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        top, _, rest = name.partition(".")
        folder = self.owners.get(top)
        if folder is not None and (file := folder.scripts.get(name)):
            loader = ScriptLoader(name, file)
            return importlib.util.spec_from_file_location(name, file, loader=loader)
        if name.startswith(STORED_PREFIX) and not rest:
            lookup: Any = LookupLoader(self.stored_attribute)
            return ModuleSpec(name, lookup)
        if not top.startswith(PREFIX):
            return None
        if not rest:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [folder.path] if folder else []
            return spec
        if folder is not None:
            return self.fresh_spec(name, path) if folder.versioned else None
        # A pickle names the private package of a folder that has since moved.
        alias: Any = AliasLoader(importlib.import_module(self.callers_name(rest)))
        return ModuleSpec(name, alias)

    def fresh_spec(self, name: str, path: Any) -> ModuleSpec | None:
        """The ordinary spec, but a source file is compiled anew."""
        found = importlib.machinery.PathFinder.find_spec(name, path)
        if found and type(found.loader) is importlib.machinery.SourceFileLoader:
            found.loader = ScriptLoader(name, found.loader.path)
        return found

    def callers_folder(self) -> Folder | None:
        """The folder of the nearest script's code on this thread's stack."""
        folders = (self.owners.get(name.partition(".")[0]) for name in callers())
        return next(filter(None, folders), None)

    def callers_name(self, name: str) -> str:
        folder = self.callers_folder()
        return folder.full_name(name) if folder else name

    def stored_attribute(self, attribute: str) -> Any:
        """What a pickle means by an attribute of a script whose path is unknown."""
        having = {
            name: (folder, file, module)
            for folder in dict.fromkeys(self.owners.copy().values())
            for name, file in folder.scripts.copy().items()
            if not attribute.startswith("__")
            and hasattr(module := sys.modules.get(name), attribute)
        }
        if caller := next(filter(having.__contains__, callers()), None):
            return getattr(having[caller][2], attribute)
        nearest = self.callers_folder()
        near = [script for script in having.values() if script[0] is nearest]
        # Of a file's versions the newest comes last. A retired one is no module.
        values = {
            file: getattr(module, attribute)
            for _, file, module in near or having.values()
            if near or (type(module) is ModuleType and not is_loading(module))
        }
        if not values:
            raise AttributeError(f"no script that is loaded has '{attribute}'")
        if len(set(map(id, values.values()))) > 1:
            raise ImportError(
                f"the pickle does not say which script it means, and {list(values)} "
                f"each have '{attribute}'; open it in the script that wrote it"
            )
        return values.popitem()[1]


def install() -> Any:
    """The record that this process has, which another binary may have made."""
    for finder in sys.meta_path:
        if type(finder).__name__ == NdbridgeScripts.__name__:
            return finder
    sys.meta_path.insert(0, scripts := NdbridgeScripts())
    return scripts
