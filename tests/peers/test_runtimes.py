"""The rules that the TensorFlow and ONNX Runtime adapters share."""

import weakref

import ndbridge as nb
import numpy as np
import probe_onnxruntime
import probe_tensorflow
import pytest
from hypothesis import given
from support import address, assert_same, layouts


@pytest.fixture(
    scope="module", params=[probe_tensorflow, probe_onnxruntime], ids=["tf", "ort"]
)
def runtime(request):
    return request.param


def aligned():
    array = nb.empty((4, 8), "float32")
    array.flat = range(32)
    return array


def test_memory_is_shared_and_any_thread_drops_it(runtime):
    with nb.aligned_allocations():
        array = np.ones(8)
    alive, where, copies = weakref.ref(array), address(array), nb.stats().copies
    assert runtime.give(array, copy=False).take(copy=False).data_ptr == where
    held = runtime.give(array, copy=False)
    assert (held.address, nb.stats().copies) == (where, copies)
    del array
    nb.drain()
    assert alive() is not None
    held.drop_on_worker()
    nb.drain()
    assert alive() is None


@pytest.mark.parametrize("dtype", ["int8", "qint8"])
def test_a_scale_is_refused(runtime, dtype):
    scaled = nb.quantize([10.0, 20.0], 0.5, dtype=dtype)
    with pytest.raises(TypeError, match=r"dequantize.*stored\(\)"):
        runtime.give(scaled)
    assert runtime.give(scaled.stored()).take().numpy().tolist() == [20, 40]


@given(layouts(nb.dtype("int32")))
def test_every_layout_gives_the_same_values(runtime, array):
    assert_same(runtime.give(array).take().numpy(), array)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 64])
def test_edge_shapes(runtime, shape):
    array = nb.empty(shape, "int16")
    array[...] = 5
    assert_same(runtime.give(array, copy=False).take(copy=False).numpy(), array)
    strings = np.full(shape, b"x", object)
    back = runtime.give(strings).take().numpy()
    assert (back.shape, back.tolist()) == (shape, strings.tolist())


@pytest.mark.parametrize("reason", ["order", "readonly"])
def test_a_copy_is_counted_or_refused(runtime, reason):
    array = aligned().T if reason == "order" else aligned()
    array.flags.writeable = reason == "order"
    with pytest.raises(nb.CopyRequiredError) as caught:
        runtime.give(array, copy=False)
    assert caught.value.reason == reason
    before = nb.stats()
    held = runtime.give(array)
    assert nb.stats().copies == before.copies + 1
    assert nb.stats().bytes_copied == before.bytes_copied + array.nbytes
    assert held.address != address(array)
    assert_same(held.take().numpy(), array)


def test_read_only_memory_is_shared_on_a_promise(runtime):
    array = aligned()
    array.flags.writeable = False
    held = runtime.give(array, False, share_read_only=True)
    assert held.address == address(array)
    assert not held.take().numpy().flags.writeable


def test_a_copy_on_request(runtime):
    array = aligned()
    results = [runtime.give(array, copy=True).take(), runtime.give(array).take(True)]
    array[:] = -1
    for result in results:
        assert_same(result.numpy(), aligned())


def test_strings(runtime):
    array = np.array([[b"", b"a\0b\0"], [b"\xff" * 23, "é".encode() * 999]], object)
    for source in (array, array.T):
        assert runtime.give(source).take().numpy().tolist() == source.tolist()
    tensor = nb.as_tensor(array)
    copies = nb.stats().copies
    held = runtime.give(tensor)
    # One copy leaves the package for the module, and one enters the runtime.
    assert nb.stats().copies == copies + 2
    for cross in (lambda: runtime.give(tensor, False), lambda: held.take(False)):
        with pytest.raises(nb.CopyRequiredError) as caught:
            cross()
        assert caught.value.reason == "strings"


def test_a_pending_tensor_is_awaited(runtime):
    assert runtime.give_pending(False).take().numpy().tolist() == [7] * 4
    with pytest.raises(RuntimeError, match="the producer failed"):
        runtime.give_pending(True)


def test_refusals(runtime):
    with pytest.raises(BufferError, match="only host memory.*cuda:0"):
        runtime.give(runtime.on_device())
    with pytest.raises(ValueError, match="the Tensor is null"):
        runtime.give(None)
    with pytest.raises(TypeError, match="resource"):
        runtime.give(np.zeros(2, [("resource", "u1")]))
    held = runtime.give(aligned())
    held.take()
    with pytest.raises(ValueError, match="is null"):
        held.take()
