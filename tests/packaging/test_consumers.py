"""Builds examples/minimal on the installed wheel, with each tool and language."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from minimal import CHECK_TWICE
from outside import new_environment, shell


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """An environment with the wheel alone."""
    return new_environment(tmp_path_factory.mktemp("plain"), wheel)


@pytest.fixture
def examples(source, tmp_path):
    return shutil.copytree(source / "examples/minimal", tmp_path / "minimal")


def ask(python, *arguments):
    return shell(python, *arguments).strip()


def python_include(python):
    return ask(python, "-c", "import sysconfig; print(sysconfig.get_path('include'))")


def check(python, folder):
    assert shell(python, "-c", CHECK_TWICE, cwd=folder) == ""


@pytest.mark.parametrize(("compiler", "name"), [("cc", "twice.c"), ("c++", "twice.cc")])
def test_one_compiler_command(python, examples, compiler, name):
    folders = ask(python, "-m", "ndbridge", "--include-dir"), python_include(python)
    includes = [f"-I{folder}" for folder in folders]
    command = compiler, "-shared", "-fPIC", *includes, name, "-o", "twice.so"
    assert shell(*command, cwd=examples) == ""
    check(python, examples)


def test_pkg_config(python, examples):
    path = {"PKG_CONFIG_PATH": ask(python, "-m", "ndbridge", "--pkgconfig-dir")}
    version = shell("pkg-config", "--modversion", "ndbridge", **path).strip()
    assert version == ask(python, "-m", "ndbridge", "--version")
    flags = shell("pkg-config", "--cflags", "ndbridge", **path).split()
    flags.append(f"-I{python_include(python)}")
    shell("cc", "-shared", "-fPIC", *flags, "twice.c", "-o", "twice.so", cwd=examples)
    check(python, examples)


@pytest.mark.parametrize("tool", ["scikit-build-core", "meson", "setuptools", "cython"])
def test_a_project(python, wheel, examples, tool):
    # In isolation, as pip builds it, with this wheel as the only ndbridge.
    options = "-q", "--no-deps", "--find-links", wheel.parent, "-w", examples
    shell(python, "-m", "pip", "wheel", *options, examples / tool)
    [built] = examples.glob("twice-*.whl")
    assert ("abi3" in built.name) == (tool != "cython")
    shutil.unpack_archive(built, examples / "unpacked", "zip")
    check(python, examples / "unpacked")


def test_rust(python, examples):
    shell(examples / "rust/build.sh", PATH=f"{python.parent}:{os.environ['PATH']}")
    check(python, examples / "rust")


@pytest.mark.parametrize("way", ["package", "subdirectory"])
def test_the_headers_target_needs_no_dependency(python, source, examples, way):
    (examples / "CMakeLists.txt").write_text(
        f"""
        cmake_minimum_required(VERSION 3.25)
        project(twice LANGUAGES CXX)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        if({way == "package"})
          find_package(ndbridge CONFIG REQUIRED COMPONENTS headers)
        else()
          set(NDBRIDGE_HEADERS_ONLY ON)
          add_subdirectory("{source}" ndbridge)
        endif()
        if(TARGET absl::status OR TARGET Python::NumPy)
          message(FATAL_ERROR "it looked for dependencies")
        endif()
        Python_add_library(twice MODULE twice.cc)
        target_link_libraries(twice PRIVATE ndbridge::headers)
        """
    )
    folder = ask(python, "-m", "ndbridge", "--cmake-dir")
    options = f"-Dndbridge_DIR={folder}", f"-DPython_EXECUTABLE={python}"
    shell("cmake", "-GNinja", "-Bbuild", *options, cwd=examples)
    shell("cmake", "--build", "build", cwd=examples)
    check(python, examples / "build")


def test_a_linked_runtime_needs_no_package(source, examples):
    (examples / "CMakeLists.txt").write_text(
        f"""
        cmake_minimum_required(VERSION 3.25)
        project(twice LANGUAGES C CXX)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        add_subdirectory("{source}" ndbridge)
        foreach(language c cc)
          Python_add_library(${{language}} MODULE twice.${{language}})
          target_link_libraries(${{language}} PRIVATE ndbridge::runtime)
          set_target_properties(${{language}} PROPERTIES OUTPUT_NAME twice
                                LIBRARY_OUTPUT_DIRECTORY ${{language}})
        endforeach()
        """
    )
    shell(
        "cmake",
        "-GNinja",
        "-Bbuild",
        f"-DPython_EXECUTABLE={sys.executable}",
        cwd=examples,
    )
    shell("cmake", "--build", "build", cwd=examples)
    script = """
import sys; sys.modules["ndbridge"] = None
import numpy as np, twice; print(twice.twice(np.ones(2, "f4")))"""
    for language in ("c", "cc"):
        folder = Path(examples, "build", language)
        assert shell(sys.executable, "-c", script, cwd=folder) == "[2. 2.]\n"
