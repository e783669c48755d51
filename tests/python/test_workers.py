"""What only another process can see of a host's workers; the rest is in C++."""

import os
import socket
import struct
import subprocess
import sys
import threading

import pytest
import systems
from support import BUILD, need, wait_until

PROGRAM = (*systems.EMULATOR, BUILD / "tests/workers_test")


@pytest.mark.parametrize("state", ["Hangs", "Idles"])
def test_a_worker_and_its_children_end_with_their_host(state):
    command = [*PROGRAM, f"--gtest_filter=Driven.{state}UntilItIsKilled"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        limit = threading.Timer(120, host.kill)
        limit.start()
        line = next(line for line in host.stdout if "running" in line)
        ids = [int(word) for word in line.split()[-2:]]
        assert not any(map(systems.has_ended, ids))
        limit.cancel()
        host.kill()
    assert wait_until(lambda: all(map(systems.has_ended, ids)))


def test_a_host_of_workers_has_no_libpython():
    program = PROGRAM[-1].with_suffix(".exe" if systems.WINDOWS else "").read_bytes()
    assert b"which needs the ndbridge package" in program
    for sign in (b"libpython3", b"python3.dll", b"Py_Initialize", b"PyObject_"):
        assert sign not in program


def test_workers_are_killed_under_load():
    need("quick starts")
    result = subprocess.run(
        [*PROGRAM, "--gtest_filter=Driven.IsKilledUnderLoad"],
        capture_output=True,
        text=True,
        timeout=240,
        env=os.environ | {"COUNT": "10"},
    )
    assert "PASSED  ] 1 test" in result.stdout, result.stdout + result.stderr


def test_the_workers_program_refuses_to_run_alone():
    result = subprocess.run(
        [sys.executable, "-m", "ndbridge._worker"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "only a host can start a worker" in result.stderr


def test_the_requests_of_the_first_version_are_served():
    """A host keeps the bytes that it was compiled with, so they are spelt out."""
    need("fork")

    def text(value):
        return b"\4" + struct.pack("<I", len(value)) + value

    def number(value):
        return b"\2" + struct.pack("<q", value)

    def ask(command, target, *values, body=None):
        body = body or struct.pack("<I", len(values)) + b"".join(values)
        body = struct.pack("<BQ", command, target) + body + bytes(4)
        host.sendall(b"ndbw" + struct.pack("<I", len(body)) + body)
        _, size = struct.unpack("<4sI", replies.read(8))
        return replies.read(size)

    def thing(index):
        return b"\0\0" + struct.pack("<IQB", 1, index, 0)

    host, theirs = socket.socketpair()
    host.settimeout(120)
    command = [sys.executable, "-m", "ndbridge._worker"]
    with (
        subprocess.Popen(command, stdin=theirs) as worker,
        theirs,
        host,
        host.makefile("rb") as replies,
    ):
        nothing = b"\7" + bytes(4)
        assert b"upgrade it" in ask(0, 0, number(99), nothing, nothing)
        assert ask(0, 0, number(1), nothing, nothing)[1:10] == number(worker.pid)
        assert ask(5, 0, text(b"math"), text(b"isqrt")) == thing(1)
        assert ask(11, 1, number(49)) == b"\0" + number(7) + bytes(4)
        assert b".builtins.ValueError\n" in ask(11, 1, number(-1))
        assert ask(3, 0, text(b"math")) == thing(2)
        method = b"\7" + text(b"isqrt")[1:] + b"\1\0\0\0\0" + number(9)
        assert ask(12, 2, body=method + bytes(6)) == thing(3)
        assert ask(12, 3, body=b"\14" + bytes(14))[1:10] == number(3)
        host.sendall(b"ndbw\1\0\0\0\2")
        assert worker.wait(120) == 0
