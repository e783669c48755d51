"""Views give what NumPy's do, and keep all that their parent knows."""

import itertools
import pickle
import re
import sys

import ndbridge as nb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import SUB_BYTE, address, assert_same, layouts, native, random_array

many = settings(max_examples=150)


def shared_layouts(dtype):
    return layouts(nb.dtype(dtype)).filter(
        lambda a: a.dtype.isnative and a.flags.aligned
    )


@st.composite
def steps(draw, shape):
    """One view, as a function for tensors and one for arrays."""
    kind = draw(st.sampled_from(["index", "transpose", "broadcast", "reshape"]))
    if kind == "index":
        key = draw(arrays.basic_indices(shape, allow_newaxis=True))
        key = key if isinstance(key, tuple) else (key,)
        whole = key if any(k is ... for k in key) else (*key, ...)
        return lambda t: t[key], lambda a: a[whole]
    if kind == "transpose":
        axes = draw(st.permutations(range(len(shape))))
        axes = [a - len(shape) * draw(st.booleans()) for a in axes]
        return lambda t: t.transpose(axes), lambda a: a.transpose(axes)
    if kind == "broadcast":
        to = draw(st.lists(st.integers(0, 2), max_size=1))
        to += [draw(st.integers(0, 3)) if n == 1 else n for n in shape]
        return lambda t: t.broadcast_to(to), lambda a: np.broadcast_to(a, to)
    rest, to = int(np.prod(shape)), []
    for _ in range(draw(st.integers(0, 3))):
        to.append(draw(st.sampled_from([n for n in range(1, 13) if rest % n == 0])))
        rest //= to[-1]
    to.insert(draw(st.integers(0, len(to))), draw(st.sampled_from([rest, -1])))
    return lambda t: t.reshape(to), lambda a: a.reshape(to)


@many
@given(shared_layouts("int16"), st.data())
def test_a_chain_of_views_is_numpys(array, data):
    tensor, copies = nb.as_tensor(array, copy=False), nb.stats().copies
    for _ in range(3):
        ours, theirs = data.draw(steps(array.shape))
        expected = theirs(array)
        if expected.size and not np.may_share_memory(expected, array):
            with pytest.raises(nb.CopyRequiredError):
                ours(tensor)
            continue
        tensor, array = ours(tensor), expected
        assert_same(tensor.numpy(), array)
        assert tensor.readonly != array.flags.writeable
        assert array.size == 0 or tensor.data_ptr == address(array)
    assert nb.stats().copies == copies


@many
@given(arrays.array_shapes(max_side=4), st.data())
def test_scales_follow_their_axis(shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    counts = np.arange(shape[axis])
    scale = nb.Quantization(counts + 0.5, counts - 2, axis)
    tensor = nb.as_tensor(random_array(nb.dtype("int8"), shape), quantization=scale)
    values = nb.dequantize(tensor).numpy()
    for _ in range(3):
        ours, theirs = data.draw(steps(values.shape))
        try:
            tensor = ours(tensor)
        except ValueError as error:
            reason = str(error)
        else:
            values, reason = theirs(values), None
        assert reason is None or re.search("has no view of shape|has a scale", reason)
        assert_same(nb.dequantize(tensor).numpy(), values)
        again = pickle.loads(pickle.dumps(tensor))
        assert_same(nb.dequantize(again).numpy(), values)


@many
@given(st.sampled_from(SUB_BYTE), arrays.array_shapes(max_side=8), st.data())
def test_a_view_of_packed_data_is_right_or_refused(dtype, shape, data):
    array = random_array(dtype, shape)
    tensor = nb.as_tensor(array, packed=True)
    ours, theirs = data.draw(steps(shape))
    try:
        view = ours(tensor)
    except nb.CopyRequiredError as error:
        view = error
    if isinstance(view, Exception):
        assert view.reason == "packing"
    else:
        assert view.packed
        assert_same(view.numpy(), theirs(array))
        assert_same(pickle.loads(pickle.dumps(view)).numpy(), theirs(array))


def test_packed_rows_are_sliced_on_whole_bytes():
    raw = np.array([[0x21, 0x43], [0x65, 0x87]], np.uint8)
    nibbles = nb.as_tensor(raw).view("uint4", packed=True)
    assert nibbles.numpy().tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert (nibbles[1].data_ptr, nibbles[1].readonly) == (address(raw[1]), False)
    assert nibbles[0, :3].readonly  # A write would reach the fourth.
    assert_same(nibbles.view("uint8").numpy(), raw)
    with pytest.raises(nb.CopyRequiredError, match="byte"):
        nibbles[0, 1:]


@many
@given(shared_layouts("int32"), st.sampled_from(["u1", "f2", "f4", "i8", "c16"]))
def test_a_bit_cast_is_numpys(array, dtype):
    try:
        expected = array.view(dtype)
    except ValueError:
        with pytest.raises(ValueError, match="axis|rank 0"):
            nb.as_tensor(array).view(dtype)
    else:
        assert_same(nb.to_numpy(nb.as_tensor(array).view(dtype)), expected)


def test_a_piece_stays_inside_its_bytes():
    raw = np.arange(16, dtype=np.uint8).tobytes()
    whole = nb.as_tensor(raw)
    for offset in (0, 3, 4):
        piece = whole.piece(offset, "int16", (2, 3))
        assert (piece.readonly, piece.data_ptr) == (True, whole.data_ptr + offset)
        expected = np.frombuffer(raw, np.int16, 6, offset).reshape(2, 3)
        assert_same(nb.to_numpy(piece), expected)
    assert whole.piece(15, "uint4", 2, packed=True).numpy().tolist() == [15, 0]
    assert whole.piece(16, "float32", 0).shape == (0,)
    for offset, shape in [(5, 6), (-1, 1), (17, 0), (2**63 - 1, 1), (0, (2**62, 4))]:
        with pytest.raises((ValueError, IndexError, OverflowError)):
            whole.piece(offset, "int16", shape)
    with pytest.raises(ValueError, match="stride of 2"):
        whole[::2].piece(0, "int16", 1)


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda t: t[2], IndexError, "2 .*axis 0"),
        (lambda t: t[0, 0, 0], IndexError, "too many"),
        (lambda t: t[..., ...], IndexError, "ellipsis|[.]{3}"),
        (lambda t: t[[0]], IndexError, "list"),
        (lambda t: t[True], IndexError, "bool"),
        (lambda t: t[::0], ValueError, "step"),
        (lambda t: t[(None,) * 63], (IndexError, ValueError), "64"),
        (lambda t: t.reshape(4), ValueError, r"\(4,\)"),
        (lambda t: t.reshape(-1, -1), ValueError, "-1"),
        (lambda t: t.transpose().reshape(6), nb.CopyRequiredError, "copy"),
        (lambda t: t.transpose(0, 0), ValueError, "ax"),
        (lambda t: t.broadcast_to((2, 4)), ValueError, r"\(2, 4\)"),
        (lambda t: t.broadcast_to((2**62, 2, 3)), (ValueError, OverflowError), ""),
        (lambda t: t.view("string"), TypeError, "string"),
    ],
)
def test_what_cannot_be_a_view_is_named(make, kind, message):
    with pytest.raises(kind, match=message or None):
        make(nb.as_tensor(np.zeros((2, 3), np.float32)))


