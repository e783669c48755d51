"""What a host's options change inside Python: its output, and its signal handlers.

This file is compiled into the library.
"""

import importlib
import io
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

# How often the main thread runs the handlers of signals that have arrived.
SIGNAL_SECONDS = 0.02


class CapturedFile(io.RawIOBase):
    """`deliver` returns whether the host took the bytes."""

    def __init__(self, number: int, deliver: Callable[[int, bytes], bool]) -> None:
        self.number = number
        self.deliver = deliver
        self.name = "<stdout>" if number == 1 else "<stderr>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.number

    def write(self, data: Any) -> int:
        data = memoryview(data).tobytes()
        if not data or self.deliver(self.number, data):
            return len(data)
        return os.write(self.number, data)


def capture_output(deliver: Callable[[int, bytes], bool]) -> None:
    for number, name in ((1, "stdout"), (2, "stderr")):
        file: Any = CapturedFile(number, deliver)
        stream = io.TextIOWrapper(
            file, "utf-8", "backslashreplace", newline="\n", write_through=True
        )
        # Python goes back to the second of these as it ends.
        vars(sys).update({name: stream, f"__{name}__": stream})


def on_main_thread() -> bool:
    """In a forked child, that is the thread that forked."""
    return threading.get_ident() == threading.main_thread().ident


def explain_refusals() -> None:
    native = importlib.import_module("_signal")
    set_handler = native.signal

    def signal(number: int, handler: Any, /) -> Any:
        if not on_main_thread():
            raise ValueError(
                "signal only works in main thread of the main interpreter, on which "
                "a host's calls do not run; the host can allow it with the option "
                "`signal_handlers`"
            )
        return set_handler(number, handler)

    vars(native).update(signal=signal)


def ignore_signal_handlers() -> None:
    native = importlib.import_module("_signal")
    set_handler, get_handler = native.signal, native.getsignal
    set_wakeup_fd = native.set_wakeup_fd
    pretended: dict[int, Any] = {}

    def signal(number: int, handler: Any, /) -> Any:
        previous = getsignal(number)
        if on_main_thread():
            set_handler(number, handler)
            pretended.pop(number, None)
        else:
            pretended[number] = handler
        return previous

    def getsignal(number: int, /) -> Any:
        return pretended[number] if number in pretended else get_handler(number)

    def wakeup_fd(*arguments: Any, **keywords: Any) -> Any:
        return set_wakeup_fd(*arguments, **keywords) if on_main_thread() else -1

    vars(native).update(signal=signal, getsignal=getsignal, set_wakeup_fd=wakeup_fd)
    public = vars(importlib.import_module("signal"))
    public["set_wakeup_fd"] = wakeup_fd
    if not hasattr(native, "setitimer"):
        return

    def check_timer(which: int, seconds: float) -> None:
        number = {
            native.ITIMER_REAL: native.SIGALRM,
            native.ITIMER_VIRTUAL: native.SIGVTALRM,
            native.ITIMER_PROF: native.SIGPROF,
        }.get(which, native.SIGALRM)
        if seconds and getsignal(number) != get_handler(number) == native.SIG_DFL:
            raise RuntimeError(
                "this timer would end the host, which ignores the script's handler; "
                "the host can install that with `SignalHandlers::kInstall`"
            )

    def alarm(seconds: int, /) -> Any:
        check_timer(native.ITIMER_REAL, seconds)
        return native.alarm(seconds)

    def setitimer(which: int, seconds: float, interval: float = 0.0, /) -> Any:
        check_timer(which, seconds)
        return native.setitimer(which, seconds, interval)

    public.update(alarm=alarm, setitimer=setitimer)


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
        native = importlib.import_module("_signal")
        self.set_handler, self.ignore = native.signal, native.SIG_IGN
        signal = self.forwarded(self.signal, lambda number, _: native.getsignal(number))
        wakeup_fd = self.forwarded(native.set_wakeup_fd, lambda *_, **__: -1)
        vars(native).update(signal=signal, set_wakeup_fd=wakeup_fd)
        importlib.import_module("signal").__dict__["set_wakeup_fd"] = wakeup_fd

    def signal(self, number: int, handler: Any, /) -> Any:
        if number not in self.taken:
            self.save(number)
            self.taken[number] = self.set_handler(number, handler)
            return self.taken[number]
        if handler != self.taken[number]:
            return self.set_handler(number, handler)
        # Python cannot put back a handler that is written in C.
        previous = self.set_handler(number, self.ignore if handler is None else handler)
        self.restore(number)
        del self.taken[number]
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
            self.signal(number, handler)
