"""Imports a host's scripts, each with the modules in its own folder.

A script's modules have their plain names, and Python's own machinery imports them.
But one name may have several meanings: one for each folder, and one for each
*version*, which is a copy of a folder's modules. So such a module's key in
`sys.modules` is a `Name`, which equals the plain name only for the code that means
that module by it. `finder.Record.owner` has the rules.

A module gets a private `__name__` only if an earlier folder, or a module that is
loaded already, has the plain one. A pickle or a child process could not tell the
two apart. A module also gets one if it has more copies than `versions.CROWD`.

Python imports one module of a name at a time. So while a new version is importing its
`utils`, an old one that imports `utils` for the first time has to wait.
"""

import sys
from importlib.machinery import PathFinder
from typing import Any

from . import children, finder, stored
from .loading import Script, copy_sources, load_once

__all__ = ["Script", "copy_sources", "load_once", "reserve"]

reserve = finder.record.host_modules.add

for name in sys.modules.copy():
    if str(name).partition(".")[0] == __name__:
        loader: Any = sys.modules[name].__loader__
        children.sources[name.partition(".")[2] or "__init__"] = loader.get_source(name)

finders: list[Any] = [stored.Finder(), finder.record]
place = sys.meta_path.index(PathFinder)
sys.meta_path[place:place] = finders
sys.path_hooks.insert(0, finder.record.find_root)
