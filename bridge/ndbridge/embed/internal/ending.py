"""Ends Python cleanly although some objects work on only one thread.

Under `python`, one thread makes a window or opens a database, runs the exit
handlers, and frees everything. In a host, those may be different threads. Python
has no public way to arrange that, so this file uses private names. If one is
missing, that step is left out. This file is compiled into the library.
"""

import atexit
import gc
import importlib
import sys
import threading
from contextlib import suppress
from typing import Any

# The toolkits other than Tk that must end on the thread that used them.
TOOLKITS = ["PyQt5.QtCore", "PyQt6.QtCore", "PySide2.QtCore", "PySide6.QtCore", "wx"]

# Each thread's Tcl interpreters, by its native id. Tcl aborts the process if
# another thread frees one, as a release or a garbage collection could.
tcl_interpreters: dict[int, list[Any]] = {}
never_freed: list[Any] = []
resume_collecting = False


def hold_tcl_interpreters() -> None:
    native: Any = importlib.import_module("_tkinter")
    original = native.create

    def create(*arguments: Any) -> Any:
        own = tcl_interpreters.setdefault(threading.get_native_id(), [])
        # They take no weak references. These two are the list's and the argument's.
        own[:] = [own[i] for i in range(len(own)) if sys.getrefcount(own[i]) > 2]
        own.append(original(*arguments))
        return own[-1]

    native.create = create


class TkinterWatcher:
    """Finds no module. Loading Tcl in advance would slow every host's start."""

    seen = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "tkinter" and not self.seen:
            self.seen = True
            with suppress(ImportError, AttributeError):
                hold_tcl_interpreters()


def prepare(starting_thread: int) -> None:
    """For Python's main thread. The argument is the native id of Start's caller."""
    # Libraries compare Thread objects to learn whether they may set signal handlers,
    # but matplotlib compares native ids to learn whether it may open windows. There
    # is no public way to set one.
    vars(threading.main_thread())["_native_id"] = starting_thread
    watcher = TkinterWatcher()
    if "tkinter" in sys.modules:
        watcher.find_spec("tkinter")
    sys.meta_path.insert(0, watcher)


def begin() -> str:
    """Returns the names of the threads that the end will wait for."""
    global resume_collecting
    if tcl_interpreters:  # Their garbage is for the thread that ends Python.
        resume_collecting = gc.isenabled()
        gc.disable()
    others = set(threading.enumerate()) - {threading.main_thread()}
    return ", ".join(sorted(repr(other.name) for other in others if not other.daemon))


def leave_the_end_to(thread: int) -> bool:
    """Whether that thread should end Python. If so, waits for the scripts' threads."""
    connection = getattr(sys.modules.get("sqlite3"), "Connection", None)
    # The first step of Python's end, which has no public name. It runs only once.
    join_threads = getattr(threading, "_shutdown", None)
    if not join_threads or not (
        thread in tcl_interpreters
        or any(name in sys.modules for name in TOOLKITS)
        or (connection and instances_of(connection))
    ):
        return False
    join_threads()
    return True


def finish() -> None:
    """For the thread that is about to end Python."""
    tcl_interpreters.pop(threading.get_native_id(), None)
    foreign = {id(each) for held in tcl_interpreters.copy().values() for each in held}
    if foreign and (tkinter := sys.modules.get("tkinter")):
        # Their destructors would wait for another thread's event loop, and then fail.
        for owner in instances_of(tkinter.Misc, tkinter.Variable, tkinter.Image):
            if id(vars(owner).get("tk", vars(owner).get("_tk"))) in foreign:
                never_freed.append(owner)
        # So would the exit handler with which pyplot closes its windows.
        with suppress(KeyError, AttributeError):
            atexit.unregister(sys.modules["matplotlib._pylab_helpers"].Gcf.destroy_all)
    if resume_collecting:
        gc.enable()


def instances_of(*classes: type) -> list[Any]:
    """It avoids `isinstance`, which runs the code of proxies."""
    return [each for each in gc.get_objects() if issubclass(type(each), classes)]
