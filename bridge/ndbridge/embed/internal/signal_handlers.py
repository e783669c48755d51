"""Lets scripts call `signal.signal`, although they do not run on the main thread.

This file is compiled into the library.
"""

import functools
import os
import queue
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any

# How often the main thread runs the handlers of signals that have arrived.
SIGNAL_SECONDS = 0.02


def on_main_thread() -> bool:
    """In a forked child, that is the thread that forked."""
    return threading.get_ident() == threading.main_thread().ident


def replace(**functions: Callable[..., Any]) -> None:
    """In the module `signal`. They keep their names, so that they can be pickled."""
    for name, function in functions.items():
        setattr(signal, name, functools.wraps(getattr(signal, name))(function))


def explain_refusals() -> None:
    set_handler = signal.signal

    def refuse(signalnum: int, handler: Any) -> Any:
        if not on_main_thread():
            raise ValueError(
                "signal only works in main thread of the main interpreter, on which "
                "a host's calls do not run; the host can allow it with the option "
                "`signal_handlers`"
            )
        return set_handler(signalnum, handler)

    replace(signal=refuse)


def ignore_signal_handlers() -> None:
    real = SimpleNamespace(**vars(signal))
    pretended: dict[int, Any] = {}

    def pretend(signalnum: int, handler: Any) -> Any:
        previous = getsignal(signalnum)
        if on_main_thread():
            real.signal(signalnum, handler)
            pretended.pop(signalnum, None)
        else:
            pretended[signalnum] = handler
        return previous

    def getsignal(signalnum: int) -> Any:
        return pretended.get(signalnum, real.getsignal(signalnum))

    def wakeup_fd(*arguments: Any, **keywords: Any) -> Any:
        return real.set_wakeup_fd(*arguments, **keywords) if on_main_thread() else -1

    replace(signal=pretend, getsignal=getsignal, set_wakeup_fd=wakeup_fd)
    if not hasattr(real, "setitimer"):
        return

    def check_timer(which: int, seconds: float) -> None:
        number = {
            real.ITIMER_VIRTUAL: real.SIGVTALRM,
            real.ITIMER_PROF: real.SIGPROF,
        }.get(which, real.SIGALRM)
        if seconds and getsignal(number) != real.getsignal(number) == real.SIG_DFL:
            raise RuntimeError(
                "this timer would end the host, which ignores the script's handler; "
                "the host can install that with `SignalHandlers::kInstall`"
            )

    def alarm(seconds: int, /) -> Any:
        check_timer(real.ITIMER_REAL, seconds)
        return real.alarm(seconds)

    def setitimer(which: int, seconds: float, interval: float = 0.0, /) -> Any:
        check_timer(which, seconds)
        return real.setitimer(which, seconds, interval)

    replace(alarm=alarm, setitimer=setitimer)


class MainThread:
    """Installs handlers for the other threads, since only the main one may."""

    def __init__(
        self, save: Callable[[int], None], restore: Callable[[int], None]
    ) -> None:
        self.save, self.restore = save, restore  # For the host's own handlers.
        self.requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.open = True
        self.process = os.getpid()
        # What Python takes the host's handler for, of each signal that it has lost.
        self.taken: dict[int, Any] = {}
        self.set_handler = signal.signal
        replace(
            signal=self.forwarded(
                self.install, lambda signalnum, handler: signal.getsignal(signalnum)
            ),
            set_wakeup_fd=self.forwarded(signal.set_wakeup_fd, lambda *_, **__: -1),
        )

    def install(self, signalnum: int, handler: Any) -> Any:
        if signalnum not in self.taken:
            self.save(signalnum)
            self.taken[signalnum] = self.set_handler(signalnum, handler)
            return self.taken[signalnum]
        if handler != self.taken[signalnum]:
            return self.set_handler(signalnum, handler)
        # Python cannot put back a handler that is written in C.
        stand_in = signal.SIG_IGN if handler is None else handler
        previous = self.set_handler(signalnum, stand_in)
        self.restore(signalnum)
        del self.taken[signalnum]
        return previous

    def forwarded(
        self, function: Callable[..., Any], too_late: Callable[..., Any]
    ) -> Callable[..., Any]:
        """`too_late` answers instead once the host has its own handlers back."""

        def call(*arguments: Any, **keywords: Any) -> Any:
            result: Future[Any] = Future()

            def request() -> None:
                try:
                    result.set_result(function(*arguments, **keywords))
                except BaseException as error:
                    result.set_exception(error)

            if on_main_thread() or self.process != os.getpid():
                return function(*arguments, **keywords)
            if self.offer(request):
                return result.result()
            return too_late(*arguments, **keywords)

        return call

    def offer(self, request: Callable[[], None]) -> bool:
        with self.lock:
            if self.open:
                self.requests.put(request)
            return self.open

    def serve(self, stopping: Callable[[], bool]) -> None:
        while self.open or not self.requests.empty():
            try:
                with self.lock:
                    self.open = not stopping()
                self.requests.get(timeout=SIGNAL_SECONDS)()
            except queue.Empty:
                continue
            except BaseException:  # A handler raised it, and has no caller.
                traceback.print_exc()
        for number, handler in self.taken.copy().items():
            self.install(number, handler)
