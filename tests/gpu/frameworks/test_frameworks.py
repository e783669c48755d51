"""A slow producer on one stream feeds a consumer on another. Needs a real GPU."""

import os

import cuda_driver as cu
import gpu_probe
import ndbridge as nb
import numpy as np
import pytest

if cu.IS_DOUBLE:
    pytest.skip("the frameworks need a real GPU", allow_module_level=True)

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy
import jax
import torch

pytestmark = pytest.mark.filterwarnings("default")
COUNT = 1 << 20
EXPECTED = np.full(COUNT, 7, "f4")


@jax.jit
def jax_full(matrix, value):
    """Some tenths of a second of products with the identity."""
    result = jax.lax.fori_loop(0, 200, lambda _, m: m @ matrix, matrix)
    return jax.numpy.full(COUNT, value, "f4") * result[0, 0]


def from_torch(take):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        tensor = torch.zeros(COUNT, device="cuda").add_(0)
        stream.synchronize()
        cu.slow(cu.Stream(stream.cuda_stream))
        return take(tensor.add_(float(EXPECTED[0])))


def from_cupy(take):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.zeros(COUNT, "f4")
        array += 0
        stream.synchronize()
        cu.slow(cu.Stream(stream.ptr))
        array += float(EXPECTED[0])
        return take(array)


def from_cupy_interface(take):
    class Interface:
        def __init__(self, array):
            self.array = array
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    return from_cupy(lambda array: take(Interface(array)))


def from_jax(take):
    return take(jax_full(jax.numpy.eye(4096), EXPECTED[0]))


def from_upload(take):
    stream = cu.Stream()
    cu.slow(stream)
    return take(nb.as_tensor(EXPECTED, device="cuda:0", stream=stream))


def to_torch(tensor):
    with torch.cuda.stream(torch.cuda.Stream()):
        return (torch.from_dlpack(tensor) * 1).cpu().numpy()


def to_torch_from_cpp(tensor):
    with torch.cuda.stream(torch.cuda.Stream()):
        return (gpu_probe.relay(tensor, 2, torch.empty(0)) * 1).cpu().numpy()


def to_cupy(tensor, convert=cupy.from_dlpack):
    with cupy.cuda.Stream(non_blocking=True):
        return (convert(tensor) * 1).get()


def to_cupy_from_cpp(tensor):
    return to_cupy(tensor, lambda ours: gpu_probe.relay(ours, 2, cupy.empty(0)))


def to_cupy_interface(tensor):
    return to_cupy(tensor, cupy.asarray)


def to_jax(tensor):
    return np.asarray(jax.dlpack.from_dlpack(tensor) * 1)


@pytest.mark.parametrize(
    "consume",
    [
        to_torch,
        to_torch_from_cpp,
        to_cupy,
        to_cupy_from_cpp,
        to_cupy_interface,
        to_jax,
        nb.to_numpy,
    ],
)
@pytest.mark.parametrize(
    "produce", [from_torch, from_cupy, from_cupy_interface, from_jax, from_upload]
)
def test_hand_off(produce, consume, stream):
    for _ in range(2):  # The first round loads kernels, which synchronizes.
        EXPECTED[:] += 1  # Pools hand back the last round's memory.
        tensor = produce(lambda theirs: nb.as_tensor(theirs, stream=stream, copy=False))
        assert tensor.device == "cuda:0"
        assert (consume(tensor) == EXPECTED).all()


def test_addresses_are_shared():
    tensor = nb.as_tensor(EXPECTED, device="cuda:0")
    assert torch.from_dlpack(tensor).data_ptr() == tensor.data_ptr
    assert cupy.from_dlpack(tensor).data.ptr == tensor.data_ptr
    assert jax.dlpack.from_dlpack(tensor).unsafe_buffer_pointer() == tensor.data_ptr


def test_strided_bfloat16_comes_down():
    tensor = torch.randn(300, 400, device="cuda").bfloat16().T[::7, 5::3]
    assert (nb.to_numpy(tensor, dtype="f4") == tensor.float().cpu().numpy()).all()


def test_each_side_knows_the_others_pinned_memory():
    assert torch.from_numpy(nb.empty(9, "f4", pinned=True)).is_pinned()
    theirs = torch.ones(9).pin_memory()
    ours = nb.as_tensor(theirs, device="cuda_host", copy=False)
    assert ours.data_ptr == theirs.data_ptr()
