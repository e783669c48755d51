import gc
import itertools
import os

import ndbridge as nb
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from ndbridge import _core
from support import ROOT, wait_until

# So that the programs that the tests start can import systems.py.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests/python")])
)

# What the tests compile on the fly stays out of the user's own cache.
os.environ["NDBRIDGE_CACHE_DIR"] = str(ROOT / "build" / "cache")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


TARGETS = list(itertools.takewhile(bool, map(_core._use_target, itertools.count())))
_core._use_target(0)


@pytest.fixture(params=TARGETS)
def simd_target(request):
    _core._use_target(TARGETS.index(request.param))
    yield
    _core._use_target(0)
    # It is NaN if a loop has left the MMX registers in use.
    assert np.longdouble(1) / 2 == 0.5


@pytest.fixture(autouse=True)
def nothing_leaks():
    before = nb.stats().live
    yield

    def released():
        nb.drain()
        if nb.stats().live > before:
            gc.collect()
        return nb.stats().live <= before

    assert wait_until(released, seconds=5), nb.stats()
