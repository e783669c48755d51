"""One binary of each host, on each Python and each kind of environment.

`./dev test --hosts` makes the conda environments, and names them in NDBRIDGE_PYTHONS.
Each gets an unoptimized wheel, which is the only ndbridge that the hosts can see.
"""

import ast
import functools
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
VERSIONS = os.environ["NDBRIDGE_PYTHONS"].split()
SYSTEM = Path("/usr/bin/python3")
WHERE = (
    "(lambda sys, nb: ascii([sys.prefix, '%d.%d' % sys.version_info[:2] + sys.abiflags,"
    "nb.__file__, int(nb.to_numpy([1, 2]).sum()),"
    "[x.split(None, 5)[5].strip() for x in open('/proc/self/maps') if 'libpython' in x]"
    "]))(__import__('sys'), __import__('ndbridge'))"
)
AS_PLUGIN = """
import ctypes, sys
words = (ctypes.c_char_p * 2)(b"", sys.argv[2].encode())
sys.exit(ctypes.CDLL(sys.argv[1]).main(2, words))
"""


def shell(*command, **variables):
    env = os.environ | {"PYTHONPATH": ""} | variables
    done = subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=1800
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def conda(version):
    return (ROOT / "build/envs" / version).resolve()


def has_library(version):
    return any(conda(version).glob("lib/libpython3.*.so*"))


def failure(host, **variables):
    done = subprocess.run(
        [host, "1"], capture_output=True, text=True, env=variables, timeout=200
    )
    assert done.returncode == 1
    return done.stderr


@functools.cache
def tools(version):
    """The folder of the programs that build and install for that Python."""
    folder = ROOT / f"build/hosts-{version}/tools"
    shell(conda(version) / "bin/python", "-m", "venv", "--system-site-packages", folder)
    shell(folder / "bin/python", "-m", "pip", "install", "scikit-build-core")
    return folder / "bin"


@functools.cache
def wheel(version):
    if version not in VERSIONS:
        pytest.skip(f"this needs the wheel for Python {version}")
    build = tools(version).parents[1]
    shutil.rmtree(build / "dist", ignore_errors=True)
    shell(
        *(tools(version) / "python", "-m", "pip", "wheel", ROOT, "-w", build / "dist"),
        *("--no-deps", "--no-build-isolation", f"-Cbuild-dir={build}"),
        "-Ccmake.build-type=None",
        "-Ccmake.define.CMAKE_CXX_FLAGS=-O0 -DNDBRIDGE_X86_TARGETS=0",
    )
    return next(build.glob("dist/*.whl"))


def install(version, *options):
    pip = tools(version) / "python", "-m", "pip"
    shell(*pip, *options, "--no-compile", wheel(version))


def new_venv(python, version, folder):
    shell(python, "-m", "venv", "--without-pip", folder)
    install(version, "--python", folder, "install")
    return folder


@pytest.fixture(scope="module")
def system_version():
    return shell(SYSTEM, "-c", "import sys; print('%d.%d' % sys.version_info[:2])")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    with zipfile.ZipFile(wheel(VERSIONS[0])) as files:
        files.extractall(folder)
    return folder / "ndbridge"


@pytest.fixture(scope="module")
def hosts(package, tmp_path_factory):
    """Each is built once, with one command and the wheel's headers."""
    folder = tmp_path_factory.mktemp("hosts")
    path = str(package / "pkgconfig")
    flags = shell("pkg-config", "--cflags", "--libs", "ndbridge", PKG_CONFIG_PATH=path)
    flags = [*flags.split(), "-O2", "-Wall", "-pedantic", "-Werror"]
    shell("cc", "-std=c11", *flags, HERE / "host.c", "-o", folder / "c")
    shell("c++", "-std=c++17", *flags, HERE / "host.cc", "-o", folder / "cc")
    for host in folder.iterdir():
        needs = shell("ldd", host)
        assert "libpython" not in needs
        assert "libabsl" not in needs
    return [folder / "c", folder / "cc"]


@pytest.fixture(scope="module")
def plugin(package, tmp_path_factory):
    file = tmp_path_factory.mktemp("plugin") / "plugin.so"
    shell("cc", "-shared", "-fPIC", f"-I{package}/include", HERE / "host.c", "-o", file)
    return file


