"""The Fortran module, through tests/fortran, and the solver in examples/simulate."""

import subprocess

import numpy as np
import pytest
from header_hosts import INCLUDE, build_fortran, fortran_command, launch
from support import ROOT

FOLDER = ROOT / "tests/fortran"


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fortran")
    # gfortran warns of the bounds of every array that has no memory yet.
    quiet = "-Wno-uninitialized", "-Wno-maybe-uninitialized"
    program = build_fortran(FOLDER / "checks.f90", folder, *quiet)
    return lambda scenario: launch(program, scenario, FOLDER / "script.py")


@pytest.mark.parametrize("scenario", ["here", "worker"])
def test_the_module(checks, scenario):
    assert checks(scenario) == (0, "passed\n", "")


def test_python_ends_while_a_kept_array_is_still_valid(checks):
    assert checks("kept") == (0, "at exit 5.0\npassed\n", "")


def test_python_ends_with_the_program(checks):
    code, output, errors = checks("unclosed")
    assert (code, sorted(output.split()), errors) == (0, ["ended", "passed"], "")


def test_a_failure_without_stat_stops_the_program(checks):
    code, output, errors = checks("no stat")
    assert (code, output) == (1, "")
    assert errors.startswith("ndb_call: ")
    assert "ZeroDivisionError" in errors


def test_it_is_standard_and_only_a_variable_can_be_written(tmp_path):
    fortran_command("")  # It skips the test without a compiler.
    wrong = ["inout=[1, 2]", "inout=x + 1", "inout=x([2, 1])", "result=1"]
    calls = "".join(f"call ndb_call(f, {each})\n" for each in ["inout=x", *wrong])
    source = tmp_path / "wrong.f90"
    source.write_text(f"use ndbridge\ntype(ndb_function) f\nreal x(2)\n{calls}end\n")
    module = INCLUDE / "ndbridge/fortran/ndbridge.f90"
    errors = subprocess.run(
        ["gfortran", "-std=f2018", "-pedantic", "-fsyntax-only", module, source],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=200,
    ).stderr
    places = [line.split(":")[1] for line in errors.splitlines() if ".f90:" in line]
    assert places == ["5", "6", "7", "8"], errors


@pytest.fixture(scope="module")
def heat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heat")
    return build_fortran(ROOT / "examples/simulate/heat.f90", folder)


DECAY = """
import numpy as np
first = []
def steer(step, time, u):
    if step == 0:
        x, y = np.linspace(0, 1.5, 97)[:, None], np.linspace(0, 1, 65)
        u[...] = np.sin(np.pi * x / 1.5) * np.sin(np.pi * y)
        first.extend([u, u.copy()])
    # What it kept of the first step is the solver's own memory, so it has cooled.
    assert u.flags.f_contiguous and np.array_equal(u, first[0])
    if step == 400:
        np.savez("decay", time=time, start=first[1], end=u)
    return step < 400
"""


def test_a_mode_decays_as_the_exact_solution_does(heat):
    heat.with_name("decay.py").write_text(DECAY)
    code, output, errors = launch(heat, "decay.py")
    assert (code, errors) == (0, "")
    with np.load(heat.with_name("decay.npz")) as saved:
        decay = np.exp(-(np.pi**2) * (1 / 1.5**2 + 1) * saved["time"])
        assert 0.7 < decay < 0.8
        np.testing.assert_allclose(saved["end"], saved["start"] * decay, atol=1e-4)
        assert f"400 steps the mean temperature is {saved['end'].mean():.6f}" in output


# So that no timing is needed, the script edits itself.
EDITED = """
from pathlib import Path
import numpy as np
EDGE = 1
SOURCE = Path(__file__).read_text()
EDITS = {
    10: SOURCE + "def (",
    20: SOURCE.replace("EDGE = 1", "EDGE = 'hot'", 1),
    25: SOURCE.replace("EDGE = 1", "EDGE = 'warm'", 1),
    30: SOURCE.replace("EDGE = 1", "EDGE = 2", 1),
}
def steer(step, time, u):
    u[0] = EDGE
    if step in EDITS:
        Path(__file__).write_text(EDITS[step])
    np.save("edited", u)
    return step < 40
"""


def test_the_script_is_edited_while_the_solver_runs(heat):
    heat.with_name("edited.py").write_text(EDITED)
    code, output, errors = launch(heat, "edited.py")
    assert (code, errors) == (0, "")
    assert output.count("going on with the old version") == 3
    assert output.index("SyntaxError") < output.index("'hot'") < output.index("'warm'")
    u = np.zeros((97, 65))
    for step in range(40):
        u[0] = 1 if step <= 30 else 2
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])
    np.testing.assert_allclose(np.load(heat.with_name("edited.npy")), u, atol=1e-14)


def test_a_script_that_never_worked_ends_the_solver(heat):
    heat.with_name("broken.py").write_text("def steer(*arguments): return 1 / 0")
    code, _, errors = launch(heat, "broken.py")
    assert code == 1
    assert "ZeroDivisionError" in errors
