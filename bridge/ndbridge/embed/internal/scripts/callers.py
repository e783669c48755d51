"""Tells from a thread's stack who is asking for a module."""

from __future__ import annotations

import sys
from importlib.machinery import SourceFileLoader
from opcode import opmap
from types import CodeType, FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .versions import Version

# These import a module for their caller.
GO_BETWEENS = ("importlib", "_frozen_importlib", "pkgutil", "unittest.mock")


# The steps by which a script loads a module without importing it.
BY_HAND = {opmap[name] for name in ("CONTAINS_OP", "STORE_SUBSCR", "DELETE_SUBSCR")}


class ScriptLoader(SourceFileLoader):
    """As a module's `__loader__`, it marks that module's frames as a version's."""

    runs_a_script = True  # For safe_points.py.

    def __init__(self, name: str, path: str, version: Version) -> None:
        super().__init__(name, path)
        self.version = version

    def get_code(self, fullname: str) -> CodeType:
        # Not from __pycache__, which misses an edit within the same second.
        return self.source_to_code(self.version.read(self.path), self.path)

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return SourceFileLoader, (self.name, self.path)


def version_of(frame: FrameType) -> Version | None:
    loader = frame.f_globals.get("__loader__")
    return loader.version if type(loader) is ScriptLoader else None


def running() -> Version | None:
    """The version of the nearest script on this thread's stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if version := version_of(frame):
            return version
        frame = frame.f_back
    return None


def asker() -> tuple[FrameType | None, bool]:
    """The code that is looking up a module, and whether it does so to import it.

    Other lookups, such as pickle's, are for the module of an object that exists.
    """
    imports = False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code, names = frame.f_code, frame.f_globals
        if names.get("__package__") != __package__:
            step = code.co_code[frame.f_lasti]
            if step == opmap["IMPORT_NAME"]:
                return frame, True
            if not str(names.get("__name__")).startswith(GO_BETWEENS):
                by_hand = step in BY_HAND or "__import__" in code.co_names
                return frame, imports or bool(by_hand and version_of(frame))
            imports = True
        frame = frame.f_back
    return None, imports
