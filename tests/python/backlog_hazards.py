"""Hazards of destructors that block, of slow finalizers, and of `drain`."""

import contextlib
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import blocking_probe as blocking
import ndbridge as nb
import numpy as np
import probe
from hazards import (
    get_the_reaper_stuck,
    hazard,
    hold,
    hold_for_the_reaper,
    in_a_child,
    main,
    needs,
    wait_for,
)

NO_DESCRIPTOR = -1


def when_destroyed(callback):
    """Drops a tensor whose destructor waits while a worker calls `callback`."""
    blocking.drop(0, NO_DESCRIPTOR, callback)


@contextlib.contextmanager
def counting_bytes(expected):
    """A descriptor to which all processes together must write that many bytes."""
    reader, writer = os.pipe()
    yield writer
    os.close(writer)
    with open(reader, "rb") as written:
        assert len(written.read()) == expected


@hazard
def destructor_waits_for_a_worker_that_imports():
    may_finish = threading.Event()
    for _ in range(3):
        when_destroyed(lambda: (may_finish.wait(), nb.as_tensor(np.ones(3))))
    # This thread is a worker that they wait for, too.
    for _ in range(100):
        probe.round_trip(np.ones(3))
    may_finish.set()
    nb.drain()
    assert (blocking.destroyed(), blocking.destroyed_on_python_threads()) == (3, 0)


@hazard
def deleting_an_array_does_not_wait_for_its_destructor():
    may_finish = threading.Event()
    array = blocking.array(0, NO_DESCRIPTOR, may_finish.wait)
    view = np.from_dlpack(nb.as_tensor(array))
    del array, view
    may_finish.set()
    wait_for(blocking.destroyed)


@hazard
def destructors_run_while_the_gil_is_never_free():
    sys.setswitchinterval(1000)
    for _ in range(1000):
        blocking.drop(0)
    while blocking.destroyed() < 1000:
        pass


@hazard
def a_stuck_destructor_holds_up_no_finalizer():
    entered, may_finish = threading.Event(), threading.Event()
    when_destroyed(lambda: (entered.set(), may_finish.wait()))
    entered.wait()
    hold_for_the_reaper(may_finish.set)
    probe.drop_on_worker()
    wait_for(blocking.destroyed)


@hazard
def a_backlog_of_slow_destructors_gets_more_threads():
    def work():
        inside.append(True)
        time.sleep(0.002)
        most.append(len(inside))
        inside.pop()

    inside, most = [], []
    for _ in range(200):
        when_destroyed(work)
    nb.drain()
    assert len(most) == 200
    assert max(most) > 1


@hazard
def a_backlog_of_finalizers_that_give_up_the_gil_gets_more_threads():
    threads = set()

    def finalizer():
        threads.add(threading.get_native_id())
        mmap.mmap(-1, 4096).close()
        time.sleep(0.001)

    holder = threading.Thread(target=lambda: [hold(finalizer) for _ in range(200)])
    holder.start()
    holder.join()
    time.sleep(0.01)
    probe.drop_on_worker()
    while nb.stats().live:
        pass
    assert len(threads) > 1


@hazard
def an_import_takes_only_its_share_of_a_backlog():
    ran_on = []
    for _ in range(300):
        hold_for_the_reaper(
            lambda: (ran_on.append(threading.get_ident()), time.sleep(0.002))
        )
    sys.setswitchinterval(1000)
    probe.drop_on_worker()
    nb.as_tensor(np.ones(3))
    assert ran_on.count(threading.get_ident()) <= 1


@hazard
@needs("fork")
def a_child_leaves_destructors_to_its_parent():
    warnings.simplefilter("ignore", DeprecationWarning)
    may_finish = threading.Event()

    def child():
        probe.round_trip(np.ones(3))
        nb.drain()
        before = blocking.destroyed()
        blocking.drop(0)
        wait_for(lambda: blocking.destroyed() == before + 1)

    with counting_bytes(3) as descriptor:
        for _ in range(3):
            blocking.drop(0, descriptor, may_finish.wait)
        in_a_child(child)
        may_finish.set()
        nb.drain()


@hazard
@needs("fork")
def a_finalizer_runs_in_one_process():
    warnings.simplefilter("ignore", DeprecationWarning)
    may_finish = threading.Event()
    with counting_bytes(1) as descriptor:
        hold_for_the_reaper(may_finish.wait)
        hold_for_the_reaper(lambda: os.write(descriptor, b"x"))
        probe.drop_on_worker()
        in_a_child(lambda: (may_finish.set(), nb.drain()))
        may_finish.set()
        nb.drain()


@hazard
def drain_waits_for_what_other_threads_are_releasing():
    finished = []
    get_the_reaper_stuck(lambda: (time.sleep(0.1), finished.append(True)))
    blocking.drop(100_000)
    assert nb.drain() >= 1
    assert (finished, blocking.destroyed()) == ([True], 1)
    assert (nb.stats().live, nb.stats().pending) == (0, 0)


@hazard
def drain_follows_one_kind_of_release_into_the_other():
    hold_for_the_reaper(lambda: blocking.drop(50_000))
    when_destroyed(probe.drop_on_worker)
    wait_for(blocking.destroyed)
    nb.drain()
    assert blocking.destroyed() == 2


@hazard
def drain_inside_a_finalizer_returns_at_once():
    counts = []
    hold_for_the_reaper(lambda: counts.append(nb.drain()))
    probe.drop_on_worker()
    wait_for(lambda: counts)
    assert counts == [0]


@hazard
def drain_can_be_interrupted():
    may_finish = threading.Event()
    when_destroyed(may_finish.wait)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        nb.drain()
    assert blocking.destroyed() == 0
    may_finish.set()


def exits_normally(function):
    child = os.fork()
    if child == 0:
        function()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


@hazard
def exit_runs_every_destructor():
    script = """
import sys, blocking_probe as blocking
blocking.drop(50_000, 1)
sys.kept = blocking.array(50_000, 1)
blocking.hold_in_static(0, 1)"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"xxx"


@hazard
@needs("fork")
def a_childs_exit_runs_every_destructor():
    def leave_three():
        blocking.drop(50_000, descriptor)
        sys.kept = blocking.array(50_000, descriptor)
        blocking.hold_in_static(0, descriptor)

    with counting_bytes(3) as descriptor:
        exits_normally(leave_three)


@hazard
def stuck_destructor_at_exit():
    blocking.drop(1_000_000_000)
    sys.kept = blocking.array(1_000_000_000)


if __name__ == "__main__":
    main()
