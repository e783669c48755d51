"""load_inline and load, with the real compiler.

Most builds are of a plain module with a constant, which compiles fastest.
"""

import base64
import importlib
import os
import pickle
import shlex
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ndbridge as nb
import numpy as np
import pytest
import systems
from ndbridge import _compiling, _loading
from support import need, run_python, wait_until

pytestmark = pytest.mark.skipif(
    systems.PORT == "windows-x64", reason="Wine cannot wait for the compiler"
)
posix = pytest.mark.skipif(systems.WINDOWS, reason="needs a shell, or POSIX's modes")

OPERATOR = """\
#include <ndbridge/ndb/module.h>
inline float step = STEP;
ndb::Error Add(ndb::In<float> xs, ndb::Out<float> outs) {
  return ndb::ForEach([by = step](float x, float& y) { y = x + by; }, xs, outs);
}
NDB_MODULE(steps, m) { m.Operator("add", "x[...] -> out[...]", Add); }
"""
PLAIN = """
#include <Python.h>
static int Fill(PyObject* m) { return PyModule_AddIntConstant(m, "value", VALUE); }
static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void*)Fill},
#ifdef Py_GIL_DISABLED
  {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
  {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "", "", 0, nullptr, slots};
PyMODINIT_FUNC PyInit_plain() { return PyModuleDef_Init(&definition); }
"""
SEVEN = PLAIN.replace("VALUE", "7")
LOAD = "import ndbridge as nb, sys; print(nb.load_inline(sys.argv[1]).value)"
CALL = "import pickle, sys; op = pickle.load(sys.stdin.buffer); print(op, op(1))"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a cache"
    monkeypatch.setenv("NDBRIDGE_CACHE_DIR", str(folder))
    monkeypatch.setenv("CXX", os.environ.get("NDBRIDGE_CXX", ""))
    monkeypatch.setattr(_loading, "_loaded", {})
    return folder


