"""Each way to drain waits for all that any module dropped, wherever it is held."""

import sysconfig
import threading
import weakref

import cuda_driver as cu
import gpu_operator
import gpu_probe
import ndbridge as nb
import pytest
from producers import CudaArray

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def on_a_thread_without_the_gil():
    thread = threading.Thread(target=gpu_probe.drain_cuda)
    thread.start()
    thread.join()


@pytest.fixture(params=[nb.drain, gpu_probe.drain_cache, on_a_thread_without_the_gil])
def drain(request):
    return request.param


class SlowToRelease(CudaArray):
    """Its end leaves the GPU with work, and drops the tensor that it may hold."""

    inner = None

    def __del__(self):
        cu.slow(self.stream)


@pytest.mark.parametrize(
    "drop",
    [
        nb.as_tensor,
        lambda owner: gpu_probe.drop(owner, 0),
        lambda owner: gpu_probe.drop(owner, 12),
    ],
    ids=["package", "module", "nested"],
)
def test_the_owner_has_been_released(stream, drain, drop):
    reference = weakref.ref(owner := CudaArray())
    cu.slow(stream)
    drop(owner)
    del owner
    drain()
    assert reference() is None


def test_so_has_a_tensor_that_the_owner_held(drain):
    reference = weakref.ref(innermost := CudaArray())
    owner = SlowToRelease()
    owner.inner = nb.as_tensor(innermost)
    cu.slow(owner.stream)
    nb.as_tensor(owner)
    del owner, innermost
    drain()
    if drain is on_a_thread_without_the_gil and FREE_THREADED:
        drain()  # Only this thread could end the owner, which it has done by now.
    assert reference() is None


def test_so_has_what_waited_for_a_capture_that_has_ended(stream, drain):
    for _ in range(5):
        reference = weakref.ref(producer := CudaArray())
        tensor = gpu_operator.take(producer, stream.handle, lambda *_: None)
        with cu.capture(producer.stream):
            del producer, tensor
            drain()
            assert reference() is not None
        drain()
        assert reference() is None
