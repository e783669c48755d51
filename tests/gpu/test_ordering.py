"""Nothing is read early or freed early, and the host does not wait for streams."""

import ctypes as c
import time
import weakref

import cuda_driver as cu
import gpu_operator
import gpu_probe
import ndbridge as nb
import numpy as np
import pytest
from dlpack_structs import IS_COPIED, ExchangeApi, Versioned, contents
from producers import (
    VALUES,
    Buffer,
    CudaArray,
    DLPack,
    Evasive,
    OldDLPack,
    Table,
    freed,
)

GPU = "cuda:0"
PRODUCERS = [DLPack, OldDLPack, Evasive, CudaArray, Table]
A = np.float32(VALUES)


@pytest.fixture(autouse=True)
def fresh_values():
    """A real pool hands back the last test's memory, with its contents."""
    A[:] += 4
    VALUES[:] = A.tolist()


def upload(stream):
    return nb.as_tensor(A, device=GPU, stream=stream)


def export(tensor, **options):
    return contents(tensor.__dlpack__(max_version=(1, 3), **options))


def pinned_values():
    array = nb.empty(4, "f4", pinned=True)
    array[:] = VALUES
    return array


def test_an_upload_is_ordered_on_its_stream(stream):
    with cu.Gate(stream):
        tensor = upload(stream)
        values = stream.read(tensor.data_ptr, 4)
    assert values() == VALUES


def test_an_upload_does_not_wait_for_other_streams(stream):
    with cu.Gate(cu.Stream(1)):
        # Of a size that the pool does not have.
        tensor = nb.as_tensor(np.tile(A, 777), device=GPU, stream=stream)
        assert stream.read(tensor.data_ptr, 4)() == VALUES


@pytest.mark.parametrize("given", [None, 1, 2, "handle"])
def test_dlpack_makes_the_consumers_stream_wait(stream, given):
    consumer = cu.Stream(None if given == "handle" else given or 1)
    with cu.Gate(stream):
        managed = export(upload(stream), stream=given and consumer.handle)
        values = consumer.read(managed.tensor.data, 4)
    assert values() == VALUES


def test_dlpack_without_a_stream_makes_nothing_wait(stream):
    with cu.Gate(stream):
        tensor = upload(stream)
        assert export(tensor, stream=-1).tensor.data == tensor.data_ptr
        cu.Stream(1).synchronize()


@pytest.mark.parametrize("ordered", [True, False])
def test_dlpack_copies_for_the_consumer(stream, ordered):
    consumer = cu.Stream()
    cu.slow(stream)
    tensor = upload(stream)
    managed = export(tensor, stream=consumer.handle if ordered else -1, copy=True)
    assert managed.flags & IS_COPIED
    assert managed.tensor.data != tensor.data_ptr
    assert consumer.read(managed.tensor.data, 4)() == VALUES


def test_dlpack_moves_to_the_device_that_is_asked_for(stream):
    up = export(nb.as_tensor(A), dl_device=(2, 0), stream=stream.handle)
    assert stream.read(up.tensor.data, 4)() == VALUES
    down = export(upload(stream), dl_device=(1, 0))
    assert cu.at(down.tensor.data, 4).tolist() == VALUES


def test_the_array_interface_names_a_stream_that_waits(stream):
    with cu.Gate(stream):
        tensor = upload(stream)
        interface = tensor.__cuda_array_interface__
        values = cu.Stream(interface["stream"]).read(interface["data"][0], 4)
    assert values() == VALUES


def exchange_table():
    capsule = nb.Tensor.__dlpack_c_exchange_api__
    return contents(capsule, ExchangeApi, b"dlpack_exchange_api")


@pytest.mark.parametrize("rule", ["current", None])
def test_every_borrow_through_the_exchange_table_waits(stream, rule):
    tensor, lent = nb.as_tensor(A * 0, device=GPU, stream=rule), Versioned().tensor
    assert exchange_table().borrow(tensor, c.byref(lent)) == 0
    cu.Stream(1).synchronize()
    with cu.Gate(stream):
        gpu_operator.mark_written(
            tensor, stream.handle, lambda at, _: stream.write(at, VALUES)
        )
        assert exchange_table().borrow(tensor, c.byref(lent)) == 0
        values = cu.Stream(1).read(lent.data, 4)
    assert values() == VALUES


def test_the_exchange_table_names_a_stream_that_waits(stream):
    api = exchange_table()
    managed, work = c.POINTER(Versioned)(), c.c_void_p()
    with cu.Gate(stream):
        assert api.from_object(upload(stream), c.byref(managed)) == 0
        assert api.stream(2, 0, c.byref(work)) == 0
        values = cu.Stream(work.value or 1).read(managed[0].tensor.data, 4)
        managed[0].deleter(managed)
    assert values() == VALUES


