"""NumPy's own installed tests of DLPack, with ndbridge in one role or the other."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

THEIRS = Path(np.__file__).parent / "_core/tests/test_dlpack.py"

PRELUDE = """
import ndbridge as nb, numpy

class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__

def producer(array, **options):
    return numpy.from_dlpack(nb.as_tensor(array), **options)

def consumer(array, **options):
    return nb.as_tensor(OnlyDLPack(array), **options).numpy()
"""

# What to replace in their file. The last role is a producer that is called
# directly, and not by `from_dlpack`.
ROLES = {
    "consumer": (r"np\.from_dlpack\(", "consumer("),
    "producer": (r"np\.from_dlpack\(", "producer("),
    "exporter": (r"(\w+)(\.__dlpack(_device)?__\()", r"nb.as_tensor(\1)\2"),
}

COPIED = "a copy is allowed, so it is made, where NumPy refuses"
DIFFERENCES = {
    "consumer": {},
    "producer": {
        "test_strides_not_multiple_of_itemsize": COPIED,
        "test_invalid_byte_swapping": COPIED,
        "test_writeable": "an ndarray is read directly, so it stays writable",
    },
    "exporter": {
        "test_dunder_dlpack_stream": "the message is not NumPy's",
        "test_readonly": COPIED,
        "test_dunder_dlpack_copy": "an array for `copy` is a TypeError",
    },
}


@pytest.mark.parametrize("role", ROLES)
def test_only_the_deliberate_differences_fail(role, tmp_path):
    source, replaced = re.subn(*ROLES[role], THEIRS.read_text())
    assert replaced > 10
    (tmp_path / "test_theirs.py").write_text(PRELUDE + source)
    # The file's other class tests NumPy's own registry of dtypes.
    selection = "test_theirs.py::TestDLPack"
    output = subprocess.run(
        [sys.executable, "-m", "pytest", "-rA", "--tb=line", selection],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=120,
    ).stdout
    results = re.findall(r"^(PASSED|FAILED|ERROR) test_theirs\S*::(\w+)", output, re.M)
    failed = {name for outcome, name in results if outcome != "PASSED"}
    print(output.splitlines()[-1])
    assert len(results) > 50, output
    assert failed == DIFFERENCES[role].keys() & {name for _, name in results}
