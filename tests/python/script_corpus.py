"""Ordinary scripts, which must give the same results under `python` and in a host.

Each is a folder. `main` of its `job.py` returns something that has a stable repr.
"""

# ruff: noqa: E501

import subprocess
import sys

from hosting import ScriptHost, write

CORPUS = {
    "names": {
        "job": """
            import builtins, importlib, inspect, os, sys, helper
            class Thing: pass
            def main():
                here = os.path.dirname(__file__)
                return (
                    __name__, __package__, __spec__.name, helper.__name__,
                    Thing.__module__, type(__name__).__name__, sys.path[0] == here,
                    sys.modules["helper"] is helper, sys.modules[__name__].Thing is Thing,
                    inspect.getmodule(Thing).__name__, inspect.getsource(Thing),
                    inspect.isbuiltin(builtins.__import__), __builtins__ is vars(builtins),
                    importlib.import_module.__module__, helper.__spec__.origin == helper.__file__,
                )
        """,
        "helper": "",
    },
    "packages": {
        "job": """
            import pack.inner.leaf, bare.module
            from pack import *
            from pack.inner import leaf
            import circle_a
            def main():
                return (
                    leaf.describe(), pack.inner.leaf is leaf, exported, bare.module.__name__,
                    pack.__package__, circle_a.both(), pack.loads,
                )
        """,
        "pack____init__": "__all__ = ['exported']\nexported = 3\nloads = []",
        "pack__top": "import pack\npack.loads.append(__name__)\nVALUE = 'top'",
        "pack__inner____init__": "from .. import top",
        "pack__inner__leaf": """
            from ..top import VALUE
            from . import top
            def describe(): return __name__, __package__, VALUE, top.__name__
        """,
        "bare__module": "",
        "circle_a": "import circle_b\nA = 1\ndef both(): return A, circle_b.a()",
        "circle_b": "import circle_a\ndef a(): return circle_a.A",
    },
    "late imports": {
        "job": """
            import importlib, importlib.util, os, pathlib, sys
            sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
            def main():
                import late, vendored
                found = [late.VALUE, vendored.__name__, __import__("late") is late]
                try:
                    import absent
                except ImportError as error:
                    found += [type(error).__name__, error.name, str(error)]
                found += [importlib.util.find_spec(n) is None for n in ("absent", "unused")]
                made = pathlib.Path(__file__).with_name("made.py")
                made.write_text("VALUE = 1")
                importlib.invalidate_caches()
                module = importlib.import_module("made")
                made.write_text("VALUE = 222")
                found += [module.VALUE, importlib.reload(module).VALUE, module.__name__]
                made.unlink()
                del sys.modules["late"]
                import late as again, replaced
                return found, again is late, replaced
        """,
        "late": "VALUE = 5",
        "unused": "raise SystemExit",
        "replaced": "import sys\nsys.modules[__name__] = (1, 2)",
        "lib__vendored": "",
    },
    "package data": {
        "job": """
            import importlib.resources, pkgutil, pack
            def main():
                return (
                    pkgutil.get_data("pack", "data.py"), pkgutil.get_data("unused", "data.py"),
                    importlib.resources.files("pack").joinpath("data.py").read_text(),
                    importlib.resources.files(pack).name, pack.EARLY,
                    importlib.resources.files("bare").joinpath("data.py").read_text(),
                    [found.name for found in pkgutil.walk_packages(pack.__path__, "pack.")],
                )
        """,
        "pack____init__": """
            import importlib.resources, pkgutil
            EARLY = pkgutil.get_data(__name__, "data.py"), importlib.resources.files(__name__).name
        """,
        "pack__data": "# 1",
        "unused____init__": "",
        "unused__data": "# 2",
        "bare__data": "# 3",
    },
    "pickle": {
        "job": """
            import copy, enum, pickle, helper
            class Colour(enum.Enum): RED = 1
            def main():
                things = [helper.Part(), helper.Part.Inner, helper.make, Colour.RED]
                stored = pickle.dumps(things, 0)
                part, *rest = pickle.loads(stored)
                return stored, type(copy.deepcopy(part)) is helper.Part, rest == things[1:]
        """,
        "helper": "class Part:\n class Inner: pass\ndef make(): pass",
    },
    "dataclasses and hints": {
        "job": """
            from __future__ import annotations
            import dataclasses, typing, helper
            from typing import ClassVar
            @dataclasses.dataclass
            class Model:
                count: ClassVar[int] = 0
                part: typing.Optional[helper.Part] = None
                next: Model | None = None
            def main():
                hints = typing.get_type_hints(Model)
                return (
                    Model(helper.Part(2)), [f.name for f in dataclasses.fields(Model)],
                    hints["part"] == typing.Optional[helper.Part], hints["next"] == Model | None,
                )
        """,
        "helper": "import dataclasses\n@dataclasses.dataclass\nclass Part: size: int",
    },
    "mock.patch": {
        "job": """
            import sys, types, helper
            from unittest import mock
            def late():
                import helper
                return helper.value()
            def main():
                seen = []
                with mock.patch("helper.value", return_value=2):
                    seen += [helper.value(), late()]
                with mock.patch.dict(sys.modules, helper=types.SimpleNamespace(value=int)):
                    seen.append(late())
                with mock.patch("builtins.hex", return_value=9):
                    seen.append(helper.size())
                return seen, late(), sys.modules["helper"] is helper
        """,
        "helper": "def value(): return 1\ndef size(): return hex(0)",
    },
    "multiprocessing": {
        "job": """
            import multiprocessing, helper
            from concurrent.futures import ProcessPoolExecutor
            def work(part):
                import late
                return helper.Part(part.size + late.STEP)
            def main():
                seen = []
                for method in multiprocessing.get_all_start_methods():
                    if method != "fork":  # Python warns of that beside other threads.
                        context = multiprocessing.get_context(method)
                        with ProcessPoolExecutor(1, context) as pool:
                            result = pool.submit(work, helper.Part(1)).result(100)
                        seen.append((type(result) is helper.Part, result.size))
                return seen
        """,
        "helper": "class Part:\n def __init__(self, size): self.size = size",
        "late": "STEP = 10",
    },
    "threads": {
        "job": """
            import importlib, threading
            from concurrent.futures import ThreadPoolExecutor
            def late(_):
                import slow
                return slow.DONE
            def main():
                with ThreadPoolExecutor(4) as pool:
                    done = list(pool.map(late, range(4)))
                    direct = pool.submit(importlib.import_module, "slow").result()
                import slow
                return done, direct is slow, threading.Thread().daemon
        """,
        "slow": "import time\ntime.sleep(0.1)\nDONE = True",
    },
    "subprocesses": {
        "job": """
            import os, subprocess, sys
            def main():
                here = os.path.dirname(__file__)
                code = "import sys; sys.stdin.read(1)"
                closed = subprocess.run([sys.executable, "-c", code], input=bytes(1 << 22))
                output = subprocess.check_output([sys.executable, "-m", "tool"], cwd=here)
                return closed.returncode, output.strip()
        """,
        "tool": "print(__name__)",
    },
    "logging and warnings": {
        "job": """
            import io, logging, os, warnings
            def main():
                text = io.StringIO()
                logging.basicConfig(stream=text, format="%(name)s %(module)s %(lineno)d", force=True)
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    import old
                logging.getLogger(__name__).warning("")
                return text.getvalue(), [os.path.basename(w.filename) for w in caught]
        """,
        "old": """
            import logging, warnings
            logging.getLogger(__name__).warning("")
            warnings.warn("old", DeprecationWarning, stacklevel=2)
        """,
    },
    "atexit": {
        "job": """
            import atexit, pathlib, pickle, threading, time
            class State: pass
            def note(text):
                import late
                with pathlib.Path(__file__).with_name("ending").open("a") as file:
                    print(text, late.__name__, pickle.dumps(State, 0), file=file)
            def main():
                atexit.register(note, "exit handler")
                threading.Thread(target=lambda: (time.sleep(0.3), note("thread"))).start()
        """,
        "late": "",
    },
    "a name of the standard library": {
        "job": """
            import pickle, colorsys, sched
            def main(): return colorsys.Ours.__module__, pickle.dumps(colorsys.Ours, 0), sched.__name__
        """,
        "colorsys": "class Ours: pass",
        "sched__notes": "",
    },
}

WAYS = ["once", "load", "reload", "load within a deadline", "worker", "worker's reload"]
ENTRY = "import job\ndef main(): return repr(job.main())"


def outcome(folder, modules, way):
    """What the script returns, and what it writes as Python ends."""
    entry = write(folder, entry=ENTRY, **modules)
    if way == "python":
        start = write(
            folder, start="import entry\nif __name__ == '__main__': print(entry.main())"
        )
        command = [sys.executable, "-B", start]
        result = subprocess.check_output(command, text=True, timeout=200).strip()
    else:
        limit = [200_000] * ("deadline" in way)
        with ScriptHost(*["worker"] * ("worker" in way)) as host:
            host("once" if way == "once" else "load", "script", entry, *limit)
            if "reload" in way:
                host("reload", "script")
            result = host("call", "script", "main", *limit)
    ending = folder / "ending"
    return result, ending.exists() and ending.read_text()


def check(folder, modules):
    expected = outcome(folder / "python", modules, "python")
    for number, way in enumerate(WAYS):
        assert outcome(folder / str(number), modules, way) == expected, way
