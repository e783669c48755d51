"""What the workers of these tests run."""

import asyncio
import contextlib
import ctypes
import faulthandler
import functools
import itertools
import logging
import operator
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import ndbridge as nb
import numpy as np

kept = []
lock = threading.Lock()


def echo(*values):
    return values[0] if len(values) == 1 else values


def pid():
    return os.getpid()


def double(x):
    return x * 2


def fill(x, value):
    x[...] = value


def keep(x):
    kept.append(x)


def kept_sum():
    return float(kept[-1].sum())


def describe(x):
    return nb.as_tensor(x).shared, x.flags.writeable


def new_shared(length, value):
    result = nb.empty(length, "f4", shared=True)
    result[:] = value
    return result


def new_plain(length, value):
    return np.full(length, value, "f4")


def too_long(form):
    """Gigabytes as a reply, and a few MiB here."""
    text, count = "x" * (1 << 20), 1 << 12
    if form == "list":
        return [text] * count
    if form == "dict":
        return {"a": ({text: 1},) * count}
    if form == "wide":  # It has few enough characters, but not bytes.
        return [text] * 1020 + ["😀" * (1 << 18)] * 15
    if form == "buffer":
        return np.broadcast_to(np.uint8(0), 1 << 32)
    if form == "empty strings":
        return np.broadcast_to(np.array(b""), 1 << 30)
    return np.broadcast_to(np.array(text.encode(), form), count)


@functools.cache
def long_text():
    return "x" * (1 << 28)


def make_long_text():
    return len([long_text(), long_text()])  # As many as the next function holds.


def fail_at_length(place):
    long, short = ValueError(long_text()), ValueError("short")
    if place == "note":
        short.add_note(long_text())
        raise short
    if place == "cause":
        raise short from long
    raise ExceptionGroup("all", [short, long]) if place == "member" else long


def peak_mib():
    """0 where the system does not tell."""
    with contextlib.suppress(OSError):
        status = Path("/proc/self/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
    return 0


def scaled(shared):
    tensor = nb.quantize(np.ones((2, 3), "f4"), [0.5, 0.25], [1, 2], axis=0)
    return nb.as_tensor(tensor, shared=shared)


def affine(x, shared):
    out = nb.empty(x.shape, x.dtype, shared=shared)
    return np.add(x, 1, out=out)


def fail(kind):
    if kind == "key":
        return {}["missing"]
    if kind == "type":
        return 1 + "x"
    if kind == "result":
        return [1, {"x": object()}]
    if kind == "copy":
        return nb.as_tensor([1], copy=False)
    sys.exit(3)


async def later(value):
    await asyncio.sleep(0.001)
    return value


def nap(seconds, marker=""):
    if marker:
        Path(marker).touch()
    time.sleep(seconds)
    return os.getpid()


def wait_for(own, other):
    Path(own).touch()
    while not os.path.exists(other):
        time.sleep(0.002)
    return os.getpid()


def hang(kind, marker=""):
    held = threading.Lock()
    held.acquire()
    if marker:
        Path(marker).touch()
    match kind:
        case "loop":
            while True:
                pass
        case "print":
            while True:
                print("x" * 1000, file=sys.stderr)
        case "native":
            sum(itertools.repeat(0))
        case "regex":
            backtrack()
        case "await":
            return asyncio.sleep(1000)
        case "sleep":
            time.sleep(1000)
        case "lock":
            held.acquire()
        case "with":
            with held:
                pass
        case "queue":
            queue.Queue().get()
        case "socket":
            one, other = socket.socketpair()
            with one, other:
                one.recv(1)
        case "child":
            subprocess.run(["sleep", "1000"])
    raise AssertionError(kind)


def clean_up_slowly(marker):
    try:
        hang("loop", marker)
    finally:
        time.sleep(0.05)
        lock.acquire()
        threading.Timer(0.05, lock.release).start()
        with lock:
            kept.append("clean")


def is_clean():
    return kept == ["clean"]


def lock_natively(marker):
    """The signal comes while one instruction waits natively and then locks."""
    pause = ctypes.CDLL(None).usleep
    Path(marker).touch()
    while True:
        list(itertools.starmap(operator.call, [(pause, 50_000), (lock.acquire,)]))
        try:
            pass
        finally:
            lock.release()


def is_locked():
    return lock.locked()


def fill_late(x, go, marker):
    try:
        hang("loop", marker)
    finally:
        wait_for(marker, go)
        x[...] = -1


def late_marker(path, marker, go):
    try:
        pass
    finally:
        wait_for(marker, go)
    return Marker(path)


def send_signal(process, name):
    os.kill(process, signal.Signals[name])


# Each needs a new region, since the host asks the worker only for one that it lacks.
region_sizes = iter(range(1 << 28, 1 << 30, 1 << 20))


def stop_after_replying():
    last = np.zeros(1)
    weakref.finalize(last, os.kill, os.getpid(), signal.SIGSTOP)
    return nb.empty(next(region_sizes), "u1", shared=True), last


def crash(how):
    print("x" * 100_000 if how == "noisy" else "", "last words", file=sys.stderr)
    if how == "with a child":
        if (child := os.fork()) == 0:
            os.close(1)
            time.sleep(8)
        else:  # So nothing kills it, and it keeps the channel open.
            os.setpgid(child, child)
        os._exit(7)
    if how in ("exit", "noisy"):
        os._exit(7)
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler._read_null() if sys.platform == "win32" else faulthandler._sigsegv()


def start_a_child():
    sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(1000)"]
    print("running", os.getpid(), subprocess.Popen(sleeper).pid, flush=True)


def backtrack(with_child=False):
    """It never returns, and never gives up the GIL."""
    if with_child:
        start_a_child()
    re.match("(a+)+b", "a" * 100)


def spawned_abs(x):
    import multiprocessing

    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(abs, (x,)).get(60)


def fork_and_return():
    if child := os.fork():
        os.waitpid(child, 0)
    return child != 0


def surroundings():
    return sys.argv, os.environ.get("GREETING"), sys.stdin.read(), sys.path[0]


class Model:
    alive = weakref.WeakSet()  # noqa: RUF012

    def __init__(self, gain=1):
        self.gain = gain
        Model.alive.add(self)

    def apply(self, x, *, offset=0):
        return x * self.gain + offset

    def plus(self, other):
        return Model(self.gain + other.gain)

    def count(self, n):
        yield from range(n)

    async def stream(self, n):
        for i in range(n):
            yield await later(i)


class Contest:
    """A thread of its own hangs as soon as a call leaves one of its locks held."""

    def __init__(self):
        self.items = queue.Queue()
        self.log = logging.Logger("contest")
        self.log.addHandler(logging.FileHandler(os.devnull))
        self.progress = threading.Event()
        threading.Thread(target=self.run, args=[True], daemon=True).start()

    def run(self, is_rival=False):
        while True:
            with lock:
                time.sleep(0.005 * is_rival)
            lock.acquire()
            try:
                time.sleep(0.001)
            finally:
                lock.release()
            self.log.error("round")
            if is_rival:
                self.items.put(1)
                self.progress.set()
            else:
                self.items.get()

    def await_rival(self):
        self.progress.clear()
        self.progress.wait()


class Marker:
    def __init__(self, path):
        self.touch = Path(path).touch

    def __del__(self):
        self.touch()


def models_alive():
    return len(Model.alive)
