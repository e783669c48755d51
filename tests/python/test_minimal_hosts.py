"""The smallest hosts, each built by one compiler command."""

import os
import re
import shutil
import sys

import pytest
import systems
from header_hosts import INCLUDE, launch
from minimal import EXAMPLES
from support import run

STRICT = "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"
COMPILERS = {
    "host.c": [os.environ.get("NDBRIDGE_CC", "cc"), "-std=c11"],
    "host.cc": [os.environ.get("NDBRIDGE_CXX", "c++"), "-std=c++17"],
}
WORKS = 0, "the length is 5\n", ""


def build(name, folder, *command):
    program = folder / ("host.exe" if systems.WINDOWS else "host")
    static = ["-static"] if systems.WINDOWS else []
    files = f"-I{INCLUDE}", EXAMPLES / name, "-o", program
    systems.run_compiler([*command, *STRICT, *static, *files], folder)
    return program


@pytest.fixture(scope="module", params=COMPILERS)
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    return build(request.param, folder, *COMPILERS[request.param], "-O2")


def test_it_works(built):
    assert launch(built) == WORKS


def test_it_says_why_it_cannot_start(built, tmp_path):
    code, output, errors = launch(built, VIRTUAL_ENV=str(tmp_path))
    assert (code, output) == (1, "")
    assert errors.startswith("VIRTUAL_ENV names ")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads an ELF file")
def test_it_is_small_and_needs_only_the_system(built):
    # For ARM, the linker pads the file with zeros to pages of 64 KiB.
    assert len(built.read_bytes().replace(bytes(4096), b"")) <= 60_000
    needed = re.findall(r"NEEDED.*\[([^.]+)", run("readelf", "-d", built))
    libraries = {name for name in needed if not name.startswith("ld-")}
    assert {"libc"} <= libraries <= {"libc", "libm", "libgcc_s", "libstdc++"}


def test_without_exceptions_or_rtti(tmp_path):
    command = *COMPILERS["host.cc"], "-fno-exceptions", "-fno-rtti"
    assert launch(build("host.cc", tmp_path, *command)) == WORKS


@pytest.mark.parametrize(
    ("name", "clang"), [("host.c", "clang"), ("host.cc", "clang++")]
)
def test_with_clang(name, clang, tmp_path):
    if systems.PORT or not shutil.which(clang):
        pytest.skip("this needs Clang")
    assert launch(build(name, tmp_path, clang, COMPILERS[name][1])) == WORKS
