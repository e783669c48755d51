"""The kernel kit, through a module on the plain C API."""

import itertools
import sys
import threading

import kernel_probe as kernels
import ml_dtypes
import ndbridge as nb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import (
    address,
    assert_same,
    byte_swapped,
    layouts,
    misaligned,
    native,
    run_python,
)

many = settings(max_examples=150)
BFLOAT16 = ml_dtypes.bfloat16


@st.composite
def strided(draw, shape, dtype="f4"):
    """Small whole numbers of that shape, in any order and with any gaps."""
    axes = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2])) for _ in shape]
    room = [shape[a] * abs(s) for a, s in zip(axes, steps, strict=True)]
    base = np.random.default_rng(len(shape)).integers(-50, 50, room).astype(dtype)
    view = base[(*(slice(None, None, s) for s in steps), ...)]
    return view.transpose(np.argsort(axes).tolist())


@many
@given(st.data(), st.sampled_from([3, 3, 70]), st.sampled_from(["f4", "f8", BFLOAT16]))
def test_any_strides_are_broadcast_as_numpy_does(data, side, dtype):
    shapes = data.draw(
        arrays.mutually_broadcastable_shapes(
            num_shapes=2, max_dims=3, min_side=0, max_side=side
        )
    )
    a, b = (data.draw(strided(shape, dtype)) for shape in shapes.input_shapes)
    assert_same(kernels.add(a, b), a + b)
    out = data.draw(strided(shapes.result_shape, dtype))
    assert kernels.add(a, b, out) is out
    assert_same(native(out), a + b)


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (300, 301)])
def test_runs_longer_than_a_buffer(shape):
    total = np.ones((shape[0], 2 * shape[1]))
    step = np.arange(np.prod(shape)).astype(np.uint8).reshape(shape[::-1]).T
    assert kernels.accumulate(total[:, ::2], step) is None
    assert_same(native(total[:, ::2]), step + 1.0)
    assert (total[:, 1::2] == 1).all()


@pytest.mark.parametrize("pitch", [100, 101])
def test_a_column_is_broadcast_over_rows_with_or_without_gaps(pitch):
    a = np.arange(90 * pitch, dtype="f4").reshape(90, pitch)[:, :100]
    column = np.arange(90, dtype="f4")[:, None]
    assert_same(kernels.add(a, column), a + column)
    out = np.zeros((90, 101), "f4")
    kernels.add(a, column, out[:, :100])
    assert_same(out, np.pad(a + column, [(0, 0), (0, 1)]))


@given(layouts(nb.dtype("int16")))
def test_an_input_may_be_in_any_form(array):
    assert_same(kernels.add(array, 1), native(array).astype("f4") + 1)


@given(st.data())
def test_items_are_broadcast(data):
    shapes = data.draw(
        arrays.mutually_broadcastable_shapes(signature="(m,n),(n)->(m)", min_side=0)
    )
    a, x = (data.draw(strided(shape, "f8")) for shape in shapes.input_shapes)
    np.testing.assert_array_equal(kernels.apply(a, x), (a @ x[..., None])[..., 0])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.ones(1, BFLOAT16), np.ones(1, "f4"), "f4"),
        (np.ones(1, "f2"), np.ones(1, BFLOAT16), "f4"),
        (np.ones(1, "i1"), np.ones(1, "?"), "f4"),
        (np.ones(1, "i4"), np.ones(1, "f4"), "f8"),
        (np.ones(1, "i8"), np.ones(1, "i8"), "f8"),
        (np.ones(1, "f4"), 1.0, "f4"),
        (np.ones(1, "?"), 1.0, "f8"),
        ((1, 1), [1.0], "f8"),
    ],
)
def test_the_common_dtype_loses_nothing(a, b, expected):
    result = kernels.add(a, b)
    assert (result.dtype, result.flags.owndata, result[0]) == (expected, True, 2)


BUILT_IN = [np.dtype(code) for code in "?bhiqBHIQefdFD"]
NUMBERS = [True, 1, 1.0, 1j]


