"""Several scripts in one host, and several versions of one."""

# ruff: noqa: F811

import subprocess
import sys

import pytest
from hosting import HostError, host, write  # noqa: F401

OPTIONAL = """
    import importlib, importlib.util
    def has(load):
        try:
            return bool(load("settings"))
        except ImportError:
            return False
    def statement(name):
        import settings
        return settings
    def main():
        ways = statement, importlib.import_module, importlib.util.find_spec
        return str({has(way) for way in (*ways, lambda name: __import__(name))})
"""


@pytest.mark.parametrize("way", ["once", "load"])
@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("names", [("model", "model"), ("alpha", "beta")])
def test_a_script_never_imports_another_folders_module(
    host, tmp_path, way, order, names
):
    own_path = "import os, sys\n    sys.path.insert(0, os.path.dirname(__file__))"
    scripts = {
        "a": write(
            tmp_path / "a", **{names[0]: f"\n    {own_path}{OPTIONAL}"}, settings=""
        ),
        "b": write(tmp_path / "b", **{names[1]: OPTIONAL}),
    }
    for name in order:
        host(way, name, scripts[name])
    assert [host("call", n, "main") for n in "bab"] == ["{False}", "{True}", "{False}"]


def test_each_script_has_the_directories_that_it_adds_to_the_path(host, tmp_path):
    source = """
        import os, sys
        sys.path.append(os.path.join(os.path.dirname(__file__), "lib"))
        import utils
        def main(): return utils.NAME
    """
    for name in "ab":
        host(
            "load",
            name,
            write(tmp_path / name, model=source, lib__utils=f"NAME = {name!r}"),
        )
    write(tmp_path / "a", lib__utils="NAME = 'edited'")
    host("reload", "a")
    assert [host("call", name, "main") for name in "ab"] == ["edited", "b"]


def test_each_script_has_the_parent_that_it_adds_to_the_path(host, tmp_path):
    source = """
        import os, sys
        root = os.path.dirname(os.path.dirname(__file__))
        if root not in sys.path:
            sys.path.insert(0, root)
        import lib
        def main(): return lib.NAME
    """
    for name, project in ("aa", "bb", "ca"):
        write(tmp_path / project, lib=f"NAME = {project!r}")
        host("load", name, write(tmp_path / project / name, run=source))
    write(tmp_path / "a", lib="NAME = 'edited'")
    host("reload", "a")
    assert [host("call", name, "main") for name in "abc"] == ["edited", "b", "a"]


@pytest.mark.parametrize("way", ["import config", "by_hand()"])
def test_a_module_from_elsewhere_is_not_taken_for_a_namesake(host, tmp_path, way):
    config = "class Part: name = {!r}"
    common = write(tmp_path / "common", config=config.format("common"))
    main = """
        def main():
            import pickle, config
            return pickle.loads(pickle.dumps(config.Part)).name
    """
    source = f"""
        import importlib.util, os, sys
        def by_hand():
            spec = importlib.util.spec_from_file_location("config", {str(common)!r})
            sys.modules["config"] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        sys.path.append({str(common.parent)!r})
        {way}
    """
    host("load", "a", write(tmp_path / "a", alpha=main, config=config.format("a")))
    assert host("call", "a", "main") == "a"
    host("load", "b", write(tmp_path / "b", beta=source + main))
    assert [host("call", name, "main") for name in "ab"] == ["a", "common"]


def test_a_module_that_is_loaded_by_hand_is_reloaded_and_stays_apart(host, tmp_path):
    source = """
        import importlib.util, os, sys
        for _ in range(10_000):  # The dict is rebuilt, with the older key first.
            sys.modules["passing"] = sys
            del sys.modules["passing"]
        if "settings" not in sys.modules:
            file = os.path.join(os.path.dirname(__file__), "settings.py")
            spec = importlib.util.spec_from_file_location("settings", file)
            sys.modules["settings"] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        def main(): return sys.modules["settings"].NAME
    """
    host("load", "a", write(tmp_path / "a", alpha=source, settings="NAME = 'old'"))
    host("load", "b", write(tmp_path / "b", beta=OPTIONAL))
    write(tmp_path / "a", settings="NAME = 'newer'")
    host("reload", "a")
    assert [host("call", name, "main") for name in "ab"] == ["newer", "{False}"]


def test_a_stuck_reload_does_not_hold_up_the_next(host, tmp_path):
    source = "import sys, threading\n{}\ndef main(): sys.gate.set()"
    host(
        "load",
        "s",
        write(tmp_path, model=source.format("sys.gate = threading.Event()")),
    )
    write(tmp_path, model=source.format("sys.gate.wait()"))
    with pytest.raises(HostError, match="deadline"):
        host("reload", "s", 500)
    write(tmp_path, model=source.format(""))
    host("reload", "s")
    host("call", "s", "main")


def test_a_script_that_is_named_after_a_library_imports_that(host, tmp_path):
    source = "import colorsys\ndef main(): return colorsys.rgb_to_hsv.__name__"
    host("load", "script", write(tmp_path, colorsys=source))
    assert host("call", "script", "main") == "rgb_to_hsv"


def test_a_library_keeps_the_module_that_a_folder_shadows(host, tmp_path):
    source = """
        import heapq, sched
        def main(): return f"{heapq.OURS} {hasattr(sched.heapq, 'heappush')}"
    """
    host("load", "script", write(tmp_path, model=source, heapq="OURS = 1"))
    assert host("call", "script", "main") == "1 True"


