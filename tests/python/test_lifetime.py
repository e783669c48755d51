"""A host starts, reports errors and ends as the `python` program does."""

# ruff: noqa: F811

import re
import shlex
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import systems
from hosting import display, hosted, launch  # noqa: F401
from support import ROOT, need

THREADS = [[], ["call_on_thread"], ["end_on_thread"], ["end_at_exit"]]


def plain(source):
    return launch(sys.executable, "-u", "-c", source + "\nmain()")


# Threads and exit handlers.

ENDING = """
import asyncio, atexit, concurrent.futures, threading, time

def after_the_pool(text):
    threading.main_thread().join()  # The pool's exit hook comes before this.
    time.sleep(0.05)
    print(text)

def start():
    thread = threading.Thread(target=after_the_pool, args=["thread"])
    print("daemon:", thread.daemon, threading.Timer(1, print).daemon)
    thread.start()

def inside_a_daemon():
    print("its child is one:", threading.Thread().daemon)

def work():
    global pool
    atexit.register(print, "first registered")
    daemon = threading.Thread(target=inside_a_daemon, daemon=True)
    daemon.start()
    daemon.join()
    threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
    start()
    pool = concurrent.futures.ThreadPoolExecutor(1)
    pool.submit(time.sleep, 0.1)
    pool.submit(print, "pool")
    atexit.register(print, "last registered")
"""


@pytest.fixture(scope="module")
def pythons_ending():
    result = plain(ENDING + "main = work")
    assert result[1].splitlines()[2:] == [
        *["pool", "thread", "last registered", "first registered"]
    ]
    return result


@pytest.mark.parametrize(
    ("main", "words"),
    [
        *[("main = work", words) for words in THREADS],
        ("async def main(): work()", []),
        ("import sqlite3; db = sqlite3.connect(':memory:'); main = work", []),
    ],
)
def test_threads_and_exit_handlers_end_in_pythons_order(
    hosted, pythons_ending, main, words
):
    assert hosted(ENDING + main, *words) == pythons_ending


@pytest.mark.parametrize("words", [[], ["install"]])
def test_a_pool_may_start_with_signals_own_function(hosted, words):
    source = """
import multiprocessing, signal
def main():
    ignore = signal.signal, (signal.SIGINT, signal.SIG_IGN)
    with multiprocessing.get_context("spawn").Pool(1, *ignore) as pool:
        print(pool.apply_async(signal.getsignal, [signal.SIGINT]).get(100).name)
"""
    assert hosted(source, *words) == (0, "SIG_IGN\n", "")


def test_nobody_tries_to_join_a_hosts_thread(hosted):
    source = """
import threading
def join_the_others():
    for other in threading.enumerate():
        if other is not threading.current_thread() and not other.daemon:
            other.join()
    print("joined")
def main(): threading.Thread(target=join_the_others).start()
"""
    assert hosted(source) == (0, "joined\n", "")


@pytest.mark.parametrize("words", [[], ["install"]])
def test_an_exit_handler_may_use_the_scripts_database(hosted, words):
    source = """
import atexit, signal, sqlite3, sys
db = sqlite3.connect(":memory:")
atexit.register(lambda: print(db.execute("select 7").fetchone()))
def main(): pass
"""
    if words:
        source += (
            "old = signal.signal(2, print); atexit.register(signal.signal, 2, old)"
        )
    assert hosted(source, *words) == (0, "(7,)\n", "")


def test_the_end_on_a_hosts_thread_may_give_up_the_gil_and_take_it_again(hosted):
    source = """
import atexit, ctypes, os, sqlite3, threading, time
local = threading.local()
class Last:
    def __del__(self, sleep=time.sleep, again=ctypes.CFUNCTYPE(None), write=os.write):
        sleep(0.01)
        again(lambda: write(1, b"last"))()
def main():
    global last
    local.db, last = sqlite3.connect(":memory:"), Last()
    atexit.register(lambda: print(local.db.execute("select 7").fetchone(), flush=True))
"""
    assert hosted(source) == (0, "(7,)\nlast", "")


def test_closed_pipes_are_errors_and_children_get_pythons_signals(hosted):
    need("signal masks")
    source = """
import os, signal, subprocess, threading
def write():
    reader, writer = os.pipe()
    os.close(reader)
    try:
        os.write(writer, b"x")
    except BrokenPipeError:
        print("broken")
    subprocess.run(["head", "-c1"], input=b"x" * (1 << 22))
def main():
    write()
    thread = threading.Thread(target=write)
    thread.start()
    thread.join()
    print(signal.getsignal(signal.SIGPIPE), signal.getsignal(signal.SIGXFSZ))
    print(subprocess.run("kill -PIPE $$", shell=True).returncode)
    print(os.system("kill -PIPE $$"))
"""
    expected = plain(source)
    assert expected[1].count("broken") == 2
    assert hosted(source) == expected


