"""Passes tensors between one release's package and another's linked runtime.

The arguments are "ndbridge" and "probe", in the order of their first use, and then
which of them is today's.
"""

import importlib
import sys
import time
import weakref

import ml_dtypes
import numpy as np
import pytest

*order, newer = sys.argv[1:]
for name in order:
    module = importlib.import_module(name)
    (module.to_numpy if name == "ndbridge" else module.round_trip)(np.ones(1))
nb, probe = sys.modules["ndbridge"], sys.modules["probe"]
LIKE = nb.as_tensor(1)  # So that `probe.like` returns the package's tensors.


def wait_for(condition):
    while not condition():
        time.sleep(0.001)


def assert_same(back, tensor):
    assert type(back) is nb.Tensor
    for name in ("dtype", "shape", "strides", "data_ptr", "readonly", "quantization"):
        assert getattr(back, name) == getattr(tensor, name), name


def through_dlpack():
    array = np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3)
    capsule = nb.as_tensor(array).__dlpack__(max_version=(1, 3))
    back = probe.round_trip(capsule)
    assert back.dtype == array.dtype
    assert np.shares_memory(back, array)
    frozen = nb.as_tensor(b"read-only").__dlpack__(max_version=(1, 3))
    assert not probe.round_trip(frozen).flags.writeable

    class Consumer:
        """A framework that makes its arrays with the package."""

        def __array_namespace__(self):
            return self

        def from_dlpack(self, exporter, **_):
            return nb.as_tensor(exporter.__dlpack__(max_version=(1, 3)))

    assert_same(probe.like(Consumer(), array), nb.as_tensor(array))


def as_objects():
    """Today's runtime uses the package's table, and the release's uses DLPack."""
    tensor = nb.as_tensor(np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3).T)
    assert_same(probe.like(LIKE, tensor), tensor)
    scaled = nb.quantize([[1.0, 2.0]], (0.5, 0.25), (1, -1), axis=1)
    if newer == "ndbridge":
        with pytest.raises((TypeError, BufferError), match="dequantize"):
            probe.like(LIKE, scaled)
        return
    packed = nb.as_tensor(np.ones(3, ml_dtypes.int4), packed=True)
    for tensor in (scaled, packed, nb.as_tensor(b"read-only")):
        back = probe.like(LIKE, tensor)
        assert_same(back, tensor)
        assert back.packed == tensor.packed
    assert probe.like(LIKE, nb.as_tensor(["a\0"])).numpy().tolist() == [b"a\0"]
    filled = np.zeros(2)
    assert probe.pending(filled, lambda: filled.fill(7)).numpy()[0] == 7


def through_the_table():
    """The release's module on the table runs on whichever package there is."""
    import ndb_probe

    array = np.arange(3.0)
    there = ndb_probe.as_tensor(probe.round_trip(array))
    assert np.shares_memory(probe.round_trip(there), array)
    scaled = nb.quantize([1.0, 2.0], 0.5)
    assert_same(ndb_probe.as_tensor(scaled), scaled)


def release_each_others_memory():
    for pass_on in (nb.as_tensor, lambda x: probe.like(LIKE, nb.as_tensor(x))):
        array = np.ones(3)
        alive = weakref.ref(array)
        probe.hold(pass_on(array))
        del array
        assert alive() is not None
        probe.drop_on_worker()
        wait_for(lambda alive=alive: alive() is None)


def one_class_of_error():
    """Whichever of today's binaries raises it, it is the package's class."""
    strided = np.ones(4)[::2]
    with pytest.raises(nb.CopyRequiredError) as packages:
        nb.as_tensor(strided, order="C", copy=False)
    # The release's linked runtime knows only the class that it made itself.
    expected = nb.CopyRequiredError if newer == "probe" else BufferError
    with pytest.raises(expected) as runtimes:
        probe.round_trip(strided)
    assert packages.value.reason == runtimes.value.reason == "order"


through_dlpack()
as_objects()
through_the_table()
release_each_others_memory()
one_class_of_error()
print("ok")
