"""ndb_host_load: which Python it chooses, and what it says when it cannot."""

import os
import re
import runpy
import shlex
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import systems
from hosting import launch
from support import BUILD, ROOT, host_program, need, run, run_python, wait_until

PACKAGE = BUILD / "python/ndbridge"
PROGRAM = "Scripts/python.exe" if systems.WINDOWS else "bin/python"
PREFIX = "eval=__import__('sys').prefix"
CONDA = Path(sys.base_prefix, "conda-meta").exists()
posix = pytest.mark.skipif(systems.WINDOWS, reason="this needs a shell script")
linux = pytest.mark.skipif(sys.platform != "linux", reason="this needs /proc")


def make_environment(folder, *paths):
    """It has NumPy, and the packages under `paths`. Returns its site-packages."""
    venv.create(folder, symlinks=not systems.WINDOWS)
    packages = next(folder.glob("[Ll]ib/**/site-packages"))
    lines = map(str, [*paths, sysconfig.get_path("platlib")])
    (packages / "paths.pth").write_text("\n".join(lines), "utf-8")
    return packages


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    root = tmp_path_factory.mktemp("environments")
    folders = root / "first", root / "Zoë's second 环境"
    for folder in folders:
        make_environment(folder, PACKAGE.parent)
    return folders


@pytest.fixture
def good(environments):
    return environments[0]


@pytest.fixture
def host(tmp_path):
    """Runs tests/hosts/c_host.c with no Python in sight, and returns its report."""

    def take(*steps, program=None, **variables):
        file = tmp_path / "steps"
        file.write_bytes("".join(f"{step}\n" for step in steps).encode())
        # The Python of the ARM port is a script that starts QEMU.
        tools = tmp_path / "tools"
        if systems.EMULATOR and not tools.exists():
            tools.mkdir()
            (tools / Path(systems.QEMU).name).symlink_to(systems.QEMU)
        path = os.pathsep.join([*map(str, variables.pop("PATH", [])), str(tools)])
        variables = {"PYTHONPATH": "", "PATH": path} | variables
        command = program or host_program("tests/c_host")
        code, *output = launch(
            *command, file, **{k: str(v) for k, v in variables.items()}
        )
        assert code == 0, output
        return file.read_bytes().decode().split("\0")[:-1]

    return take


