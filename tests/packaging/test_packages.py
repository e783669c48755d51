"""Installs and consumes ndbridge as outsiders do, in scratch folders."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import doc_examples
import pytest
from outside import CLEAN, new_environment, shell

README_EXAMPLE = dict(doc_examples.examples("python"))["docs_readme_1"]
HALVE = "import scaling; print(scaling.halve([[1, 2]]))"


def test_the_wheel_installs(installed):
    assert shell(installed, "-c", README_EXAMPLE) == ""
    include = shell(installed, "-m", "ndbridge", "--include-dir").strip()
    assert Path(include, "ndbridge/adapters/nanobind.h").exists()
    assert Path(include, "ndbridge/fortran/ndbridge.f90").exists()
    gpu = "import ndbridge as nb; nb.as_tensor(1, device='cuda:9999')"
    result = subprocess.run([installed, "-c", gpu], capture_output=True, env=CLEAN)
    assert b"cuda:9999" in result.stderr
    assert b"without CUDA" not in result.stderr


@pytest.mark.parametrize("form", ["sdist", "git"])
def test_the_sources_install(form, source, wheel, tmp_path):
    [sdist] = wheel.parent.glob("*.tar.gz")
    python = new_environment(
        tmp_path, sdist if form == "sdist" else f"git+file://{source}"
    )
    assert shell(python, "-c", README_EXAMPLE) == ""


def test_the_wheel_stands_alone(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    [module] = tmp_path.glob("ndbridge/*.so")
    for line in shell("ldd", module).splitlines():
        assert "libhwy" not in line
        assert "libcuda" not in line
        assert "libabsl" not in line or str(tmp_path) in line
    symbols = shell("nm", "-D", "--defined-only", "--format=just-symbols", module)
    assert symbols.split() == ["PyInit__core", "ndb_host_table"]
    notices = (tmp_path / "ndbridge/THIRD_PARTY_NOTICES.txt").read_text()
    for part in ("Abseil", "Highway", "DLPack", "END OF TERMS AND CONDITIONS"):
        assert part in notices

    code = """if True:
        import importlib, sys
        for name in sys.argv[1:]:
            importlib.import_module(name)
        import jax, ndbridge as nb, tensorflow as tf, torch
        tensors = tf.ones(2), jax.numpy.ones(2), torch.ones(2)
        print(nb.__file__, sum(nb.to_numpy(t, dtype="f8").sum() for t in tensors))
    """
    for first in (["ndbridge"], ["torch", "jax", "tensorflow"]):
        output = shell(sys.executable, "-c", code, *first, PYTHONPATH=str(tmp_path))
        assert f"{tmp_path}/ndbridge/__init__.py 6.0" in output


def test_the_wheel_can_be_made_a_manylinux_one(wheel, tmp_path):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    shell("auditwheel", "repair", "-w", tmp_path, wheel, PATH=path)
    [repaired] = tmp_path.glob("*manylinux*.whl")
    assert shell(new_environment(tmp_path, repaired), "-c", README_EXAMPLE) == ""


def test_a_download_with_another_hash_is_refused(source, tmp_path):
    archive = tmp_path / "_deps/absl.tar.gz"
    archive.parent.mkdir()
    archive.write_text("not Abseil")
    command = (
        "cmake",
        "-S",
        source,
        "-B",
        tmp_path,
        "-DCMAKE_DISABLE_FIND_PACKAGE_absl=ON",
    )
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode != 0
    assert "but ndbridge pins" in " ".join(result.stderr.split())
    assert not archive.exists()


def test_the_example_project(installed, source, tmp_path):
    project = shutil.copytree(source / "examples/project", tmp_path / "project")
    shell(installed, "-m", "pip", "install", "--no-build-isolation", project)
    assert shell(installed, "-c", HALVE) == "[[0.5 1. ]]\n"


def consume(source, folder, *options):
    """Builds the outside project, and returns what its program prints."""
    shutil.copytree(source / "tests/packaging/consumer", folder / "consumer")
    shutil.copy(source / "examples/project/scaling.cc", folder / "consumer")
    python = f"-DPython_EXECUTABLE={sys.executable}"
    shell("cmake", "-GNinja", "-Sconsumer", "-Bbuild", python, *options, cwd=folder)
    shell("cmake", "--build", "build", cwd=folder)
    output = shell(folder / "build/consumer")
    assert output.startswith("7\n")
    return output


def test_as_a_subdirectory_without_cuda(source, tmp_path):
    output = consume(source, tmp_path, f"-DSOURCE={source}", "-DNDBRIDGE_CUDA=OFF")
    assert "built without CUDA" in output
    assert shell(sys.executable, "-c", HALVE, cwd=tmp_path / "build") == "[[0.5 1. ]]\n"


def test_installed_and_moved(source, tmp_path):
    python = f"-DPython_EXECUTABLE={sys.executable}"
    shell("cmake", "-S", source, "-B", tmp_path / "first", python)
    shell("cmake", "--install", tmp_path / "first", "--prefix", tmp_path / "old")
    shutil.rmtree(tmp_path / "first")
    prefix = (tmp_path / "old").rename(tmp_path / "new prefix")
    consume(source, tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert shell(sys.executable, "-c", HALVE, cwd=tmp_path / "build") == "[[0.5 1. ]]\n"


def test_through_the_wheel_without_python(installed, source, tmp_path):
    folder = shell(installed, "-m", "ndbridge", "--cmake-dir").strip()
    consume(source, tmp_path, f"-Dndbridge_DIR={folder}", "-DNDBRIDGE_PYTHON=OFF")
    assert "libpython" not in shell("ldd", tmp_path / "build/consumer")


@pytest.mark.parametrize(
    "target", ["linux x86_64", "linux aarch64", "windows AMD64", "macos arm64"]
)
def test_cibuildwheel_reads_its_settings(source, target):
    platform, processor = target.split()
    command = "-m", "cibuildwheel", f"--platform={platform}", f"--archs={processor}"
    found = shell(sys.executable, *command, "--print-build-identifiers", cwd=source)
    assert len(found.split()) == 6


def test_the_wheel_passes_cibuildwheels_tests(source, wheel, tmp_path):
    project = tomllib.loads((source / "pyproject.toml").read_text())
    python = new_environment(
        tmp_path, wheel, *project["dependency-groups"]["wheel-test"]
    )
    assert " passed" in shell(python, source / "tests/wheel/run.py")
