"""Opens the pickles of release 0.1, which name a script by a hash of its path."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from . import callers
from .finder import record

PREFIX = "ndbridge_script_"


def attribute_of_a_script(attribute: str) -> Any:
    """What a pickle means by an attribute of a script whose path is unknown."""
    caller = callers.running()
    versions = [v for folder in record.folders.copy().values() for v in folder.versions]
    # Of a file's versions, the newest comes last.
    having = [
        (version, module)
        for version in [*(v for v in versions if v.serves), *filter(None, [caller])]
        for module in version.modules()
        if getattr(module, "__file__", None) in version.folder.script_files
        and not attribute.startswith("__")
        and hasattr(module, attribute)
    ]
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if any(vars(module) is frame.f_globals for _, module in having):
            return frame.f_globals[attribute]
        frame = frame.f_back
    near = [script for script in having if script[0] is caller]
    values = {
        module.__file__: getattr(module, attribute) for _, module in near or having
    }
    if not values:
        raise AttributeError(f"no script that is loaded has '{attribute}'")
    if len(set(map(id, values.values()))) > 1:
        raise ImportError(
            f"the pickle does not say which script it means, and {list(values)} "
            f"each have '{attribute}'; open it in the script that wrote it"
        )
    return values.popitem()[1]


class Finder:
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        loader: Any = self
        is_ours = name.startswith(PREFIX) and "." not in name
        return ModuleSpec(name, loader) if is_ours else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = attribute_of_a_script
