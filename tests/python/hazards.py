"""Programs that hang or crash with a naive bridge. Run one by its name.

Each prints "ok" when it has passed; the exit must then be clean too.
"""

import atexit
import multiprocessing
import os
import sys
import threading
import time
import weakref

import numpy as np
import probe

HAZARDS = {}


def hazard(function):
    HAZARDS[function.__name__] = function
    return function


def needs(*features):
    """Names what a hazard needs of the system; see systems.LACKING."""

    def mark(function):
        function.needs = features
        return function

    return mark


def command(name):
    """Python's arguments for running a hazard, whichever file defines it."""
    return sys.modules[HAZARDS[name].__module__].__file__, name


def main():
    HAZARDS[sys.argv[1]]()
    print("ok")


def hold(finalizer=None):
    """Leaves the last reference to a new array with C++."""
    array = np.ones(3)
    reference = weakref.ref(array, finalizer and (lambda _: finalizer()))
    hold.references.append(reference)
    probe.hold(array)
    return reference


hold.references = []


def wait_for(condition):
    while not condition():
        time.sleep(0.001)


def drop_and_wait():
    array = hold()
    probe.drop_on_worker()
    wait_for(lambda: array() is None)


def hold_for_the_reaper(finalizer):
    """Without a GIL, an object goes back to its thread, unless that has ended."""
    thread = threading.Thread(target=hold, args=[finalizer])
    thread.start()
    thread.join()
    time.sleep(0.01)


def get_the_reaper_stuck(finalizer):
    """Returns once `finalizer` is running on the reaper."""
    entered = []
    hold_for_the_reaper(lambda: (entered.append(True), finalizer()))
    probe.drop_on_worker()
    wait_for(lambda: entered)


def in_a_child(function):
    child = os.fork()
    if child == 0:
        function()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@hazard
def worker_drops_while_the_gils_holder_waits():
    drop_and_wait()
    time.sleep(0.3)  # Now the reaper is asleep.
    drop_and_wait()


def stop_tracemalloc_while_the_reaper_first_asks_for_the_gil():
    import tracemalloc

    array = hold()
    sys.setswitchinterval(10)
    tracemalloc.start()
    probe.drop_on_worker()
    until = time.monotonic() + 0.1
    while time.monotonic() < until:
        pass
    tracemalloc.stop()
    wait_for(lambda: array() is None)


@hazard
def tracemalloc_stops_beside_a_new_thread():
    stop_tracemalloc_while_the_reaper_first_asks_for_the_gil()


@hazard
@needs("fork")
def tracemalloc_stops_beside_a_new_thread_after_each_fork():
    for _ in range(3):
        in_a_child(stop_tracemalloc_while_the_reaper_first_asks_for_the_gil)
        stop_tracemalloc_while_the_reaper_first_asks_for_the_gil()


@hazard
def the_reaper_keeps_its_thread_state():
    local, seen = threading.local(), []

    def count():
        local.count = getattr(local, "count", 0) + 1
        seen.append(local.count)

    for _ in range(3):
        array = hold(count)
        probe.drop_on_worker()
        wait_for(lambda array=array: array() is None)
        time.sleep(0.01)
    # Without a GIL, the last decref is handed back to this thread.
    assert seen == [1, 2, 3]


@hazard
def finalizer_takes_the_lock_that_the_dropper_holds():
    array = hold(probe.take_lock)
    probe.drop_under_lock()
    wait_for(lambda: array() is None)


@hazard
def runtime_destructor_waits_for_a_worker_that_needs_the_gil():
    import ndbridge as nb

    assert probe.blocking_array() == 1
    assert probe.drop_blocking_tensor()
    wait_for(lambda: nb.stats().live == 0)


@hazard
def long_chain_of_owners():
    import ndbridge as nb

    array = np.ones(3)
    first = weakref.ref(array)
    # NumPy 2.0 cannot export again what it took through DLPack.
    repeats = np.from_dlpack(array).flags.writeable
    link = np.from_dlpack if repeats else np.lib.stride_tricks.as_strided
    for _ in range(200_000):
        array = nb.as_tensor(link(array)).numpy()
    del array
    assert first() is None


@hazard
def statics_outlive_python():
    probe.hold_in_static(np.ones(3))


@hazard
def exit_during_a_storm():
    for _ in range(3000):
        hold(lambda: time.sleep(0))
    probe.start_storm()
    time.sleep(0.005)


@hazard
def exit_runs_what_is_pending():
    hold(lambda: print("ok"))
    sys.setswitchinterval(100)
    probe.drop_on_worker()
    sys.exit()


@hazard
def first_use_inside_an_exit_handler():
    def late():
        hold(lambda: (time.sleep(0.05), print("ok")))
        probe.drop_on_worker()

    atexit.register(late)
    sys.exit()


class SlowToFinalize:
    """Lets daemon threads ask for the GIL after finalization has begun."""

    # By then `sleep` no longer works on Windows, nor a lock on Python 3.15.
    def __del__(self, new_lock=threading.Lock, sleep=time.sleep, refused=RuntimeError):
        with (lock := new_lock()):
            try:
                lock.acquire(timeout=0.2)
            except refused:
                sleep(0.2)


@hazard
def daemon_thread_inside_a_destructor_at_exit():
    class Busy:
        def __del__(self, sleep=time.sleep):
            entered.set()
            while True:
                sleep(0.001)

    entered = threading.Event()
    threading.Thread(target=probe.call_and_drop, args=[Busy], daemon=True).start()
    entered.wait()
    sys.modules["slow"] = SlowToFinalize()


@hazard
def stuck_finalizer_at_exit():
    get_the_reaper_stuck(lambda: time.sleep(1000))
    hold_for_the_reaper(lambda: time.sleep(1000))
    probe.drop_on_worker()


@hazard
@needs("fork")
def fork_with_the_reaper_running():
    for _ in range(5):
        drop_and_wait()
        in_a_child(drop_and_wait)
    drop_and_wait()


@hazard
@needs("fork", "thread list")
def fork_leaves_no_thread_to_warn_of():
    threads = []
    os.register_at_fork(before=lambda: threads.append(os.listdir("/proc/self/task")))
    before = os.listdir("/proc/self/task")
    drop_and_wait()
    in_a_child(lambda: None)
    assert set(threads[0]) <= set(before)


@hazard
@needs("fork")
def fork_while_a_finalizer_wants_the_forkers_lock():
    import warnings

    warnings.simplefilter("ignore", DeprecationWarning)
    lock = threading.Lock()
    with lock:
        get_the_reaper_stuck(lock.acquire)
        in_a_child(drop_and_wait)
    drop_and_wait()


@hazard
@needs("fork")
def multiprocessing_child_keeps_its_reaper():
    def work():
        atexit._clear()  # As multiprocessing itself does from 3.13.
        drop_and_wait()

    drop_and_wait()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == 0


@hazard
def decref_before_the_first_call():
    array = np.ones(3)
    reference = weakref.ref(array)
    probe.decref_on_worker(array)
    del array
    probe.round_trip(np.ones(1))
    wait_for(lambda: reference() is None)


if __name__ == "__main__":
    main()
