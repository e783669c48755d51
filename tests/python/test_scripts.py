"""Scripts as a host loads them. Each has a `main` that returns text."""

import re

import pytest
from hosting import write
from support import host_program, need, run, run_host


def call_each(*scripts):
    output = run_host("Scripts.CallEach", SCRIPTS="|".join(map(str, scripts)))
    return re.findall(r"^result: (.*)", output, re.M)


@pytest.mark.parametrize(
    "model",
    [
        "import utils\ndef main(): return utils.NAME",
        "from utils import NAME\ndef main(): return NAME",
        "def main():\n import utils\n return utils.NAME",
        "import importlib\ndef main(): return importlib.import_module('utils').NAME",
        "import helper\ndef main(): return helper.utils.NAME",
        "import lib.part\ndef main(): return lib.part.utils.NAME",
        "from lib import part\ndef main(): return part.utils.NAME",
    ],
)
def test_each_script_gets_its_own_siblings(tmp_path, model):
    a, b = (
        write(
            tmp_path / name,
            model=model,
            utils=f"NAME = {name!r}",
            helper="import utils",
            lib__part="import utils",
        )
        for name in "ab"
    )
    assert call_each(a, b, a, b) == ["a", "b", "a", "b"]


@pytest.mark.parametrize("name", ["colorsys", "random"])
def test_a_sibling_comes_before_the_standard_library(tmp_path, name):
    source = f"import {name}\ndef main(): return str(hasattr({name}, 'OURS'))"
    with_sibling = write(tmp_path / "a", model=source, **{name: "OURS = 1"})
    without = write(tmp_path / "b", model=source)
    assert call_each(with_sibling, without) == ["True", "False"]
    assert call_each(without, with_sibling) == ["False", "True"]


def test_scripts_in_one_folder_share_their_siblings(tmp_path):
    source = "import state\ndef main(): state.n += 1; return str(state.n)"
    write(tmp_path, one=source, two=source, state="n = 0")
    assert call_each(tmp_path / "one.py", tmp_path / "two.py") == ["1", "2"]


def test_a_script_outside_ascii(tmp_path):
    source = "import données\ndef main(): return données.NAME"
    script = write(tmp_path / "Zoë 🐍", 模型=source, données="NAME = 'é'")
    assert call_each(script) == ["é"]


def test_a_slow_script_holds_up_only_those_who_wait_for_it(tmp_path):
    slow = write(tmp_path, slow="import host\nhost.wait()\ndef main(): pass")
    quick = write(tmp_path, quick="def main(): pass")
    run_host("Scripts.LoadOneWhileAnotherIsLoading", SLOW=str(slow), QUICK=str(quick))


@pytest.fixture(params=["alone", "after a namesake"])
def earlier(request, tmp_path):
    """Scripts that the host loads first."""
    if request.param == "alone":
        return []
    return [write(tmp_path / "other", model="def main(): return ''", utils="")]


def test_a_scripts_pickle_opens_after_a_move(tmp_path, earlier):
    source = """
        import pathlib, pickle, utils
        class Model: name = "ours"
        def main():
            file = pathlib.Path(__file__).with_name("saved")
            if not file.exists():
                file.write_bytes(pickle.dumps((Model(), utils.Part())))
            model, part = pickle.loads(file.read_bytes())
            return str(type(model) is Model and type(part) is utils.Part)
    """
    script = write(tmp_path / "here", model=source, utils="class Part: pass")
    assert call_each(*earlier, script)[-1] == "True"
    moved = script.parent.rename(tmp_path / "there") / script.name
    assert call_each(*earlier, moved)[-1] == "True"
    assert call_each(moved) == ["True"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_scripts_function_runs_in_another_process(tmp_path, earlier, method):
    if method == "forkserver":
        need("fork")
    source = f"""
        import multiprocessing, utils
        def work(text): return text + utils.NAME
        def main():
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                return pool.apply_async(work, ["from "]).get(60)
    """
    script = write(tmp_path / "here", model=source, utils="NAME = 'here'")
    assert call_each(*earlier, script)[-1] == "from here"


def test_a_pickle_of_the_path_has_only_strings(tmp_path, earlier):
    source = """
        import io, os, pickle, sys
        sys.path.append(os.path.join(os.path.dirname(__file__), "."))
        def main():
            class Strict(pickle.Unpickler):
                def find_class(self, *name): return {("builtins", "str"): str}[name]
            assert Strict(io.BytesIO(pickle.dumps(sys.path))).load() == sys.path
            return str({type(entry) for entry in sys.path} == {str})
    """
    script = write(tmp_path / "here", model=source)
    # yaml.safe_dump needs the exact type.
    assert call_each(*earlier, script)[-1] == str(not earlier)


def test_children_import_from_one_temporary_file(tmp_path, earlier, monkeypatch):
    source = """
        import multiprocessing, os, pathlib, time, utils
        context = multiprocessing.get_context("spawn")
        time.time = lambda: 86400.0  # A clock that has not been set.
        def files(): return list(pathlib.Path(os.environ["TMPDIR"]).glob("*.zip"))
        def descend(levels):
            if levels == 0:
                import utils as late
                assert late is utils and utils.NAME == "here"
                return
            child = context.Process(target=descend, args=[levels - 1])
            child.start()
            child.join()
            assert child.exitcode == 0
        def finish(): pathlib.Path(__file__).with_name("finished").touch()
        def main():
            descend(2)
            for file in files(): file.unlink()  # As a system's cleaner may.
            descend(1)
            context.Process(target=finish).start()  # It starts as the host ends.
            return str(len(files()))
    """
    script = write(tmp_path / "here", model=source, utils="NAME = 'here'")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert call_each(*earlier, script)[-1] == str(len(earlier))
    assert script.with_name("finished").exists()
    assert not list(tmp_path.glob("*.zip"))


def test_an_exit_handlers_subprocess_can_be_terminated(tmp_path):
    need("signal masks")
    source = """
        import atexit, subprocess
        def leave():
            process = subprocess.Popen(["sleep", "1000"])
            process.terminate()
            print("result:", process.wait())
        def main():
            atexit.register(leave)
            return ""
    """
    assert call_each(write(tmp_path, model=source)) == ["", "-15"]


def test_output_is_in_order_and_survives_a_sudden_end():
    output = run(
        *host_program("tests/host"), "--gtest_filter=Scripts.PrintAndNeverShutDown"
    )
    assert output.endswith("1 2\n3 4")
