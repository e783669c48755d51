"""Ways in which torch frees memory that a tensor uses. A fault here is a crash,
so test_torch_memory.py runs each scenario in a process of its own."""

import copy
import io
import itertools
import os
import pickle
import sys
import tempfile
import threading
import weakref
from multiprocessing.reduction import ForkingPickler

import kernel_probe
import ndbridge as nb
import numpy as np
import probe
import probe_twin
import pytest
import torch
import torch.multiprocessing

SIZE = 1 << 16  # Large enough to be unmapped when it is freed.


def ones():
    return torch.ones(SIZE)


def shared(strategy, tensor=None):
    torch.multiprocessing.set_sharing_strategy(strategy)
    return (ones() if tensor is None else tensor).share_memory_()


def from_file(folder):
    handle, path = tempfile.mkstemp(dir=folder)
    os.write(handle, ones().numpy().tobytes())
    os.close(handle)
    return torch.from_file(path, size=SIZE)


def loaded(folder):
    handle, path = tempfile.mkstemp(dir=folder)
    os.close(handle)
    torch.save([ones(), ones()], path)
    return torch.load(path, mmap=True)[1]


class OwnProtocol(torch.Tensor):
    def __dlpack__(self, **options):
        return super().__dlpack__(**options)


STRATEGIES = sorted(torch.multiprocessing.get_all_sharing_strategies())


def sources(folder):
    yield "plain", ones
    yield "view", lambda: torch.ones(2 * SIZE)[SIZE:]
    yield "parameter", lambda: torch.nn.Parameter(ones(), requires_grad=False)
    yield "subclass", lambda: ones().as_subclass(OwnProtocol)
    yield "lazy clone", lambda: torch._lazy_clone(ones())
    yield "numpy", lambda: torch.from_numpy(np.ones(SIZE, "f4"))
    yield "dlpack", lambda: torch.from_dlpack(np.ones(SIZE, "f4"))
    yield "file", lambda: from_file(folder)
    yield "loaded", lambda: loaded(folder)
    for strategy in STRATEGIES:
        yield strategy, lambda strategy=strategy: shared(strategy)


def changes(x):
    storage = x.untyped_storage()
    yield lambda: x.set_(torch.zeros(1))
    yield lambda: setattr(x, "data", torch.zeros(1))
    for strategy in STRATEGIES:
        yield lambda strategy=strategy: shared(strategy, x)
    if hasattr(storage, "_swap_data_ptr_"):
        yield lambda: storage._swap_data_ptr_(torch.UntypedStorage(storage.nbytes()))
    if storage.resizable():
        yield lambda: storage.resize_(0)
    # torch itself crashes when it grows a storage in shared memory.
    if storage.resizable() and not storage.is_shared():
        yield lambda: x.resize_(4 * SIZE)
        yield lambda: x.set_(storage, 0, (4 * SIZE,))
        yield lambda: torch.zeros(4 * SIZE, out=x.resize_(0))
        yield lambda: (torch._lazy_clone(x), x.zero_())


def mappings():
    """The number of torch's mappings of shared memory, on Linux."""
    if sys.platform != "linux":
        return 0
    with open("/proc/self/maps") as maps:
        return maps.read().count("/torch_")


def every_change():
    nb.drain()
    live, mapped = nb.stats().live, mappings()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, make in sources(folder):
            for index in range(len(list(changes(make())))):
                print(name, index, flush=True)
                x = make()
                was_shared = x.is_shared()
                view = nb.to_numpy(x, copy=False)
                assert view.ctypes.data == x.data_ptr()
                assert x.is_shared() == was_shared
                list(changes(x))[index]()
                del x
                litter = [torch.zeros(SIZE) for _ in range(3)]
                assert (view == 1).all()
                del view, litter
    nb.drain()
    assert (nb.stats().live, mappings()) == (live, mapped)


def the_last_hold_frees():
    array = np.ones(SIZE, "f4")
    x, memory = torch.from_numpy(array), weakref.ref(array)
    del array
    # Each module has its own copy of the library.
    first = nb.as_tensor(x)
    probe.hold(x)
    probe_twin.hold(x[1:])
    x.share_memory_()
    del first
    probe.drop_on_worker()
    nb.drain()
    assert memory() is not None
    probe_twin.drop_on_worker()
    nb.drain()
    assert memory() is None
    assert (x == 1).all()


