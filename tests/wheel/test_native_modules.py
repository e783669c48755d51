"""Builds the smallest modules on an installed wheel, with this system's compiler."""

import shutil
import sys
import sysconfig

import pytest
from minimal import CHECK_TWICE, EXAMPLES
from support import run, run_python


@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="these projects ask for abi3, which free-threaded builds lack",
)
@pytest.mark.parametrize("builder", ["setuptools", "scikit-build-core"])
def test_a_module_builds_and_runs(builder, tmp_path):
    project = shutil.copytree(EXAMPLES, tmp_path / "minimal") / builder
    options = "--no-build-isolation", "--no-deps", "--target", tmp_path
    run(sys.executable, "-m", "pip", "install", *options, project, timeout=600)
    assert run_python("-c", CHECK_TWICE, cwd=tmp_path) == ""