def script(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{text}\n", "utf-8")
    file.chmod(0o755)
    return file


def folder_of(environment):
    return (environment / PROGRAM).parent


def test_options_come_first_then_virtual_env_then_path(host, environments):
    first, second = environments
    around = {"VIRTUAL_ENV": first, "PATH": [folder_of(first)]}
    loaded = ["loaded", str(second)]
    assert host(f"virtual_env={second}", "load", PREFIX, **around) == loaded
    assert host(f"python={second / PROGRAM}", "load", PREFIX, **around) == loaded
    assert host("load", PREFIX, VIRTUAL_ENV=second, PATH=[folder_of(first)]) == loaded
    path = [first, folder_of(second), folder_of(first)]
    assert host("load", PREFIX, PATH=path) == loaded
    assert host("isolated", "load", PREFIX, VIRTUAL_ENV=first, PATH=path) == loaded
    named = "python=python"
    assert host(named, "load", named, PREFIX, VIRTUAL_ENV=first, PATH=path) == loaded


def test_workers_use_the_chosen_python(host, environments):
    second = environments[1]
    report = host(f"virtual_env={second}", "load", PREFIX.replace("eval", "worker"))
    assert report == ["loaded", str(second)]


@posix
def test_a_shim(host, good, tmp_path):
    shim = script(tmp_path / "shims/python", f'{shlex.quote(str(good / PROGRAM))} "$@"')
    loaded = ["loaded", str(good)]
    assert host("load", PREFIX, PATH=[shim.parent]) == loaded
    assert host(f"python={shim}", "load", f"python={shim}", PREFIX) == loaded


@posix
def test_start_checks_its_own_option_python(host, good, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, sysconfig\nsysconfig.get_config_vars()\nsys.version_info = (3, 99)"
    )
    line = f"PYTHONPATH='{tmp_path}' '{good / PROGRAM}' \"$@\""
    other = script(tmp_path / "other", line)
    wrong = "python=nowhere", f"python={other}", f"python=a\nvirtual_env={good}"
    steps = [f"{option}\n{PREFIX}" for option in wrong]
    _, missing, foreign, both, prefix = host("load", *steps, PREFIX, VIRTUAL_ENV=good)
    assert "no program 'nowhere' on PATH" in missing
    assert "is another version of Python; this program needs" in foreign
    assert "give only one of" in both
    assert prefix == str(good)


def test_the_working_folder_is_never_searched(host, good, tmp_path, monkeypatch):
    monkeypatch.chdir(folder_of(good))
    for report in host("load", "python=python", "load", PATH=["", ".", "../bin"]):
        assert " on PATH; " in report
    monkeypatch.chdir(tmp_path)
    for name in ("ndbridge", "linecache", "ctypes"):
        (tmp_path / f"{name}.py").write_text("import os; os._exit(9)")
    assert host("load", VIRTUAL_ENV=good) == ["loaded"]


def test_each_error_says_what_to_do_and_another_try_works(host, good, tmp_path):
    def with_package(name, *files):
        package = make_environment(tmp_path / name) / "ndbridge"
        package.mkdir()
        for file in files:
            shutil.copy(PACKAGE / file, package)
        return package

    make_environment(tmp_path / "bare")
    with_package("old", "__init__.py")  # As release 0.2.
    with_package("foreign", "__init__.py", "_host_loader.py")
    loader = with_package("early", "__init__.py", "_host_loader.py") / "_host_loader.py"
    loader.write_text(loader.read_text("utf-8") + "HOST_VERSION = 0\n", "utf-8")
    broken = with_package("broken", "__init__.py", "_host_loader.py")
    (broken / next(PACKAGE.glob("_core.*[od]")).name).write_text("not a library")
    no_python = host_program("tests/c_host")[-1]
    cases = {
        "": "no python.* on PATH; install Python 3.11 or later",
        "python=nowhere": "no program 'nowhere' on PATH; set",
        f"python={tmp_path}": "no program '.*'; set",
        f"virtual_env={tmp_path}": "`virtual_env` names .*, which has no ",
        "home=nowhere": "`home` names '.*tests.nowhere', which has no ",
        "home=a\npython=b": "give only one of",
        "struct_size=0": "set `struct_size`",
        f"virtual_env={tmp_path}/bare": "bare.* has no ndbridge package; install",
        f"virtual_env={tmp_path}/old": "too old for a host; install ndbridge 0.3",
        f"virtual_env={tmp_path}/early": "version 0 of the hosting table.*; upgrade",
        f"virtual_env={tmp_path}/foreign": "was not built for the Python .*; install",
        f"virtual_env={tmp_path}/broken": "cannot be opened .*; install it again",
    }
    if not systems.EMULATOR:
        cases[f"python={no_python}"] = "not answer as a Python does.*\nusage: c_host"
    steps = [f"{case}\nload" for case in cases]
    *errors, loaded, prefix = host(*steps, f"virtual_env={good}", "load", PREFIX)
    for error, pattern in zip(errors, cases.values(), strict=True):
        assert re.search(pattern, error), error
    assert (loaded, prefix) == ("loaded", str(good))
    assert host("load", VIRTUAL_ENV=tmp_path)[0].startswith("VIRTUAL_ENV names")


@posix
def test_programs_that_are_no_python_of_ours(host, tmp_path):
    old = script(tmp_path / "old", 'echo "Unknown option: $1" >&2; exit 2')
    endless = script(tmp_path / "endless", "while :; do echo é; done")
    steps = f"python={old}", "load", f"python={endless}", "limit=300", "load"
    too_old, too_slow = host(*steps)
    assert "is older than Python 3.11; choose" in too_old
    assert "did not answer within 0.3 s" in too_slow


@posix
def test_a_shim_that_hangs_is_killed_with_its_child(host, tmp_path):
    noted = tmp_path / "child"
    shim = script(tmp_path / "shim", f"/bin/sleep 1000 & echo $! >'{noted}'; wait")
    limit = 100
    while not noted.exists() or not noted.read_text():
        limit *= 2
        assert "did not answer" in host(f"python={shim}", f"limit={limit}", "load")[0]
    assert wait_until(lambda: systems.has_ended(int(noted.read_text())))


def test_a_python_that_hangs(host, good, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(1000)")
    steps = "limit=200", "load", f"virtual_env={good}", "isolated", "load"
    late, loaded = host(*steps, VIRTUAL_ENV=good, PYTHONPATH=tmp_path)
    assert "did not answer within 0.2 s" in late
    assert loaded == "loaded"


@linux
def test_a_python_with_no_shared_library(host, good, tmp_path):
    need("moved Python")
    program = Path(sys.executable).resolve()
    if "libpython" in run("ldd", program):
        pytest.skip("this Python cannot run without its shared library")
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").mkdir()
    standard = Path(os.__file__).parent
    (tmp_path / "lib" / standard.name).symlink_to(standard)
    shutil.copy(program, tmp_path / PROGRAM)
    steps = f"virtual_env={tmp_path}", "load", f"virtual_env={good}", "load"
    error, loaded = host(*steps, PYTHONPATH=PACKAGE.parent)
    assert re.search("has no shared library, libpython3.*--enable-shared", error)
    assert loaded == "loaded"


def test_a_short_message_ends_with_a_whole_character(host):
    steps = [f"message_size={size}\npython=é\nload" for size in (0, 1, 23, 24)]
    start = "there is no program '"
    assert host(*steps) == ["", "", start, f"{start}é"]


def test_a_site_that_prints(host, good, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, os\n"
        "atexit.register(print, 'late')\n"
        "print('buffered')\n"
        "for stream in (1, 2): os.write(stream, b'Eearly\\0\\xff' * 20000)\n"
    )
    assert host("load", VIRTUAL_ENV=good, PYTHONPATH=tmp_path) == ["loaded"]


@pytest.mark.parametrize("closed", ["012", "01", "12"])
def test_closed_streams_and_ignored_children(host, good, closed):
    steps = ["ignore_children", *(f"close={stream}" for stream in closed)]
    assert host(*steps, "load", PREFIX, VIRTUAL_ENV=good) == ["loaded", str(good)]


def test_a_second_call_runs_no_python(host, good):
    steps = f"virtual_env={good}", "load", "python=nowhere", "load", PREFIX, "load"
    assert host(*steps) == ["loaded", "loaded", str(good), "loaded"]


def test_threads_that_load_at_once_share_one_attempt(host, environments, tmp_path):
    log = tmp_path / "log"
    (tmp_path / "sitecustomize.py").write_text(
        f"with open({str(log)!r}, 'a') as log: log.write('x')"
    )
    steps = [f"virtual_env={folder}\nrace" for folder in environments * 4]
    assert host(*steps, "join", PYTHONPATH=tmp_path) == ["loaded"] * 8
    assert log.read_text() == "x"


def test_scripts_import_the_package_that_was_opened(host, good, tmp_path):
    (tmp_path / "ndbridge.py").write_text("raise ImportError('the wrong one')")
    report = host(
        "load",
        f"eval=str(__import__('sys').path.insert(0, {str(tmp_path)!r}))",
        "eval=__import__('ndbridge')._core.__file__",
        VIRTUAL_ENV=good,
    )
    assert Path(report[2]).parent == PACKAGE


def test_a_host_that_links_libpython(host, good, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version = '3.99.0'")
    steps = "load", f"virtual_env={good}", "isolated", "load", "isolated", PREFIX
    error, *rest = host(
        *steps,
        program=host_program("tests/c_host_linked"),
        VIRTUAL_ENV=good,
        PYTHONPATH=tmp_path,
        PATH=[sys.base_prefix],
    )
    assert re.search("already has the library of Python 3.*is Python 3.99.0", error)
    assert rest == ["loaded", str(good)]


def test_a_private_plugin(host, good):
    program = host_program("tests/c_plugin_host")
    code = "eval=str(__import__('ndbridge').to_numpy([1, 2]).sum())"
    assert host("load", code, program=program, VIRTUAL_ENV=good) == ["loaded", "3"]


INSIDE_PYTHON = """
import _ctypes, ctypes, os, sys
sys.marker = "this one"
plugin = getattr(ctypes, sys.argv[2])(sys.argv[1])
arguments = (ctypes.c_char_p * 2)(b"", os.fsencode(sys.argv[3]))
assert plugin.RunScenarios(2, arguments) == 0
(getattr(_ctypes, "dlclose", None) or _ctypes.FreeLibrary)(plugin._handle)
assert plugin.RunScenarios(0, None) == 2  # It has stayed loaded.
"""


@pytest.mark.parametrize("kind", ["CDLL", "PyDLL"])  # Without the GIL, and with it.
def test_a_plugin_inside_python_uses_that_python(host, good, kind):
    host_program("tests/c_host")
    plugin = next(BUILD.glob("tests/*c_plugin.*[ol]"))
    program = good / PROGRAM, "-c", INSIDE_PYTHON, plugin, kind
    steps = "python=nowhere", "load", "eval=__import__('sys').marker", "load"
    assert host(*steps, program=program) == ["loaded", "this one", "loaded"]


def test_such_a_plugins_workers_use_that_python_too(host, good):
    host_program("tests/c_host")
    plugin = next(BUILD.glob("tests/*c_plugin.*[ol]"))
    # The module is in sight already, though no loader has told it of a Python.
    code = (
        "import ctypes, ndbridge\n"
        "ctypes.CDLL(ndbridge._core.__file__, ctypes.RTLD_GLOBAL)"
    )
    program = good / PROGRAM, "-c", code + INSIDE_PYTHON, plugin, "CDLL"
    steps = "load", PREFIX.replace("eval", "worker")
    assert host(*steps, program=program) == ["loaded", str(good)]


def test_a_plugin_inside_a_python_without_the_package(host):
    host_program("tests/c_host")
    plugin = next(BUILD.glob("tests/*c_plugin.*[ol]"))
    code = INSIDE_PYTHON.partition("(getattr(_ctypes")[0]
    (error,) = host("load", program=(sys.executable, "-c", code, plugin, "PyDLL"))
    assert "runs in this process cannot import ndbridge" in error


def test_the_package_knows_the_tables_version():
    version = runpy.run_path(str(PACKAGE / "_host_loader.py"))["HOST_VERSION"]
    header = (ROOT / "bridge/ndbridge/host.h").read_text("utf-8")
    assert f"#define NDB_HOST_VERSION {version}\n" in header


def test_the_package_answers_without_numpy():
    code = (
        "import os, runpy, sys\n"
        "steps = runpy.run_path(sys.argv[1])['steps']\n"
        "print(steps('1', str(os.getpid()), sys.version))\n"
        "assert not {'numpy', 'ndbridge'} & set(sys.modules)"
    )
    assert "'T" in run_python("-c", code, PACKAGE / "_host_loader.py")


@pytest.mark.parametrize("language", ["c11", "c++17"])
def test_the_header_compiles_among_others(language, tmp_path):
    system = "windows.h" if systems.WINDOWS else "unistd.h"
    own = '#include "ndbridge/host.h"\n'
    check = "#ifdef INFINITE\n#error It has included windows.h.\n#endif\n"
    use = "int main(void) { return !ndb_host_load(NULL, NULL, 0); }\n"
    sources = {
        tmp_path
        / "before": f"#include <stdio.h>\n{own}{check}#include <{system}>\n{use}",
        tmp_path / "after": f"#include <{system}>\n{own}{use}",
    }
    for file, text in sources.items():
        file.write_text(text)
    compiler = os.environ.get("NDBRIDGE_CC", "cc")
    flags = "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"
    command = [compiler, f"-x{language[:-2]}", f"-std={language}", *flags]
    systems.run_compiler([*command, f"-I{ROOT}/bridge", *sources], tmp_path)


@linux
@pytest.mark.skipif(not CONDA, reason="this needs conda's Python")
def test_condas_libraries_are_found(host, good, tmp_path):
    # Only conda's folder has the library that this one needs, under that name.
    needed = next(Path(sys.base_prefix).glob("lib/libtinfow.so.?"))
    (tmp_path / "needy.c").write_text(
        "#include <Python.h>\n"
        'static PyModuleDef module = {PyModuleDef_HEAD_INIT, "needy"};\n'
        "PyMODINIT_FUNC PyInit_needy(void) { return PyModuleDef_Init(&module); }\n"
    )
    needy = tmp_path / "needy.so"
    command = [os.environ.get("NDBRIDGE_CC", "cc"), "-shared", "-fPIC", "-o", needy]
    command += [f"-I{sysconfig.get_path('include')}", tmp_path / "needy.c"]
    systems.run_compiler([*command, "-Wl,--no-as-needed", needed], tmp_path)
    maps = "eval=''.join(x for x in open('/proc/self/maps') if 'libstdc++' in x)"
    for code in (
        "eval=__import__('needy').__file__",
        f"eval=__import__('ctypes').CDLL({str(needy)!r})._name",
    ):
        _, file, cxx = host("load", code, maps, VIRTUAL_ENV=good, PYTHONPATH=tmp_path)
        assert file == str(needy)
    if Path(sys.base_prefix, "lib/libstdc++.so.6").exists():
        folders = {Path(line.split(None, 5)[5]).parent for line in cxx.splitlines()}
        assert folders == {Path(sys.base_prefix, "lib").resolve()}
