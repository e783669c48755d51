import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import systems
from header_hosts import environment
from support import ROOT, host_program, need, run, run_host


@pytest.mark.parametrize("folder", ["plain", "Zoë's 模型 🐍"])
def test_environments(tmp_path, folder):
    root = tmp_path / folder
    for name in ("bare", "good", "old"):
        venv.create(root / name, symlinks=not systems.WINDOWS)
    packages = next(root.glob("good/**/site-packages"))
    (packages / "numpy.pth").write_text(sysconfig.get_path("platlib"))
    if systems.WINDOWS:
        (root / "old/pyvenv.cfg").write_text(f"home = {root / 'python3.8'}", "utf-8")
    else:
        next(root.glob("old/lib/python*")).rename(root / "old/lib/python3.8")
    (root / "where.py").write_text("import sys\ndef prefix(): return sys.prefix")
    options = {"ENVIRONMENTS": str(root), "VIRTUAL_ENV": str(root / "good")}
    run_host("Environment.WrongOnesSayWhatToDo", **options)
    run_host("Environment.ComesFromVirtualEnv", **options)


@pytest.mark.parametrize(
    "way", ["IsDestroyed", "IsAssignedTo", "KeepsACopyAlive", "HasAResultLeft"]
)
def test_a_bare_loan_that_ends_in_use_stops_the_program(way, tmp_path):
    result = subprocess.run(
        [*host_program("tests/host"), f"--gtest_filter=BareLoan.{way}"],
        env=os.environ | {"VIRTUAL_ENV": ""},
        # For a core dump. Under Wine, the host's paths have no drive letter.
        cwd=None if systems.WINDOWS else tmp_path,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode != 0
    assert "a Loan of bare memory ended while that memory was in use" in result.stderr
    assert "went on" not in result.stderr


def test_the_demo(tmp_path):
    output = run(
        *host_program("examples/example_frames"),
        ROOT / "examples/embed/script.py",
        env=environment(),
    )
    assert "returned: 119.5" in output
    assert "kept: 1\n" in output
    script = tmp_path / "it's mine.py"
    script.write_text("def process(frame, index): return 1 / 0")
    result = subprocess.run(
        [*host_program("examples/example_frames"), script],
        env=environment(),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr


CHAT = """
class Chat:
    def reply(self, conversation, text, *, tokens): yield from text[:tokens]
    def whole_reply(self, messages, *, tokens): return messages[-1]["content"][:tokens]
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("chat", "", "", "every answer was right"),
        ("chat", "from text[:tokens]", "from text[1:tokens]", "but expected"),
        ("tally", "* settings.GAIN", "* 1", "wrong gain"),
        ("tally", "+= float", "= float", "a model counted"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--workers"]], ids=["here", "workers"])
def test_the_server_checks_its_answers(tmp_path, file, old, new, message, flags):
    """`./dev demo serve` has the real language model, in place of this one."""
    shutil.copytree(ROOT / "examples/serve", tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat/model.py").write_text(CHAT)
    script = tmp_path / file / "model.py"
    script.write_text(script.read_text("utf-8").replace(old, new))
    result = subprocess.run(
        [*host_program("examples/example_server"), tmp_path, *flags],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == (1 if old else 0), result.stderr
    assert message in result.stdout + result.stderr
    if flags and not old:
        assert "the rest go on: the worker was ended by" in result.stdout


@pytest.mark.parametrize("symbols", ["local", "global"])
@pytest.mark.parametrize("order", ["probe probe_twin", "probe_twin probe"])
def test_two_modules_share_one_cache_and_one_reaper(order, symbols):
    need("thread list", f"{symbols} symbols")
    script = Path(__file__).with_name("two_modules.py")
    assert run(sys.executable, script, symbols, *order.split()) == ""


def test_the_gil_stays_off_on_a_free_threaded_build():
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    assert getattr(sys, "_is_gil_enabled", lambda: True)() != free_threaded