def ones():
    """One in every form that NumPy promotes."""
    for dtype in BUILT_IN:
        yield from (np.ones(1, dtype), np.ones((), dtype), dtype.type(1))
    for number in NUMBERS:
        yield from (number, [number], (number,))


def test_two_operands_are_promoted_as_in_numpy():
    for a, b in itertools.product(ones(), repeat=2):
        assert kernels.first(a, b, a).dtype == np.add(a, b).dtype, (a, b)


@settings(max_examples=500)
@given(st.tuples(*[st.sampled_from(list(ones()))] * 3))
def test_three_operands_are_promoted_as_in_numpy(operands):
    given = [np.array(x) if isinstance(x, list | tuple) else x for x in operands]
    expected = np.result_type(*given)
    assert kernels.first(*operands).dtype == expected
    if expected.kind == "c":
        return
    if expected.kind != "f":
        expected = np.promote_types(expected, "f4")
    assert kernels.first_float(*operands).dtype == expected


def test_integers_do_not_run_in_a_narrow_float():
    byte = np.uint8([200])
    assert_same(kernels.add(byte, 0.01), byte + 0.01)
    assert kernels.first_float(1e5, byte, byte).tolist() == [1e5]
    assert kernels.first_float([70000], np.float16(1), 1).tolist() == [70000]
    assert kernels.sum(np.full(1000, 255, "u1")) == 255000
    assert kernels.sum(np.ones(3000, "?")) == 3000
    # Not even where the output is one.
    assert kernels.sum(np.ones(3000, "u1"), np.empty((), "f2")) == 3000


def test_pythons_integers_are_checked_against_the_dtype():
    byte = np.uint8([1])
    assert_same(kernels.first_integer(200, byte, byte), np.uint8([200]))
    assert_same(kernels.first_integer([300], byte, byte), np.int64([300]))
    assert kernels.first_integer([1], np.uint64([1]), 1).dtype == np.uint64
    with pytest.raises(OverflowError, match="'a'.* does not fit in uint8"):
        kernels.first_integer(300, byte, byte)
    kernels.count_up(byte, [2])
    assert byte.tolist() == [3]


def test_a_narrow_output_does_not_narrow_the_inputs():
    a, b = np.array([1e9 + 1, 2]), np.array([-1e9, 0.5])
    room = np.zeros(4, "f4")
    out = room[::2]
    references = sys.getrefcount(out)
    assert kernels.add(a, b, out) is out
    assert room.tolist() == [1, 0, 2.5, 0]
    total = np.float32([-1e9, 1])
    assert kernels.add(total, a, total) is total
    assert total.tolist() == [1, 3]
    total = np.float32([-1e9, 1])
    kernels.add_to(total, a)
    assert total.tolist() == [1, 3]
    first, _ = kernels.ends(a, np.empty((), "f4"))
    assert first == np.float32(1e9)
    nb.drain()
    assert sys.getrefcount(out) == references


def test_a_narrow_output_is_checked_as_any_other():
    out = np.zeros(3, "f4")
    for bad, error, message in (
        (np.frombuffer(bytes(12), "f4"), nb.CopyRequiredError, "read-only"),
        (byte_swapped(out), nb.CopyRequiredError, "byte order"),
        (np.lib.stride_tricks.as_strided(out, [3], [0]), ValueError, "overlap"),
    ):
        with pytest.raises(error, match=message):
            kernels.add(V, V, bad)
    total = np.int16([1, 2])
    with pytest.raises(OverflowError, match="'total'"):
        kernels.count_up(total, np.int64([1, 70000]))
    assert total.tolist() == [1, 2]
    byte = np.uint8([1, 2])
    with pytest.raises(OverflowError, match="'total'.* -1 at index \\(1,\\)"):
        kernels.count_up(byte, np.int16([0, -3]))
    kernels.count_up(byte, np.int16([-1, 3]))
    assert byte.tolist() == [0, 5]


