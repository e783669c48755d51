"""A loop through a framework builds no chain of owners."""

import ctypes
import gc
import weakref

import ndbridge as nb
import numpy as np
import probe
import probe_twin
import pytest
from frameworks import jax, pa, tf, torch

SIZE = 1024


def through_torch(x):
    return torch.from_dlpack(nb.as_tensor(x))


def through_tensorflow(x):
    return tf.experimental.dlpack.from_dlpack(nb.as_tensor(x).__dlpack__())


def looked_at(x):
    assert nb.to_numpy(x)[0] == 1
    return through_torch(x)


def like(x):
    # Given `x` for torch, it would return `x` itself.
    return probe.like(type(x) if isinstance(x, torch.Tensor) else x, x)


def arrow_ones(size):
    return pa.array(np.ones(size))


LOOPS = {
    "torch": (torch.ones, through_torch),
    "torch, sliced": (torch.ones, lambda x: through_torch(x[1:])),
    "torch, looked at": (torch.ones, looked_at),
    "torch, like": (torch.ones, like),
    "torch, NumPy": (torch.ones, lambda x: torch.from_numpy(nb.to_numpy(x))),
    "torch, sliced here": (
        torch.ones,
        lambda x: torch.from_dlpack(nb.as_tensor(x)[1:]),
    ),
    "torch, as an array": (torch.ones, lambda x: through_torch(x.numpy())),
    "torch, arrays only": (
        torch.ones,
        lambda x: torch.from_numpy(nb.to_numpy(x.numpy())),
    ),
    "torch, legacy": (
        torch.ones,
        lambda x: torch.from_dlpack(nb.as_tensor(x).__dlpack__()),
    ),
    "torch, NumPy's DLPack": (torch.ones, lambda x: torch.from_dlpack(nb.to_numpy(x))),
    "torch, by name": (torch.ones, lambda x: nb.to_framework(x, "torch")),
    "torch, two modules": (torch.ones, lambda x: probe_twin.like(type(x), like(x))),
    "torch, module and package": (torch.ones, lambda x: through_torch(like(x))),
    "torch, module's array": (
        torch.ones,
        lambda x: torch.from_numpy(probe.round_trip(x)),
    ),
    "torch and JAX": (
        torch.ones,
        lambda x: nb.to_framework(nb.to_framework(x, "jax"), "torch"),
    ),
    "JAX": (jax.numpy.ones, lambda x: nb.to_framework(x, "jax")),
    "JAX, placed": (lambda size: jax.numpy.ones(size, device=jax.devices()[1]), like),
    "JAX, like": (jax.numpy.ones, like),
    "TensorFlow": (tf.ones, through_tensorflow),
    "TensorFlow, like": (tf.ones, like),
    "pyarrow": (arrow_ones, like),
    "pyarrow, matrix": (lambda size: pa.Tensor.from_numpy(np.ones((size, 2))), like),
    "pyarrow, by name": (arrow_ones, lambda x: nb.to_framework(x, "pyarrow")),
}


def owners():
    for _ in range(2):
        gc.collect(0)  # JAX drops its references here.
        nb.drain()
    return nb.stats().live


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_flat(name):
    make, step = LOOPS[name]
    before, x = owners(), make(SIZE)
    for _ in range(300):
        x = step(x)
    assert owners() - before < 12
    assert (nb.to_numpy(x) == 1).all()


def test_the_first_owner_lives_as_long_as_the_loop():
    x = np.ones(SIZE)
    first = weakref.ref(x)
    for _ in range(50):
        x = through_torch(x)
    owners()
    assert first() is not None
    del x
    owners()
    assert first() is None


BORROWERS = {
    "torch.from_numpy": torch.from_numpy,
    "torch.from_dlpack": torch.from_dlpack,
    "torch, through ndbridge": through_torch,
    "pyarrow": pa.array,
    "pyarrow, through ndbridge": lambda a: nb.to_framework(pa.array(a), "pyarrow"),
    "JAX": jax.numpy.from_dlpack,
}


class Lease:
    def __init__(self, array):
        self.__array_interface__ = array.__array_interface__


@pytest.mark.parametrize("name", BORROWERS)
def test_owners_that_lend_one_buffer_are_each_held(name):
    buffer = nb.to_numpy(nb.empty(SIZE, "float32"))
    leases = [Lease(buffer) for _ in range(6)]
    tensors = [nb.as_tensor(BORROWERS[name](np.asarray(lease))) for lease in leases]
    assert {tensor.data_ptr for tensor in tensors} == {buffer.ctypes.data}
    alive = [weakref.ref(lease) for lease in leases]
    del leases
    while tensors:
        owners()
        assert all(lease() is not None for lease in alive[-len(tensors) :])
        del tensors[0]
    owners()
    assert all(lease() is None for lease in alive)


def unowned_in_torch(array):
    memory = (ctypes.c_double * array.size).from_address(array.ctypes.data)
    return torch.frombuffer(memory, dtype=torch.float64)


def unowned_in_arrow(array):
    memory = pa.foreign_buffer(array.ctypes.data, array.nbytes)
    return pa.Array.from_buffers(pa.float64(), array.size, [None, memory])


@pytest.mark.parametrize(
    ("unowned", "owned"),
    [(unowned_in_torch, torch.from_numpy), (unowned_in_arrow, pa.array)],
)
def test_imports_that_own_nothing_do_not_stand_in_for_an_owner(unowned, owned):
    array = np.ones(SIZE)
    earlier = [nb.as_tensor(unowned(array)) for _ in range(4)]
    tensor, alive = nb.as_tensor(owned(array)), weakref.ref(array)
    del earlier, array
    owners()
    assert alive() is not None
    assert (tensor.numpy() == 1).all()


def test_an_array_that_copied_a_tensor_does_not_keep_it():
    source = torch.arange(8.0)
    before = owners()
    copied = nb.to_framework(nb.as_tensor(source.__dlpack__())[::2], "pyarrow")
    assert owners() == before
    assert nb.to_numpy(copied).tolist() == [0, 2, 4, 6]


def test_a_chain_that_cannot_be_shortened_is_released():
    before, x = owners(), arrow_ones(4)
    for _ in range(20_000):
        x = pa.array(nb.to_numpy(x))
    assert x.to_pylist() == [1] * 4
    del x
    assert owners() == before
