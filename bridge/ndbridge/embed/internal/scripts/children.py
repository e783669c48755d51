"""Prepares a child process for scripts that plain Python could not import.

multiprocessing and joblib pickle `sys.path` for each new process, and offer no other
way to prepare it. So the pickle of an entry has the child import this package, from
an archive because it need not be installed.
"""

import os
import site
import sys
from contextlib import suppress
from operator import getitem
from typing import Any

from . import finder, folders

sources: dict[str, str] = {}  # This package's, by the name of the file.
archives: list[tuple[str, int]] = []  # Each one's path and owner.


class InheritedEntry(str):
    """An entry of `sys.path` whose folder a child process must know."""

    def __reduce__(self) -> tuple[Any, ...]:
        folder = folders.owner_of(self)
        if not (folder and finder.record.needs_preparation() and is_spawning()):
            return str, (str(self),)
        state = folder.path, str(self), list(folder.scripts.values())
        return getitem, ((Call(site.addsitedir, archive()), Call(inherit, *state)), 1)


class Call:
    """Is unpickled as the result of that call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


def is_spawning() -> bool:
    """Whether this thread pickles for a new process. Other pickles may outlive us."""
    libraries = "multiprocessing", "multiprocess", "billiard"  # joblib uses the first.
    contexts = (sys.modules.get(f"{name}.context") for name in libraries)
    return any(getattr(each, "get_spawning_popen", bool)() for each in contexts)


def archive() -> str:
    """A temporary file, which is removed at the exit, after the children have ended."""
    for path, owner in archives[-1:]:
        with suppress(OSError):  # The system may have cleaned up.
            if os.lstat(path).st_uid == owner:
                return path
    import pathlib
    import tempfile
    import zipfile
    from multiprocessing.util import Finalize

    # Its name has the words that embedded.h explains.
    descriptor, path = tempfile.mkstemp(".zip", "ndbridge-importlib._bootstrap-")
    Finalize(None, pathlib.Path(path).unlink, [True], exitpriority=-1)
    with open(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as zipped:
        for name, source in sources.items():
            # With a fixed date, since the format has none before 1980.
            zipped.writestr(zipfile.ZipInfo(f"{__package__}/{name}.py"), source)
    archives.append((path, os.lstat(path).st_uid))
    return path


def inherit(path: str, entry: str, scripts: list[str]) -> str:
    """Sets up one of its parent's entries of `sys.path` in a child process."""
    folder = finder.record.shared_version(path).folder
    own = folder.entry(entry, inherited=True)
    folder.refresh()
    for file in scripts:
        folder.name_script(file)
    return own
