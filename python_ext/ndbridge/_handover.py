"""Keeps what a child of `multiprocessing` has sent, after the child has ended.

The successor is a small process that holds those tensors until they have been received,
or until the child's parent has ended.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from multiprocessing import util
from types import FrameType

from ndbridge import _core

# How long an ending process waits for its tensors to be received, before it
# starts a successor for them.
PATIENCE_SECONDS = 0.2

# The module is loaded but not executed, which would import NumPy. So the successor has
# only the standard library on its path, and can run no file of the user's.
PROGRAM = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("_core", sys.argv[1])
importlib.util.module_from_spec(spec)._keep_offers(
    sys.stdin.buffer.read(), int(sys.argv[2]), lambda: print("ready", flush=True)
)
"""


def arrange() -> None:
    """Call it once. It holds for forked children too.

    Finalizers are undocumented, but only they can run after the queues are flushed.
    """

    def add_finalizers(_: object) -> None:
        # Before and after the queues are flushed, which is at -5.
        util.Finalize(None, expect_ctrl_c, exitpriority=100)
        util.Finalize(None, hand_over, exitpriority=-10)

    add_finalizers(None)
    util.register_after_fork(arrange, add_finalizers)


def expect_ctrl_c() -> None:
    """A KeyboardInterrupt in one finalizer skips all the later ones."""
    is_child = multiprocessing.parent_process() is not None
    if is_child and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, hand_over_and_interrupt)


def hand_over_and_interrupt(number: int, frame: FrameType | None) -> None:
    hand_over()
    signal.default_int_handler(number, frame)


def hand_over() -> None:
    parent = multiprocessing.parent_process()
    if parent is None or not _core._unclaimed():
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while _core._unclaimed() and time.monotonic() < deadline:
            time.sleep(0.002)
        if unclaimed := _core._unclaimed():
            start_successor(unclaimed, str(parent.pid))
    finally:
        if handler is None or handler is hand_over_and_interrupt:
            handler = signal.default_int_handler
        signal.signal(signal.SIGINT, handler)


def start_successor(unclaimed: bytes, parent: str) -> None:
    lost = "the shared tensors that this process has sent end with it"
    if getattr(sys, "frozen", False):
        raise RuntimeError(f"{lost}, as a frozen program has no Python to keep them")
    # An application that embeds Python may have named one with set_executable.
    spawn = sys.modules.get("multiprocessing.spawn")
    python = spawn.get_executable() if spawn else sys.executable
    # -I would also drop PYTHONHOME, without which some Pythons cannot start.
    wanted = None if sys.flags.ignore_environment else "PYTHONHOME"
    successor = subprocess.Popen(
        [python, "-P", "-S", "-c", PROGRAM, _core.__file__, parent],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=os.path.abspath(os.sep),
        env={
            name: value
            for name, value in os.environ.items()
            if name == wanted or not name.startswith("PYTHON")
        },
        # The parent may outlive a signal to its group, such as Ctrl-C.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    successor.returncode = 0  # It is meant to outlive this process.
    assert successor.stdin is not None
    assert successor.stdout is not None
    output = b""
    with successor.stdout:
        with contextlib.suppress(BrokenPipeError), successor.stdin:
            successor.stdin.write(unclaimed)
        for line in successor.stdout:
            if line.strip() == b"ready":
                return
            output += line
    raise RuntimeError(
        f"{lost}, as the process to keep them failed: {output.decode(errors='replace')}"
    )
