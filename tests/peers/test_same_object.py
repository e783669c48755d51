"""An argument that is returned unchanged comes back as the same object."""

import sys
import weakref

import kernel_probe as kernels
import ndbridge as nb
import numpy as np
import pytest
from frameworks import torch
from test_casters import NANOBIND, PYBIND11, grid, read_only


@pytest.fixture(scope="module", params=PYBIND11 + NANOBIND, ids=lambda m: m.__name__)
def m(request):
    return request.param


class Labelled(np.ndarray):
    pass


def arrays():
    yield from (grid(), grid()[::-1].T, read_only(grid()), np.ones(()), np.ones((0, 3)))
    yield nb.empty(3, "f4")
    yield torch.ones(3).numpy()
    yield np.frombuffer(bytearray(8), "f4")


def test_an_ndarray_comes_back(m):
    for array in (*arrays(), grid().view(Labelled)):
        references = sys.getrefcount(array)
        assert m.same(array) is m.maybe(array) is m.many([grid(), array])[1] is array
        nb.drain()
        assert sys.getrefcount(array) == references


def test_only_the_caller_gets_a_const_array_back(m):
    array, shown = grid(), []
    assert m.show(array, shown.append) is array
    assert not shown[0].flags.writeable
    assert not m.frozen(array).flags.writeable


def test_a_changed_argument_does_not(m):
    wide = grid().astype("f8")
    assert m.points(wide).dtype == np.float32
    array = grid()
    assert m.show(array, lambda _: array.resize(3, 2, refcheck=False)).shape == (2, 3)
    # Another owner lasts as long as the result.
    array, owner = np.ones(3, "f4"), Labelled(0)
    result, alive = m.rewrapped(array, owner), weakref.ref(owner)
    del owner
    nb.drain()
    assert result is not array
    assert alive() is not None


def test_the_class_of_a_result_stays_the_same(m):
    for other in (torch.ones(3), b"abc", nb.as_tensor(grid())):
        assert type(m.same(other)) is np.ndarray


def test_a_kernel_returns_its_argument():
    for argument in (grid(), torch.ones(2)):
        assert kernels.same(argument) is argument


def test_to_framework_gives_like_itself():
    for like in (*arrays(), torch.ones(2, 3).T, nb.as_tensor(grid())):
        tensor = nb.as_tensor(like)
        assert nb.to_framework(tensor, like) is like
        assert nb.to_framework(tensor[None], like) is not like


def test_to_framework_adds_nothing_that_like_has():
    plain = torch.tensor([1j])
    assert nb.to_framework(plain, plain.conj()).tolist() == [1j]
    tracked = torch.ones(2, requires_grad=True)
    with torch.no_grad():
        assert not nb.to_framework(tracked.detach(), tracked).requires_grad
    labelled = grid().view(Labelled)
    assert type(nb.to_framework(labelled, labelled)) is np.ndarray
    array = grid()
    assert not nb.to_framework(read_only(array.view()), array).flags.writeable
