"""Every cast, bit for bit, on every SIMD target."""

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import pytest
from support import FLOATS, INTEGERS, PLAIN, assert_same, random_array

pytestmark = pytest.mark.usefixtures("simd_target")
NARROW = [d for d in FLOATS if d.bits <= 16]
HALF_COMPLEX = {"complex32": np.float16, "bcomplex32": md.bfloat16}
# Older releases round twice on the way from 64 bits, and round e8m0's smallest
# values differently.
RECENT = tuple(map(int, md.__version__.split(".")[:2])) >= (0, 7)


def kind(dtype):
    kinds = ("bool", "int", "float", "complex")
    return next(i for i, name in enumerate(kinds) if name in dtype.name)


def every_value(dtype):
    return (
        np.arange(1 << dtype.bits).astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy)
    )


def reference(values, target):
    if values.dtype.type.__module__ == "ml_dtypes":  # Exact, and castable to all.
        name = values.dtype.name
        values = values.astype(
            "i1" if "int" in name else "c8" if "complex" in name else "f4"
        )
    if target.name in HALF_COMPLEX:  # Each part is rounded once, as a float is.
        parts = np.stack([values.real, values.imag], -1)
        return parts.astype(HALF_COMPLEX[target.name]).view(target.numpy)[..., 0]
    return values.astype(target.numpy)


def check(values, target):
    with np.errstate(all="ignore"):
        if not RECENT and target in NARROW:
            keep = values.astype("f4") == values.astype(
                "g" if values.itemsize == 8 else "f8"
            )
            if target == "float8_e8m0fnu":
                keep &= values.astype("f4") >= 2.0**-126
            values = values[keep]
        actual, expected = nb.to_numpy(values, dtype=target), reference(values, target)
        both_nan = (actual != actual) & (expected != expected)
    if actual.tobytes() != expected.tobytes():
        assert_same(actual[~both_nan], expected[~both_nan])


def boundaries(target, source):
    """Each value of `target`, each tie between two, and their neighbours."""
    with np.errstate(all="ignore"):
        values = every_value(target).astype("f8")
        values = np.unique(np.abs(values[np.isfinite(values)]))
        values = np.r_[0, values, 2 * values[-1] - values[-2], 2 * values[-1], np.inf]
        points = np.r_[values, (values[1:] + values[:-1]) / 2, np.nan].astype(source)
        points = np.r_[points, np.nextafter(points, np.inf), np.nextafter(points, 0)]
    return np.r_[points, -points]


@pytest.mark.parametrize("source", PLAIN, ids=str)
def test_every_allowed_cast_and_no_other(source):
    small = source.bits <= 16 and source != "bool"
    values = every_value(source) if small else random_array(source, (4099,))
    for target in PLAIN:
        if kind(source) > kind(target):
            with pytest.raises(TypeError, match=f"{source} to {target}"):
                nb.to_numpy(values, dtype=target)
        elif (source, target) == ("bool", "int1"):
            with pytest.raises(OverflowError, match="fit in int1"):
                nb.to_numpy(values, dtype=target)
        elif source in INTEGERS and target in INTEGERS:
            ours, theirs = md.iinfo(source.numpy), md.iinfo(target.numpy)
            low, high = max(ours.min, theirs.min), min(ours.max, theirs.max)
            fits = [low, high, *range(max(low, -99), min(high, 99))]
            check(np.array(fits, source.numpy), target)
            for bad in (b for b in (low - 1, high + 1) if ours.min <= b <= ours.max):
                with pytest.raises(OverflowError, match=f"fit in {target}"):
                    nb.to_numpy(np.array([*fits, bad, 0], source.numpy), dtype=target)
        else:
            check(values, target)


@pytest.mark.parametrize("target", NARROW, ids=str)
@pytest.mark.parametrize("source", ["f4", "f8"])
def test_every_rounding_boundary(target, source):
    check(boundaries(target, source), target)


@pytest.mark.parametrize("source", ["i4", "u4", "i8", "u8"])
def test_wide_integers_round_once(source):
    shifts = range(10, 8 * np.dtype(source).itemsize - 9)
    for sign in (1, -1) if source[0] == "i" else (1,):
        # Just below and just above the tie between 256 and 258, times a power of 2.
        values = [sign * ((257 << s) + d) for s in shifts for d in (-1, 1)]
        rounded = nb.to_numpy(np.array(values, source), dtype="bfloat16")
        assert rounded.tolist() == [sign * (m << s) for s in shifts for m in (256, 258)]


@pytest.mark.parametrize("target", [d for d in NARROW if d.bits <= 8], ids=str)
def test_saturate(target):
    values, top = boundaries(target, "f4"), float(md.finfo(target.numpy).max)
    out = np.empty(values.shape, target.numpy)
    nb.copy_into(out, values, saturate=True)
    if target == "float8_e8m0fnu":  # It has no zero, so ONNX gives its least value.
        values[values == 0] = 2.0**-127
    assert_same(out, nb.to_numpy(values.clip(-top, top), dtype=target))


def test_stray_bits_are_ignored():
    assert nb.to_numpy(np.uint8([2, 0]).view(bool), dtype="f4").tolist() == [1, 0]
    assert nb.to_numpy(np.uint8([0xAF]).view(md.int4), dtype="i2").tolist() == [-1]
    assert nb.to_numpy(np.uint8([0x12]).view(md.float4_e2m1fn), dtype="f4") == 1
