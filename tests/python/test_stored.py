"""What each release has pickled opens whole, on every platform.

stored/record.py made the pickles, with the releases themselves.
"""

import base64
import json
import os
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import ndbridge as nb
import pytest
from stored.record import describe_blocks
from support import host_program

FOLDER = Path(__file__).with_name("stored")
CASES = {
    f"{path.stem}: {case['name']}": case
    for path in sorted(FOLDER.glob("*.json"))
    for case in json.loads(path.read_text("utf-8"))
}


def of_kind(kind):
    return {name: case for name, case in CASES.items() if case["kind"] == kind}


def each(kind):
    return pytest.mark.parametrize("case", of_kind(kind).values(), ids=of_kind(kind))


def check(case, describe):
    for pieces in case["pickles"]:
        data, *buffers = (bytearray(base64.b64decode(piece)) for piece in pieces)
        found = describe(pickle.loads(data, buffers=buffers))
        assert json.loads(json.dumps(found)) == case["holds"]


@each("tensor")
def test_a_tensor(case):
    def describe(tensor):
        assert type(tensor) is nb.Tensor
        array = tensor.stored().numpy()
        strings = tensor.dtype == "string"
        return {
            "dtype": tensor.dtype.name,
            "shape": tensor.shape,
            "packed": tensor.packed,
            "readonly": tensor.readonly,
            "quantization": tensor.quantization,
            "elements": [s.hex() for s in array.flat]
            if strings
            else array.tobytes().hex(),
        }

    if case["holds"]["dtype"] not in nb.dtypes():
        assert nb.dtype(case["holds"]["dtype"]).name == case["holds"]["dtype"]
        pytest.skip("this ml_dtypes lacks the type")
    check(case, describe)


@each("blocks")
def test_a_block_tensor(case):
    def describe(blocks):
        assert type(blocks) is nb.BlockTensor
        return describe_blocks(nb, blocks)

    check(case, describe)


@each("other")
def test_another_object_of_the_package(case):
    def describe(value):
        name = case["holds"][0]
        assert type(value) is getattr(nb, name)
        if name == "CopyRequiredError":
            return name, (value.reason, str(value))
        return name, value.name if name == "DType" else value

    check(case, describe)


def run_host(tmp_path, cases, *arguments, when):
    file = tmp_path / "pickles.json"
    file.write_text(json.dumps([p for case in cases for p in case["pickles"]]), "utf-8")
    return subprocess.run(
        [*host_program("tests/stored_host"), *arguments],
        env=os.environ | {"VIRTUAL_ENV": "", "OPEN": str(file), "WHEN": when},
        capture_output=True,
        encoding="utf-8",
        timeout=200,
    )


def assert_opened(tmp_path, cases, *arguments, when="called"):
    result = run_host(tmp_path, cases, *arguments, when=when)
    assert result.returncode == 0, result.stderr
    assert list(map(json.loads, result.stdout.splitlines())) == [
        case["holds"] for case in cases for _ in case["pickles"]
    ]


@pytest.fixture
def script(tmp_path):
    return shutil.copytree(FOLDER / "script", tmp_path / "script") / "model.py"


@pytest.mark.parametrize("when", ["loading", "called", "elsewhere"])
@pytest.mark.parametrize("way", [[], ["--reloadable"]], ids=["once", "reloadable"])
def test_a_scripts_objects(tmp_path, script, way, when):
    cases = of_kind("script").values()
    assert len(cases) >= 4
    assert_opened(tmp_path, cases, *way, script, when=when)


@pytest.fixture
def rival(tmp_path):
    """Another script that has a class `Model`."""
    path = tmp_path / "rival.py"
    path.write_text("class Model: pass\ndef main(): pass", "utf-8")
    return path


@pytest.mark.parametrize("way", [[], ["--reloadable"]], ids=["once", "reloadable"])
def test_a_script_gets_its_own_class_beside_a_rival(tmp_path, script, rival, way):
    cases = of_kind("script").values()
    assert_opened(tmp_path, cases, *way, rival, script)


def test_a_class_that_two_scripts_have_is_not_guessed(tmp_path, script, rival):
    cases = [CASES["c3b77fb: alone"]]
    errors = run_host(tmp_path, cases, rival, script, when="elsewhere").stderr
    assert re.search(r"rival\.py.*model\.py.* each have 'Model'", errors)


def test_a_script_gets_its_own_modules_after_a_namesake(tmp_path, script):
    namesake = shutil.copytree(script.parent, tmp_path / "namesake") / script.name
    namesake.write_text("import helper, layers.dense\nclass Model: pass\nmain = int")
    cases = of_kind("script").values()
    assert_opened(tmp_path, cases, "--reloadable", namesake, script)
    # The namesake has the plain names now, and a pickle that uses them means it.
    cases = [CASES["de1eefa: after a namesake"], CASES["de1eefa: reloadable"]]
    assert_opened(tmp_path, cases, namesake, script)
