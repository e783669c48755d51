"""Endless work that takes locks in the usual ways, for deadlines to land in."""

import contextlib
import importlib
import io
import logging
import queue
import sys
import threading

locks = [threading.Lock() for _ in range(4)]
condition = threading.Condition()
log = logging.Logger("locking")
log.addHandler(logging.StreamHandler(io.StringIO()))
numbers = queue.Queue()


def with_a_lock():
    while True:
        with locks[0]:
            for _ in range(3):
                pass


def try_and_finally():
    while True:
        locks[0].acquire()
        try:
            sum(number for number in range(3))
        finally:
            locks[0].release()


def a_test_that_acquires():
    while locks[0].acquire():
        try:
            len(locks)
        finally:
            locks[0].release()


def acquire_inside_try():
    while True:
        try:
            locks[0].acquire()
        finally:
            locks[0].release()


def a_loop_in_finally():
    while True:
        locks[1].acquire(), locks[2].acquire()
        try:
            len(locks)
        finally:
            for lock in locks[1:3]:
                lock.release()


def after_an_except():
    while True:
        try:
            locks[0].acquire()
            raise KeyError
        except KeyError:
            len(locks)
        try:
            len(locks)
        finally:
            locks[0].release()


class Both:
    def __enter__(self):
        for lock in locks[1:3]:
            lock.acquire()

    def __exit__(self, *error):
        for lock in locks[1:3]:
            lock.release()


@contextlib.contextmanager
def third():
    locks[3].acquire()
    try:
        yield
    finally:
        locks[3].release()


def context_managers():
    while True:
        with Both(), third(), condition:
            condition.notify_all()


def recursion(depth=200):
    if depth:
        with condition:
            recursion(depth - 1)
            recursion(depth - 1)


class Finalized:
    def __init__(self):
        locks[0].acquire()

    def __del__(self):
        for _ in range(3):
            pass
        locks[0].release()


def finalizers():
    while True:
        Finalized()


def catches_everything():
    while not numbers.full():
        try:
            len(locks)
        except BaseException:
            len(locks)


def a_queue():
    while True:
        numbers.put(1)
        numbers.get()
        numbers.task_done()


def logs():
    while True:
        log.warning("busy")
        log.handlers[0].stream.seek(0)


def imports():
    while True:
        for name in ("colorsys", "imported_often"):
            sys.modules.pop(name, None)
            importlib.import_module(name)


WORK = [
    *(with_a_lock, try_and_finally, a_test_that_acquires, acquire_inside_try),
    *(a_loop_in_finally, after_an_except, context_managers, recursion),
    *(finalizers, catches_everything, a_queue, logs, imports),
]


def all_is_free():
    """For a thread that has done none of the work. It hangs on an import's lock."""
    for lock in (*locks, condition, log.handlers[0].lock, numbers.mutex):
        if not lock.acquire(blocking=False):
            return False
        lock.release()
    importlib.reload(importlib.import_module("colorsys"))
    return (
        importlib.import_module("imported_often").DONE and not numbers.unfinished_tasks
    )
