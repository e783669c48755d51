"""Whichever CUDA driver is loaded, reached without ndbridge."""

import contextlib
import ctypes as c
import functools
import threading
import time

import gpu_probe
import ndbridge as nb
import numpy as np
import systems

LIBRARY = c.CDLL(systems.DRIVER)
VERSIONS = {
    2000: "Init DeviceGetCount DeviceGetName CtxGetDevice CtxSynchronize StreamCreate"
    " StreamSynchronize EventCreate EventRecord ModuleLoadData ModuleGetFunction"
    " MemFreeHost DeviceGetAttribute",
    2020: "MemHostAlloc DriverGetVersion",
    3020: "MemAlloc MemFree DeviceTotalMem StreamWaitEvent",
    4000: "CtxPushCurrent CtxPopCurrent StreamDestroy MemcpyAsync LaunchKernel"
    " MemHostUnregister DeviceCanAccessPeer",
    6000: "MemAllocManaged",
    6050: "MemHostRegister",
    7000: "DevicePrimaryCtxRetain",
    10000: "LaunchHostFunc StreamEndCapture GraphLaunch GraphDestroy GraphExecDestroy",
    10010: "StreamBeginCapture",
    11040: "GraphInstantiateWithFlags",
    12040: "DeviceGetDevResource DevSmResourceSplitByCount DevResourceGenerateDesc"
    " GreenCtxCreate CtxFromGreenCtx",
    12050: "GreenCtxStreamCreate",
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
def current(context):
    call("CtxPushCurrent", context)
    try:
        yield
    finally:
        get("CtxPopCurrent")


def device(index):
    return current(get("DevicePrimaryCtxRetain", index))


@functools.cache
def green_context():
    """A part of the first GPU. It needs a driver of CUDA 12.5."""
    whole, part = (c.create_string_buffer(4096) for _ in range(2))
    call("DeviceGetDevResource", 0, whole, 1)
    call("DevSmResourceSplitByCount", part, c.byref(c.c_uint(1)), whole, None, 0, 8)
    return get("GreenCtxCreate", get("DevResourceGenerateDesc", part, 1), 0, 1)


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


def hold(stream, seconds):
    """Holds a stream up until word 0 is set. After `seconds`, it sets word 2."""
    words = pinned(4).view("i4")
    words[:] = 0, seconds * 1000, 0, 0
    call("LaunchHostFunc", stream.handle, gpu_probe.hold_address(), words.ctypes.data)
    return words


class Gate:
    """Holds a stream up. A host that waits for it gets through after `seconds`."""

    made = []  # noqa: RUF012

    def __init__(self, stream, seconds=10):
        self.words = hold(stream, seconds + 10)
        self.made.append(self)
        # A Python thread, so a wait that keeps the GIL lasts until the limit.
        self.timer = threading.Timer(seconds, self.open)
        self.timer.start()

    @property
    def closed(self):
        return not self.words[0]

    def open(self):
        self.words[0] = 1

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


class Graph:
    """Calling it launches it. It is destroyed with this object."""

    def __init__(self, stream):
        self.stream, self.executable = stream, None

    def __call__(self):
        call("GraphLaunch", self.executable, self.stream.handle)

    def destroy(self):
        if self.executable:
            call("GraphExecDestroy", self.executable)
        self.executable = None

    __del__ = destroy


@contextlib.contextmanager
def capture(stream):
    """Gives a Graph, which can be launched once this has ended."""
    captured, graph = c.c_size_t(), Graph(stream)
    call("StreamBeginCapture", stream.handle, 0)
    try:
        yield graph
        time.sleep(0.05)  # For a thread of ndbridge's to do harm.
    finally:
        call("StreamEndCapture", stream.handle, c.byref(captured))
    graph.executable = get("GraphInstantiateWithFlags", captured.value, 0)
    call("GraphDestroy", captured.value)


def calls_in(action, runs=1):
    """The driver calls of some runs of `action`, on every thread, once warm."""
    LIBRARY.TakeDriverCalls.restype = c.c_char_p
    for _ in range(3):
        call("CtxSynchronize")
        nb.drain()
        LIBRARY.TakeDriverCalls()
        for _ in range(runs):
            action()
            nb.drain()
        calls = LIBRARY.TakeDriverCalls().decode().split()
    return calls
