"""Workers that are killed, stopped or changed under load. NDBRIDGE_STRESS scales it."""

import os

import numpy as np
from support import BUILD, run

SCALE = float(os.environ.get("NDBRIDGE_STRESS", "1"))


def test_kills_leave_values_right_and_the_host_flat():
    output = run(
        BUILD / "tests/workers_test",
        "--gtest_filter=Driven.IsKilledUnderLoad",
        env=os.environ | {"COUNT": str(int(1000 * SCALE))},
        timeout=1200,
    )
    print(output)
    assert "PASSED  ] 1 test" in output
    lines = [line.split() for line in output.splitlines()]
    samples = np.array([line[1:] for line in lines if line[:1] == ["sample"]], int)
    descriptors, private, shared = samples.T
    assert len(samples) == 10
    # A dead worker's memory stays open for a second, and while a result is kept.
    assert descriptors.max() < 64, samples
    assert private[2:].max() - private[1] < 8 << 20, samples
    assert shared.max() < 128 << 20, samples


def test_deadlines_leave_a_workers_locks_free():
    output = run(
        BUILD / "tests/workers_test",
        "--gtest_filter=Driven.IsInterruptedAmongLocks",
        env=os.environ | {"COUNT": str(int(2000 * SCALE))},
        timeout=1200,
    )
    assert "PASSED  ] 1 test" in output


def test_resizing_draining_and_replacement_lose_no_call():
    output = run(
        BUILD / "tests/workers_test",
        "--gtest_filter=Driven.IsChangedUnderLoad",
        env=os.environ | {"COUNT": str(max(int(100 * SCALE), 3))},
        timeout=1200,
    )
    assert "PASSED  ] 1 test" in output
    lines = [line.split() for line in output.splitlines()]
    samples = np.array([line[1:] for line in lines if line[:1] == ["sample"]], int)
    descriptors, threads = samples.T
    assert descriptors.max() < 96, samples
    assert threads.max() < 64, samples
