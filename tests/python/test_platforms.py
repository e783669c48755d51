"""Every platform and SIMD target gives what x86-64 Linux does."""

import ctypes
import json

import ndbridge as nb
import numpy as np
import pytest
import recording
from support import PLAIN

CASTS = json.loads(recording.FILE.read_text("utf-8"))


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("dtype", PLAIN, ids=str)
def test_casts_give_the_same_bits_nans_included(dtype):
    assert recording.digest(dtype) == CASTS[dtype.name]


@pytest.mark.parametrize("code", "bBhHiIlLqQnNpP")
def test_each_of_cs_integers_crosses_at_its_own_size(code):
    array = np.array([1, np.iinfo(code).max], code)
    for source in array, memoryview(array):
        tensor = nb.as_tensor(source, copy=False)
        assert tensor.dtype == array.dtype.name
        assert memoryview(tensor).tolist() == array.tolist()


def test_ctypes_long():
    tensor = nb.as_tensor((ctypes.c_long * 2)(1, -2), copy=False)
    assert tensor.dtype.bits == 8 * ctypes.sizeof(ctypes.c_long)
    assert tensor.numpy().tolist() == [1, -2]
