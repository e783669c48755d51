"""How a worker's channels fare among other processes; the rest is in C++."""

import subprocess
import threading

import systems
from support import BUILD, need, wait_until

PROGRAM = (*systems.EMULATOR, BUILD / "tests/workers_test")


def test_a_worker_ends_with_a_host_that_has_forked():
    need("fork")
    with subprocess.Popen(
        [*PROGRAM, "--gtest_filter=Driven.ForksUntilItIsKilled"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as host:
        limit = threading.Timer(120, host.kill)
        limit.start()
        worker = int(next(x for x in host.stdout if "running" in x).split()[-1])
        limit.cancel()
        assert not systems.has_ended(worker)
        host.kill()
        assert wait_until(lambda: systems.has_ended(worker))


def test_a_start_without_shared_memory_says_so():
    need("fork")
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh"]
    result = subprocess.run(
        [*limited, *PROGRAM, "--gtest_filter=Driven.HasThisAfterItsModulePath"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    assert "cannot make the shared memory for a child process" in result.stdout
