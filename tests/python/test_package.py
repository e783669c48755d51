"""The package's arguments, sources and errors."""

import collections
import inspect
import pickle
import sys

import ndbridge as nb
import numpy as np
import pytest
from support import NUMERIC, ROOT, address, assert_same, run


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        ([[1, 2], [3, 4]], None, np.array([[1, 2], [3, 4]])),
        (2.5, None, np.array(2.5)),
        (True, None, np.array(True)),
        (np.float32(2), None, np.array(2, "f4")),
        (range(3), None, np.arange(3)),
        ([1, 255], "uint8", np.array([1, 255], "u1")),
        ([1, 2], "qint8", np.array([1, 2], "i1")),
        ([[], []], "int32", np.empty((2, 0), "i4")),
        ([], None, np.empty(0)),
        ([np.ones(2, "f4")] * 2, None, np.ones((2, 2), "f4")),
    ],
)
def test_python_values_are_copied(value, dtype, expected):
    tensor = nb.as_tensor(value, dtype=dtype)
    assert tensor.copy_reason == "sequence"
    assert_same(tensor.numpy(), expected)
    for options in ({"copy": False}, {"writable": True}):
        with pytest.raises(nb.CopyRequiredError) as error:
            nb.as_tensor(value, dtype=dtype, **options)
        assert error.value.reason == "sequence"


class Modern:
    def __init__(self):
        self.array = np.arange(3.0)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.array, dtype, copy=copy)


class Computed(Modern):
    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("no array to share")
        return self.array


def test_objects_with_dunder_array():
    modern, computed = Modern(), Computed()
    shared = nb.as_tensor(modern, writable=True)
    assert (shared.copy_reason, shared.data_ptr) == (None, address(modern.array))
    assert nb.as_tensor(computed).copy_reason == "sequence"
    assert nb.as_tensor(computed, copy=True).data_ptr != address(computed.array)


