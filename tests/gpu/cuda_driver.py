"""Whichever CUDA driver is loaded, reached without ndbridge."""

import contextlib
import ctypes as c
import functools
import threading

import numpy as np
import systems

LIBRARY = c.CDLL(systems.DRIVER)
# C functions of one argument, which a stream can call.
if systems.WINDOWS:
    LIBC = c.CDLL("kernel32")
    SLEEP_50_MS = LIBC.Sleep, 50
    SHUT, AWAIT = LIBC.AcquireSRWLockExclusive, LIBC.AcquireSRWLockShared
    OPEN = LIBC.ReleaseSRWLockExclusive
else:
    LIBC = c.CDLL(None)
    SLEEP_50_MS = LIBC.usleep, 50_000
    SHUT, AWAIT = lambda memory: LIBC.sem_init(memory, 0, 0), LIBC.sem_wait
    OPEN = LIBC.sem_post
VERSIONS = {
    2000: "Init DeviceGetCount DeviceGetName CtxGetDevice CtxSynchronize StreamCreate"
    " StreamSynchronize EventCreate EventRecord ModuleLoadData ModuleGetFunction"
    " MemFreeHost",
    2020: "MemHostAlloc",
    3020: "MemAlloc MemFree DeviceTotalMem StreamWaitEvent",
    4000: "CtxPushCurrent CtxPopCurrent StreamDestroy MemcpyAsync LaunchKernel",
    6000: "MemAllocManaged",
    7000: "DevicePrimaryCtxRetain",
    10000: "LaunchHostFunc",
}


@functools.cache
def function(name):
    [version] = (v for v, names in VERSIONS.items() if name in names.split())
    found = c.c_void_p()
    symbol = f"cu{name}".encode()
    LIBRARY.cuGetProcAddress_v2(symbol, c.byref(found), version, c.c_uint64(1), None)
    return c.CFUNCTYPE(c.c_int)(found.value)


def call(name, *arguments):
    words = (c.c_size_t(a) if isinstance(a, int) else a for a in arguments)
    if code := function(name)(*words):
        raise OSError(f"cu{name} returned {code}")


def get(name, *arguments):
    """Calls a function whose first argument receives its result."""
    result = c.c_size_t()
    call(name, c.byref(result), *arguments)
    return result.value


@contextlib.contextmanager
def device(index):
    call("CtxPushCurrent", get("DevicePrimaryCtxRetain", index))
    try:
        yield
    finally:
        get("CtxPopCurrent")


def device_name():
    name = c.create_string_buffer(256)
    call("DeviceGetName", name, len(name), 0)
    return name.value.decode()


call("Init", 0)
call("CtxPushCurrent", get("DevicePrimaryCtxRetain", 0))
DEVICES = get("DeviceGetCount")
IS_DOUBLE = device_name() == "test double"

# Taken ahead of time, because a real driver's allocations may wait for a gate.
ARENA = get("MemHostAlloc", 16 << 20, 1)
arena_used = 0


def at(address, count, dtype="f4"):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((c.c_char * size).from_address(address), dtype)


def pinned(count):
    global arena_used
    arena_used += 4 * count
    assert arena_used <= 16 << 20
    return at(ARENA + arena_used - 4 * count, count)


class Stream:
    """A non-blocking stream, or the default one with this handle."""

    def __init__(self, handle=None):
        self.handle = get("StreamCreate", 1) if handle is None else handle

    def __cuda_stream__(self):
        return 0, self.handle

    def write(self, address, values):
        source = pinned(len(values))
        source[:] = values
        call("MemcpyAsync", address, source.ctypes.data, source.nbytes, self.handle)

    def read(self, address, count):
        """A function that waits for these floats."""
        out = pinned(count)
        call("MemcpyAsync", out.ctypes.data, address, out.nbytes, self.handle)
        return lambda: self.synchronize() or out.tolist()

    def wait_for(self, other):
        event = get("EventCreate", 2)
        call("EventRecord", event, other.handle)
        call("StreamWaitEvent", self.handle, event, 0)

    def synchronize(self):
        call("StreamSynchronize", self.handle)


class Gate:
    """Holds a stream up. A host that waits for it gets through after `seconds`."""

    def __init__(self, stream, seconds=10):
        self.semaphore = c.c_void_p(pinned(16).ctypes.data)
        c.memset(self.semaphore, 0, 8)
        SHUT(self.semaphore)
        self.closed = True
        call("LaunchHostFunc", stream.handle, AWAIT, self.semaphore)
        # A Python thread, so a wait that kept the GIL would never end.
        self.timer = threading.Timer(seconds, self.open)
        self.timer.start()

    def open(self):
        was_closed, self.closed = self.closed, False
        if was_closed:
            OPEN(self.semaphore)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        blocked = not self.closed
        # Time for whatever does not wait as it should to run ahead.
        self.timer.join(0.05)
        self.timer.cancel()
        self.open()
        assert not blocked, "the host waited for the stream"


def slow(stream):
    return Gate(stream, seconds=0.1)