def test_an_empty_list_fits_any_dtype_and_any_last_axes():
    assert_same(kernels.first_integer([], 1, 1), np.zeros(0, "i8"))
    assert_same(kernels.first_float([], 1, 1), np.zeros(0))
    assert kernels.accumulate(np.zeros(0), []) is None
    for function in (kernels.points, kernels.triples, kernels.rows):
        assert function([]).shape == (0, 3)
    assert kernels.triples([[], []]).shape == (2, 0, 3)
    assert kernels.matrix([], V).shape == (0, 3)
    assert kernels.apply([], V).shape == (0,)
    assert kernels.apply(A, []).shape == (0, 2)
    assert kernels.sum([]) == 0
    for function in (kernels.points, kernels.rows):
        with pytest.raises(ValueError, match=r"\(1, 0\)|\[1, ?0\]"):
            function([[]])
    with pytest.raises(ValueError, match="shape"):
        kernels.triples(np.zeros(0))


def test_an_interrupt_in_a_sequence_is_not_swallowed():
    class Interrupted(list):
        def __getattr__(self, name):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kernels.seen([Interrupted([1])])


def test_an_item_takes_one_index_for_each_axis():
    row = np.zeros(2)
    kernels.misindex(row)
    assert row.tolist() == [0, 7]
    for shape in [(2, 2), ()]:
        x = np.zeros(shape)
        with pytest.raises(IndexError, match=f"rank {len(shape)} with 1 index"):
            kernels.misindex(x)
        assert not x.any()


def test_a_function_may_index_by_the_items_rank():
    assert kernels.last([1, 2]) == 2
    assert kernels.last([[1, 2], [3, 4]]) == 4
    with pytest.raises(IndexError, match="rank 3 with 2 indices"):
        kernels.last(np.ones((2, 2, 2)))


def test_a_malformed_signature_fails_the_import():
    script = """
import importlib.util as util
spec = util.spec_from_file_location("malformed", util.find_spec("kernel_probe").origin)
try:
    util.module_from_spec(spec)
except ImportError as error:
    print(error)
"""
    assert '"x[n -> out" needs a dimension' in run_python("-c", script)


class Length(np.ndarray):
    """It has a unit, as far as a kernel can tell."""

    def __array_ufunc__(self, *arguments, **options):
        return NotImplemented


class NoUfuncs:
    __array_ufunc__ = None

    def __array__(self, dtype=None, copy=None):
        return V


class StrictTensor(NoUfuncs):
    def __dlpack__(self, **options):
        return V.__dlpack__(**options)

    def __dlpack_device__(self):
        return V.__dlpack_device__()


def test_an_override_of_ufuncs_is_refused():
    length = np.ones(3).view(Length)
    for arguments in (V, length), (V, V, length), ([[length]], V), (NoUfuncs(), 1):
        with pytest.raises(TypeError, match="argument .* overrides __array_ufunc__"):
            kernels.add(*arguments)
    assert (length.view(np.ndarray) == 1).all()
    assert_same(kernels.add(V.view(np.recarray), nb.as_tensor(V)), V + V)
    assert_same(kernels.add(StrictTensor(), V), V + V)


@pytest.mark.parametrize("dtype", ["int8", "qint8"])
def test_a_scale_is_never_dropped(dtype):
    scaled = nb.quantize(np.float32([10, 20]), 0.5, dtype=dtype)
    plain = np.zeros(2, "i1")
    for function, arguments in (
        (kernels.seen, [scaled]),
        (kernels.take_set, [scaled, plain]),
        (kernels.take_set, [plain, scaled]),
        (kernels.take_set, [np.uint8([1, 2]), scaled]),
        (kernels.take_set, [[scaled], None]),
        (kernels.take_bytes, [scaled, plain]),
        (kernels.take_bytes, [plain, scaled]),
    ):
        with pytest.raises((TypeError, BufferError, ValueError), match="dequantize"):
            function(*arguments)
    assert kernels.take_set(scaled.stored(), plain) is plain
    # A Tensor shows its scale to the function.
    assert nb.dequantize(kernels.same(scaled)).numpy().tolist() == [10, 20]


