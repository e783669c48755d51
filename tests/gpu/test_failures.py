import os
import subprocess
import sys
from pathlib import Path

import cuda_driver as cu
import pytest
import systems

HERE = Path(__file__).parent


def python(*arguments, **variables):
    path = os.pathsep.join(sys.path)
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": path} | variables,
        capture_output=True,
        text=True,
        timeout=100,
    )


def check(scenario, **variables):
    result = python(HERE / "scenarios.py", scenario, **variables)
    assert (result.returncode, result.stdout) == (0, "ok\n"), result.stderr


@pytest.mark.parametrize(
    "scenario",
    [
        "work_on_the_host_loads_no_driver",
        "fork_after_our_use",
        "fork_after_anothers_use",
        "fork_before_any_use",
        "context_error",
        "the_fence_is_put_off",
        "exit_with_work_in_flight",
    ],
)
def test_scenario(scenario):
    if scenario.startswith("fork") and "fork" in systems.LACKING:
        pytest.skip(systems.LACKING["fork"])
    check(scenario)


def test_a_peers_kernel_reads_our_memory():
    if cu.DEVICES < 2 or not cu.get("DeviceCanAccessPeer", 1, 0):
        pytest.skip("needs two GPUs with peer access")
    check("a_peers_kernel_reads_our_memory")


def test_no_device():
    check("no_device", CUDA_VISIBLE_DEVICES="")


def test_no_driver():
    name = systems.DRIVER_PATH
    folders = sys.path if systems.WINDOWS else os.environ.get(name, "").split(":")
    others = [f for f in folders if not Path(f, systems.DRIVER).exists()]
    without = {name: os.pathsep.join(others)}
    load = f"import ctypes; ctypes.CDLL({systems.DRIVER!r})"
    if python("-c", load, **without).returncode == 0:
        pytest.skip("a driver is installed")
    check("no_driver", **without)


@pytest.mark.skipif(not cu.IS_DOUBLE, reason="needs the double")
class TestTheDouble:
    @pytest.mark.parametrize(
        "variables", [{"CUDA_DOUBLE_VERSION": "12000"}, {"CUDA_DOUBLE_REFUSE": "1"}]
    )
    def test_as_a_driver_without_context_events(self, variables):
        tests = HERE / "test_ordering.py", "-k", "outlives"
        result = python("-m", "pytest", *tests, **variables)
        assert result.returncode == 0, result.stdout

    def test_as_the_most_awkward_driver(self):
        """It runs one host function at a time, and its frees wait for the device."""
        names = "test_memory.py", "test_pinning.py", "test_stream_order.py"
        tests = [HERE / name for name in names]
        left_out = "not (strided and 1) and not DriverCalls"
        result = python("-m", "pytest", *tests, "-k", left_out, CUDA_DOUBLE_AWKWARD="1")
        assert result.returncode == 0, result.stdout

    def test_the_host_faults_on_device_memory(self):
        code = "import cuda_driver as cu; cu.at(cu.get('MemAlloc', 4), 1).sum()"
        assert python("-c", code).returncode == (0xC0000005 if systems.WINDOWS else -11)
