"""Modules on the C table: over the package, and over a linked runtime."""

import tracemalloc
import weakref

import ndb_linked
import ndb_probe
import ndbridge as nb
import numpy as np
import pytest
from hypothesis import given
from support import NUMERIC, address, assert_same, layouts, run_python

TRACEMALLOC_DOMAIN = 0x6E6462


@pytest.fixture(
    scope="module", params=[ndb_probe, ndb_linked], ids=["package", "linked"]
)
def m(request):
    return request.param


@given(layouts(nb.dtype("float32")))
def test_every_layout_gives_the_same_values(m, array):
    assert_same(m.round_trip(array), array)
    assert_same(m.floats(array), array)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_dtype_is_shared(m, dtype):
    array = nb.empty((2, 3), dtype).T
    result = m.round_trip(array)
    assert (address(result), result.dtype, result.strides) == (
        address(array),
        array.dtype,
        array.strides,
    )


def test_a_scale_and_read_only_memory_survive(m):
    scaled = nb.quantize(np.float32([1, 2]), 0.5)
    for back in (m.as_tensor(scaled), m.like(scaled)):
        assert (back.dtype, back.quantization) == (scaled.dtype, scaled.quantization)
    assert not m.round_trip(b"abc").flags.writeable
    with pytest.raises(TypeError, match="dequantize"):
        m.sum(scaled)


def test_borrowing_converts(m):
    assert m.sum(np.arange(4.0)) == m.sum(np.arange(4)[::-1]) == m.sum([1, 5]) == 6


def test_a_worker_drops_the_last_reference_without_the_gil(m):
    array = np.ones(3)
    alive = weakref.ref(array)
    m.hold(array)
    del array
    assert alive() is not None
    m.drop_on_a_worker()
    nb.drain()
    assert alive() is None


def test_round_trips_build_no_chain(m):
    result = m.round_trip(np.ones(3))
    live = nb.stats().live
    for _ in range(100):
        result = ndb_probe.round_trip(m.round_trip(result))
    nb.drain()
    assert nb.stats().live <= live + 1


def test_a_tensor_outlives_python(m):
    assert run_python("-c", f"import {m.__name__} as m; m.hold(bytearray(3))") == ""


def test_modules_on_the_packages_table_share_one_pool():
    script = """
import ndb_linked, ndb_probe, ndbridge as nb, numpy as np
x = np.ones(1 << 22)
ndb_probe.count_tasks()
nb.set_num_threads(4)
in_python = lambda x: nb.to_numpy(x, dtype="f4")
for convert in (ndb_probe.floats, in_python, ndb_linked.floats):
    assert convert(x).all()
    print(ndb_probe.count_tasks())
nb.set_num_threads(2)
ndb_probe.floats(x)
print(ndb_probe.count_tasks())
"""
    assert run_python("-c", script).split() == ["3", "6", "6", "7"]


def traced_bytes():
    nb.drain()
    ours = tracemalloc.DomainFilter(True, TRACEMALLOC_DOMAIN)
    return sum(
        trace.size for trace in tracemalloc.take_snapshot().filter_traces([ours]).traces
    )


def test_allocations_show_in_tracemalloc(m):
    before = nb.empty(1000, "uint8")
    tracemalloc.start()
    try:
        del before
        held = [
            nb.empty(1000, "uint8"),
            m.floats(np.ones(5000)),
            m.allocate_on_a_worker(300_000),
        ]
        assert traced_bytes() == 321_000
        m.hold(held.pop())
        assert traced_bytes() == 321_000
        m.drop_on_a_worker()
        assert traced_bytes() == 21_000
        held.pop()
        assert traced_bytes() == 1000
    finally:
        tracemalloc.stop()
