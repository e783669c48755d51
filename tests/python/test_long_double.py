"""float80 and binary128, against exact arithmetic and against NumPy's long double."""

import pickle
import random
import sys
from fractions import Fraction

import kernel_probe as kernels
import ndbridge as nb
import numpy as np
import operator_probe as ops
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INTEGERS, PLAIN, address, assert_same, layouts, native

# The digits and the exponent's bits.
FORMATS = {
    "float80": (64, 15),
    "binary128": (113, 15),
    "float64": (53, 11),
    "float32": (24, 8),
    "float16": (11, 5),
    "bfloat16": (8, 8),
    "float8_e5m2": (3, 5),
}
WIDE = {"float80": "complex160", "binary128": "complex_binary128"}
each_wide = pytest.mark.parametrize("wide", WIDE)
each_code = pytest.mark.parametrize("code", "gG")
G = np.longdouble


def encode(value, name):
    """The bytes of the float that is nearest to a fraction, ties to even."""
    digits, width = FORMATS[name]
    bias, size = 2 ** (width - 1) - 1, abs(Fraction(value))
    power = size.numerator.bit_length() - size.denominator.bit_length()
    power = max(power - (size < Fraction(2) ** power), 1 - bias)
    units = round(size / Fraction(2) ** (power - digits + 1))
    if units >> digits:
        units, power = units // 2, power + 1
    top = 1 << (digits - 1)
    field = power + bias if units >= top else 0
    if field > 2 * bias:
        field, units = 2 * bias + 1, top
    stored = digits if name == "float80" else digits - 1
    bits = ((value < 0) << width | field) << stored | units % (1 << stored)
    return bits.to_bytes(nb.dtype(name).bits // 8, "little")


def tensor_of(values, name):
    data = b"".join(encode(value, name) for value in values)
    return nb.as_tensor(np.frombuffer(data, "u1").copy()).view(name)


def bytes_of(tensor):
    return tensor.view("uint8").numpy().tobytes()


def hard_values(source, target):
    """Ties of `target` and their neighbours in `source`, at each end of its range."""
    rng = random.Random(0)
    (ours, our_width), (digits, width) = FORMATS[source], FORMATS[target]
    bias, step = 2 ** (min(width, our_width) - 1) - 1, max(ours - digits - 1, 0)
    for power in *range(-bias - min(ours, digits) - 2, 3 - bias), 0, bias, bias + 1:
        # A subnormal number has fewer digits, and its ties come sooner.
        lost = min(step + max(1 - bias - power, 0), ours - 1)
        tie = (rng.getrandbits(ours) >> lost | 1) << lost | 1 << (ours - 1)
        for units in tie - 1, tie, tie + 1, 2**ours - 1:
            value = rng.choice([-1, 1]) * units * Fraction(2) ** (power - ours + 1)
            least = Fraction(2) ** (3 - 2 ** (our_width - 1) - ours)
            if value % least == 0 and abs(value) < 2**2 ** (our_width - 1):
                yield value


def clean(array):
    """Without the padding that NumPy leaves as it was."""
    array = native(array)
    if nb.dtype(array.dtype).name in ("float80", "complex160"):
        array.reshape(-1).view("u1").reshape(-1, 16)[:, 10:] = 0
    return array


@each_wide
@pytest.mark.parametrize("other", FORMATS)
def test_casts_round_once(wide, other):
    for source, target in (wide, other), (other, wide):
        values = [0, *hard_values(source, target)]
        assert len(values) > 10
        found = nb.as_tensor(tensor_of(values, source), dtype=target)
        assert bytes_of(found) == bytes_of(tensor_of(values, target))


@each_wide
@pytest.mark.usefixtures("simd_target")
def test_complex_casts_and_every_narrower_type(wide):
    for dtype in PLAIN:
        values = np.tile(np.array([1, 1, 0]), 999).astype(dtype.numpy)
        plain = nb.to_numpy(values, dtype="complex128")
        pairs = nb.as_tensor(values, dtype=WIDE[wide])
        assert_same(nb.to_numpy(pairs, dtype="complex128"), plain)
        if "complex" not in dtype.name:
            reals = nb.as_tensor(values, dtype=wide)
            assert_same(nb.to_numpy(reals, dtype="complex128"), plain)
        if "complex" in dtype.name or "float" in dtype.name:
            back = pairs if "complex" in dtype.name else reals
            assert_same(nb.to_numpy(back, dtype=dtype), values)
    above_a_tie = tensor_of([1 + Fraction(1, 2**24) + Fraction(1, 2**60)] * 2, wide)
    up = 1 + 2.0**-23
    assert nb.to_numpy(above_a_tie, dtype="complex64").tolist() == [up, up]
    assert nb.to_numpy(above_a_tie.view(WIDE[wide]), dtype="c8") == complex(up, up)
    with pytest.raises(TypeError, match="imaginary"):
        nb.as_tensor(pairs, dtype=wide)


@each_wide
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_are_exact_and_checked(wide, dtype):
    signed = not dtype.name.startswith("u")
    low, high = -(signed << (dtype.bits - 1)), 2 ** (dtype.bits - signed) - 1
    ends = np.array([low, high], dtype.numpy)
    tensor = nb.as_tensor(ends, dtype=wide)
    assert bytes_of(tensor) == bytes_of(tensor_of([low, high], wide))
    with pytest.raises(TypeError, match="how to round"):
        nb.copy_into(ends, tensor)
    near = [low, high, *(Fraction(n, 4) for n in range(-11, 12))]
    for how, rounded in ("nearest", round), ("trunc", int):
        fit = [value for value in near if low <= rounded(value) <= high]
        out = np.empty(len(fit), dtype.numpy)
        nb.copy_into(out, tensor_of(fit, wide), round=how)
        assert out.tolist() == [rounded(value) for value in fit]
    for outside in [low - 1, high + 1], [-(2**9000), 2**20000]:
        with pytest.raises(OverflowError, match=f"index .0,. .* fit in {dtype}"):
            nb.copy_into(ends, tensor_of(outside, wide), round="nearest")
        nb.copy_into(ends, tensor_of(outside, wide), round="nearest", saturate=True)
        assert ends.tolist() == [low, high]


@each_wide
def test_infinities_nans_and_zeros_survive(wide):
    values = np.array([np.inf, -np.inf, np.nan, -np.nan, -0.0, 5e-324])
    tensor = nb.as_tensor(values, dtype=wide)
    for other in WIDE:
        assert_same(nb.to_numpy(nb.as_tensor(tensor, dtype=other), dtype="f8"), values)
    with pytest.raises(OverflowError, match="nan"):
        nb.copy_into(np.empty(1, int), tensor[2:3], round="trunc")


@np.errstate(all="ignore")
@pytest.mark.parametrize("other", ["f4", "f8", "i8", "u8"])
def test_random_bits_are_cast_as_the_processor_does(other):
    bits = np.random.default_rng(0).integers(0, 2**16, 8 * 50_000, np.uint16)
    narrow = bits.view(other)
    assert_same(nb.to_numpy(narrow, dtype=G), clean(narrow.astype(G)))
    if other[0] == "f" and G().itemsize == 16:
        place = 4 if nb.dtype(G) == "float80" else 7
        bits[place::16] = bits[place::16] % 2400 + 16383 - 1200  # Exponents.
        wide = bits.view(G)
        assert_same(nb.to_numpy(wide, dtype=other), wide.astype(other))


@each_code
def test_it_crosses_numpy_and_buffers_without_a_copy(code):
    array = (np.arange(6, dtype=code) / 3).reshape(2, 3).T
    for source in array, memoryview(array):
        tensor = nb.as_tensor(source, copy=False)
        assert tensor.dtype == array.dtype
        assert tensor.dtype in nb.dtypes()
        for back in tensor.numpy(), np.asarray(memoryview(tensor)):
            assert (address(back), back.dtype) == (address(array), array.dtype)
            assert np.array_equal(back, array)


def test_a_list_keeps_its_digits():
    assert nb.to_numpy([G(1) / 3])[0] == G(1) / 3
    for values in [2**53 + 1, 0.5], [2**64 + 2, 1], []:
        assert np.array_equal(nb.to_numpy(values, dtype=G), np.array(values, G))


@each_code
@given(data=st.data())
def test_any_layout_is_copied_shared_and_pickled(code, data):
    array = data.draw(layouts(nb.dtype(code)))
    assert_same(nb.to_numpy(array, order="C", copy=True), clean(array))
    assert_same(nb.as_tensor(array, shared=True).numpy(), clean(array))
    assert_same(pickle.loads(pickle.dumps(nb.as_tensor(array))).numpy(), clean(array))
    found = nb.to_numpy(array, dtype="c16")
    with np.errstate(all="ignore"):  # Even comparing a signalling NaN warns.
        assert np.array_equal(found, native(array).astype("c16"), equal_nan=True)


@each_code
@pytest.mark.usefixtures("simd_target")
def test_a_large_transpose(code):
    array = np.arange(300 * 500).reshape(300, 500).T
    assert np.array_equal(nb.to_numpy(array.astype(code), order="C"), array)
    assert np.array_equal(nb.to_numpy(array, dtype=code, order="C"), array)


@each_wide
def test_a_pickle_has_the_same_values_on_every_platform(wide):
    tensor = pickle.loads(pickle.dumps(tensor_of([1.5, -3], wide)))
    assert tensor.dtype.name == wide
    assert nb.to_numpy(tensor, dtype=G).tolist() == [1.5, -3]
    if nb.dtype(G) != wide:
        assert tensor.dtype not in nb.dtypes()
        with pytest.raises(TypeError, match="cast it to numpy.longdouble"):
            tensor.numpy()
        with pytest.raises(BufferError, match="no format"):
            memoryview(tensor)
    with pytest.raises(BufferError, match=f"DLPack has no type for {wide}"):
        tensor.__dlpack__(max_version=(1, 1))


def test_new_memory_has_no_stale_padding():
    for make in (
        lambda: nb.as_tensor(nb.empty(50, G)),
        lambda: nb.as_tensor(nb.empty(25, "G", shared=True)),
        lambda: nb.as_tensor(kernels.third(np.ones(50, G))),
        lambda: nb.as_tensor(kernels.third([G(1)] * 50)),
    ):
        for _ in range(20):
            tensor = make()
            raw = tensor.view("uint8").numpy()
            if tensor.dtype.name in ("float80", "complex160"):
                assert not raw.reshape(50, 16)[:, 10:].any()
            raw[:] = 0xFF  # For the next to inherit.
            del tensor, raw


@pytest.mark.parametrize("align", [False, True])
def test_it_is_a_field_like_any_other(align):
    dtype = np.dtype([("id", "u1"), ("x", "g", 2), ("z", "G")], align)
    stale, fresh = (np.full(5 * dtype.itemsize, n, "u1").view(dtype) for n in (255, 0))
    for name, values in ("id", 7), ("x", G(1) / 3), ("z", G(2) / 3 + 4j):
        stale[name] = fresh[name] = values
    back = pickle.loads(pickle.dumps(nb.as_tensor(stale))).numpy()
    assert np.array_equal(back, fresh)
    assert b"\xff" not in back.tobytes()
    for name in "xz":
        assert_same(back[name], clean(fresh[name]))
    doubles = [("z", "c16"), ("x", "f8", 2)]
    assert nb.to_numpy(stale, dtype=doubles)["x"][4].tolist() == [1 / 3] * 2


def test_kernels_compute_and_promote_as_numpy_does():
    x = np.arange(9, dtype=G)[::-2]
    assert_same(clean(kernels.third(x)), clean(x / 3))
    assert kernels.third(np.arange(3)).dtype == np.float64
    for other in np.arange(5), np.ones(5, "f4"), np.ones(5, "c8"), 1j, 2.0:
        assert kernels.first_wide(x, other, x).dtype == np.result_type(x, other)
    assert kernels.add(x, x).dtype == np.float64
    terms = np.r_[G(2) ** np.finfo(G).nmant, np.ones(300_001)]
    if sys.platform != "win32":  # NumPy cannot show MinGW's long double.
        assert ops.total_of_long_doubles(terms) == terms[0] + 300_001


@each_wide
def test_quantizing(wide):
    values = np.linspace(-9, 9, 4096, dtype="f4").reshape(2, -1)
    strided = nb.as_tensor(values.T.copy(), dtype=wide).transpose(1, 0)
    stored = nb.quantize(strided, 0.25)
    assert_same(stored.numpy(), nb.quantize(values, 0.25).numpy())
    blocks = nb.quantize_blocks(strided, "gguf.q8_0")
    for ours, theirs in (
        (stored, stored),
        (blocks, nb.quantize_blocks(values, "gguf.q8_0")),
    ):
        found = nb.to_numpy(nb.dequantize(ours, dtype=wide), dtype="f4")
        assert_same(found, nb.dequantize(theirs).numpy())
