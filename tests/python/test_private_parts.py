"""What ndbridge takes from the private parts of CPython and NumPy, and what it does
without them. tests/peers has the same for torch and TensorFlow."""

import gc
import runpy
import sys
import threading
import typing
import weakref

import ndbridge as nb
import numpy as np
import pytest
from support import ROOT

EMBED = ROOT / "bridge/ndbridge/embed/internal"


def is_held(array):
    """Whether an import keeps the array itself, and not only its memory's owner."""
    before = sys.getrefcount(array)
    tensor = nb.as_tensor(array)
    assert tensor.copy_reason is None
    return sys.getrefcount(array) > before


def test_an_import_looks_through_numpys_capsule():
    tensor = nb.as_tensor(np.ones(3))
    assert not is_held(np.from_dlpack(tensor))


def test_an_import_looks_through_a_memoryview_unless_it_was_released():
    tensor = nb.as_tensor(np.ones(3))
    array = np.frombuffer(memoryview(tensor))
    assert not is_held(array)
    array.base.release()
    assert is_held(array)


def test_an_export_has_its_owner_as_its_base():
    original = np.ones(3)
    alive = weakref.ref(original)
    array = nb.as_tensor(original).numpy()
    del original
    assert not array.flags.owndata
    assert array.base is not None
    assert alive() is not None
    del array
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("has_name", [True, False])
def test_the_end_moves_only_if_threads_can_be_joined(monkeypatch, has_name):
    assert callable(threading._shutdown)
    joined = []
    monkeypatch.setattr(threading, "_shutdown", lambda: joined.append(True))
    if not has_name:
        monkeypatch.delattr(threading, "_shutdown")
    ending = runpy.run_path(str(EMBED / "ending.py"))
    ending["tcl_interpreters"][7] = []
    assert ending["leave_the_end_to"](7) == any(joined) == has_name


def test_the_main_thread_takes_the_starters_native_id(monkeypatch):
    main = threading.main_thread()
    monkeypatch.setattr(main, "_native_id", main.native_id)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    monkeypatch.delitem(sys.modules, "tkinter", raising=False)
    runpy.run_path(str(EMBED / "ending.py"))["prepare"](7)
    assert main.native_id == 7


def test_caches_that_are_missing_are_left_alone(monkeypatch):
    other = type(sys)("other")
    before = vars(other).copy()
    for name in "torch._dynamo.symbolic_convert", "loky.reusable_executor":
        monkeypatch.setitem(sys.modules, name, other)
    for name in "_cleanups", "_overload_registry":
        monkeypatch.delattr(typing, name)
    caches = runpy.run_path(str(EMBED / "scripts/caches.py"))
    caches["forget_names"]()
    caches["forget_modules"]([other])
    assert vars(other) == before
