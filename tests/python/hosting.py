"""Fixtures for the tests that run a script in a whole host."""

import os
import shutil
import subprocess
from importlib.util import find_spec

import pytest
import systems
from support import host_program


def launch(*command, **variables):
    """Returns the exit code, the output and the errors."""
    result = subprocess.run(
        command,
        env=os.environ | {"VIRTUAL_ENV": ""} | variables,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=200,
    )
    return result.returncode, result.stdout, result.stderr


@pytest.fixture
def hosted(tmp_path):
    """Runs `main` of a script in tests/hosts/runner.cc."""

    def run(source, *words, **variables):
        (tmp_path / "job.py").write_text(source)
        program = host_program("tests/runner")
        return launch(*program, tmp_path / "job.py", *words, **variables)

    return run


@pytest.fixture(scope="module")
def display():
    """The name of an X server of the test's own."""
    if not shutil.which("Xvfb") or systems.PORT or not find_spec("_tkinter"):
        pytest.skip("this needs Xvfb and tkinter")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()
