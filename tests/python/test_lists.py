"""Lists of numbers, arrays and strings, and strings as text."""

import collections
import random
import threading

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import pytest
from support import assert_same

NUMBERS = [0, -7, 2**53 - 1, 2**53, 2**53 + 1, -(2**63), 2**63, 2**64, 1.5, -0.0]
NUMBERS += [1e300, float("nan"), True, False, np.float32(1), np.float64(2), 1j]


def outcome(values, **options):
    try:
        tensor = nb.as_tensor(values, **options)
    except (TypeError, ValueError, OverflowError) as error:
        return type(error), str(error)
    facts = tensor.dtype, tensor.shape, tensor.readonly, tensor.copy_reason
    return facts, tensor.numpy().tobytes()


@pytest.mark.parametrize("dtype", [None, "bool", "int8", "uint64", "float32", "string"])
def test_a_list_gives_what_any_other_sequence_gives(dtype):
    rng = random.Random(1)

    def make(shape, pool):
        if not shape:
            return rng.choice(pool)
        length = shape[0] + (rng.random() < 0.03)
        return rng.choice([list, tuple])(make(shape[1:], pool) for _ in range(length))

    for _ in range(300):
        shape = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
        values = list(make(shape, rng.sample(NUMBERS, rng.randint(1, 3))))
        copy = rng.choice([None, True])
        assert outcome(values, dtype=dtype, copy=copy) == outcome(
            collections.deque(values), dtype=dtype, copy=copy
        ), values


@pytest.mark.parametrize(
    "values",
    [
        [1.5, 2],
        [[1, 2], [3, 4.5]],
        [True, False],
        [np.arange(3, dtype="f4")] * 2,
        [[np.ones((2, 1), md.bfloat16)], (np.zeros((2, 1), md.bfloat16),)],
        [np.arange(20_000.0), -np.arange(20_000.0)],
        [np.arange(3), np.arange(6)[::2]],
        [np.arange(3, dtype="i4"), np.arange(3, dtype=">i4")],
        [np.arange(3, dtype="i4"), np.arange(3, dtype="f4")],
        [np.arange(2), [5, 6]],
        [np.array(1), 2],
    ],
)
def test_a_list_takes_one_copy(values):
    copies = nb.stats().copies
    tensor = nb.as_tensor(values)
    assert nb.stats().copies == copies + 1
    assert (tensor.copy_reason, tensor.readonly) == ("sequence", False)
    assert_same(tensor.numpy(), np.asarray(values))


@pytest.mark.parametrize(
    "shape", [(67, 20_011), (3, 5, 70_001), (1, 900_001), (601, 1025)]
)
def test_large_arrays_are_stacked_by_several_threads(shape):
    whole = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    values = [row.copy() if row.ndim == 1 else list(row) for row in whole]
    assert_same(nb.to_numpy(values), whole)
    with pytest.raises(ValueError, match="inhomogeneous"):
        nb.as_tensor([*values, whole.ravel()[:7]])


def test_arrays_of_one_size_must_have_one_shape():
    with pytest.raises(ValueError, match=r"index \(1,\) does not fit"):
        nb.as_tensor([np.ones((2, 3)), np.ones((3, 2))])


@pytest.mark.parametrize("make", [float, str, lambda n: np.full(20_000, n)])
def test_a_list_may_change_while_it_is_read(make):
    values, done = [make(1) for _ in range(8)], threading.Event()

    def change():
        while not done.is_set():
            values[:] = [make(1) for _ in range(8)]

    thread = threading.Thread(target=change)
    thread.start()
    try:
        results = [nb.to_numpy(values) for _ in range(5)]
    finally:
        done.set()
        thread.join()
    for result in results:
        assert_same(result.astype(float), np.ones(result.shape))


WORDS = [["", "é\0"], ["x" * 300, "\U0001f600 and more than fits in place"]]


@pytest.mark.parametrize("words", [WORDS, "é", np.empty((0, 2), "T")])
def test_strings_as_text(words):
    expected = np.array(words, "T")
    tensor = nb.as_tensor(words)
    for array in (
        tensor.numpy(text=True),
        tensor.transpose().numpy(text=True).T,
        nb.to_numpy(words, text=True, order="F"),
    ):
        assert array.dtype == np.dtypes.StringDType()
        assert (array.shape, array.tolist()) == (expected.shape, expected.tolist())
    assert not tensor.numpy(text=True).flags.writeable
    assert tensor.numpy(text=True, copy=True).flags.writeable
    with pytest.raises(nb.CopyRequiredError):
        tensor.numpy(text=True, copy=False)


@pytest.mark.parametrize("bad", [b"\xff", b"a\xc3", b"\xed\xa0\x80", b"\xc0\x80"])
def test_text_must_be_utf8(bad):
    with pytest.raises(ValueError, match=r"index \(1, 0\) is not UTF-8"):
        nb.to_numpy([["é", "b"], [bad, "d"]], text=True)


def test_text_leaves_numbers_alone():
    assert_same(nb.to_numpy([1, 2], text=True), np.array([1, 2]))