A = np.arange(6, dtype="i4").reshape(2, 3)
LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nb.as_tensor(None), TypeError, "NoneType"),
        (lambda: nb.as_tensor({"a": 1}), TypeError, "dict"),
        (lambda: nb.as_tensor((A, A)), TypeError, "tuple of 2"),
        (lambda: nb.as_tensor([[1], [1, 2]]), ValueError, "inhomogeneous"),
        (lambda: nb.as_tensor(LOOP), ValueError, "64"),
        (lambda: nb.as_tensor([2**70]), OverflowError, "does not fit"),
        (lambda: nb.as_tensor([-1], dtype="uint8"), OverflowError, "uint8"),
        (lambda: nb.as_tensor(A * 100, dtype="int8"), OverflowError, "int8"),
        (lambda: nb.as_tensor([1.5], dtype="int8"), TypeError, "same_kind"),
        (lambda: nb.as_tensor(A, dtype="bool"), TypeError, "int32 to bool"),
        (lambda: nb.as_tensor([0.5], dtype="qint8"), TypeError, "quantize"),
        (lambda: nb.as_tensor(A, dtype="nope"), TypeError, "nope"),
        (lambda: nb.as_tensor(A, dtype=">i4"), TypeError, "byte order"),
        (lambda: nb.as_tensor(A, order="K"), ValueError, "order"),
        (lambda: nb.as_tensor(A, alignment=3), ValueError, "power of two"),
        (lambda: nb.as_tensor(A, alignment=-8), ValueError, "power of two"),
        (lambda: nb.as_tensor(A, alignment=1 << 40), ValueError, "up to"),
        (lambda: nb.as_tensor(A, copy="never"), TypeError, "copy must be"),
        (lambda: nb.as_tensor(A, device="gpu"), ValueError, "unknown device"),
        (lambda: nb.as_tensor(A, "i4"), TypeError, "positional"),
        (lambda: nb.as_tensor(A, typo=1), TypeError, "typo"),
        (lambda: nb.as_tensor(), TypeError, "missing"),
        (lambda: nb.empty(3, "f4", dtype="f4"), TypeError, "multiple values"),
        (lambda: nb.empty((2, -1), "f4"), ValueError, "axis 1"),
        (lambda: nb.empty((1,) * 65, "f4"), ValueError, "limit of 64"),
        (lambda: nb.empty((1 << 40, 1 << 40), "f4"), ValueError, "overflows"),
        (lambda: nb.empty(1 << 60, "u1"), MemoryError, "cannot allocate"),
        (lambda: nb.empty(3, "string"), TypeError, "string"),
        (lambda: nb.Tensor(), TypeError, "cannot create"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_writes_are_never_lost_in_a_copy():
    array = A.copy()
    nb.as_tensor(array.T, writable=True).numpy()[2, 1] = 9
    assert array[1, 2] == 9
    with pytest.raises(nb.CopyRequiredError, match="would not reach") as error:
        nb.as_tensor(array.T, order="C", writable=True)
    assert isinstance(error.value, BufferError)
    assert isinstance(error.value, ValueError)
    assert pickle.loads(pickle.dumps(error.value)).reason == "order"
    array.flags.writeable = False
    with pytest.raises(nb.CopyRequiredError, match="read-only"):
        nb.as_tensor(array, writable=True)
    with pytest.raises(ValueError, match="WRITEABLE"):
        nb.to_numpy(array).flags.writeable = True
    assert not nb.as_tensor(array, writable=True, copy=True).readonly


def test_a_requested_copy_is_independent_and_counted():
    array = A.copy()
    before = nb.stats()
    tensor = nb.as_tensor(array, copy=True)
    after = nb.stats()
    array[:] = 0
    assert_same(tensor.numpy(), A)
    assert tensor.copy_reason == "requested"
    assert nb.as_tensor(tensor).copy_reason is None
    assert np.subtract(after, before).tolist() == [1, 0, 1, A.nbytes]


def test_numpys_conversion_protocol():
    tensor = nb.as_tensor(A)
    assert address(np.asarray(tensor)) == address(A)
    assert address(np.array(tensor)) != address(A)
    assert_same(tensor.__array__("u1"), A.astype("u1"))
    with pytest.raises(ValueError, match="copy"):
        tensor.__array__("u1", copy=False)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_empty(dtype):
    array = nb.empty([3, 5], dtype, alignment=4096)
    assert (array.shape, array.dtype, address(array) % 4096) == ((3, 5), dtype.numpy, 0)
    assert array.flags.writeable
    assert address(nb.empty(1, dtype)) % 64 == 0


def test_repr():
    assert repr(nb.as_tensor(A.T, dtype="f4")) == (
        "<ndbridge.Tensor float32 shape=(3, 2) device=cpu strides=(4, 12)"
        " copy_reason=dtype>"
    )


def test_everything_public_has_a_docstring():
    members = [getattr(nb, name) for name in nb.__all__]
    for cls in (nb.Tensor, nb.DType):
        members += [m for name, m in vars(cls).items() if not name.startswith("_")]
    assert [m for m in members if not inspect.getdoc(m)] == []


def test_the_readmes_demo(tmp_path):
    demo = (sys.executable, ROOT / "examples/runtime/demo.py")
    output = run(*demo)
    assert output.count("shared") == 3
    assert "copied (order)" in output
    assert "all memory came back" in output
    np.save(tmp_path / "a.npy", np.full((2, 4), 3, ">f4"))
    assert "copied (byteorder)" in run(*demo, tmp_path / "a.npy")
    assert "[3. 3.]" in run(*demo, tmp_path / "a.npy")


def test_other_sequences_are_read_as_lists_are():
    assert nb.to_numpy(collections.deque([b"a\0"])).tolist() == [b"a\0"]
    assert nb.to_numpy(range(2), dtype="uint8").tolist() == [0, 1]
    masked = Modern()
    masked.array = np.ma.array([1, 2], mask=[0, 1])
    masked.__array__ = lambda *_, **__: masked.array
    for value in (collections.deque([masked.array]), [masked], masked):
        with pytest.raises(TypeError, match="mask"):
            nb.as_tensor(value)


def test_python_integers_beyond_int64():
    assert nb.to_numpy([2**63 + 1, 1], dtype="uint64").tolist() == [2**63 + 1, 1]
    assert nb.to_numpy([2**64], dtype="float64").tolist() == [2.0**64]
    with pytest.raises(OverflowError):
        nb.as_tensor([2**63 + 1, -1], dtype="int64")


def test_what_is_called_a_copy_is_one():
    class Listed(list):
        def __array__(self, dtype=None, copy=None):
            return A

    assert not np.shares_memory(nb.to_numpy(Listed(), copy=True), A)
    computed = Computed()
    assert nb.as_tensor(computed).data_ptr != address(computed.array)


def test_one_element_converts_as_in_numpy():
    assert int(nb.as_tensor(np.int8(55))) == 55  # Not the digit 7.
    assert float(nb.as_tensor(2.5, dtype="bfloat16")) == 2.5
    assert not nb.as_tensor(False)
    with pytest.raises(TypeError, match="arrays can be converted"):
        float(nb.as_tensor(b"12"))
