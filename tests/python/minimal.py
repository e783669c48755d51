"""Building and checking examples/minimal.

As a program it builds both modules under a folder, for every Python to load.
"""

import os
import sys
import sysconfig
from pathlib import Path

import systems

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/minimal"

CHECK_TWICE = """
import ndbridge as nb, numpy as np, twice
array = np.arange(6, dtype="f4").reshape(2, 3)
result = twice.twice(array)
assert np.shares_memory(result, array) and result.tolist() == [[0, 2, 4], [6, 8, 10]]
assert twice.twice(np.ones((), "f4")) == 2
assert twice.twice(np.ones((0, 3), "f4")).shape == (0, 3)
for source, reason in (
    (array.T, "order"),
    (array.astype("f8"), "dtype"),
    (array.astype(">f4"), "byteorder"),
    (np.frombuffer(bytes(4), "f4"), "readonly"),
    ([1.0], "sequence"),
):
    try:
        twice.twice(source)
    except nb.CopyRequiredError as error:
        assert error.reason == reason, error
    else:
        raise AssertionError(reason)
del result
nb.drain()
assert nb.stats().live == 0
"""


def compile_module(source, folder, include, *flags):
    """Builds `twice` as the manual says, with warnings as errors."""
    abi3 = not sysconfig.get_config_var("Py_GIL_DISABLED")
    suffix = ".pyd" if systems.WINDOWS else ".abi3.so" if abi3 else ".so"
    output = folder / f"twice{suffix}"
    if source.suffix == ".c":
        command = [os.environ.get("NDBRIDGE_CC", "cc"), "-std=c11"]
    else:
        command = [os.environ.get("NDBRIDGE_CXX", "c++"), "-std=c++17"]
    command += ["-O2", "-shared", "-fPIC", "-Wall", "-Werror", *flags]
    command += ["-DPy_LIMITED_API=0x030B0000"] if abi3 else []
    command += [f"-I{include}", f"-I{sysconfig.get_path('include')}"]
    command += [source, "-o", output]
    if systems.WINDOWS:
        # With exceptions, MinGW would link in 80 KB of its own library.
        command += [
            "-fno-exceptions",
            "-s",
            "-static",
            Path(sys.base_prefix, "libs/python3.lib"),
        ]
    systems.run_compiler(command, folder)
    return output


if __name__ == "__main__":
    for language in ("c", "cc"):
        folder = Path(sys.argv[1], language)
        folder.mkdir(parents=True, exist_ok=True)
        compile_module(EXAMPLES / f"twice.{language}", folder, ROOT / "bridge")