# Windows on the screen.


TK = """
import tkinter
def main():
    global root, text, image
    root = tkinter.Tk()
    text, image = tkinter.StringVar(value="x"), tkinter.PhotoImage()
    tkinter.Label(textvariable=text, image=image).pack()
    root.update()
"""


@pytest.mark.parametrize("words", THREADS)
def test_tk_ends_cleanly(hosted, display, words):
    assert hosted(TK, *words, DISPLAY=display) == (0, "", "")


def test_an_exit_handler_may_use_tk(hosted, display):
    source = TK + "import atexit; atexit.register(lambda: print(text.get()))"
    assert hosted(source, DISPLAY=display) == (0, "x\n", "")


def test_a_host_may_drop_a_closed_window(hosted, display):
    source = """
import tkinter
def main():
    root = tkinter.Tk()
    root.destroy()
    return root
"""
    assert hosted(source, "as_object", DISPLAY=display) == (0, "", "")


def test_closed_windows_are_freed(hosted, display):
    """Tcl flushes a file only as it frees the interpreter that has opened it."""
    source = """
import gc, os, tkinter
def main():
    for number in range(3):
        root = tkinter.Tk()
        root.tk.call("puts", root.tk.call("open", f"{__file__}.{number}", "w"), "x")
        root.destroy()
        del root
        gc.collect()
    print([os.path.getsize(f"{__file__}.{number}") > 0 for number in range(2)])
"""
    assert hosted(source, DISPLAY=display) == (0, "[True, True]\n", "")


# Errors.

GROUP = """
import asyncio
async def fail(): raise KeyError("x")
async def main():
    try:
        await fail()
    except KeyError as error:
        raise ExceptionGroup("all", [error])
"""


@pytest.mark.parametrize("words", [[], ["as_object"]])
@pytest.mark.parametrize(
    ("source", "files", "last"),
    [
        ("def main(:", ["job.py"], "SyntaxError"),
        ("import broken", ["job.py", "broken.py"], "SyntaxError"),
        ("import failing", ["job.py", "failing.py"], "ZeroDivisionError"),
        (
            "import importlib\ndef main(): importlib.import_module('failing')",
            ["job.py", "failing.py"],
            "ZeroDivisionError",
        ),
        ("def main(): import absent", ["job.py"], "ModuleNotFoundError"),
        (
            "import copy\ndef main(): copy.copy(copy)",
            ["job.py", "copy.py"],
            "TypeError",
        ),
    ],
)
def test_an_error_shows_only_the_users_frames(
    hosted, tmp_path, source, files, last, words
):
    (tmp_path / "broken.py").write_text("x = (")
    (tmp_path / "failing.py").write_text("1 / 0")
    code, _, errors = hosted(source, *words)
    assert code == 1
    assert [Path(file).name for file in re.findall('File "(.*)"', errors)] == files
    assert errors.startswith("Traceback") == (source != "def main(:")
    assert errors.splitlines()[-1].startswith(last)


def test_so_does_a_coroutines_chain_and_group(hosted):
    _, _, errors = hosted(GROUP)
    frames = re.findall(r'File ".*[/\\](.*)", line \d+, in (\w+)', errors)
    assert errors.count('File "') == len(frames) == 5
    assert set(frames) == {("job.py", "main"), ("job.py", "fail")}


@pytest.mark.parametrize("result", ["(x for x in [])", "[object()]", "{1: 2}", "2**64"])
def test_a_result_that_is_no_value_names_object(hosted, result):
    code, _, errors = hosted(f"def main(): return {result}")
    assert code == 1
    assert "call it as an Object" in errors


# Advice.


def advice_in(hosted, environment, **variables):
    """The commands that the error suggests, in an environment without NumPy."""
    code, _, errors = hosted(
        "", f"virtual_env={environment}", PYTHONPATH="", **variables
    )
    assert code == 1
    assert "has no NumPy" in errors or "needs 2.0" in errors
    return [shlex.split(command) for command in re.findall("`(.*?)`", errors)]


@pytest.mark.skipif(systems.WINDOWS, reason="it reads the commands as a POSIX shell")
def test_advice_uses_the_environments_tools(hosted, tmp_path):
    folder = tmp_path / "Zoë's env"
    venv.create(folder, symlinks=True)
    python, packages = str(folder / "bin/python"), ["numpy", "ml_dtypes"]
    pip = [python, "-m", "pip", "install", *packages]
    assert advice_in(hosted, folder, PATH="") == [[python, "-m", "ensurepip"], pip]

    with (folder / "pyvenv.cfg").open("a") as settings:
        settings.write("uv = 0.9.0\n")
    uv = ["uv", "pip", "install", "--python", python, *packages]
    assert advice_in(hosted, folder) == [uv]

    site = next(folder.glob("lib/*/site-packages"))
    (site / "pip.py").touch()
    assert advice_in(hosted, folder) == [pip]

    (folder / "conda-meta").mkdir()
    (folder / "conda-meta/history").write_text("# cmd: /opt/bin/mamba create -n x\n")
    (site / "numpy.py").write_text("__version__ = '1.26.4'")
    mamba = ["mamba", "install", "-p", str(folder), "numpy>=2"]
    assert advice_in(hosted, folder) == [mamba]

    (site / "numpy.py").write_text("import its_missing_part")
    _, _, errors = hosted("", f"virtual_env={folder}")
    assert "No module named 'its_missing_part'" in errors
    assert "install" not in errors


