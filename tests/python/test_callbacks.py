"""Python functions that a runtime calls from its own threads."""

import gc
import sysconfig
import threading
import traceback
import weakref

import callback_linked
import callback_probe
import ml_dtypes as md
import ndbridge as nb
import numpy as np
import probe
import pytest
from hypothesis import given
from support import address, assert_same, layouts, wait_until

X = np.float32([1, 2, 3])


@pytest.fixture(scope="module", params=[callback_probe, callback_linked])
def m(request):
    return request.param


def test_arguments_and_results_are_shared(m):
    threads = []

    def reverse(x):
        threads.append(threading.get_ident())
        return x[::-1]

    (result,) = m.call(reverse, X, "float32", 1)
    assert result.data_ptr == address(X[::-1])
    assert threads != [threading.get_ident()]


@given(layouts(nb.dtype("float32")))
def test_any_layout_gives_the_same_values(array):
    (result,) = callback_probe.call(lambda _: array, array, "float32", 1)
    assert_same(result.numpy(), array)


def test_several_results_or_none(m):
    results = m.call(lambda x: [x + n for n in range(20)], X, "float32", 20)
    assert [r.numpy()[0] for r in results] == list(range(1, 21))
    for wrap in (lambda x: (x,), lambda x: [x]):
        assert m.call(wrap, X, "float32", 1)[0].shape == (3,)
    assert m.call(lambda x: object(), X, "float32", 0) == []


def test_what_has_no_dtype_takes_the_declared_one(m):
    (result,) = m.call(lambda x: [1, 2.5, 3], X, "bfloat16", 1)
    assert_same(result.numpy(), np.array([1, 2.5, 3], md.bfloat16))
    assert m.call(lambda x: 2.5, np.float32(0), "float32", 1)[0].numpy() == 2.5
    assert m.call(lambda x: x.astype("i1"), X, "qint8", 1)[0].dtype.name == "qint8"


@pytest.mark.parametrize("shape", [(), (1,), (2,)])
def test_pythons_times_take_the_declared_unit(m, shape):
    days = np.full(shape, "2024-02-29", "M8[s]")
    (result,) = m.call(lambda x: x.tolist(), days, "datetime64[ms]", 1)
    assert_same(result.numpy(), days.astype("M8[ms]"))


def test_results_of_records_times_and_fixed_strings(m):
    for array, declared in [
        (np.array([b"ab"], "S4"), "char[4]"),
        (np.array(["é"], "U2"), "char32[2]"),
        (np.array([5], "m8[h]"), "timedelta64"),
        (np.array([(1, 2)], "i4,i4")[["f1", "f0"]], "{f0: int32, f1: int32}"),
    ]:
        (result,) = m.call(lambda _, array=array: array, array, declared, 1)
        assert result.data_ptr == address(array)
    with pytest.raises(TypeError, match=r"it is timedelta64\[h\], but"):
        m.call(lambda x: x, np.array([5], "m8[h]"), "timedelta64[s]", 1)


@pytest.mark.parametrize(
    ("function", "count", "kind", "message"),
    [
        (np.float64, 1, TypeError, "result 0: it is float64, but float32 was declared"),
        (lambda x: x[:2], 1, ValueError, r"result 0: .*\(2,\).*\(3,\)"),
        (lambda x: (x, x[None]), 2, ValueError, "result 1: "),
        (lambda x: None, 1, TypeError, "result 0: it is None"),
        (lambda x: object(), 1, TypeError, "result 0: .*object"),
        (lambda x: (x, x), 1, ValueError, "returned 2 results, but 1 were"),
        (lambda x: x, 3, TypeError, "returned one numpy.ndarray, but 3 results"),
        (lambda: None, 1, TypeError, "takes 0 positional"),
        (3, 1, TypeError, "expected a callable, got int"),
    ],
)
def test_a_wrong_result_is_named(m, function, count, kind, message):
    with pytest.raises(kind, match=message):
        m.call(function, X, "float32", count)


def test_read_only_and_scales_are_kept(m):
    with pytest.raises(ValueError, match="read-only"):
        m.call(lambda x: x.fill(0), np.broadcast_to(X, 3), "float32", 0)
    scaled = nb.quantize(X, 0.5)
    assert_same(m.call(nb.dequantize, scaled, "float32", 1)[0].numpy(), X)


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt, SystemExit])
def test_the_original_exception_reaches_the_caller(m, kind):
    raised = type("Mine", (kind,), {})("on a worker")

    def failing(x):
        raise raised

    with pytest.raises(kind) as caught:
        m.call(failing, X, "float32", 1)
    assert caught.value is raised
    assert traceback.extract_tb(raised.__traceback__)[-1].name == "failing"


def test_a_kept_tensor_is_detected(m):
    kept = []

    for function in (np.negative, np.transpose, lambda x: x.nothing):
        assert not m.keeps(function)
    for keep in (np.asarray, np.flip, memoryview, lambda x: nb.as_tensor(x)[1:]):
        assert m.keeps(lambda x, keep=keep: kept.append(keep(x)))


def test_only_recent_garbage_is_collected_for_the_answer(m):
    def in_garbage(x):
        cycle = [x]
        cycle.append(cycle)
        return x

    kept = []
    gc.disable()
    try:
        before = gc.get_stats()[-1]["collections"]
        assert m.keeps(kept.append)
        assert m.keeps(in_garbage) == bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
        assert gc.get_stats()[-1]["collections"] == before
    finally:
        gc.enable()


def test_a_deadline_stops_a_callback(m):
    def spin(x):
        while True:
            pass

    with pytest.raises(RuntimeError, match=r"(?s)passed its deadline.*in spin"):
        m.call(spin, X, "float32", 1, 200)


def test_other_finalizers_do_not_run_under_a_deadline(m):
    threads, workers = [], []

    arrays = [np.ones(1) for _ in range(100)]
    for array in arrays:
        weakref.finalize(array, lambda: threads.append(threading.get_ident()))
    del array

    def drop_and_import(x):
        workers.append(threading.get_ident())
        while arrays:
            probe.hold(arrays.pop())
            probe.drop_on_worker()
            nb.as_tensor(x)

    m.call(drop_and_import, X, "float32", 0, 60_000)
    assert wait_until(lambda: len(threads) == 100)
    assert workers[0] not in threads


def test_a_callback_may_make_callbacks(m):
    def outer(x):
        return callback_probe.call(np.negative, x, "float32", 1)[0]

    assert_same(m.call(outer, X, "float32", 1)[0].numpy(), -X)
