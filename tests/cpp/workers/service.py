"""What the tests of started calls, resizing and replacement run."""

import asyncio
import os
import threading
import time
from pathlib import Path

import ndbridge as nb

kept = []
order = []


def pid():
    return os.getpid()


def variable(name):
    return os.environ.get(name, "")


def note(item):
    order.append(item)
    return len(order)


def hold(gate):
    Path(f"{gate}.{os.getpid()}").touch()
    while not os.path.exists(gate):
        time.sleep(0.002)
    return os.getpid()


async def hold_later(gate):
    while not os.path.exists(gate):
        await asyncio.sleep(0.005)
    return os.getpid()


def grow(mib):
    kept.append(b"x" * (mib << 20))
    return os.getpid()


def fill(x):
    x[...] = 1
    kept.append(x)
    return os.getpid()


def new_shared(value):
    result = nb.empty(1000, "f4", shared=True)
    result[:] = value
    return result


def affine(x):
    return x + 1


async def affine_later(x):
    await asyncio.sleep(0.001)
    return x + 1


def outstay():
    threading.Thread(target=threading.Event().wait, daemon=False).start()
    return os.getpid()
