"""A green context is a part of a GPU's primary context, with its own streams."""

import weakref

import cuda_driver as cu
import gpu_operator
import ndbridge as nb
import numpy as np
import pytest
from producers import VALUES, Table, freed

GPU = "cuda:0"
pytestmark = pytest.mark.skipif(
    cu.get("DriverGetVersion") < 12050, reason="needs a driver of CUDA 12.5"
)


@pytest.fixture
def green():
    return cu.Stream(cu.get("GreenCtxStreamCreate", cu.green_context(), 1, 0))


def test_its_stream_uploads_allocates_and_downloads(green):
    with cu.Gate(green):
        tensor = nb.as_tensor(np.float32(VALUES), device=GPU, stream=green)
        copy = nb.as_tensor(tensor, copy=True, stream=green)
        assert nb.empty(4, "f4", device=GPU, stream=green).device == GPU
    assert nb.as_tensor(copy, device="cpu", stream=green).numpy().tolist() == VALUES


def test_a_producer_waits_for_its_stream(green):
    producer = Table()
    with cu.Gate(green):
        gpu_operator.borrow(
            producer, green.handle, lambda at, _: green.write(at, VALUES)
        )
        values = producer.stream.read(producer.address, 4)
    assert values() == VALUES


def test_the_fence_covers_its_stream(green):
    reference = weakref.ref(producer := Table())
    with cu.Gate(green):
        nb.as_tensor(producer)
        del producer
        assert not freed(reference, 0.1)
    assert freed(reference, 10)


def test_while_it_is_current_the_default_stream_is_its_own():
    producer, default = Table(), cu.Stream(1)
    with cu.current(cu.get("CtxFromGreenCtx", cu.green_context())):
        with cu.Gate(producer.stream):
            producer.compute()
            tensor = nb.as_tensor(producer, copy=True)
            values = default.read(tensor.data_ptr, 4)
        assert values() == tensor.numpy().tolist() == VALUES
