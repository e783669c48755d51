import sys
import weakref

import ndbridge as nb
import numpy as np
import probe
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
