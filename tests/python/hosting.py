"""Fixtures for the tests that run a script in a whole host."""

import os
import re
import shutil
import subprocess
import textwrap
import threading
from importlib.util import find_spec

import pytest
import systems
from support import BUILD, host_program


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


def write(folder, **modules):
    """Returns the path of the first module. In a name, `__` stands for a slash."""
    paths = [
        folder / f"{re.sub(r'(?<=[^_])__(?=.)', '/', name)}.py" for name in modules
    ]
    for path, source in zip(paths, modules.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source), "utf-8")
    return paths[0]


class HostError(Exception):
    pass


class ScriptHost:
    """Gives commands to tests/hosts/script_host.cc."""

    def __init__(self, *arguments):
        path = str(BUILD / "python")
        self.process = subprocess.Popen(
            [*host_program("tests/script_host"), *arguments],
            env=os.environ | {"VIRTUAL_ENV": "", "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.limit = threading.Timer(300, self.process.kill)
        self.limit.start()

    def __call__(self, *words):
        self.process.stdin.write("\t".join(map(str, words)).encode() + b"\n")
        self.process.stdin.flush()
        answer = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "the host has ended"
            answer += byte
        outcome, _, text = answer.decode().partition(" ")
        if outcome != "ok":
            raise HostError(text)
        return text

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.communicate()
        self.limit.cancel()
        assert self.process.returncode == 0


@pytest.fixture
def host():
    with ScriptHost() as running:
        yield running
