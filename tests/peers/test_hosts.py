"""The example hosts that need a binder or matplotlib."""

import matplotlib.image
import pytest
from header_hosts import build_fortran, launch
from support import BUILD, ROOT, run

CHECKS = """
import engine, sys
def drive():
    assert engine.current() is engine.current()
    try:
        engine.current().push([[1.0]])
    except (TypeError, ValueError):
        print("engine" in sys.builtin_module_names, flush=True)
"""


@pytest.mark.parametrize("binder", ["pybind11", "nanobind"])
@pytest.mark.parametrize("inside", [False, True])
def test_a_hosts_own_module(binder, inside, tmp_path):
    name = f"inside_{binder}" if inside else f"{binder}/beside_{binder}"
    host = BUILD / "tests/peers" / name
    assert ("libpython" in run("readelf", "-d", host)) == inside
    script = ROOT / "examples/binding/drive.py"
    assert launch(host, script) == (0, "the speed is 2.5\n", "")
    (tmp_path / "checks.py").write_text(CHECKS)
    assert launch(host, tmp_path / "checks.py") == (
        0,
        f"{inside}\nthe speed is 0\n",
        "",
    )


def test_the_solvers_script_draws_the_plate(tmp_path):
    folder = ROOT / "examples/simulate"
    source = (folder / "steer.py").read_text("utf-8")
    (tmp_path / "steer.py").write_text(source.replace("STEPS = 6000", "STEPS = 400"))
    code, output, errors = launch(
        build_fortran(folder / "heat.f90", tmp_path), "steer.py"
    )
    assert code == 0, errors
    assert "after 400 steps" in output
    picture = matplotlib.image.imread(tmp_path / "heat.png")[:, :500]
    # The heater glows at the bottom, and the top is still cold.
    glow = picture[..., 0] - picture[..., 2]
    assert glow[250:].max() > 0.7
    assert glow[:150].max() < 0.1
