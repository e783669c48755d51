"""Where the last release and today's code meet at run time."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import ndbridge as nb
import pytest
from release import PACKAGE, UPGRADED
from running import FailureError, Run, built_by_release, link_modules
from support import BUILD, run_python


@pytest.mark.parametrize("order", ["ndbridge probe", "probe ndbridge"])
@pytest.mark.parametrize("newer", ["ndbridge", "probe"], ids="today's {}".format)
def test_they_exchange_tensors_in_one_process(newer, order, tmp_path):
    modules = built_by_release("ndb_probe", "probe")
    if newer == "probe":
        [modules["probe"]] = BUILD.glob("python/probe.*.so")
    package = BUILD / "python" if newer == "ndbridge" else PACKAGE
    path = os.pathsep.join(map(str, [link_modules(tmp_path, modules), package]))
    script = Path(__file__).with_name("two_releases.py")
    env = os.environ | {"PYTHONPATH": path}
    assert run_python(script, *order.split(), newer, env=env) == "ok\n"


def test_its_worker_is_refused(tmp_path):
    host = "manual/docs_workers_0.cc"
    run = Run(UPGRADED, tmp_path, [host])
    with pytest.raises(FailureError, match=f"package of release {nb.__version__}"):
        run(run.files[host], package=PACKAGE)


SEND = """
import sys, ndbridge as nb
from multiprocessing.reduction import ForkingPickler
tensor = nb.as_tensor(nb.empty(3, "int8", shared=True))
ForkingPickler(sys.stdout.buffer).dump(tensor)
sys.stdout.flush()
sys.stdin.read()
"""


def test_its_shared_tensor_is_refused():
    with (
        subprocess.Popen(
            [sys.executable, "-c", SEND],
            env=os.environ | {"PYTHONPATH": str(PACKAGE)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as sender,
        pytest.raises((pickle.UnpicklingError, TypeError), match="release"),
    ):
        pickle.load(sender.stdout)