def torch_stays_usable():
    for held in (True, False):
        x = torch.arange(4.0)
        view = nb.to_numpy(x) if held else nb.to_numpy(x).copy()
        saved = io.BytesIO()
        torch.save(x, saved)
        twins = [
            torch.load(io.BytesIO(saved.getvalue())),
            pickle.loads(pickle.dumps(x)),
            copy.deepcopy(x),
            torch._lazy_clone(x),
        ]
        x += 1
        assert all(twin.tolist() == [0, 1, 2, 3] for twin in twins)
        for _ in range(2):  # As FSDP does with a parameter.
            x.untyped_storage().resize_(0).resize_(16)
            assert nb.to_numpy(x.fill_(7), copy=False).tolist() == [7] * 4
        assert view.tolist() == [0, 1, 2, 3]


def shared_memory_stays_shared():
    for strategy in STRATEGIES:
        x = shared(strategy)
        view = nb.to_numpy(x)
        pickle.loads(ForkingPickler.dumps(x.share_memory_())).fill_(2)
        assert (x.is_shared(), x.data_ptr()) == (True, view.ctypes.data)
        assert (view == 2).all()
    with pytest.raises(RuntimeError, match="expects an int"):
        x.untyped_storage().resize_("none")
    assert x.is_shared()


def many_holds():
    tensors = [torch.full([64], float(i)) for i in range(2000)]
    views = [nb.to_numpy(x) for x in tensors]
    for x in tensors:
        x.resize_(128).fill_(-1)
    assert [view[0] for view in views] == list(range(2000))


def kept_results():
    class Plain(torch.Tensor):
        pass

    # Only these two types have been imported so far.
    makers = (lambda x: torch.nn.Parameter(x, False), lambda x: x.as_subclass(Plain))
    for make, name in itertools.product(makers, ["keep", "keep_and_return"]):
        for index in range(len(list(changes(ones())))):
            result = getattr(kernel_probe, name)(make(ones()))
            result = result if name == "keep" else result[0]
            if index < len(possible := list(changes(result))):
                possible[index]()
            del result, possible
            assert (kernel_probe.take_kept() == 1).all()


def resized_during_a_call():
    x = ones()

    class Resizing:
        def __array__(self, dtype=None, copy=None):
            x.untyped_storage().resize_(0)
            return np.ones(SIZE, "f4")

    assert (nb.to_numpy(kernel_probe.add(x, Resizing())) == 2).all()


def resized_by_threads():
    def grow(tensors):
        for x in tensors:
            x.resize_(2 * SIZE)

    for _ in range(20):
        tensors = [ones() for _ in range(20)]
        views = [nb.to_numpy(x) for x in tensors]
        thread = threading.Thread(target=grow, args=[tensors])
        thread.start()
        while views:
            assert views.pop().min() == 1
        thread.join()


class Wrapper:
    def __init__(self, tensor):
        self.tensor = tensor

    def __array__(self, dtype=None, copy=None):
        return self.tensor.numpy()


class Marked(np.ndarray):
    pass


def arrays_over_torch():
    forms = [
        torch.Tensor.numpy,
        Wrapper,
        lambda x: x.numpy()[1:][:-1],
        lambda x: x.numpy().view(Marked),
        lambda x: memoryview(x.numpy()),
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: torch.from_dlpack(x.numpy()),
        lambda x: x.as_subclass(OwnProtocol).numpy(),
    ]
    for form, take in itertools.product(forms, [nb.to_numpy, probe.round_trip]):
        x = ones()
        view = take(form(x))
        x.share_memory_()
        litter = [torch.zeros(SIZE) for _ in range(3)]
        assert (view == 1).all()
        del litter
    marked = ones().numpy().view(Marked)
    tensor, alive = nb.as_tensor(marked), weakref.ref(marked)
    del marked
    nb.drain()
    assert alive() is not None
    del tensor
    nb.drain()
    assert alive() is None


def known_layout():
    arrays_over_torch()
    kept_results()
    every_change()
    the_last_hold_frees()
    torch_stays_usable()
    shared_memory_stays_shared()
    many_holds()
    resized_during_a_call()
    resized_by_threads()


def unknown_layout():
    """A torch whose storages ndbridge does not recognize."""
    torch.UntypedStorage._cdata = 1
    for x in (ones(), ones().as_subclass(OwnProtocol)):
        tensor = nb.as_tensor(x)
        assert tensor.copy_reason is not None
        for options in ({"copy": False}, {"writable": True}):
            with pytest.raises(nb.CopyRequiredError, match="this version of torch"):
                nb.as_tensor(x, **options)
        with pytest.raises(nb.CopyRequiredError):
            nb.copy_into(x, tensor)
        x.untyped_storage().resize_(0)
        assert (tensor.numpy() == 1).all()
    result = kernel_probe.keep(ones())
    assert (result == 1).all()
    result.data = torch.zeros(1)
    assert (kernel_probe.take_kept() == 1).all()
    resized_during_a_call()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
