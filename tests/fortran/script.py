"""What checks.f90 calls."""

import atexit
import gc
import os
import sys
import time

import numpy as np

kept = []


def describe(*arguments):
    return " ".join(
        f"{x.dtype}{x.tolist()}" if isinstance(x, np.ndarray) else repr(x)
        for x in arguments
    )


def evaluate(expression, x=None, y=None):
    return eval(expression, globals(), {"x": x, "y": y})


def execute(statement, x=None, y=None):
    exec(statement, globals(), {"x": x, "y": y})


def old_garbage(x):
    cycle = [x]
    cycle.append(cycle)
    gc.collect()


def spin(x):
    while True:
        time.sleep(0.001)


def read_at_exit(x):
    kept.append(x[1:])
    atexit.register(lambda: sys.stdout.write(f"at exit {kept[-1].sum()}\n"))


def crash():
    os._exit(3)
