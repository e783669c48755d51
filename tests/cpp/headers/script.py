"""The script of the tests in this folder."""

import asyncio
import importlib
import inspect
import os
import sys

import numpy as np

kept = []


def echo(*values):
    return values


def show(*values):
    return repr(values)


def evaluate(expression):
    names = {"np": np, "inspect": inspect, "asyncio": asyncio}
    if "host" in sys.modules:
        names["host"] = sys.modules["host"]
    try:
        return repr(eval(expression, names))
    except Exception as error:
        return repr(error)


def filled(function):
    values = np.zeros((2, 3), order="F")
    getattr(importlib.import_module("host"), function)(values)
    return values.tolist()


def double(x):
    x *= 2
    return x[::-1]


def keep(*values):
    kept[:] = values


def fail():
    return {}["absent"]


def spin():
    while True:
        pass


def variable(name):
    return os.environ.get(name)


arrived = []


async def meet(count):
    """Returns only once `count` calls are in progress."""
    arrived.append(None)
    place = len(arrived)
    while len(arrived) < count:
        await asyncio.sleep(0.001)
    return place


class Counter:
    def __init__(self, start=0, *, step=1):
        self.value, self.step = start, step

    def __iter__(self):
        for _ in range(3):
            self.value += self.step
            yield self.value

    async def later(self):
        await asyncio.sleep(0)
        return self.value