def check(hosts, version, prefix, base, *home, packages=None, **variables):
    """Checks that each host, and its worker, run in `prefix`, which `base` made."""
    for host in hosts:
        done = subprocess.run(
            [host, WHERE, *home],
            capture_output=True,
            text=True,
            env=variables,
            timeout=200,
        )
        assert (done.returncode, done.stderr) == (0, "")
        here, worker = map(ast.literal_eval, done.stdout.splitlines())
        assert here[:4] == worker[:4]
        assert (here[0], here[1], here[3]) == (str(prefix), version, 3)
        assert Path(here[2]).is_relative_to(packages or prefix)
        (libpython,) = set(here[4])
        assert Path(libpython).is_relative_to(base)


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version(hosts, plugin, version, tmp_path):
    base = conda(version)
    folder = new_venv(base / "bin/python", version, tmp_path / "Zoë's venv")
    # As a plug-in inside that Python, which needs no shared library.
    output = shell(folder / "bin/python", "-c", AS_PLUGIN, plugin, WHERE)
    found = [ast.literal_eval(line)[:2] for line in output.splitlines()]
    assert found == [[str(folder), version]] * 2
    if not has_library(version):
        for host in hosts:
            assert "has no shared library" in failure(host, VIRTUAL_ENV=folder)
        pytest.skip(f"conda-forge has no libpython for {version}, as the hosts said")
    check(hosts, version, folder, base, VIRTUAL_ENV=folder)
    # The conda environment itself, as when it is active.
    packages = next(folder.glob("lib/*/site-packages"))
    active = {"PATH": f"{base}/bin:/usr/bin", "PYTHONPATH": packages}
    check(hosts, version, base, base, packages=packages, **active)


def test_the_system_and_its_venv(hosts, system_version, tmp_path):
    folder = new_venv(SYSTEM, system_version, tmp_path / "venv")
    check(hosts, system_version, folder, "/usr", PATH=f"{folder}/bin:/usr/bin")
    # The same packages, where `pip install --user` puts them.
    user = {"PATH": "/usr/bin", "PYTHONUSERBASE": folder}
    check(hosts, system_version, "/usr", "/usr", packages=folder, **user)


def test_uv(hosts, tmp_path):
    version, folder = [*filter(has_library, VERSIONS)][-1], tmp_path / "venv"
    shell(tools(version) / "python", "-m", "pip", "install", "uv")
    python = conda(version) / "bin/python"
    shell(tools(version) / "uv", "venv", "--no-cache", "--python", python, folder)
    install(version, "--python", folder, "install")
    check(hosts, version, folder, conda(version), VIRTUAL_ENV=folder)


def test_a_folder_beside_the_program(hosts, tmp_path):
    version, home = next(filter(has_library, VERSIONS)), tmp_path / "made/python"
    unused = shutil.ignore_patterns("site-packages", "__pycache__", "*.a", "test")
    for name in ("bin", "lib"):
        shutil.copytree(conda(version) / name, home / name, True, unused)
    install(version, "--python", home / "bin/python", "install")
    for host in hosts:
        shutil.copy(host, home.parent)
    moved = home.parent.rename(tmp_path / "moved here")
    hosts, home = [moved / host.name for host in hosts], moved / "python"
    check(hosts, version, home, home, "python", VIRTUAL_ENV="/nowhere", PATH="/usr/bin")


def test_cmake_needs_no_python(package, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        "project(hosts LANGUAGES C CXX)\n"
        "find_package(ndbridge CONFIG REQUIRED COMPONENTS headers)\n"
        "link_libraries(ndbridge::headers)\n"
        f'add_executable(c "{HERE}/host.c")\n'
        f'add_executable(cc "{HERE}/host.cc")\n'
    )
    options = (
        f"-Dndbridge_DIR={package}/cmake",
        "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON",
    )
    shell("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build", *options)
    shell("cmake", "--build", tmp_path / "build")
    for name in ("c", "cc"):
        assert "no python3 or python on PATH" in failure(tmp_path / "build" / name)
