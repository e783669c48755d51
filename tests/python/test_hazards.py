import hazards
import pytest
from support import run_python


@pytest.mark.parametrize("name", hazards.HAZARDS)
def test_hazard(name):
    assert run_python(hazards.__file__, name, timeout=20) == "ok\n"
