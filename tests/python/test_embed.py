import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support import ROOT, host_program, run, run_host


def test_environments(tmp_path):
    for name in ("bare", "good", "old"):
        venv.create(tmp_path / name, symlinks=True)
    [packages] = tmp_path.glob("good/lib/*/site-packages")
    (packages / "numpy.pth").write_text(sysconfig.get_path("platlib"))
    next(tmp_path.glob("old/lib/*")).rename(tmp_path / "old/lib/python3.8")
    (tmp_path / "where.py").write_text("import sys\ndef prefix(): return sys.prefix")
    options = {"ENVIRONMENTS": str(tmp_path), "VIRTUAL_ENV": str(tmp_path / "good")}
    run_host("Environment.WrongOnesSayWhatToDo", **options)
    run_host("Environment.ComesFromVirtualEnv", **options)


def test_the_demo(tmp_path):
    output = run(
        host_program("examples/example_frames"), ROOT / "examples/embed/script.py"
    )
    assert "returned: 119.5" in output
    assert "kept: 1\n" in output
    script = tmp_path / "it's mine.py"
    script.write_text("def process(frame, index): return 1 / 0")
    result = subprocess.run(
        [host_program("examples/example_frames"), script],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr


@pytest.mark.parametrize("flags", [os.RTLD_LOCAL, os.RTLD_GLOBAL])
@pytest.mark.parametrize("order", ["probe probe_twin", "probe_twin probe"])
def test_two_modules_share_one_cache_and_one_reaper(order, flags):
    script = Path(__file__).with_name("two_modules.py")
    assert run(sys.executable, script, str(flags), *order.split()) == ""


def test_the_gil_stays_off_on_a_free_threaded_build():
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    assert getattr(sys, "_is_gil_enabled", lambda: True)() != free_threaded
