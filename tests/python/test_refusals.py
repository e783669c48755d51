"""Inputs that are refused, or handled, within small bounds of memory and stack."""

import os
import textwrap

import ndbridge as nb
import numpy as np
import probe
import pytest
from numpy.lib.stride_tricks import as_strided
from support import need, run_python


def run_in_little_memory(set_up, statement):
    """Returns the exception that `statement` raises with 64 MiB to spare."""
    script = f"""
import ndbridge as nb, numpy as np, probe, systems
{set_up}
probe.round_trip(np.ones(1))
before = systems.peak_memory()
if "memory limit" not in systems.LACKING:
    systems.limit_memory(64 << 20)
try:
    {statement}
except Exception as error:
    print(type(error).__name__, error)
assert systems.peak_memory() - before <= 64 << 20
"""
    # Each new thread would reserve 64 MiB of addresses for a heap of its own.
    env = os.environ | {"MALLOC_ARENA_MAX": "1"}
    return run_python("-c", script, timeout=30, env=env)


@pytest.mark.parametrize(
    ("set_up", "options", "expected"),
    [
        ("x = []; x += [x, x]", "", "ValueError lists are nested deeper"),
        ("x = []; x += [x, x]", "copy=False", "ValueError lists are nested deeper"),
        ("x = [1.0]; x += [x, x]", "", "ValueError the sequence has an inhomo"),
        ("x = 1.0\nfor _ in range(50): x = [x, x]", "", "MemoryError cannot allocate"),
        ("x = ['text'] * 10**7", "copy=False", "CopyRequiredError"),
        ("x = np.full(10**7, 'text')", "copy=False", "CopyRequiredError"),
        ("x = [1.0] * 10**7", "writable=True", "CopyRequiredError"),
        ("x = [float('nan')] + ['t' * 5000] * 10**5", "", "TypeError"),
        ("x = [float('nan')] + ['text'] * 10**7", "", "TypeError"),
    ],
)
def test_a_refusal_needs_little_memory(set_up, options, expected):
    statement = f"nb.as_tensor(x, {options})"
    assert run_in_little_memory(set_up, statement).startswith(expected)


@pytest.mark.parametrize(
    "array", ["np.full(10**4, b'x' * 10**5, object)", "'x' * 10**8"]
)
def test_no_memory_for_strings_is_an_error_in_an_extension(array):
    need("memory limit")
    error = run_in_little_memory(f"x = {array}", "probe.hold(x)")
    assert error.startswith("MemoryError")


@pytest.mark.parametrize("stride", [2**62, -(2**62)])
@pytest.mark.parametrize(
    "cross",
    [
        probe.hold,
        nb.as_tensor,
        nb.to_numpy,
        lambda x: nb.as_tensor(x, dtype="f8"),
        lambda x: nb.as_tensor(x.view(np.recarray)),
        lambda x: nb.as_tensor(x.__dlpack__()),
        lambda x: nb.copy_into(np.zeros(4), x),
    ],
)
def test_every_path_refuses_strides_that_overflow(cross, stride):
    # pytest must not print the array, so it has no name.
    with pytest.raises((ValueError, OverflowError), match="overflow"):
        cross(as_strided(np.zeros(4), (4,), (stride,)))


@pytest.mark.parametrize(
    "statement",
    [
        "nb.as_tensor(sub_byte, packed=True).numpy()",
        "nb.to_numpy(sub_byte.T, dtype='float32', order='C')",
        "nb.to_numpy(nb.dequantize(nb.quantize(floats.T, 1.0)))",
        "nb.to_numpy(floats.tolist())",
        "np.array(probe.like(floats, floats.tolist()))",
    ],
)
@pytest.mark.parametrize("rank", [38, 64])
def test_high_ranks_on_a_small_stack(statement, rank):
    script = f"""
        import threading, ml_dtypes, ndbridge as nb, numpy as np, probe
        floats = np.ones([1] * {rank - 4} + [2, 2, 2, 4], "f4")[..., ::2]
        sub_byte = floats.astype(ml_dtypes.int4)[..., ::-1, :]
        def work():
            print({statement}.astype("f4").sum())
        work()
        # The smallest that this Python allows, which is 52 KiB from 3.14 on.
        for kibibytes in range(64 if "tolist" in {statement!r} else 32, 1024, 4):
            try:
                threading.stack_size(kibibytes << 10)
                break
            except ValueError:
                pass
        threading.Thread(target=work).start()
    """
    assert run_python("-c", textwrap.dedent(script)) == "16.0\n" * 2
