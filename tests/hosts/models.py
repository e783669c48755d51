"""What the scenarios for objects, limits and coroutines call."""

import asyncio
import contextvars
import gc
import threading
import time
import weakref

events = []
gate = threading.Semaphore(0)
local = threading.local()


class Model:
    alive = weakref.WeakSet()  # noqa: RUF012

    def __init__(self, name, *, gain=1):
        self.name, self.gain, self.total = name, gain, 0
        self.alive.add(self)

    def scale(self, array, *, offset=0):
        return array * self.gain + offset

    def add(self, number):
        self.total += number
        return self.total

    def count(self, stop, fail=False):
        try:
            yield from range(stop)
            if fail:
                raise Refused("no more", 7)
        finally:
            events.append("closed")


class Refused(LookupError):
    def __init__(self, message, code):
        super().__init__(message)
        self.code = code


def refuse(*arguments):
    try:
        try:
            return arguments[0].no_such_attribute
        except AttributeError as error:
            raise ExceptionGroup("several", [error]) from None
    except ExceptionGroup as group:
        raise Refused("refused", 42) from group


def catches_its_own_exception():
    import host

    raised = Refused("mine", 1)

    def fail():
        raise raised

    try:
        host.apply(fail)
    except Refused as error:
        frames, link = [], error.__traceback__
        while link is not None:
            frames.append(link.tb_frame.f_code.co_name)
            link = link.tb_next
        return error is raised and "fail" in frames


def spin():
    try:
        while True:
            try:
                sum(range(100))
            except Exception:
                events.append("swallowed")
    finally:
        events.append("cleaned up")


def spin_after_swallowing():
    try:
        spin()
    except BaseException:
        events.append("caught")
    spin()


def spin_for(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
    return True


def spin_in_the_host():
    import host

    while True:
        try:
            host.apply(spin)
        except Exception:
            events.append("swallowed")


def call_for_ever(function):
    while True:
        function()


def wait_then_call(function):
    try:
        gate.acquire()
        function()
    finally:
        events.append("left behind")


def own_state(value=None):
    if value is not None:
        local.value = value
    return getattr(local, "value", 0)


def endless():
    yield 1
    spin()


async def double(array, delay=0):
    await asyncio.sleep(delay)
    return array * 2


async def loop_id():
    return id(asyncio.get_running_loop())


barrier = asyncio.Barrier(50)


async def meet(number):
    await barrier.wait()
    return number


async def ticks(count):
    try:
        for tick in range(count):
            await asyncio.sleep(0)
            yield tick
    finally:
        await asyncio.sleep(0)
        events.append("ticks closed")


async def sleep_for_ever():
    try:
        events.append("asleep")
        await asyncio.sleep(1000)
    finally:
        await asyncio.sleep(0)
        events.append("woken")


async def sleep_and_say_at_exit():
    import host

    try:
        await sleep_for_ever()
    finally:
        host.at_exit()


async def block_the_loop():
    spin()


async def raise_later(kind):
    await asyncio.sleep(0)
    raise kind("later")


async def wait_in_the_host():
    import host

    host.wait(loop_id())


request = contextvars.ContextVar("request", default="unset")


async def in_context():
    token = request.set("set")
    try:
        async with asyncio.timeout(0.05):
            yield request.get()
            yield request.get()
            await asyncio.sleep(1000)
    except TimeoutError:
        yield "timed out"
    finally:
        request.reset(token)


async def count_tasks():
    gc.collect()  # From Python 3.12, a finished generator is in a cycle.
    return len(asyncio.all_tasks())


async def hold_the_loop(lock):
    events.append("holding")
    lock.acquire()
