"""What only another process can see of a host's workers; the rest is in C++."""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

import ndbridge as nb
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


def test_limits_hold_under_signals_and_with_a_full_error_output():
    need("fork")
    with subprocess.Popen(
        [*PROGRAM, "--gtest_filter=Driven.KeepsItsLimits"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as host:
        next(line for line in host.stdout if "ready" in line)
        limit = time.monotonic() + 240
        while host.poll() is None and time.monotonic() < limit:
            host.send_signal(signal.SIGINT)
            time.sleep(0.005)
        host.kill()
        output = host.stdout.read()
    assert host.returncode == 0, output
    assert "PASSED  ] 1 test" in output


@pytest.mark.parametrize("variable", ["", os.pathsep])
def test_a_worker_imports_nothing_from_the_working_folder(tmp_path, variable):
    for name in ("struct", "numpy", "signal", "ndbridge", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text("import os; os._exit(5)")
    result = subprocess.run(
        [*PROGRAM, "--gtest_filter=Driven.HasThisAfterItsModulePath"],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=tmp_path,
        env=os.environ | {"SUFFIX": variable},
    )
    assert "PASSED  ] 1 test" in result.stdout, result.stdout + result.stderr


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


@pytest.mark.parametrize(
    "greeting", [b"\2" + struct.pack("<q", 1), b"\4\5\0\0\0" + b"9.1.0"]
)
def test_a_host_of_another_release_is_refused(greeting):
    """Every release begins in this way, so the bytes are spelt out."""
    need("fork")
    empty_list = b"\7" + bytes(4)
    start = struct.pack("<BQI", 0, 0, 3) + greeting + 2 * empty_list + bytes(4)
    host, theirs = socket.socketpair()
    host.settimeout(120)
    command = [sys.executable, "-m", "ndbridge._worker"]
    with (
        subprocess.Popen(command, stdin=theirs) as worker,
        theirs,
        host,
        host.makefile("rb") as replies,
    ):
        host.sendall(b"ndbw" + struct.pack("<I", len(start)) + start)
        _, size = struct.unpack("<4sI", replies.read(8))
        code, length = struct.unpack("<BI", replies.read(5))
        assert code != 0
        assert replies.read(size - 5)[:length].decode() == (
            f"its environment has ndbridge {nb.__version__}; "
            "install the host's release there"
        )
        host.sendall(b"ndbw\1\0\0\0\2")
        assert worker.wait(120) == 0
