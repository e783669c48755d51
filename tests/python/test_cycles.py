"""The garbage collector sees through a tensor that is its owner's only holder."""

import gc
import weakref

import ndbridge as nb
import numpy as np
import probe
import pytest


class Subclass(np.ndarray):
    pass


class Bytes(bytearray):
    pass


class Interface:
    def __init__(self):
        self.array = np.ones(4)
        self.__array_interface__ = self.array.__array_interface__


OWNERS = [lambda: np.ones(4).view(Subclass).copy(), lambda: Bytes(4), Interface]
TENSORS = {
    "as_tensor": nb.as_tensor,
    "view": lambda owner: nb.as_tensor(owner)[1:].reshape(1, -1),
    "twice": lambda owner: nb.as_tensor(nb.as_tensor(owner)),
    "another binary": lambda owner: probe.like(nb.Tensor, owner),
}


def collect():
    for _ in range(2):
        nb.drain()
        gc.collect()


@pytest.mark.parametrize("make", OWNERS)
@pytest.mark.parametrize("hold", TENSORS.values(), ids=TENSORS)
def test_an_object_that_caches_its_tensor_is_collected(make, hold):
    owner = make()
    owner.cached = hold(owner)
    alive = weakref.ref(owner)
    del owner
    collect()
    assert alive() is None


@pytest.mark.parametrize("make", OWNERS)
@pytest.mark.parametrize(
    "hold", [nb.Tensor.numpy, lambda t: t[1:], lambda t: t, memoryview]
)
def test_but_not_while_its_memory_is_in_use(make, hold):
    owner = make()
    owner.cached = nb.as_tensor(owner)
    user, alive = hold(owner.cached), weakref.ref(owner)
    del owner
    collect()
    assert alive().cached.shape == (4,)
    del user
    collect()
    assert alive() is None


def test_a_runtimes_reference_counts_as_a_use():
    owner = Bytes(4)
    owner.cached = nb.as_tensor(owner)
    probe.hold(owner.cached)
    alive = weakref.ref(owner)
    del owner
    collect()
    assert alive().cached.shape == (4,)
    probe.drop_on_worker()
    collect()
    assert alive() is None
