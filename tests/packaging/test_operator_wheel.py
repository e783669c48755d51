"""Builds examples/operator_wheel, and compiles on the fly, on the installed wheel."""

import shutil
import zipfile

import pytest
from outside import new_environment, shell

IN_NUMPY = """
import pickle, sys
import numpy as np
from activations import softsign

x = np.linspace(-3, 3, 12).reshape(3, 4)
np.testing.assert_allclose(softsign(x), x / (1 + abs(x)))
assert softsign(x.astype("f2"), width=2).dtype == "f2"
slope = (softsign(x + 1e-6, 2) - softsign(x - 1e-6, 2)) / 2e-6
np.testing.assert_allclose(softsign._vjp(x, x, width=2), x * slope, rtol=1e-6)
assert pickle.loads(pickle.dumps(softsign)) is softsign
assert not {"torch", "jax", "tensorflow"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def built(source, wheel, tmp_path_factory):
    """The example's wheel, built in isolation with this wheel as the only ndbridge."""
    folder = tmp_path_factory.mktemp("operator_wheel")
    project = shutil.copytree(source / "examples/operator_wheel", folder / "project")
    options = "-q", "--no-deps", "--find-links", wheel.parent, "-w", folder
    shell(new_environment(folder, "pip"), "-m", "pip", "wheel", *options, project)
    [found] = folder.glob("activations-*.whl")
    return found


@pytest.fixture(scope="module")
def python(built, wheel, tmp_path_factory):
    """An environment with that wheel, and what it depends on."""
    folder = tmp_path_factory.mktemp("operator_user")
    return new_environment(folder, "--find-links", wheel.parent, built)


def test_the_wheel_is_abi3_and_typed(built):
    assert "-cp311-abi3-" in built.name
    with zipfile.ZipFile(built) as archive:
        names = {n for n in archive.namelist() if n.startswith("activations/")}
        stub = archive.read("activations/native.pyi").decode()
        metadata = archive.read("activations-1.0.dist-info/METADATA").decode()
    files = "__init__.py", "native.abi3.so", "native.pyi", "py.typed"
    assert names - {"activations/"} == {f"activations/{name}" for name in files}
    assert "\nsoftsign: " in stub
    needs = [line for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    assert needs == ["Requires-Dist: ndbridge>=0.3"]


def test_in_numpy(python):
    assert shell(python, "-c", IN_NUMPY) == ""


def test_the_same_source_on_the_fly(python, source, tmp_path):
    script = "import ndbridge as nb; print(nb.load('native.cc').softsign([1, -3]))"
    folder = source / "examples/operator_wheel"
    output = shell(python, "-c", script, cwd=folder, NDBRIDGE_CACHE_DIR=str(tmp_path))
    assert output == "[ 0.5  -0.75]\n"
