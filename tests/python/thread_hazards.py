"""Hazards of what a thread inherits from the one that starts it."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import blocking_probe as blocking
import ndbridge as nb
import numpy as np
import probe
import systems
from hazards import hazard, hold_for_the_reaper, main, needs, wait_for


def settings():
    return systems.thread_settings(threading.get_native_id())


def on_a_lowly_thread(function, first=lambda: None):
    def run():
        systems.lower_this_thread()
        function()

    with ThreadPoolExecutor(1) as pool:
        # Without a GIL, a new thread can inherit the objects of one that has ended.
        pool.submit(int).result()
        first()
        pool.submit(run).result()


def give_up_privileges():
    """Only a privileged thread can raise its own priority again."""
    nb.to_numpy(np.ones(3))  # All imports come first.
    if not systems.WINDOWS and os.getuid() == 0:
        os.setuid(65534)


@hazard
@needs("thread settings")
def the_first_drop_comes_from_a_lowly_thread():
    seen = []
    on_a_lowly_thread(
        probe.drop_on_worker,
        first=lambda: hold_for_the_reaper(lambda: seen.append(settings())),
    )
    wait_for(lambda: seen)
    assert seen == [settings()]


@hazard
@needs("thread settings")
def no_thread_that_a_lowly_one_starts_stays_lowly():
    # Just enough for two threads, since a busy machine hardly runs a lowly one.
    values, out = np.ones(1 << 19), np.ones(1 << 19, "f4")

    def start_threads():
        blocking.drop(0)
        nb.copy_into(out, values)

    def all_are_normal():
        try:
            return all(
                systems.thread_settings(thread) == settings()
                for thread in systems.threads()
            )
        except ProcessLookupError:
            return False

    give_up_privileges()
    nb.set_num_threads(2)
    on_a_lowly_thread(start_threads)
    wait_for(all_are_normal)
    assert blocking.destroyed() == 1


def terminate_a_subprocess():
    process = subprocess.Popen(systems.SLEEPER)
    process.terminate()
    return process.wait()


@hazard
@needs("signal masks")
def a_subprocess_of_a_release_can_be_terminated():
    codes = []
    hold_for_the_reaper(lambda: codes.append(terminate_a_subprocess()))
    probe.drop_on_worker()
    blocking.drop(0, -1, lambda: codes.append(terminate_a_subprocess()))
    wait_for(lambda: len(codes) == 2)
    assert codes == [-signal.SIGTERM] * 2


@hazard
@needs("signal masks")
def a_release_takes_no_signal_that_the_host_waits_for():
    # A host blocks such a signal before it starts any thread.
    if not signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]):
        os.execv(sys.executable, sys.orig_argv)
    masks = []
    hold_for_the_reaper(
        lambda: masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    )
    probe.drop_on_worker()
    wait_for(lambda: masks)
    assert masks == [{signal.SIGUSR1}]


@hazard
@needs("thread list")
def omp_num_threads_limits_a_copy():
    os.environ["OMP_NUM_THREADS"] = "1"
    nb.to_numpy(np.ones(1 << 22), dtype="float32")
    assert not systems.count_threads_named("ndbridge-copy")
    nb.set_num_threads(2)
    nb.to_numpy(np.ones(1 << 22), dtype="float32")
    assert systems.count_threads_named("ndbridge-copy")


if __name__ == "__main__":
    main()
