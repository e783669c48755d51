"""What the hosts in this folder call."""

import atexit
import gc
import importlib.util
import os
import sysconfig
import threading
import time
import warnings
import weakref

import numpy as np

kept = []
local = threading.local()
counters = weakref.WeakSet()


class Counter:
    value = 0


def reverse(array):
    return array[::-1]


def through_a_buffer(array):
    return np.asarray(memoryview(array))


def leave_in_garbage(array, old):
    gc.collect()
    cycle = [array]
    cycle.append(cycle)
    if old:
        gc.collect()  # Now it is in the oldest generation.


def full_collections():
    gc.disable()  # So that only the host collects.
    return gc.get_stats()[-1]["collections"]


def has_generations():
    return not sysconfig.get_config_var("Py_GIL_DISABLED")


def reductions():
    x = np.float32([1, 2])
    return x.argmax(), x.any(), x.mean(), 1


def count_in_this_thread():
    if not hasattr(local, "counter"):
        local.counter = Counter()
        local.array = np.from_dlpack(np.ones(1))  # Its deleter takes the GIL.
        counters.add(local.counter)
    local.counter.value += 1
    return local.counter.value


def thread_locals_alive():
    return len(counters)


def fail(argument):
    raise KeyError("failed")


def slow(seconds):
    import host

    host.entered()
    time.sleep(seconds)
    return np.ones(1)


class Noisy(np.ndarray):
    def __del__(self, abort=os.abort):
        abort()


def noisy():
    """An array that must never be released."""
    return np.ones(1).view(Noisy)


def use_the_host():
    import host

    assert importlib.util.find_spec("host").name == "host"
    array = np.arange(3)
    result = host.reverse(array)
    assert result.tolist() == [2, 1, 0]
    assert np.shares_memory(result, array)
    atexit.register(host.at_exit)
    threading.Timer(0.1, host.at_exit).start()


def start_a_stuck_thread():
    threading.Thread(target=time.sleep, args=[1000], name="stuck").start()


def wait_beside_tcl():
    """Returns False if this Python has no Tcl."""
    import host

    try:
        kept.append(importlib.import_module("tkinter").Tcl())
    except Exception:
        return False

    def wait():
        while not host.finished():
            time.sleep(0.01)

    atexit.register(host.ended)
    threading.Thread(target=wait).start()
    return True


def fork():
    import ndbridge as nb

    with warnings.catch_warnings(action="ignore"):  # Of the host's threads.
        child = os.fork()
    if child == 0:
        capsule = nb.as_tensor(array := np.ones(3)).__dlpack__(max_version=(1, 0))
        alive = weakref.ref(array)
        consumer = np.from_dlpack(nb.as_tensor(capsule))
        del array, consumer
        while alive() is not None:
            time.sleep(0.001)
        os._exit(0)
    return os.waitpid(child, 0)[1]


def from_torch(array):
    import torch

    result = torch.from_numpy(array) * 2
    return result, result.data_ptr()


def from_jax(array):
    import jax

    result = jax.numpy.asarray(array) * 2
    return result, result.unsafe_buffer_pointer()
