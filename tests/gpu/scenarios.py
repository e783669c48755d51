"""Each function needs a process of its own: `python scenarios.py NAME`."""

import os
import sys
import types
import warnings
import weakref

import ndbridge as nb
import numpy as np
import pytest
import systems
from dlpack_structs import contents

A = np.arange(4.0)
NEEDS_CUDA = (
    lambda: nb.as_tensor(A, device="cuda:0"),
    lambda: nb.empty(1, "f4", pinned=True),
    lambda: nb.aligned_allocations(pinned=True).__enter__(),
)


def all_fail(message, calls=NEEDS_CUDA):
    for call in calls:
        with pytest.raises(RuntimeError, match=message):
            call()
    assert nb.as_tensor(A, dtype="f4").numpy().tolist() == A.tolist()


def in_child(function):
    warnings.simplefilter("ignore", DeprecationWarning)
    if (child := os.fork()) == 0:
        function()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


def work_on_the_host_loads_no_driver():
    nb.as_tensor(A, dtype="f4", stream=5).__dlpack__()
    nb.drain()
    assert not systems.driver_is_loaded()


def anothers_tensor():
    """Nothing reads it, so it is only said to be on a GPU."""
    managed = contents(nb.as_tensor(A).__dlpack__(max_version=(1, 0)))
    managed.tensor.device[:] = 2, 0
    return nb.as_tensor(managed.capsule)


def no_driver():
    assert (
        nb.as_tensor(anothers_tensor().__dlpack__(stream=5), stream=5).device
        == "cuda:0"
    )
    all_fail(f"no NVIDIA driver is installed: {systems.DRIVER}")


def no_device():
    """ndbridge cannot use the driver, so it refuses what it would have to order."""
    all_fail("CUDA_ERROR_NO_DEVICE")
    tensor = anothers_tensor()
    assert nb.as_tensor(tensor.__dlpack__(stream=1)).data_ptr == tensor.data_ptr
    unordered = (
        lambda: tensor.__dlpack__(stream=5),
        lambda: nb.as_tensor(tensor, stream=5),
        lambda: nb.as_tensor(tensor.__dlpack__(), stream=5),
    )
    all_fail("cannot order the work of stream 0x5 .*CUDA_ERROR_NO_DEVICE", unordered)


def fork_after_our_use():
    held = [nb.as_tensor(A, device="cuda:0"), nb.empty(9, "f4", pinned=True)]
    with nb.aligned_allocations(pinned=True):
        held.append(np.ones(9))

    def child():
        tensor = held[0]
        all_fail("forked", [*NEEDS_CUDA, tensor.numpy, tensor.__dlpack__])
        del tensor
        held.clear()
        nb.drain()

    in_child(child)
    assert held[0].numpy().tolist() == A.tolist()


def fork_after_anothers_use():
    import cuda_driver  # noqa: F401 (it initializes CUDA)

    in_child(lambda: all_fail("forked"))


def fork_before_any_use():
    in_child(lambda: nb.as_tensor(A, device="cuda:0").numpy())


def context_error():
    import cuda_driver as cu

    ptx = b".version 7.0\n.target sm_50\n.address_size 64\n.entry fail() { trap; }\n"
    kernel = cu.get("ModuleGetFunction", cu.get("ModuleLoadData", ptx), b"fail")
    tensor = nb.as_tensor(A, device="cuda:0")
    tensor.wait()
    cu.call("LaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 1, None, None)
    all_fail("CUDA failed to .*CUDA_ERROR_", [tensor.numpy, NEEDS_CUDA[0]])
    del tensor
    nb.drain()
    assert nb.stats().live == 0


def a_peers_kernel_reads_our_memory():
    import ctypes as c

    import cuda_driver as cu

    ptx = b""".version 7.0\n.target sm_50\n.address_size 64
    .entry copy(.param .u64 target, .param .u64 source) {
      .reg .u64 a, b; .reg .u32 word;
      ld.param.u64 a, [target]; ld.param.u64 b, [source];
      ld.u32 word, [b]; st.u32 [a], word; ret;
    }
    """
    ours = nb.as_tensor(np.float32([7]), device="cuda:0")
    ours.wait()
    with cu.device(1):
        kernel = cu.get("ModuleGetFunction", cu.get("ModuleLoadData", ptx), b"copy")
        stream, theirs = cu.Stream(), cu.get("MemAlloc", 4)
        addresses = c.c_size_t(theirs), c.c_size_t(ours.data_ptr)
        parameters = (c.c_size_t * 2)(*map(c.addressof, addresses))
        cu.call("LaunchKernel", kernel, *[1] * 6, 0, stream.handle, parameters, None)
        assert stream.read(theirs, 1)() == [7]


def the_fence_is_put_off():
    import cuda_driver as cu
    import producers

    stream = producers.Table().stream
    reference = weakref.ref(producer := producers.DLPack())
    fenced = nb.as_tensor(producer)
    sys.modules["torch"] = types.SimpleNamespace(Tensor=producers.Table)
    with cu.capture(stream):
        del fenced, producer
    assert producers.freed(reference, 10)


def exit_with_work_in_flight():
    import cuda_driver as cu

    global kept
    stream = cu.Stream()
    cu.hold(stream, 0.05)
    source = nb.empty(1000, "f4", pinned=True)
    options = {"device": "cuda:0", "stream": stream, "non_blocking": True}
    tensors = [nb.as_tensor(source, **options) for _ in range(99)]
    kept = tensors[::2]


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("ok")
