"""torch's memory outlives whatever torch does with a storage."""

import os
import sys
from pathlib import Path

import pytest
from support import run


@pytest.mark.parametrize("scenario", ["known_layout", "unknown_layout"])
def test_memory_stays_valid(scenario):
    script = Path(__file__).with_name("torch_hazards.py")
    # glibc then unmaps a large block when it is freed, and overwrites others.
    strict = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_PERTURB_": "85"}
    run(sys.executable, script, scenario, env=os.environ | strict, timeout=200)
