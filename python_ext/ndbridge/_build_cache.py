"""The folder of modules that were compiled on the fly.

A build has a binary and a record, which is named after its key. Each appears whole,
by a rename, and is checked when it is read. So processes need no lock, and the
folder may be emptied at any time.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple

_WORKSPACE = "building-ndbridge-"
_ABANDONED_AFTER = 24 * 3600  # Seconds.


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _stamp(files: Sequence[str], since: int | None = None) -> str | None:
    """Changes if a file does. None if one is gone, or has changed `since` then."""
    try:
        facts = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
    except OSError:
        return None
    now = time.time_ns()
    if since and any(since < when <= now for _, *times in facts for when in times):
        return None
    return _digest(repr(facts).encode())


class Build(NamedTuple):
    binary: str  # No other contents ever have this path.
    digest: str  # Of those contents.
    files: Sequence[str]  # What it was made from, beyond what its key covers.
    stamp: str

    def is_current(self) -> bool:
        return _stamp(self.files) == self.stamp


def _usual_folder() -> str:
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    elif not os.path.isabs(base := os.environ.get("XDG_CACHE_HOME", "")):
        base = "~/.cache"
    return os.path.join(base, "ndbridge")


def _private_folder() -> str:
    chosen = os.environ.get("NDBRIDGE_CACHE_DIR") or _usual_folder()
    folder = os.path.realpath(os.path.expanduser(chosen))
    advice = "set NDBRIDGE_CACHE_DIR to a folder of your own"
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
    except OSError as error:
        error.add_note(f"This is ndbridge's cache of compiled modules; {advice}.")
        raise
    if sys.platform != "win32":
        status = os.stat(folder)
        lead = f"the cache {folder} holds code that would be run, but"
        if status.st_uid != os.geteuid():
            raise PermissionError(f"{lead} another user owns it; {advice}")
        if status.st_mode & 0o022:
            raise PermissionError(
                f"{lead} others can write to it; delete it, or {advice}"
            )
    return folder


class Entry:
    """The place for the build that `key` describes."""

    def __init__(self, key: object) -> None:
        self._folder = _private_folder()
        # The suffix names Python's ABI.
        name = _digest(ascii((key, EXTENSION_SUFFIXES[0])).encode())
        self._record = os.path.join(self._folder, name)

    def _binary(self, digest: str) -> str:
        return f"{self._record}-{digest}{EXTENSION_SUFFIXES[0]}"

    def find(self) -> Build | None:
        """The build, unless it is missing, damaged or out of date."""
        with contextlib.suppress(OSError, ValueError):
            digest, stamp, *files = os.fsdecode(_read(self._record)).split("\0")
            build = Build(self._binary(digest), digest, files, stamp)
            if _digest(_read(build.binary)) == digest and build.is_current():
                return build
        return None

    @contextlib.contextmanager
    def workspace(self) -> Iterator[str]:
        """A new folder to build in. It also removes those that killed builds left."""
        import tempfile

        for name in os.listdir(self._folder):
            if name.startswith(_WORKSPACE):
                path = os.path.join(self._folder, name)
                with contextlib.suppress(OSError):
                    if time.time() - os.path.getmtime(path) > _ABANDONED_AFTER:
                        shutil.rmtree(path)
        with tempfile.TemporaryDirectory(
            prefix=_WORKSPACE, dir=self._folder, ignore_cleanup_errors=True
        ) as folder:
            yield folder

    def store(self, output: str, files: Sequence[str], started: int) -> Build:
        """Takes a binary from the workspace, whose build `started` at that time_ns."""
        digest = _digest(_read(output))
        build = Build(self._binary(digest), digest, files, _stamp(files, started) or "")
        record = f"{output}.record"
        with open(record, "wb") as file:
            file.write(os.fsencode("\0".join([digest, build.stamp, *files])))
        for made, path in ((output, build.binary), (record, self._record)):
            os.chmod(made, 0o700 if made == output else 0o600)
            # Another process may be loading an equal file, which must then stay.
            with contextlib.suppress(OSError):
                if _read(path) == _read(made):
                    continue
            try:
                os.replace(made, path)
            except PermissionError:  # On Windows, while another process has it open.
                if made == output and _digest(_read(path)) != digest:
                    raise
        return build
