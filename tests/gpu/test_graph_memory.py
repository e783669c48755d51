"""What ndbridge allocates or reads in a capture lasts as long as the graph."""

import time
import weakref

import cuda_driver as cu
import gpu_operator
import ndbridge as nb
import numpy as np
import pytest
from producers import VALUES, Buffer, Table, freed

GPU = "cuda:0"


@pytest.mark.parametrize("rule", ["current", "named"])
def test_a_graph_whose_result_outlives_the_capture_launches_again(rule):
    source = Table()
    stream = source.stream
    with cu.capture(stream) as graph:
        result = nb.as_tensor(
            source, copy=True, stream=stream if rule == "named" else rule
        )
    for values in (VALUES, VALUES[::-1], VALUES):
        stream.write(source.address, values)
        graph()
        assert result.numpy().tolist() == values
    graph.destroy()
    time.sleep(0.02)
    others = [nb.as_tensor(np.zeros(4, "f4"), device=GPU) for _ in range(20)]
    assert result.data_ptr not in [other.data_ptr for other in others]
    assert result.numpy().tolist() == VALUES


def addresses(stream, count):
    held = [gpu_operator.allocate(stream.handle) for _ in range(count)]
    return [tensor.data_ptr for tensor in held]


@pytest.mark.parametrize("outlives", [False, True])
def test_a_graphs_memory_is_used_again_only_after_the_graph(stream, outlives):
    with cu.capture(stream) as graph:
        tensor = gpu_operator.allocate(stream.handle)
        address = tensor.data_ptr
        stream.write(address, VALUES)
        if not outlives:
            del tensor
    tensor = None
    nb.drain()
    other = cu.Stream()
    with cu.Gate(stream):
        graph()
        graph()
        graph.destroy()
        time.sleep(0.02)
        assert address not in addresses(other, 1)
    stream.synchronize()
    deadline = time.monotonic() + 10
    # These are all held, or the pool would hand them out again before the graph's.
    held = [gpu_operator.allocate(stream.handle)]
    while held[-1].data_ptr != address:
        assert time.monotonic() < deadline
        time.sleep(0.001)
        held.append(gpu_operator.allocate(stream.handle))


def test_temporaries_share_memory_within_one_capture_and_stream(stream):
    other = cu.Stream()
    with cu.capture(stream) as first:
        [address] = {addresses(stream, 1)[0] for _ in range(5)}
        other.wait_for(stream)
        assert addresses(other, 1) != [address]
        stream.wait_for(other)
    with cu.capture(stream):
        assert addresses(stream, 1) != [address]
    first()


def test_one_graphs_result_is_dropped_in_the_capture_of_another(stream):
    with cu.capture(stream) as first:
        result = gpu_operator.allocate(stream.handle)
        address = result.data_ptr
        stream.write(address, VALUES)
    with cu.capture(stream) as second:
        del result
        later = gpu_operator.allocate(stream.handle)
        stream.write(later.data_ptr, [0] * 4)
    first()
    second()
    assert stream.read(address, 4)() == VALUES


def test_a_graph_keeps_the_pinned_source_of_its_upload(stream):
    source, out = cu.pinned(4), Buffer()
    source[:] = VALUES
    reference = weakref.ref(source)
    with cu.capture(stream) as graph:
        there = nb.as_tensor(source, device=GPU, stream=stream)
        cu.call("MemcpyAsync", out.address, there.data_ptr, 16, stream.handle)
        del source, there
    assert not freed(reference, 0.1)
    graph()
    assert stream.read(out.address, 4)() == VALUES
    graph.destroy()
    assert freed(reference, 10)
