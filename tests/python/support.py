"""Helpers for every test."""

import os
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import ndbridge as nb
import numpy as np
import pytest
import systems
from hypothesis import strategies as st

ROOT = Path(__file__).parents[2]
BUILD = Path(nb.__file__).parents[2]

# The long doubles differ by platform, and have test_long_double.py.
NUMERIC = [
    d
    for d in nb.dtypes()
    if d.name not in ("string", "resource") and "longdouble" not in d._row()["numpy"]
]
QUANTIZED = [d for d in NUMERIC if d._row()["storage"] != d.name]
PLAIN = [d for d in NUMERIC if d not in QUANTIZED]
SUB_BYTE = [d for d in PLAIN if d.bits < 8]
FLOATS = [d for d in PLAIN if "float" in d.name]
INTEGERS = [d for d in PLAIN if "int" in d.name]


def need(*features):
    """Skips the test if this system lacks one of them."""
    for feature in features:
        if feature in systems.LACKING:
            pytest.skip(systems.LACKING[feature])


def address(array):
    return array.__array_interface__["data"][0]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def run(*command, timeout=60, **options):
    """Runs a command that must succeed in time; returns its output."""
    result = subprocess.run(
        command,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
        **options,
    )
    assert result.returncode == 0, (result.returncode, result.stdout, result.stderr)
    return result.stdout + result.stderr


def run_python(*arguments, **options):
    return run(sys.executable, "-W", "error", *arguments, **options)


def host_program(path):
    """The command for a program of the build that hosts Python."""
    if "example_frames" not in (BUILD / "build.ninja").read_text("utf-8"):
        pytest.skip("this Python comes without a libpython to host")
    return *systems.EMULATOR, BUILD / path


def run_host(scenario, **variables):
    """Runs one test of tests/hosts; returns its output."""
    env = os.environ | {"VIRTUAL_ENV": ""} | variables
    output = run(
        *host_program("tests/host"), f"--gtest_filter={scenario}", env=env, timeout=200
    )
    assert "[  PASSED  ] 1 test" in output, output
    return output


def random_array(dtype, shape, seed=0):
    """Random bit patterns of a DType, NaNs and all."""
    size = int(np.prod(shape, dtype=np.int64)) * dtype.numpy.itemsize
    top = 2 if dtype.name == "bool" else 1 << min(dtype.bits, 8)
    raw = np.random.default_rng(seed).integers(0, top, size, np.uint8)
    return raw.view(dtype.numpy).reshape(shape)


def misaligned(array):
    raw = np.empty(array.nbytes + 1, np.uint8)[1:]
    raw[:] = np.frombuffer(array.tobytes(), np.uint8)
    return raw.view(array.dtype).reshape(array.shape)


def byte_swapped(array):
    if array.dtype.type.__module__ == ml_dtypes.__name__:
        return array
    return array.byteswap().view(array.dtype.newbyteorder())


@st.composite
def layouts(draw, dtype, side=5, rank=4):
    """An array as users really have it."""
    shape = draw(st.lists(st.integers(0, side), max_size=rank))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1, -3])) for _ in shape]
    padded = [n * abs(s) for n, s in zip(shape, steps, strict=True)]
    array = random_array(dtype, padded, draw(st.integers(0, 9)))
    array = draw(st.sampled_from([np.asarray] * 3 + [misaligned, byte_swapped]))(array)
    array = array[(*(slice(None, None, step) for step in steps), ...)]
    array = array.transpose(draw(st.permutations(range(len(shape)))))
    if draw(st.integers(0, 4)) == 0:
        array = np.broadcast_to(array, (3, *array.shape))
    elif draw(st.booleans()):
        array.flags.writeable = False
    return array


def native(array):
    """A clean copy with the same bits."""
    array = np.array(array, order="C")
    if array.dtype.isnative:
        return array
    return array.byteswap().view(array.dtype.newbyteorder())


def assert_same(actual, expected):
    """The same dtype, shape and bits."""
    expected = native(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