@pytest.mark.parametrize("edit", ["deleted", "broken", "endless"])
def test_a_failed_reload_changes_nothing(host, tmp_path, edit):
    source = """
        import sys, helper
        def main():
            import late, helper as again
            assert again is helper is sys.modules["helper"]
            return helper.NAME + late.NAME
    """
    host(
        "load",
        "script",
        write(tmp_path, model=source, helper="NAME = 'a'", late="NAME = 'b'"),
    )
    write(
        tmp_path,
        late="NAME = 'new'",
        helper="(" if edit == "broken" else "while True: pass",
    )
    if edit == "deleted":
        (tmp_path / "helper.py").unlink()
    with pytest.raises(
        HostError, match=r"No module named 'helper'|SyntaxError|deadline"
    ):
        host("reload", "script", *[300] * (edit == "endless"))
    assert host("call", "script", "main") == "ab"
    write(tmp_path, helper="NAME = 'a '")
    host("reload", "script")
    assert host("call", "script", "main") == "a new"


SAVING = """
    import pathlib, pickle, net
    file = pathlib.Path(__file__).with_name("saved")
    def save(): file.write_bytes(pickle.dumps(net.Net()))
    def load(): return pickle.loads(file.read_bytes()).answer()
"""


def test_a_pickle_opens_anywhere_with_the_current_class(host, tmp_path):
    net = "class Net:\n def answer(self): return '{}'"
    # Neither another folder nor another script in this one takes the plain name.
    host("load", "other", write(tmp_path / "other", other=""))
    host(
        "load",
        "first",
        write(tmp_path / "here", first="import net", net=net.format("old")),
    )
    host("load", "script", write(tmp_path / "here", model=SAVING))
    host("call", "script", "save")
    write(tmp_path / "here", net=net.format("new"))
    host("reload", "script")
    assert host("call", "script", "load") == "new"
    command = [sys.executable, "-c", "import model; print(model.load())"]
    assert subprocess.check_output(command, cwd=tmp_path / "here", text=True) == "new\n"


def test_each_copy_of_a_folder_has_its_own_pools(host, tmp_path):
    source = """
        import multiprocessing
        class Result: pass
        def work(): return Result()
        def main():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return str(type(pool.apply_async(work).get(100)) is Result)
    """
    script = write(tmp_path, model=source)
    for name in "ab":
        host("load", name, script)
    assert [host("call", name, "main") for name in "ab"] == ["True", "True"]


def test_a_child_process_keeps_folders_apart(host, tmp_path):
    source = (
        OPTIONAL
        + """
    import multiprocessing, utils
    def work(): return utils.NAME + main()
    def in_a_child():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply_async(work).get(100)
    """
    )
    host(
        "load",
        "a",
        write(tmp_path / "a", alpha=source, utils="NAME = 'a'", settings=""),
    )
    host("load", "b", write(tmp_path / "b", beta=source, utils="NAME = 'b'"))
    assert [host("call", n, "in_a_child") for n in "ab"] == ["a{True}", "b{False}"]


PROBE = """
    import gc, sys, weakref
    alive = sys.alive = weakref.WeakSet()
    gc.collect()
    gc.freeze()  # So that a thousand collections are quick.
    def weights(): return str(len(alive))
    def main():
        gc.collect()
        gc.collect()
        tables = sys.path, sys.modules, sys.meta_path, sys.path_importer_cache
        return repr([*map(len, tables), len(alive), len(gc.get_objects())])
"""
HEAVY = """
    import os, sys, typing, helper
    sys.path.insert(0, os.path.dirname(__file__))
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
    sys.path.append(os.devnull)
    class Model: pass
    weights = Model()
    sys.alive.add(weights)
    @typing.overload
    def main(model: typing.Optional[Model]): ...
    def main(model: typing.List[Model] = ()):
        import late
"""


@pytest.mark.parametrize("way", ["reloads", "loads", "loads from many folders"])
def test_a_thousand_versions_leave_nothing_behind(host, tmp_path, way):
    host("once", "probe", write(tmp_path / "probe", probe=PROBE))
    sizes = []
    for round in range(1000):
        folder = tmp_path / str(round if "many" in way else 0)
        # The overload moves to another line.
        script = write(
            folder, model="\n" * round + HEAVY, helper="", late="", lib__part=""
        )
        if way != "reloads":
            host("drop", "script")
        host("reload" if way == "reloads" and round else "load", "script", script)
        host("call", "script", "main")
        if round in (99, 999):
            assert int(host("call", "probe", "weights")) <= 2
            sizes.append(eval(host("call", "probe", "main")))
    (*before, objects_before), (*after, objects_after) = sizes
    assert after == before
    assert after[-1] == 1
    assert objects_after < objects_before + 200


def test_a_crowd_of_scripts_in_one_folder(host, tmp_path):
    source = """
        import pickle, sys, state
        state.owner = __name__
        def main():
            import state as late
            assert late is state
            assert pickle.loads(pickle.dumps(state.Part)) is state.Part
            return late.owner
        def keys(): return str(sum(str(name) == "state" for name in sys.modules.copy()))
    """
    names = [f"job{number}" for number in range(100)]
    write(tmp_path, state="class Part: pass", **dict.fromkeys(names, source))
    for name in names:
        host("load", name, tmp_path / f"{name}.py")
    # Each lookup compares these, so loading would otherwise be quadratic.
    assert host("call", "job0", "keys") == "16"
    assert [host("call", name, "main") for name in names] == names