@pytest.mark.parametrize("copy", [None, True])
def test_a_tensor_moves_to_another_stream(stream, copy):
    other = cu.Stream()
    with cu.Gate(stream):
        tensor = nb.as_tensor(upload(stream), stream=other, copy=copy)
        values = other.read(tensor.data_ptr, 4)
    assert values() == VALUES


def test_a_runtime_answers_on_the_frameworks_stream(stream):
    like, own = Table(), cu.Stream()
    with cu.Gate(stream):
        capsule = gpu_probe.relay(upload(stream), own.handle, like)
        values = like.stream.read(contents(capsule).tensor.data, 4)
    assert values() == VALUES
    nb.as_tensor(capsule)


@pytest.mark.parametrize("kind", PRODUCERS)
def test_an_import_follows_its_producer(stream, kind):
    producer, third = kind(), cu.Stream()
    with cu.Gate(producer.stream):
        producer.compute()
        tensor = nb.as_tensor(producer, stream=stream, copy=False)
        ours = stream.read(tensor.data_ptr, 4)
        theirs = third.read(export(tensor, stream=third.handle).tensor.data, 4)
    assert (tensor.device, tensor.data_ptr) == (GPU, producer.address)
    assert ours() == theirs() == VALUES


@pytest.mark.parametrize("kind", [DLPack, OldDLPack])
def test_the_producer_is_given_our_stream(stream, kind):
    producer = kind()
    for given, passed in ((None, 1), (0, 1), (2, 2), (stream, stream.handle)):
        nb.as_tensor(producer, stream=given)
        assert producer.given == passed


def test_an_address_and_a_stream_keep_all_their_bits():
    """Neither is ever used. C's `long` has 32 bits on Windows."""
    wide = 0x7654_3210_FF00
    tensor = gpu_operator.wrap(wide, 0)
    assert tensor.data_ptr == tensor.__cuda_array_interface__["data"][0] == wide

    class Refusing(DLPack):
        def __dlpack__(self, *, stream, **_):
            raise LookupError(hex(stream))

    with pytest.raises(LookupError, match=hex(wide)):
        nb.as_tensor(Refusing(), stream=wide)


@pytest.mark.parametrize("kind", [CudaArray, Table])
def test_the_producer_is_held_back_during_a_copy(stream, kind):
    producer = kind()
    with cu.Gate(stream):
        copy = nb.as_tensor(producer, stream=stream, copy=True)
        producer.compute()
    assert copy.numpy().tolist() == [0] * 4


@pytest.mark.parametrize("kind", PRODUCERS)
def test_a_download_waits_for_the_producer(kind):
    producer = kind()
    cu.slow(producer.stream)
    producer.compute()
    assert nb.to_numpy(producer).tolist() == VALUES


def test_a_download_waits_for_the_event(stream):
    cu.slow(stream)
    assert upload(stream).numpy().tolist() == VALUES


@pytest.mark.parametrize("device", ["cpu", "cuda_host"])
def test_a_download_waits_for_its_own_copy(stream, device):
    source = pinned_values()  # Pinned and kept: no reused buffer has these values.
    tensor = nb.as_tensor(source, device=GPU)
    cu.slow(stream)
    array = nb.as_tensor(tensor, device=device, stream=stream).numpy()
    assert array.tolist() == VALUES


def test_copy_into_a_gpu_is_complete(stream):
    source, tensor = pinned_values(), nb.as_tensor(A * 0, device=GPU)
    tensor.wait()
    cu.slow(cu.Stream(1))
    nb.copy_into(tensor, source)
    assert stream.read(tensor.data_ptr, 4)() == VALUES


@pytest.mark.parametrize("kind", [DLPack, CudaArray])
@pytest.mark.parametrize(
    "read",
    [
        lambda producer: nb.to_numpy(producer, copy=False),
        lambda producer: cu.at(nb.as_tensor(producer).data_ptr, 4),
    ],
    ids=["to_numpy", "as_tensor"],
)
def test_managed_memory_is_shared_once_it_is_defined(kind, read):
    producer = kind(managed=True)
    cu.slow(producer.stream)
    producer.compute()
    array = read(producer)
    assert (array.tolist(), array.ctypes.data) == (VALUES, producer.address)
    assert nb.as_tensor(producer, device=GPU, copy=False).device == "cuda_managed"


@pytest.mark.skipif(cu.DEVICES < 2, reason="needs two GPUs")
@pytest.mark.parametrize("kind", [DLPack, CudaArray])
@pytest.mark.parametrize("device", [None, "cuda:1"])
def test_managed_memory_is_held_for_the_gpu_that_uses_it(kind, device):
    producer = kind(managed=True)
    reference = weakref.ref(producer)
    with pytest.raises(ValueError, match="no device cuda:99"):
        nb.as_tensor(producer, device="cuda:99")
    with cu.device(1):
        second = cu.Stream()
    tensor = nb.as_tensor(producer, device=device, stream=second)
    assert not export(tensor, dl_device=(2, 0)).flags & IS_COPIED
    with cu.Gate(second):
        del producer, tensor
        assert not freed(reference, 0.1)
    assert freed(reference, 10)