# Two builds of one version.

WHERE = """
import pickle, subprocess, sys
def main():
    child = [sys.executable, "-c", "import sys; print(sys.base_prefix)"]
    print(sys.base_prefix, subprocess.check_output(child, text=True), end="")
"""

DESCRIBE = "import sys; print(sys.abiflags, sys.version, sys.base_prefix, sep='\\n')"


@pytest.fixture(scope="module")
def other_build(tmp_path_factory):
    """Another real Python's folder, and an environment of it that has our NumPy."""
    if systems.WINDOWS or systems.PORT:
        pytest.skip("this looks for other Pythons where Linux has them")
    name = f"python{sysconfig.get_python_version()}"
    candidates = [
        *Path("/usr/bin").glob(name),
        *Path.home().glob(f".pyenv/versions/*/bin/{name}"),
        *Path.home().glob(f".local/share/uv/python/*/bin/{name}"),
        *ROOT.glob(f"build/envs/3.*/bin/{name}"),
        *ROOT.glob(f"build/envs/peers/bin/{name}"),
    ]
    for python in candidates:
        flags, version, base = launch(python, "-I", "-c", DESCRIBE)[1].splitlines()
        if flags == sys.abiflags and version != sys.version:
            folder = tmp_path_factory.mktemp("other")
            assert launch(python, "-m", "venv", "--without-pip", folder)[0] == 0
            site = next(folder.glob("lib/*/site-packages"))
            (site / "numpy.pth").write_text(sysconfig.get_path("platlib"))
            return Path(base), folder
    pytest.skip("this machine has no other build of this version of Python")


def test_another_build_is_refused_on_every_path(hosted, other_build):
    base, environment = other_build
    standard = base / "lib" / f"python{sysconfig.get_python_version()}"
    for words, variables, advice in [
        ([f"virtual_env={environment}"], {}, "-m venv"),
        ([], {"VIRTUAL_ENV": str(environment)}, "-m venv"),
        ([f"home={base}"], {}, "ship the loaded build"),
        ([], {"PYTHONHOME": str(base)}, "unset PYTHONHOME"),
        ([], {"PYTHONPATH": str(standard / "lib-dynload")}, "remove"),
        ([f"module_path={standard}"], {}, "remove"),
    ]:
        code, _, errors = hosted(WHERE, *words, **variables)
        assert code == 1
        assert f"uses the Python in '{base}'" in errors
        assert advice in errors


def test_the_advice_for_another_build_works(hosted, other_build, tmp_path):
    base, environment = other_build
    _, _, errors = hosted(WHERE, f"virtual_env={environment}")
    command = shlex.split(re.search("`(.* -m venv)`", errors)[1])
    assert launch(*command, "--without-pip", tmp_path / "new")[0] == 0
    site = next(tmp_path.glob("new/lib/*/site-packages"))
    (site / "numpy.pth").write_text(sysconfig.get_path("platlib"))
    code, output, _ = hosted(WHERE, f"virtual_env={tmp_path / 'new'}")
    assert code == 0
    assert all(Path(folder).samefile(sys.base_prefix) for folder in output.split())

    library = re.search("make the program load '(.*?)'", errors)
    if library is None or sys.platform != "linux":
        return
    # Unlike LD_LIBRARY_PATH, this wins over every kind of run path.
    theirs = {"LD_PRELOAD": library[1]}
    result = hosted(WHERE, f"virtual_env={environment}", **theirs)
    assert result == (0, f"{base} {base}\n", "")
    code, _, errors = hosted(WHERE, **theirs)
    assert code == 1
    assert "which the program was built with" in errors


def test_advice_leaves_a_systems_python_alone(hosted, other_build):
    base, _ = other_build
    version = sysconfig.get_python_version()
    library = next(base.glob(f"lib/*/libpython{version}.so.1.0"), None)
    if not library or not (base / f"lib/python{version}/EXTERNALLY-MANAGED").exists():
        pytest.skip("the other build is not a system's")
    code, _, errors = hosted(WHERE, PYTHONHOME=str(base), LD_PRELOAD=str(library))
    if code == 0:
        pytest.skip("the system's Python has NumPy")
    assert f"make an environment with `{base}/bin/python{version} -m venv" in errors
