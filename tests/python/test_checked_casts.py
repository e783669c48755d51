"""Casts between integers check each value, and say which one does not fit."""

import re

import kernel_probe as kernels
import ml_dtypes as md
import ndbridge as nb
import numpy as np
import operator_probe as ops
import pytest
from support import assert_same, byte_swapped, misaligned


def overflows(value, index, dtype):
    text = f"the value {value} at index {index} of "
    return pytest.raises(OverflowError, match=re.escape(text) + f".* fit in {dtype}")


def test_signed_integers_become_unsigned():
    assert_same(nb.to_numpy(np.arange(5), dtype="u8"), np.arange(5, dtype="u8"))
    with overflows(-1, (2,), "uint64"):
        nb.as_tensor(np.array([0, 1, -1, -2]), dtype="u8")
    with pytest.raises(OverflowError, match="the value -3 does not fit in uint8"):
        nb.as_tensor(np.int8(-3), dtype="u1")
    with pytest.raises(nb.CopyRequiredError):
        nb.as_tensor(np.arange(5), dtype="u8", writable=True)


@pytest.mark.parametrize("seed", range(12))
def test_the_error_names_the_first_value_in_c_order(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 256, rng.integers(1, 40, 3)).astype("i4")
    values.flat[rng.integers(0, values.size, 3)] = [-7, 256, -(2**31)]
    for form in (
        values,
        values.T,
        values[::-1],
        misaligned(values),
        byte_swapped(values),
    ):
        index = tuple(np.argwhere((form < 0) | (form > 255))[0].tolist())
        out = np.zeros(form.shape, "u1", order="F")
        with overflows(form[index], index, "uint8"):
            nb.copy_into(out, form)
        assert not out.any()


def test_other_sources_name_their_value():
    with overflows(2**64 - 1, (1,), "int64"):
        nb.as_tensor(np.uint64([1, 2**64 - 1]), dtype="i8")
    packed = nb.as_tensor(np.array([[1, 2, 3], [4, -5, 6]], md.int4), packed=True)
    with overflows(-5, (1, 1), "uint4"):
        nb.as_tensor(packed, dtype="uint4")
    for value in (255.5, float("nan")):
        with overflows(value, (1,), "uint8"):
            nb.copy_into(np.zeros(2, "u1"), [255.25, value], round="nearest")


@pytest.mark.parametrize(
    ("values", "dtype", "advice"),
    [
        (np.ones(2), "int64", "how to round"),
        (np.array([0, 1]), "bool", "compare the values with 0"),
        (np.ones(2, "c8"), "float32", "imaginary parts"),
    ],
)
def test_the_values_never_allow_an_earlier_kind(values, dtype, advice):
    with pytest.raises(TypeError, match=advice):
        nb.as_tensor(values, dtype=dtype)


def test_a_set_loses_the_sign_only_as_a_last_resort():
    signed = np.int32([4, 300])
    assert kernels.first_integer(signed, np.uint8([1, 1]), 1).dtype == np.int32
    assert ops.total_of_integers(signed).dtype == np.int64
    assert_same(ops.shift_right(signed, signed // 300), np.uint16([4, 150]))
    with overflows(-4, (0,), "uint16"):
        ops.shift_right(-signed, signed)
