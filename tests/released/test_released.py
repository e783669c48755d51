"""What was written, compiled or stored with release 0.1, beside today's code.

`./dev test --released` builds the release's package and its `probe_twin` under
OLD, and its examples against today's sources under NEW.
"""

import itertools
import os
from pathlib import Path

import pytest
from minimal import EXAMPLES, compile_module
from support import BUILD, ROOT, run, run_python

SOURCE, OLD, NEW = (ROOT / "build/released" / n for n in ("source", "old", "new"))
HERE = Path(__file__).parent


def searching(*folders):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def test_its_example_project():
    script = "import scaling; print(scaling.__file__, scaling.halve([1, 2]))"
    output = run_python("-W", "ignore", "-c", script, env=searching(NEW / "python"))
    assert output.startswith(str(NEW))
    assert output.endswith("[0.5 1. ]\n")


def test_its_example_runtime():
    env = searching(NEW / "python", BUILD / "python")
    output = run_python(SOURCE / "examples/runtime/demo.py", env=env)
    assert "copied (order)" in output
    assert output.endswith("all memory came back: 0 tensors alive\n")


def test_its_package_is_too_old_for_a_module_on_the_table(tmp_path):
    compile_module(EXAMPLES / "twice.c", tmp_path, ROOT / "bridge")
    script = "try: import twice\nexcept ImportError as error: print(error)"
    output = run_python("-c", script, env=searching(OLD / "python", tmp_path))
    assert "of its C API, but the installed ndbridge 0.1.0 has version 0" in output


def test_its_example_host():
    output = run(NEW / "example_frames", SOURCE / "examples/embed/script.py")
    assert "returned: 119.5" in output
    assert "kept: 1\n" in output


@pytest.mark.parametrize("package", ["today's package", "its package"])
@pytest.mark.parametrize(
    "order", list(itertools.permutations(["old", "new", "package"])), ids="-".join
)
def test_its_binaries_share_a_process_with_todays(order, package, tmp_path):
    wanted = {
        "probe_twin.*": OLD,
        "probe.*": BUILD,
        "blocking_probe.*": BUILD,
        "ndbridge": BUILD if package == "today's package" else OLD,
    }
    for pattern, build in wanted.items():
        [path] = (build / "python").glob(pattern)
        (tmp_path / path.name).symlink_to(path)
    assert run_python(HERE / "mixed.py", *order, env=searching(tmp_path)) == "ok\n"