def test_dense_rows_with_a_pitch_are_shared():
    image = np.zeros((4, 6), np.float32)
    assert address(kernels.seen(image[1:3, 2:5])) == address(image[1:3, 2:5])
    assert not np.shares_memory(kernels.seen(image[:, ::2]), image)
    out = np.zeros((2, 5))
    kernels.apply(np.ones((2, 3, 4)), np.ones(4), out[:, 1:4])
    assert out.tolist() == [[0, 4, 4, 4, 0]] * 2


def test_several_results():
    first, length = kernels.ends(np.array([[1, 2], [3, 4]], np.float32))
    assert (first.tolist(), first.dtype, length.tolist()) == ([1, 3], "f4", [2, 2])
    assert kernels.positives([-1, 2, 3]).tolist() == [1, 2]


A, V = np.ones((2, 3)), np.ones(3)
WINDOWS = np.lib.stride_tricks.as_strided(np.zeros(4), (2, 3), (8, 8))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (
            lambda: kernels.apply(A, np.ones(4)),
            ValueError,
            "'vector' .* dimension 'n' has length 4 there, but has length 3 in 'matrix",
        ),
        (lambda: kernels.apply(A, V, np.ones(5)), ValueError, "'out' .*'m' .*5 .*2"),
        (lambda: kernels.apply(V, V), ValueError, "'matrix' .* rank 2 or more"),
        (lambda: kernels.add(A, np.ones(2)), ValueError, "'b' .* axis 0 .*2 .*3"),
        (lambda: kernels.add(A, A, V), ValueError, "'out' .* is written"),
        (lambda: kernels.accumulate(V, A > 0), ValueError, "'total' .* is written"),
        (lambda: kernels.add(A, A, WINDOWS), ValueError, "'out'.* overlap each"),
        (lambda: kernels.apply(np.eye(3), V, V), ValueError, "'out' .* 'vector'"),
        (lambda: kernels.add(A, A + 1j), TypeError, "'b'.*complex128"),
        (lambda: kernels.add(A, None), TypeError, "'b' .* None"),
        (lambda: kernels.add(A, object()), TypeError, "'b'"),
        (lambda: kernels.add(V, V, V.astype("i4")), nb.CopyRequiredError, "'out'"),
        (lambda: kernels.add(V, V, [0.0] * 3), nb.CopyRequiredError, "'out'"),
        (lambda: kernels.add(V, V, misaligned(V)), nb.CopyRequiredError, "align"),
        (lambda: kernels.add(V, V, byte_swapped(V)), nb.CopyRequiredError, "byte"),
        (lambda: kernels.add(V, V, np.broadcast_to(V, 3)), Exception, "read-only"),
        (lambda: kernels.ends(np.ones((2, 0))), IndexError, "the row is empty"),
        (lambda: kernels.unsized(V), ValueError, "no argument gives .* 'n'"),
        (lambda: kernels.miscounted(V, V), ValueError, "3 arrays, .* has 2"),
    ],
)
def test_an_error_names_its_cause_and_leaks_nothing(call, kind, message):
    before = sys.getrefcount(A), sys.getrefcount(V)
    with pytest.raises(kind, match=message):
        call()
    nb.drain()
    assert (sys.getrefcount(A), sys.getrefcount(V)) == before
    assert (V == 1).all()


@many
@given(st.data())
def test_overlap_is_found_exactly(data):
    """An output is refused only if it shares an element with an input."""
    base = np.ones((6, 12))

    def region():
        row, column = data.draw(st.integers(0, 3)), data.draw(st.integers(0, 9))
        return base[row :: data.draw(st.sampled_from([1, 2]))][:2, column : column + 3]

    vector, out = region(), region()
    if np.shares_memory(vector, out):
        with pytest.raises(ValueError, match="shares memory"):
            kernels.apply(np.eye(3), vector, out)
    else:
        assert kernels.apply(np.eye(3), vector, out) is out


