"""Kernels under both binding libraries, as a module is imported and at exit."""

import importlib
import pickle

import numpy as np
import pytest
from frameworks import jax, torch
from support import assert_same, run_python

pytestmark = pytest.mark.parametrize("binder", ["nanobind", "pybind11"])


@pytest.mark.parametrize("before", ["", "import probe_kernels_{binder}"])
@pytest.mark.parametrize("module", ["malformed", "malformed_operator"])
def test_a_malformed_signature_fails_the_import(binder, before, module):
    script = f"""
import importlib.util as util
{before.format(binder=binder)}
path = util.find_spec("probe_kernels_{binder}").origin
spec = util.spec_from_file_location("{module}_{binder}", path)
try:
    spec.loader.exec_module(util.module_from_spec(spec))
except ImportError as error:
    print(error, error.__cause__)
"""
    assert '"x[n -> out" needs a dimension' in run_python("-c", script)


def test_vectorize(binder):
    m = importlib.import_module(f"probe_kernels_{binder}")
    x = np.arange(6, dtype=">f4").reshape(3, 2).T
    assert_same(m.power(x, np.arange(3)), x.astype("f8") ** np.arange(3))
    assert_same(m.power(3), np.array(9.0))
    assert torch.equal(m.power(torch.tensor([2]), n=3), torch.tensor([8.0]).double())
    assert_same(m.repeat(np.array([1, 2], "m8[m]"), 2), np.array([120, 240], "m8[s]"))
    above = m.Line(2).is_above
    assert_same(above([[1], [2]], True, [1, 3]), np.array([[0, 1], [0, 0]], bool))
    with pytest.raises(OverflowError, match=r"'arg1'.* -1 at index"):
        m.power(1, [-1])
    with pytest.raises(ValueError, match="'arg3'"):
        above([1, 2], False, [1, 2, 3])


def test_an_operator_is_the_same_under_a_binder(binder):
    times = importlib.import_module(f"probe_kernels_{binder}").times
    assert times([1, 2]).tolist() == [2, 4]
    assert pickle.loads(pickle.dumps(times)) is times
    x = jax.numpy.ones((2, 1), "float32")
    assert jax.jit(jax.vmap(lambda x: times(x, factor=3)))(x).tolist() == [[3], [3]]


def test_an_empty_list_is_no_points(binder):
    m = importlib.import_module(f"probe_kernels_{binder}")
    assert (m.rows([]), m.rows(()), m.rows([[1, 2, 3]])) == (0, 0, 1)
    assert m.copy([1, 2]).tolist() == [1, 2]


def test_daemon_threads_inside_the_runtime_at_exit(binder):
    script = f"""
import sys, threading, time, numpy as np, probe_kernels_{binder} as m
def stay(*arguments, sleep=time.sleep, **options):
    entered.release()
    while True: sleep(0.001)
class Slow:
    __dlpack__ = stay
class SlowLibrary:
    __array_namespace__ = stay
    def __array__(self, dtype=None, copy=None): return array
class SlowToFinalize:
    def __del__(self, sleep=time.sleep): sleep(0.2)
array, entered = np.ones(2, "f4"), threading.Semaphore(0)
for function, *arguments in [
    (m.copy, [array, Slow()]),  # In begin_call.
    (m.copy_without_gil, [array, Slow()]),
    (m.copy, SlowLibrary()),  # In end_call.
    (m.copy_without_gil, SlowLibrary()),
    (m.rows, [Slow()]),
    (m.from_python, [array, Slow()]),
    (m.borrow, [array, Slow()]),
    (m.export_like, SlowLibrary(), array),
]:
    threading.Thread(target=function, args=arguments, daemon=True).start()
    entered.acquire()
sys.modules["slow"] = SlowToFinalize()
"""
    # nanobind lists the functions that the threads still hold.
    assert "terminate" not in run_python("-c", script)
