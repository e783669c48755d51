"""A loop through a framework builds no chain of owners."""

import gc
import weakref

import ndbridge as nb
import numpy as np
import polars as pl
import probe
import pytest
from frameworks import jax, pa, tf, torch

SIZE = 1024


def through_torch(x):
    return torch.from_dlpack(nb.as_tensor(x))


def through_jax(x):
    return jax.numpy.from_dlpack(nb.as_tensor(x))


def through_tensorflow(x):
    return tf.experimental.dlpack.from_dlpack(nb.as_tensor(x).__dlpack__())


def looked_at(x):
    assert nb.to_numpy(x)[0] == 1
    return through_torch(x)


def like(x):
    return probe.like(x, x)


def arrow_ones(size):
    return pa.array(np.ones(size))


LOOPS = {
    "torch": (torch.ones, through_torch),
    "torch, sliced": (torch.ones, lambda x: through_torch(x[1:])),
    "torch, looked at": (torch.ones, looked_at),
    "torch, like": (torch.ones, like),
    "torch, NumPy": (torch.ones, lambda x: torch.from_numpy(nb.to_numpy(x))),
    "torch and JAX": (torch.ones, lambda x: through_torch(through_jax(x))),
    "JAX": (jax.numpy.ones, through_jax),
    "JAX, like": (jax.numpy.ones, like),
    "JAX, NumPy": (jax.numpy.ones, lambda x: jax.device_put(nb.to_numpy(x))),
    "TensorFlow": (tf.ones, through_tensorflow),
    "TensorFlow, like": (tf.ones, like),
    "pyarrow": (arrow_ones, like),
    "polars": (arrow_ones, lambda x: pl.Series(nb.to_numpy(x))),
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


def test_owners_that_lend_one_buffer_in_turn_are_each_held():
    others = [nb.as_tensor(torch.from_numpy(np.ones(1))) for _ in range(4)]
    buffer, kept = bytearray(64), None
    for _ in range(10):
        lease = np.frombuffer(buffer)
        kept, alive = nb.as_tensor(torch.from_numpy(lease)), weakref.ref(lease)
        del lease
        owners()
        assert alive() is not None
    del kept, others
    owners()
    assert alive() is None
