"""Runs the package in scripts/, whose files are compiled into the library."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Two binaries in one process share one copy, so the name has a version.
PACKAGE = "_ndbridge_scripts_1"
FILE = "<ndbridge importlib._bootstrap>"  # As embedded.h explains.


class Importer:
    def __init__(self, files: str) -> None:
        parts = files.split("\0")
        self.sources = dict(zip(parts[:-1:2], parts[1::2], strict=True))

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != PACKAGE:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=name == PACKAGE)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_source(self, name: str) -> str:
        return self.sources[name.partition(".")[2] or "__init__"]

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.get_source(module.__name__), FILE, "exec"), vars(module))


def install(files: str) -> ModuleType:
    """`files` has the name and the text of each, all followed by a NUL."""
    if PACKAGE not in sys.modules:
        importer: Any = Importer(files)
        sys.meta_path.append(importer)
    return importlib.import_module(PACKAGE)
