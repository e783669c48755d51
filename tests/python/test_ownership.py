import mmap
import sys
import weakref

import ndbridge as nb
import numpy as np
import probe
import probe_twin
import pytest
from support import wait_until


def test_numpy_refuses_to_resize_an_array_that_cpp_holds():
    array = np.zeros(4)
    probe.hold(array)
    with pytest.raises(ValueError, match="resize"):
        array.resize(1000)
    probe.drop_on_worker()


def test_a_tensor_object_releases_at_once():
    array = np.ones(3)
    alive = weakref.ref(array)
    view = nb.as_tensor(array).numpy()[1:]
    del array
    assert alive() is not None
    del view
    assert alive() is None


def test_500_round_trips_leave_nothing_behind():
    array = np.ones(3, "f4")
    counts = sys.getrefcount(array), sys.getrefcount(array.dtype)
    live = nb.stats().live
    result = array
    for _ in range(500):
        result = nb.to_numpy(nb.as_tensor(result[::-1]))
    assert nb.stats().live <= live + 2
    del result
    assert (sys.getrefcount(array), sys.getrefcount(array.dtype)) == counts


def test_an_import_drains_the_cache():
    array = np.ones(3)
    most = 0
    for _ in range(1000):
        probe.hold(array.copy())
        probe.drop_on_worker()
        most = max(most, nb.stats().pending)
    assert most <= 10


def test_a_decref_runs_with_no_further_call():
    class Anything:
        pass

    value = Anything()
    alive = weakref.ref(value)
    probe.round_trip(np.ones(1))
    probe.decref_on_worker(value)
    del value
    assert wait_until(lambda: alive() is None)


def test_another_module_raises_the_packages_error():
    with pytest.raises(nb.CopyRequiredError) as error:
        probe.round_trip(np.ones(4)[::2])
    assert error.value.reason == "order"


@pytest.mark.parametrize(
    "trip",
    [
        lambda x: np.from_dlpack(nb.as_tensor(x)),
        lambda x: np.asarray(memoryview(nb.as_tensor(x))),
        lambda x: np.from_dlpack(nb.as_tensor(probe.round_trip(x))),
        lambda x: probe.round_trip(probe_twin.round_trip(x)),
    ],
)
def test_a_loop_of_round_trips_builds_no_chain(trip):
    array, live = np.ones(3), nb.stats().live
    for _ in range(1000):
        array = trip(array)
    nb.drain()
    assert nb.stats().live <= live + 4
    assert array.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "use",
    [
        probe.round_trip,
        lambda m: probe.like(np.ones(1), m).sum(),
        lambda m: np.from_dlpack(nb.as_tensor(m)).sum(),
        lambda m: nb.to_numpy(np.frombuffer(m, "f4")[::2], dtype="f8"),
        lambda m: (probe.hold(m), probe.drop_under_lock()),
    ],
)
def test_a_buffer_is_unlocked_as_its_last_user_ends(use):
    growing = bytearray(4096)
    use(growing)
    growing.append(1)
    with mmap.mmap(-1, 4096) as mapped:
        use(mapped)
    assert mapped.closed
