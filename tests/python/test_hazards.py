import backlog_hazards  # noqa: F401
import pytest
import thread_hazards  # noqa: F401
from hazards import HAZARDS, command
from support import run_python


@pytest.mark.parametrize("name", HAZARDS)
def test_hazard(name):
    assert run_python(*command(name), timeout=20) == "ok\n"
