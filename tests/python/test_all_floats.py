"""All 2^32 floats into each narrow type, on every SIMD target."""

import itertools
import os

import ndbridge as nb
import numpy as np
import pytest
from ndbridge import _core
from test_casts import NARROW, RECENT

pytestmark = pytest.mark.skipif(
    "NDBRIDGE_EXHAUSTIVE" not in os.environ or not RECENT,
    reason="opt-in: takes minutes, and needs a recent ml_dtypes",
)


@pytest.mark.parametrize("target", NARROW, ids=str)
def test_all_float32_values(target):
    low = np.arange(1 << 16, dtype="u4")
    actual = np.empty(len(low), target.numpy)
    bits = f"u{actual.itemsize}"
    with np.errstate(all="ignore"):
        for high in range(0, 1 << 32, len(low)):
            values = (low + high).view("f4")
            expected = values.astype(target.numpy)
            for _ in itertools.takewhile(bool, map(_core._use_target, range(9))):
                nb.copy_into(actual, values)
                if (differ := actual.view(bits) != expected.view(bits)).any():
                    assert np.isnan(actual[differ]).all(), hex(high)
                    assert np.isnan(expected[differ]).all(), hex(high)
    _core._use_target(0)