@pytest.mark.skipif(cu.DEVICES < 2, reason="needs two GPUs")
def test_a_failed_hand_off_is_not_hidden_by_a_download():
    like_jax = {"__array_namespace__": None, "__array__": lambda *_, **__: A}
    with cu.device(1):
        second = cu.Stream()
    with pytest.raises(ValueError, match="primary context of cuda:0"):
        nb.as_tensor(type("Array", (DLPack,), like_jax)(), stream=second)


def test_staging_buffers_are_not_reused_early(stream):
    cu.slow(stream)
    source = np.zeros(4, "f4")
    tensors = []
    for _ in range(100):
        source += 1
        tensors.append(nb.as_tensor(source, device=GPU, stream=stream))
    assert [t.numpy()[0] for t in tensors] == list(range(1, 101))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("how", ["fence", "current", "dlpack"])
def test_a_pinned_source_may_be_written_after_an_upload(stream, how, packed):
    whole = nb.empty(16, "u1", pinned=True)
    whole[:] = 0x21
    source = nb.as_tensor(whole, device="cuda_host")
    source = source.piece(0, "uint4", (4, 8), packed=True) if packed else source
    expected = source.numpy().copy()
    cu.slow(stream if how == "fence" else cu.Stream(1))
    if how == "dlpack":
        tensor = nb.as_tensor(source.__dlpack__(max_version=(1, 3), dl_device=(2, 0)))
    else:
        tensor = nb.as_tensor(
            source, device=GPU, stream=stream if how == "fence" else how
        )
    whole[:] = 0
    assert tensor.numpy().tolist() == expected.tolist()


def test_wait_frees_a_pinned_source_for_reuse(stream):
    source = pinned_values()
    with cu.Gate(stream):
        tensor = nb.as_tensor(source, device=GPU, stream=stream, non_blocking=True)
    tensor.wait()
    source[:] = 0
    assert tensor.numpy().tolist() == VALUES


def test_a_pinned_source_lives_until_its_transfer_ends(stream):
    source = cu.pinned(4)
    source[:] = VALUES
    reference = weakref.ref(source)
    with cu.Gate(stream):
        tensor = nb.as_tensor(source, device=GPU, stream=stream, non_blocking=True)
        del source
        assert not freed(reference, 0.1)
    assert tensor.numpy().tolist() == VALUES
    assert freed(reference, 10)


@pytest.mark.parametrize("kind", PRODUCERS)
def test_memory_goes_back_to_its_producer_after_the_work(stream, kind):
    producer = kind()
    producer.compute()
    reference = weakref.ref(producer)
    tensor = nb.as_tensor(producer, stream=stream)
    with cu.Gate(stream):
        values = stream.read(tensor.data_ptr, 4)
        del producer, tensor
        assert not freed(reference, 0.1)
    assert values() == VALUES
    assert freed(reference, 10)


def test_a_runtime_keeps_an_import_until_its_work_is_done(stream):
    producer = DLPack()
    reference = weakref.ref(producer)
    with cu.Gate(stream):
        gpu_probe.use(producer, stream.handle)
        del producer
        assert not freed(reference, 0.1)
    assert freed(reference, 10)


@pytest.mark.parametrize("as_capsule", [False, True])
def test_a_runtimes_memory_outlives_its_consumers_work(stream, as_capsule):
    owner = Buffer()
    reference = weakref.ref(owner)
    cu.slow(owner.stream)
    owner.compute()
    consumer = stream.handle if as_capsule else 0
    result = gpu_probe.result(owner, owner.address, 4, owner.stream.handle, consumer)
    if not as_capsule:
        stream = cu.Stream(result.__cuda_array_interface__["stream"])
    assert stream.read(owner.address, 4)() == VALUES
    with cu.Gate(stream):
        del owner, result
        assert not freed(reference, 0.1)
    assert freed(reference, 10)


def test_our_memory_outlives_a_consumers_work_and_its_stream(stream):
    consumer = cu.Stream()
    managed = export(upload(stream), stream=consumer.handle)
    out = cu.pinned(4)
    with cu.Gate(consumer):
        cu.call(
            "MemcpyAsync", out.ctypes.data, managed.tensor.data, 16, consumer.handle
        )
        cu.call("StreamDestroy", consumer.handle)
        del managed
        for _ in range(3):  # These would get its memory.
            time.sleep(0.02)
            nb.as_tensor(A * 0, device=GPU, stream=stream).wait()
    cu.call("CtxSynchronize")
    assert out.tolist() == VALUES


def test_a_host_callback_may_drop_a_tensor(stream):
    before = nb.stats().live
    managed = export(upload(stream), stream=stream.handle)
    c.pythonapi.PyCapsule_SetName(c.py_object(managed.capsule), b"used")
    cu.call("LaunchHostFunc", stream.handle, managed.deleter, c.addressof(managed))
    stream.synchronize()
    nb.drain()
    assert nb.stats().live <= before
