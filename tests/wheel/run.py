"""Runs the tests that need only an installed wheel, and none of the build's modules."""

import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
NAMES = "buffers casts copies fuzz layouts pickle platforms types"

if __name__ == "__main__":
    files = [TESTS / f"python/test_{name}.py" for name in NAMES.split()]
    sys.exit(pytest.main([*map(str, files), str(TESTS / "wheel")]))
