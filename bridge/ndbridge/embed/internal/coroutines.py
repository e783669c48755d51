"""Runs a host's coroutines, all on one event loop with a thread of its own.

They share the loop so that a lock or a connection that one call makes still works
in the next. This file is compiled into the library.
"""

import asyncio
import atexit
import inspect
import os
import threading
import types
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

Step = Callable[[Callable[[Any], Any], Any], Any]
Job = Coroutine[Any, Any, None]
# Makes one step of a task, lets such a step be interrupted from then on, and tells
# whether that has been asked for.
Controls = tuple[Step, Callable[[], None], Callable[[], bool]]
# Gets a task's result and None, or None and its exception.
Report = Callable[[Any, BaseException | None], None]

POLL_SECONDS = 0.002
EXIT_SECONDS = 2.0


class LoopThread(threading.Thread):
    """A daemon that stands in for the host's threads, and starts others as they do."""

    serving = False

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        return not (self.serving and threading.current_thread() is self)


class Loop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.tasks: set[asyncio.Task[None]] = set()  # The loop holds them weakly.
        self.drivers: weakref.WeakKeyDictionary[Any, asyncio.Queue[Job | None]]
        self.drivers = weakref.WeakKeyDictionary()
        self.ending = False
        self.thread = LoopThread(
            target=self.serve, name="ndbridge-asyncio", daemon=True
        )
        self.thread.start()
        atexit.register(self.end)

    def serve(self) -> None:
        self.thread.serving = True
        asyncio.set_event_loop(self.loop)
        while not self.ending:
            # These two leave the loop, from whichever task raises them.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
        left = asyncio.all_tasks(self.loop)
        for task in left:
            task.cancel()
        self.loop.run_until_complete(asyncio.gather(*left, return_exceptions=True))
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()

    def end(self) -> None:
        def stop() -> None:
            self.ending = True
            self.loop.stop()

        if self.thread.is_alive():
            self.loop.call_soon_threadsafe(stop)
            self.thread.join(EXIT_SECONDS)

    def add(
        self,
        job: Job,
        iterator: object = None,
        give_up: Callable[[], None] | None = None,
    ) -> None:
        """Starts a task, or gives the job to the task of that iterator.

        It calls `give_up` if the task is cancelled before the job has begun.
        """
        with suppress(TypeError):  # None is among those without weak references.
            if iterator not in self.drivers:
                jobs: asyncio.Queue[Job | None] = asyncio.Queue()
                self.drivers[iterator] = jobs
                weakref.finalize(iterator, self.dismiss, jobs).atexit = False
                self.add(self.drive(jobs))
            return self.drivers[iterator].put_nowait(job)
        task = self.loop.create_task(job)
        self.tasks.add(task)
        task.add_done_callback(partial(self.remove, give_up))

    def remove(
        self, give_up: Callable[[], None] | None, task: asyncio.Task[None]
    ) -> None:
        self.tasks.discard(task)
        # A job that has begun catches its cancellation.
        if give_up and task.cancelled():
            give_up()

    async def drive(self, jobs: asyncio.Queue[Job | None]) -> None:
        """A generator counts on one task, for its context and its timeouts."""
        task = asyncio.current_task()
        assert task is not None
        cancelled = False
        while not self.ending:
            try:
                job = await jobs.get()
            except asyncio.CancelledError:
                cancelled = True
                continue
            if job is None:
                return
            if cancelled:  # That was meant for the generator.
                cancelled = False
                task.uncancel()
                task.cancel()
            await job

    def dismiss(self, jobs: asyncio.Queue[Job | None]) -> None:
        with suppress(RuntimeError):  # The loop has been closed.
            self.loop.call_soon_threadsafe(jobs.put_nowait, None)


lock = threading.Lock()
loops: dict[int, Loop] = {}  # By process, since a forked child has no thread.


def own_loop() -> Loop:
    with lock:
        if os.getpid() not in loops:
            loops[os.getpid()] = Loop()
        return loops[os.getpid()]


@types.coroutine
def in_steps(awaitable: Awaitable[Any], step: Step) -> Generator[Any, Any, Any]:
    async def whole() -> Any:
        return await awaitable

    coroutine = whole()
    resume: Callable[[Any], Any] = coroutine.send
    value = None
    while True:
        try:
            pending = step(resume, value)
        except StopIteration as done:
            return done.value
        try:
            resume, value = coroutine.send, (yield pending)
        except BaseException as error:
            resume, value = coroutine.throw, error


def discard(awaitable: object) -> None:
    if inspect.iscoroutine(awaitable):
        awaitable.close()


def settle(future: Future[Any], result: Any, error: BaseException | None) -> None:
    with suppress(InvalidStateError):  # The future was cancelled.
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)


def report_unbegun(awaitable: object, report: Report) -> None:
    discard(awaitable)
    report(None, asyncio.CancelledError("the coroutine had not begun"))


async def run(
    awaitable: Awaitable[Any], controls: Controls, future: Future[Any], report: Report
) -> None:
    step, interrupt, interrupted = controls
    if future.cancelled() or interrupted():
        return report_unbegun(awaitable, report)
    task = asyncio.current_task()
    assert task is not None

    def pass_on_cancellation(done: Future[Any]) -> None:
        if done.cancelled():
            interrupt()
            task.get_loop().call_soon_threadsafe(task.cancel)

    future.add_done_callback(pass_on_cancellation)
    try:
        result = await in_steps(awaitable, step)
    except BaseException as error:
        report(None, error)
    else:
        report(result, None)


def schedule(
    awaitable: Awaitable[Any],
    controls: Controls,
    iterator: object = None,
    report: Report | None = None,
) -> Future[Any]:
    """With `report`, the future serves only to cancel the task."""
    if not inspect.isawaitable(awaitable):
        raise TypeError(f"a {type(awaitable).__name__} cannot be awaited")
    loop = own_loop()
    future: Future[Any] = Future()
    report = report or partial(settle, future)
    job = run(awaitable, controls, future, report)
    give_up = partial(report_unbegun, awaitable, report)
    loop.loop.call_soon_threadsafe(loop.add, job, iterator, give_up)
    return future


def wait(
    awaitable: Awaitable[Any] | Future[Any],
    controls: Controls,
    reached_limit: Callable[[], bool] | None,
    iterator: object = None,
) -> Any:
    """The result, or None once the caller has reached a limit."""
    finished = isinstance(awaitable, Future) and awaitable.done()
    if own_loop().thread.ident == threading.get_ident() and not finished:
        discard(awaitable)
        raise RuntimeError(
            "a host function that a coroutine has called cannot wait for another "
            "coroutine; return that to Python, and await it there"
        )
    future = (
        awaitable
        if isinstance(awaitable, Future)
        else schedule(awaitable, controls, iterator)
    )
    done = threading.Lock()
    done.acquire()
    future.add_done_callback(lambda _: done.release())
    while not done.acquire(timeout=POLL_SECONDS if reached_limit else -1):
        if reached_limit and reached_limit():
            future.cancel()
            return None
    return future.result()


def wait_for_next(
    iterator: AsyncIterator[Any],
    controls: Controls,
    reached_limit: Callable[[], bool] | None,
) -> Any:
    """A tuple of the next item, which is empty at the end."""

    async def advance() -> tuple[Any, ...]:
        try:
            return (await anext(iterator),)
        except StopAsyncIteration:
            return ()

    return wait(advance(), controls, reached_limit, iterator)