@pytest.fixture
def builds(monkeypatch):
    """The command of each process that is started."""
    commands, start = [], subprocess.Popen.__init__

    def spy(self, command, **options):
        commands.append(command)
        start(self, command, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", spy)
    return commands


def as_if_restarted():
    _loading._loaded.clear()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def wrap_compiler(monkeypatch, path, script):
    """Makes CXX a shell script, in which `compile` is the real compiler."""
    real = shlex.join(_compiling._find_compiler())
    write(path, f'#!/bin/sh\ncompile() {{ {real} "$@"; }}\n{script}\n').chmod(0o700)
    monkeypatch.setenv("CXX", str(path))


def elsewhere(data, tmp_path):
    """Unpickles and calls an operator in a process with an empty cache."""
    env = os.environ | {"NDBRIDGE_CACHE_DIR": str(tmp_path / "another cache")}
    command = sys.executable, "-W", "error", "-c", CALL
    return subprocess.check_output(command, input=data, env=env, timeout=200).decode()


def test_an_edit_gives_a_new_module_beside_the_old(builds):
    one, two = (nb.load_inline(OPERATOR.replace("STEP", step)) for step in "12")
    x = np.arange(100, dtype="f4")
    assert (one.add(x) == x + 1).all()
    assert (two.add(x) == x + 2).all()
    assert one.__name__ != two.__name__
    for module in (one, two):
        assert module.add._key == f"{module.__name__}.add"
        assert importlib.import_module(module.__name__) is module
        assert __import__(module.__name__).steps is module
        assert pickle.loads(pickle.dumps(module.add)) is module.add
        assert pickle.loads(pickle.dumps(module)) is module
    assert nb.load_inline(OPERATOR.replace("STEP", "1")) is one
    assert len(builds) == 2


def test_a_pickle_carries_the_source_and_its_headers(tmp_path, builds):
    project = tmp_path / "project"
    path = write(project / "src/steps.cc", f'\ufeff#include "in/a.h"\n{OPERATOR}')
    write(project / "src/in/a.h", '#pragma once\n#include "../../b.h"\n')
    write(project / "b.h", "#define STEP (3 * SCALE)  // µ\n")
    op = nb.load(path, flags=["-DSCALE=2"]).add
    data = pickle.dumps(op)
    assert str(tmp_path).encode() not in data
    shutil.rmtree(project)
    assert pickle.loads(data) is op
    assert len(builds) == 1
    assert elsewhere(data, tmp_path).strip() == f"{op} 7.0"


def test_a_stored_pickle_opens_under_its_stored_name():
    stored = Path(__file__).with_name("stored") / "load_inline.txt"
    op = pickle.loads(base64.b64decode(stored.read_bytes()))
    assert op._key == "ndbridge_d373826e1a3d2726.steps.add"
    assert op([1, 2]).tolist() == [11, 12]


def test_a_cached_load_starts_no_process(cache, builds):
    first = nb.load_inline(SEVEN)
    as_if_restarted()
    second = nb.load_inline(SEVEN)
    assert (second.value, second.__file__) == (7, first.__file__)
    assert len(builds) == 1
    assert len(list(cache.iterdir())) == 2
    assert systems.WINDOWS or cache.stat().st_mode & 0o777 == 0o700


def test_the_key_has_all_that_decides_the_code(tmp_path, monkeypatch):
    """A build would be wasted here, so the compiler is only asked for."""
    nb.load_inline(SEVEN)

    def is_cached(source=SEVEN, **options):
        as_if_restarted()
        try:
            return nb.load_inline(source, **options).value == 7
        except InterruptedError:
            return False

    def refuse(*_):
        raise InterruptedError

    monkeypatch.setattr(_compiling.Compiler, "compile", refuse)
    assert not is_cached(SEVEN + " ")
    assert not is_cached(flags=["-O1"])
    for owner, name, value in (
        (nb._core, "__version__", "9.9"),
        (nb._build_cache, "EXTENSION_SUFFIXES", [".cpython-399.so"]),
        (_compiling, "_find_compiler", lambda: [sys.executable]),
        (os, "environ", os.environ | {"CPATH": str(tmp_path)}),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            assert not is_cached(), name
    assert is_cached()


def test_the_key_has_the_compilers_file_and_a_native_processor(tmp_path, monkeypatch):
    program = write(tmp_path / "compiler.exe", "old")
    program.chmod(0o700)
    monkeypatch.setenv("CXX", str(program))
    compiler = _compiling.Compiler(["-march=native"])
    old = compiler.identity()
    program.write_text("upgraded")
    upgraded = compiler.identity()
    monkeypatch.setattr(_compiling, "_processor", lambda: "another")
    assert old != upgraded != compiler.identity()


@pytest.mark.parametrize("way", ["beside", "-I", "-isystem"])
def test_a_changed_header_is_never_stale(tmp_path, builds, way):
    folder = tmp_path / "odd #1 $HOME"
    header = write(folder / "value.h", "#define VALUE 1\n")
    if way == "beside":
        path, flags = write(folder / "plain.cc", f'#include "value.h"{PLAIN}'), []
    else:
        path = write(tmp_path / "plain.cc", f"#include <value.h>{PLAIN}")
        flags = [way, str(folder)]
    old = nb.load(path, flags=flags)
    assert nb.load(path, flags=flags) is old
    assert len(builds) == 1
    was = header.stat()
    header.write_text("#define VALUE 2\n")
    if not systems.WINDOWS:  # Only its time of change then tells.
        os.utime(header, ns=(was.st_atime_ns, was.st_mtime_ns))
    new = nb.load(path, flags=flags)
    assert (old.value, new.value) == (1, 2)
    assert (old.__name__ != new.__name__) == (way == "beside")


def test_our_own_headers_are_watched_too(tmp_path, monkeypatch, builds):
    header = write(tmp_path / "include/ndbridge/value.h", "#define VALUE 1\n")
    monkeypatch.setattr(nb, "get_include", lambda: str(tmp_path / "include"))
    source = f"#include <ndbridge/value.h>{PLAIN}"
    first = nb.load_inline(source)
    header.write_text("#define VALUE 1  // It makes the same binary.\n")
    assert nb.load_inline(source) is first
    header.write_text("#define VALUE 22\n")
    as_if_restarted()
    assert nb.load_inline(source).value == 22


@posix
def test_an_edit_during_the_build_is_not_missed(tmp_path, monkeypatch):
    header = write(tmp_path / "value.h", "#define VALUE 1\n")
    edit = f"grep -q 1 {header} && echo '#define VALUE 2' > {header}; true"
    wrap_compiler(monkeypatch, tmp_path / "cxx", f'compile "$@"; {edit}')
    source, flags = f"#include <value.h>{PLAIN}", [f"-I{tmp_path}"]
    assert [nb.load_inline(source, flags=flags).value for _ in range(2)] == [1, 2]
    header.write_text("#define VALUE 1\n")
    with pytest.raises(RuntimeError, match="changed while it was compiled"):
        nb.load(write(tmp_path / "plain.cc", f'#include "value.h"{PLAIN}'))


def test_damaged_files_are_built_again(cache, builds):
    binary = Path(run_python("-c", LOAD.replace("value", "__file__"), SEVEN).strip())
    [record] = set(cache.iterdir()) - {binary}
    builds.clear()
    whole = binary.read_bytes()
    binary.write_bytes(whole[: len(whole) // 2])
    assert nb.load_inline(SEVEN).value == 7
    assert binary.read_bytes() == whole
    for damage in (b"", record.read_bytes()[:-3]):
        record.write_bytes(damage)
        as_if_restarted()
        assert nb.load_inline(SEVEN).value == 7
    assert len(builds) == 3


def test_threads_and_processes_build_at_once(cache, builds):
    with ThreadPoolExecutor(7) as pool:
        outputs = [pool.submit(run_python, "-c", LOAD, SEVEN) for _ in range(3)]
        modules = set(pool.map(nb.load_inline, [SEVEN] * 4))
    assert [output.result() for output in outputs] == ["7\n"] * 3
    assert [module.value for module in modules] == [7]
    assert len(builds) <= 3 + 1  # The three processes, and one compiler.
    assert len(list(cache.iterdir())) == 2


@posix
def test_a_killed_build_leaves_nothing_in_the_way(tmp_path, cache, monkeypatch):
    stall = 'while [ "$1" != -o ]; do shift; done; echo half > "$2"; sleep 100'
    script = f'[ -z "$STALL" ] || {{ {stall}; }}; compile "$@"'
    wrap_compiler(monkeypatch, tmp_path / "cxx", script)
    with subprocess.Popen(
        [sys.executable, "-c", LOAD, SEVEN],
        env=os.environ | {"STALL": "1"},
        start_new_session=True,
    ) as process:
        stalled = wait_until(lambda: list(cache.glob("*/module.out")), 60)
        os.killpg(process.pid, signal.SIGKILL)
    assert stalled
    [abandoned] = cache.iterdir()
    assert nb.load_inline(SEVEN).value == 7
    assert abandoned.exists()  # For all that we know, it is still at work.
    os.utime(abandoned, (0, 0))
    nb.load_inline(SEVEN + " ")
    assert not abandoned.exists()


@posix
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_cache_that_others_can_write_to_is_refused(cache, mode):
    cache.mkdir()
    cache.chmod(mode)
    with pytest.raises(PermissionError, match="others can write.*NDBRIDGE_CACHE_DIR"):
        nb.load_inline(SEVEN)


def test_another_users_cache_is_refused(cache):
    need("second user")
    cache.mkdir(0o700)
    os.chown(cache, 12345, -1)
    with pytest.raises(PermissionError, match="another user owns it"):
        nb.load_inline(SEVEN)


@pytest.mark.skipif(sys.platform != "linux", reason="each system has its own place")
def test_the_usual_place_of_the_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("NDBRIDGE_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for base, folder in (("relative", ".cache"), (str(tmp_path / "xdg"), "xdg")):
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        found = nb._build_cache._private_folder()
        assert found == str(tmp_path / folder / "ndbridge")


def test_the_compilers_words_are_shown(tmp_path, cache, capsys):
    wrong = "\n\nint x = undeclared;\n"
    with pytest.raises(RuntimeError, match=r"\nload_inline\.cc\W3\W.*undeclared"):
        nb.load_inline(wrong)
    path = write(tmp_path / "my kernel.cc", wrong)
    with pytest.raises(RuntimeError, match="undeclared") as error:
        nb.load(path)
    assert f"{path}:3:" in str(error.value)
    assert list(cache.iterdir()) == []
    nb.load_inline(f"#warning mind the gap\n{SEVEN}")
    assert "mind the gap" in capsys.readouterr().err


def test_only_real_code_names_the_module():
    decoys = """
// NDB_MODULE(comment, m)
extern const char text[] = "NDB_MODULE(text, m) PyInit_text";
#if 0
NDB_MODULE(skipped, m) {}
#endif
"""
    assert nb.load_inline(decoys + SEVEN).__name__.endswith(".plain")
    with pytest.raises(ValueError, match="NDB_MODULE.*defines none"):
        nb.load_inline(decoys)
    with pytest.raises(ValueError, match="defines other and plain"):
        nb.load_inline(SEVEN + "PyMODINIT_FUNC PyInit_other() { return nullptr; }")


def test_a_module_that_does_not_import():
    with pytest.raises(ImportError, match="steps|add"):
        nb.load_inline(OPERATOR.replace("x[...] ->", "->"), flags=["-DSTEP=1", "-O0"])
    with pytest.raises((ImportError, RuntimeError), match="Undefined"):
        nb.load_inline("int Undefined();" + PLAIN.replace("VALUE", "Undefined()"))


def test_missing_tools_say_what_to_do(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_compiling, "_python_headers", lambda: (str(tmp_path),))
        with pytest.raises(FileNotFoundError, match=r"Python\.h.*install python3"):
            nb.load_inline(SEVEN)
    monkeypatch.setenv("CXX", "absent++ -O1")
    with pytest.raises(FileNotFoundError, match=r"'absent\+\+', which CXX names"):
        nb.load_inline(SEVEN)
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"no C\+\+ compiler.*or set CXX"):
        nb.load_inline(SEVEN)


def test_no_shell_reads_the_arguments(monkeypatch):
    monkeypatch.setenv("CXX", f'"{_compiling._find_compiler()[0]}" -DEXTRA=100')
    text = "$HOME; `a b` > c"
    source = PLAIN.replace("VALUE", "EXTRA + sizeof(TEXT) - 1")
    assert nb.load_inline(source, flags=[f'-DTEXT="{text}"']).value == 100 + len(text)


def test_default_flags_round_as_numpy_does():
    body = "x * x - by + (x != x)"
    source = OPERATOR.replace("x + by", body).replace("STEP", "1")
    x = np.append(1 + np.arange(100, dtype="f4") / 8191, np.float32([np.nan]))
    np.testing.assert_array_equal(nb.load_inline(source).add(x), x * x - 1)
    assert np.float32(1e-40) * np.float32(0.5) != 0  # Subnormals are not flushed.


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nb.load_inline(Path("a.cc")), TypeError, "load takes a path"),
        (lambda: nb.load_inline("", flags="-O2 -g"), TypeError, r"\['-O2', '-g'\]"),
        (lambda: nb.load_inline("", flags=[2]), TypeError, "a flag must be a str"),
        (lambda: nb.load_inline("", flags=["b.cc"]), ValueError, "one source"),
        (lambda: nb.load(SEVEN), ValueError, "load_inline takes text"),
        (lambda: nb.load("absent.cc"), FileNotFoundError, "absent.cc"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
