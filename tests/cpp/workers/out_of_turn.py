"""What the tests of coroutines, host functions and output call."""

import asyncio
import atexit
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ndbridge
import numpy as np

notes = []
gates = {}
blocker = threading.Event()


def seen():
    return " ".join(notes)


def plain(value):
    return value


async def echo(value):
    await asyncio.sleep(0)
    return value


async def fail(kind):
    if kind == "result":
        return object()
    raise {"key": KeyError, "exit": SystemExit}[kind]("no")


async def meet(value, count):
    """None of them ends before all have begun."""
    return await gates.setdefault("meet", asyncio.Barrier(count)).wait() * 0 + value


async def wait_at(name):
    notes.append(name)
    try:
        await gates.setdefault(name, asyncio.Event()).wait()
    finally:
        notes.append("left")


async def open_gate(name):
    gates.setdefault(name, asyncio.Event()).set()


async def add_at(name, array, shared):
    await wait_at(name)
    result = ndbridge.empty(array.shape, "float32", shared=shared)
    return np.add(array, 1, out=result)


async def fill_after_cancellation(out):
    try:
        await wait_at("never")
    finally:
        await wait_at("clean")
        out[:] = 1


async def clean_up_slowly(folder):
    try:
        Path(folder, "begun").touch()
        await asyncio.Event().wait()
    finally:
        while not Path(folder, "go").exists():
            await asyncio.sleep(0.001)
        Path(folder, "clean").touch()


def fill(out, value):
    out[:] = value


async def spin():
    notes.append("spinning")
    while True:
        pass


async def block():
    notes.append("blocked")
    blocker.wait()


def block_plainly():
    notes.append("blocked")
    blocker.wait()


def unblock():
    blocker.set()


def spin_plainly():
    notes.append("spinning")
    while True:
        pass


def keep_gil(flags):
    """Sets the first flag, and lets no other thread run until the second is set."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    flags[0] = 1
    while not flags[1]:
        pass
    sys.setswitchinterval(usual)


async def keep_gil_in_subtask(flags):
    async def subtask():
        keep_gil(flags)

    await asyncio.create_task(subtask())


async def cancel_other_tasks():
    await block()
    await asyncio.sleep(0)  # The calls that have come meanwhile get their tasks.
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()


def crash():
    os._exit(3)


def run(source, *values):
    """Gives the value of the last line, in which `host` is the host's module."""
    names = {**globals(), "host": __import__("host"), "values": values}
    *statements, last = source.split("\n")
    exec("\n".join(statements), names)
    return eval(last, names)


async def run_in_task(source, *values):
    return run(source, *values)


def run_on_thread(source, *values):
    with ThreadPoolExecutor() as threads:
        return threads.submit(run, source, *values).result()


def call_when_late(inside, go):
    Path(inside).touch()
    try:
        while True:
            pass
    finally:
        while not os.path.exists(go):
            time.sleep(0.001)
        note_call()


async def call_when_late_in_task(inside, go):
    try:
        Path(inside).touch()
        await asyncio.Event().wait()
    finally:
        while not os.path.exists(go):
            await asyncio.sleep(0.001)
        note_call()


def note_call():
    try:
        __import__("host").count()
    except BaseException:
        notes.append("refused")
    else:
        notes.append("called")


def shout(text):
    print(text, end="")
    sys.stderr.write("!")


async def shout_in_task(text):
    shout(text)


def shout_at_exit(text):
    atexit.register(shout, text)