def test_huge_steps_and_ends_are_clipped():
    array = np.arange(5)
    for n in (2**63 - 1, 2**70, 2**62):
        for key in (np.s_[::n], np.s_[::-n], np.s_[-n:n], np.s_[n:-n:-1]):
            assert_same(nb.as_tensor(array)[key].numpy(), array[key])


def test_a_chain_does_not_grow():
    array = np.arange(200_000)
    tensor = nb.as_tensor(array)
    references = sys.getrefcount(array)
    for _ in range(100_000):  # Ending a chain this deep would overflow the stack.
        tensor = tensor[1:]
    assert sys.getrefcount(array) == references
    del array
    assert int(tensor[0]) == 100_000


def test_views_of_any_rank_share_their_allocations():
    """One that Python drops leaves its allocation to a view, or to an import."""
    whole = np.arange(2**7).reshape((2,) * 7)
    for first, second in itertools.product(range(8), repeat=2):
        nb.as_tensor(whole)[(1,) * first].stored()
        array = whole[(1,) * second + (...,)]
        kept = [nb.as_tensor(array).transpose() for _ in range(10)]
        for view in kept:
            assert_same(view.numpy(), array.T)


def test_strings_and_iteration():
    words = nb.as_tensor([[b"a", b"bc"], [b"", b"d"]])
    assert len(words) == 2
    assert [row.numpy().tolist() for row in words.transpose()] == [
        [b"a", b""],
        [b"bc", b"d"],
    ]
    with pytest.raises(TypeError, match="rank 0"):
        list(words[0, 0])


def test_a_scale_is_attached_without_a_copy():
    stored = np.array([3, 5], np.int8)
    tensor = nb.as_tensor(stored, quantization=nb.Quantization(0.5, 1))
    assert tensor.data_ptr == address(stored)
    assert nb.dequantize(tensor[1:]).numpy().tolist() == [2]
    with pytest.raises((ValueError, TypeError), match="scale"):
        tensor.view("int16")
    with pytest.raises(ValueError, match="3"):
        nb.as_tensor(stored, quantization=nb.Quantization([1, 2, 3], axis=0))
    with pytest.raises(OverflowError, match="zero point"):
        nb.as_tensor(stored, quantization=nb.Quantization(1, 128))


def test_several_scales_need_their_axis():
    with pytest.raises(ValueError, match="3 scales where no axis"):
        nb.as_tensor(np.ones((3, 2), "i1"), quantization=nb.Quantization((2, 1, 3)))
    scale = nb.Quantization([2, 1], 1, 0)
    assert pickle.loads(pickle.dumps(scale)) == scale == ((2, 1), 1, 0)


def test_numpys_functions_give_arrays():
    array = np.arange(6).reshape(2, 3).astype(nb.dtype("int4").numpy)
    tensor = nb.as_tensor(array, packed=True)
    for function in (
        np.transpose,
        np.flip,
        np.copy,
        lambda x: np.moveaxis(a=x, source=0, destination=1),
        lambda x: np.reshape(x, -1),
        lambda x: np.concatenate([x, array]),
    ):
        assert_same(native(function(tensor)), function(array))
        assert type(function(tensor)) is np.ndarray
    assert np.shape(tensor) == (2, 3)
    assert 5 in tensor
    assert 6 not in tensor
