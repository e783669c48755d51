"""Holding the memory of torch's caching allocators, on a GPU or on the double."""

import cuda_driver as cu
import ndbridge as nb
import pytest
import torch
from producers import VALUES
from test_torch_cuda import idle, on_gpu, pinned  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")


def settled():
    torch.cuda.synchronize()
    nb.drain()
    return torch.cuda.memory_allocated()


def swap(x):
    if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        pytest.skip("this torch cannot swap storages")
    x.untyped_storage()._swap_data_ptr_(torch.UntypedStorage(16, device="cuda"))


@pytest.mark.parametrize("stream", [None, "current"])
@pytest.mark.parametrize(
    "change",
    [lambda x: x.resize_(1 << 10), lambda x: x.untyped_storage().resize_(0), swap],
)
def test_the_old_memory_is_kept_until_the_last_hold_ends(change, stream):
    before, x = settled(), on_gpu(VALUES)
    first, second = nb.as_tensor(x, stream=stream), nb.as_tensor(x[1:], stream=stream)
    change(x)
    del first, x
    settled()
    litter = [on_gpu([9] * 4) for _ in range(4)]
    assert nb.to_numpy(second).tolist() == VALUES[1:]
    del second, litter
    assert settled() == before


def test_a_storage_owns_its_memory_again_after_a_hold():
    before, x = settled(), on_gpu(VALUES)
    nb.as_tensor(x)
    assert settled() > before
    assert torch._lazy_clone(x).tolist() == VALUES
    del x
    assert settled() == before


def test_memory_that_moved_to_another_storage_stays_there():
    if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        pytest.skip("this torch cannot swap storages")
    x, y = on_gpu(VALUES), on_gpu([9] * 4)
    allocated, tensor = settled(), nb.as_tensor(x)
    x.untyped_storage()._swap_data_ptr_(y.untyped_storage())
    del tensor
    assert (settled(), y.tolist()) == (allocated, VALUES)


def test_record_stream_works_during_a_hold():
    x, side = on_gpu(VALUES), torch.cuda.Stream()
    address, tensor = x.data_ptr(), nb.as_tensor(x, stream="current")
    with cu.Gate(cu.Stream(side.cuda_stream)):
        x.record_stream(side)
        del tensor, x
        assert torch.empty(4, device="cuda").data_ptr() != address


def test_pinned_memory_stays_pinned_and_valid():
    x = torch.empty(4, pin_memory=True).copy_(torch.tensor(VALUES))
    view = nb.to_numpy(x, copy=False)
    assert x.is_pinned()
    x.resize_(1 << 10)
    litter = [pinned([9] * 4) for _ in range(4)]
    assert (view.tolist(), x.is_pinned(), len(litter)) == (VALUES, True, 4)


def test_memory_of_a_graphs_pool_is_held():
    source, graph = on_gpu(VALUES), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x = torch.empty_like(source).copy_(source)
        tensor = nb.as_tensor(x, stream="current")
        x.untyped_storage().resize_(0)
        assert torch.empty_like(source).data_ptr() != tensor.data_ptr
    graph.replay()
    assert nb.to_numpy(tensor).tolist() == VALUES


def test_memory_that_is_sent_to_another_process_is_held():
    x = on_gpu(VALUES)
    tensor = nb.as_tensor(x)
    try:
        sent = x.untyped_storage()._share_cuda_()
    except RuntimeError:  # The double has no IPC, and the hold must survive that.
        pass
    else:
        torch.UntypedStorage._release_ipc_counter_cuda(*sent[4:6])
    x.untyped_storage().resize_(0)
    litter = [on_gpu([9] * 4) for _ in range(4)]
    assert (nb.to_numpy(tensor).tolist(), len(litter)) == (VALUES, 4)


def test_a_loop_of_round_trips_is_flat():
    x, before = on_gpu(VALUES), nb.stats().live
    for _ in range(100):
        x = torch.from_dlpack(nb.as_tensor(x))
    for _ in range(3):
        settled()
    assert nb.stats().live - before < 12
    assert x.tolist() == VALUES