@pytest.mark.parametrize("source", [np.s_[:4], np.s_[1:], np.s_[:0:-1], np.s_[:1]])
def test_an_output_in_place_gives_what_a_separate_one_would(source):
    base, copies = np.arange(5.0), nb.stats().copies
    expected = base[source] + base[:4]
    kernels.add(base[source], base[:4], base[:4])
    assert_same(base[:4], expected)
    assert nb.stats().copies == copies + (source != np.s_[:4])


def test_a_dense_output_is_checked_as_any_other():
    base, eye = np.arange(9.0), np.eye(3)
    assert kernels.apply(eye, base[:3], base[3:6]).tolist() == [0, 1, 2]
    for out, error, message in (
        (base[2:5], ValueError, "shares memory"),
        (base[3:7], ValueError, "length 4"),
        (base[3:6].reshape(1, 3), ValueError, "is written"),
        (np.ones(3, "f4"), nb.CopyRequiredError, "'out'"),
        (np.frombuffer(bytes(24)), nb.CopyRequiredError, "'out'"),
    ):
        with pytest.raises(error, match=message):
            kernels.apply(eye, base[:3], out)


def test_what_is_not_written_in_place_stays():
    base = np.array([1.0, 9, -2, 9, 5])
    kernels.rectify(base[::2], base[::2])
    assert base.tolist() == [1, 9, 0, 9, 5]


@pytest.mark.parametrize("add", [kernels.dense_add, kernels.bare_add])
def test_a_type_keeps_its_order_across_the_batch(add):
    a = np.arange(12.0).reshape(3, 4)
    assert_same(add([5], a.T[::2]), a.T[::2] + 5)
    assert_same(add([5], a, np.empty((3, 4))), a + 5)
    with pytest.raises(nb.CopyRequiredError, match="'out'"):
        add(a, a, np.empty((4, 3)).T)


def test_threads_share_a_kernel():
    results = []
    threads = [
        threading.Thread(target=lambda n=n: results.append(kernels.add(V, n)[0]))
        for n in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == list(range(1, 9))


NARROW = [
    d.numpy
    for d in nb.dtypes()
    if "float" in d.name and d.bits in (8, 16) and not d.name.endswith("fnu")
]


def same_floats(actual, expected):
    actual, expected = actual.astype("f4"), expected.astype("f4")
    np.testing.assert_array_equal(actual, expected)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(
        np.signbit(actual[known]), np.signbit(expected[known])
    )


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@np.errstate(all="ignore")
def test_the_narrow_element_types_round_as_ml_dtypes_does(dtype):
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    same_floats(kernels.widen(codes), codes)
    of = ml_dtypes.finfo(dtype)
    limits = of.min, of.max, of.smallest_normal, of.smallest_subnormal, of.eps, np.nan
    same_floats(kernels.limits(codes), np.array([float(limit) for limit in limits]))
    known = np.unique(codes.astype("f4")[np.isfinite(codes.astype("f4"))]).astype("f8")
    ties = (known[1:] + known[:-1]) / 2
    edges = np.r_[ties, 2 * known[-1] - ties[-1], np.inf, np.nan, 0].astype("f4")
    bits = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32)
    floats = np.r_[edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)]
    floats = np.r_[floats, -floats, bits.view("f4"), codes.astype("f4")]
    for source in (floats, floats.astype("f8")):
        result = kernels.narrow(source, np.empty(floats.shape, dtype))
        same_floats(result, floats.astype(dtype))
    # A double is rounded once. By way of float32, these would be ties.
    above = kernels.narrow(np.nextafter(ties, np.inf), np.empty(ties.shape, dtype))
    np.testing.assert_array_equal(above.astype("f8"), known[1:])


@many
@given(st.data(), arrays.array_shapes(min_dims=2, min_side=0, max_side=3))
def test_an_elementwise_loop_pairs_the_axes_of_the_batch(data, shape):
    whole = data.draw(strided(shape))
    by_row = data.draw(strided(shape[:-1]))
    assert_same(kernels.row_add(whole, by_row), whole + by_row[..., None])
    by_column = data.draw(strided(shape[:-2] + shape[-1:]))
    assert_same(kernels.image_add(by_column, whole), by_column[..., None, :] + whole)
