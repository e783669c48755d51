import copy
import pickle

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import probe
import pytest
from support import QUANTIZED, SUB_BYTE, assert_same, byte_swapped, run_python

TARGETS = [*QUANTIZED, nb.dtype("int8"), *(d for d in SUB_BYTE if "int" in d.name)]


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("dtype", TARGETS, ids=str)
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_onnxs_formula(dtype, axis):
    rng, limits = np.random.default_rng(0), md.iinfo(dtype.numpy)
    x = (rng.integers(-600, 600, (1100, 7, 3)) / 8).astype("f4").T  # Many ties.
    x[0, 0, :2] = np.inf, -np.inf
    count = () if axis is None else x.shape[axis]
    scale = rng.choice(np.float32([0.25, 0.5, 0.3]), count)
    zero = rng.integers(0, 2, count) * min(limits.max, 1)
    tensor = nb.quantize(byte_swapped(x), scale, zero, dtype=dtype, axis=axis)

    along = [-1 if axis is not None and a == axis % 3 else 1 for a in range(3)]
    scale, zero = scale.reshape(along), zero.reshape(along)
    stored = (np.rint(x / scale) + zero).clip(limits.min, limits.max).astype("i8")
    assert tensor.dtype == dtype
    assert_same(tensor.numpy(), stored.astype(dtype.numpy))
    expected = (stored - zero).astype("f4") * scale
    for form in (nb.as_tensor(tensor, order="F"), nb.as_tensor(tensor, packed=True)):
        assert_same(nb.dequantize(form).numpy(), expected)
    assert_same(
        nb.dequantize(tensor, dtype="bfloat16").numpy(), expected.astype(md.bfloat16)
    )


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4", "uint2"])
def test_values_beside_every_tie_round_as_a_division_does(dtype):
    rng, limits = np.random.default_rng(0), md.iinfo(nb.dtype(dtype).numpy)
    scales = np.exp2(rng.uniform(-70, 70, 400)).astype("f4")
    all_ones = np.nextafter(np.float32([2, 2**-9]), np.float32(0))
    ends = np.float32([1e-45, -0.0, np.inf, 3e38, -3e38, -np.inf])
    for scale in (*scales, *all_ones):
        zero = int(rng.integers(limits.min, limits.max + 1))
        ties = (np.arange(-257, 257, dtype="f4") + np.float32(0.5)) * scale
        near = (ties.view("i4")[:, None] + np.arange(-3, 4, dtype="i4")).view("f4")
        far = np.float32([-30000, 32700, 40000, 2e9]) * scale
        x = np.concatenate([ends, near.ravel(), far, ends])
        with np.errstate(all="ignore"):
            steps = np.rint(x / scale).astype("f8")
        expected = (steps + zero).clip(limits.min, limits.max)
        # A value that is far out of range sends its neighbours through another loop.
        for piece in (slice(None), slice(len(ends), -len(ends))):
            stored = nb.quantize(x[piece], scale, zero, dtype=dtype).numpy()
            assert_same(stored.astype("f8"), expected[piece])


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize(
    "dtype",
    ["qint8", "uint8", "int4", "quint16", "qint32", "float4_e2m1fn", "float6_e3m2fn"],
)
def test_a_nan_is_refused_where_the_dtype_has_none(dtype):
    for place in (0, 7, 8, 31, 600, 1198, 1199):
        for source, nan in (("f4", np.nan), ("f2", -np.nan), ("f8", np.nan)):
            x = np.ones((40, 30), source)
            x.flat[place] = nan
            for form, axis in ((x, None), (x, 0), (x, 1), (x.T, None)):
                with pytest.raises(ValueError, match=f"NaN, which {dtype} cannot"):
                    nb.quantize(form, 0.5, dtype=dtype, axis=axis)


def test_a_nan_is_found_by_any_thread_and_kept_by_fp8():
    x = np.zeros(1 << 20, "f4")
    x[-5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        nb.quantize(x, 0.5)
    for dtype in ("float8_e4m3fn", "float8_e5m2fnuz"):
        again = nb.dequantize(nb.quantize(x[-8:], 0.5, dtype=dtype))
        np.testing.assert_array_equal(again.numpy(), x[-8:])


def test_a_nan_can_be_replaced_first():
    x = np.nan_to_num([1.0, np.nan], nan=-np.inf)
    assert nb.quantize(x, 0.5).numpy().tolist() == [2, -128]


@pytest.mark.parametrize(
    "travel", [lambda q: q, copy.deepcopy, lambda q: pickle.loads(pickle.dumps(q))]
)
def test_a_range_remembers_its_dtype(travel):
    levels = travel(nb.quantization_from_range(0, 25.5, dtype="quint8"))
    assert (levels, levels.dtype) == ((np.float32(0.1), 0, None), "quint8")
    for dtype, expected in ((None, "quint8"), ("quint8", "quint8"), ("u1", "uint8")):
        tensor = nb.quantize([25.0], levels, dtype=dtype)
        assert (tensor.dtype, tensor.numpy().tolist()) == (expected, [250])
    assert nb.dequantize(np.uint8([250]), levels).numpy().tolist() == [25]
    for contradicts in (
        lambda: nb.quantize([25.0], levels, dtype="qint8"),
        lambda: nb.quantize([25.0], levels, dtype="quint16"),
        lambda: nb.dequantize(np.int8([1]), levels),
        lambda: nb.as_tensor(np.int32([1]), quantization=levels),
    ):
        with pytest.raises(ValueError, match="computed for a range of quint8"):
            contradicts()
    assert nb.quantize([25.0], nb.Quantization(*levels), dtype="i2").numpy() == 250


def test_a_tensors_quantization_has_its_dtype_as_a_default():
    levels = nb.quantization_from_range(0, 25.5, dtype="quint8")
    for first in (nb.quantize([1.0], levels), nb.quantize([1.0], 0.1, dtype="quint8")):
        scale = pickle.loads(pickle.dumps(first)).quantization
        assert nb.dequantize(nb.quantize([25.0], scale)).numpy().tolist() == [25]
        assert nb.quantize([25.0], scale, dtype="qint32").numpy().tolist() == [250]
    attached = nb.as_tensor(np.uint8([10]), quantization=levels)
    for tensor in (nb.quantize([1.0], levels), attached):
        wide = nb.as_tensor(tensor, dtype="qint16")
        assert wide.quantization.dtype == "qint16"
        assert nb.dequantize(wide).numpy().tolist() == [1]


def test_a_stored_quantization_without_a_dtype_opens():
    scale = pickle.loads(
        b"cndbridge\nQuantization\np0\n((F0.5\nI3\nNtp1\n(dp2\ntp3\nRp4\n."
    )
    assert (scale, scale.dtype) == ((0.5, 3, None), None)
    assert nb.quantize([1.0], scale).dtype == "qint8"


def test_a_given_scale_cannot_contradict_the_tensors_own():
    tensor = nb.quantize([[1.0, 2.0]], 0.5, 3)
    for same in ((0.5, 3), (tensor.quantization,)):
        assert nb.dequantize(tensor, *same).numpy().tolist() == [[1, 2]]
    for other in ((0.25, 3), (0.5,), (nb.Quantization([0.5, 1], 3, axis=1),)):
        with pytest.raises(ValueError, match=r"of its own.*stored\(\)"):
            nb.dequantize(tensor, *other)
    assert nb.dequantize(tensor.stored(), 0.25, 3).numpy().tolist() == [[0.5, 1]]


def test_no_argument_loses_a_scale_of_its_own():
    ints = nb.quantize([1.0], 0.5, dtype="int32")
    floats = nb.quantize([1.0], 0.5, dtype="float8_e4m3fn")
    for call in (
        lambda: nb.dequantize(ints, out=floats),
        lambda: nb.Quantization(ints),
        lambda: nb.Quantization(1.0, ints),
        lambda: nb.quantize([1.0], floats),
        lambda: nb.quantize([1.0], 1.0, ints),
    ):
        with pytest.raises(TypeError, match="has a scale"):
            call()


ENDLESS = """
import itertools, ndbridge as nb, numpy as np, pytest

class Unsized:
    def __getitem__(self, index):
        assert index < 1000, "it is still being read"
        return 1

class Sized(Unsized):
    def __len__(self):
        return 2

x = np.ones((2, 2), "f4")
for call in (
    nb.empty,
    nb.as_tensor(x).reshape,
    nb.as_tensor(x).transpose,
    nb.Quantization,
    lambda v: nb.Quantization(1, v),
    lambda v: nb.quantize(x, v, axis=0),
    lambda v: nb.quantize(x, 1, v, axis=0),
    lambda v: nb.quantize(x, 1, axis=v),
    lambda v: nb.dequantize(x.astype("i1"), v, axis=0),
    lambda v: nb.BlockTensor("nf4", v),
    lambda v: nb.BlockTensor("nf4", 64, block_shape=v),
    lambda v: nb.quantize_blocks(x, "linear", block_shape=v),
):
    for endless in (
        map(Unsized().__getitem__, itertools.count()),
        Unsized(),
        Sized(),
        range(1 << 40),
        np.broadcast_to(1, 1 << 40),
        np.broadcast_to(1, (1, 1 << 40)),
    ):
        with pytest.raises((TypeError, ValueError)) as caught:
            call(endless)
        assert "still being read" not in str(caught.value)
"""


def test_an_endless_shape_axis_or_scale_is_refused_at_once():
    run_python("-c", ENDLESS)


def test_the_scale_travels_with_the_tensor():
    tensor = nb.quantize([[1.0, -np.inf]], (0.5, 0.25), 1, axis=1)
    assert tensor.numpy().tolist() == [[3, -128]]
    assert probe.like(tensor, tensor).quantization == ((0.5, 0.25), (1, 1), 1)
    assert nb.quantize(1.0, 0.5).quantization == (0.5, 0, None)
    assert nb.as_tensor(tensor, dtype="qint16").quantization == tensor.quantization
    assert nb.quantize(np.empty((0, 2)), 1, axis=1).quantization.scale == (1, 1)
    assert nb.dequantize(np.uint8([3]), 0.5, 1).numpy().tolist() == [1]


def test_a_cast_between_plain_integers_keeps_the_scale():
    tensor = nb.quantize([1.0, 1.75], 0.25, dtype="int4")
    wide = nb.as_tensor(tensor, dtype="int16")
    assert nb.dequantize(wide).numpy().tolist() == [1, 1.75]
    with pytest.raises(TypeError, match="int64 cannot hold quantized"):
        nb.as_tensor(tensor, dtype="int64")
    assert nb.as_tensor(nb.quantize(1.0, 0.5), dtype="int8").quantization.scale == 0.5


X = np.ones((2, 3), "f4")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        *(
            (lambda s=scale: nb.quantize(X, s), ValueError, "positive, finite")
            for scale in (0, -1.0, np.inf, np.nan, 1e-60, 1e60)
        ),
        (lambda: nb.quantize(X, [1, 2]), ValueError, "no axis"),
        (lambda: nb.quantize(X, [1, 2], axis=1), ValueError, "needs 3"),
        (lambda: nb.quantize(X, 1, [0], axis=1), ValueError, "1 zero points"),
        (lambda: nb.quantize(X, 1, axis=2), ValueError, "axis 2"),
        (lambda: nb.quantize(np.empty((0, 1 << 50)), 1, axis=1), ValueError, "limit"),
        (
            lambda: nb.copy_into(nb.quantize(X, 1), nb.quantize(X, 2)),
            ValueError,
            "scales",
        ),
        (lambda: nb.quantize(X, 1, 128), OverflowError, "zero point 128"),
        (lambda: nb.quantize(X, 1, 0.5), TypeError, "zero_point"),
        (lambda: nb.quantize(X, 1, dtype="f2"), TypeError, "float16"),
        (lambda: nb.quantize([1], 1), TypeError, "only floats"),
        (lambda: nb.dequantize(np.int8([1])), ValueError, "no scale"),
        (lambda: nb.dequantize(nb.quantize(X, 1), dtype="i4"), TypeError, "int32"),
        (lambda: nb.quantization_from_range(1, 0), ValueError, "range"),
        (lambda: nb.quantization_from_range(0, 1, mode="x"), ValueError, "mode"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_quantization_stands_for_its_fields():
    first = nb.quantize([[1.0, 4.0]], [0.5, 2], [3, 4], axis=1)
    second = nb.quantize([[2.0, 8.0]], first.quantization)
    assert second.numpy().tolist() == [[7, 8]]
    restored = nb.dequantize(second.numpy(), first.quantization)
    assert restored.numpy().tolist() == [[2, 8]]
    with pytest.raises(TypeError, match="its own zero_point"):
        nb.quantize([[1.0, 4.0]], first.quantization, 1)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2fnuz", "float4_e2m1fn"])
def test_narrow_floats_take_a_scale(name, simd_target):
    dtype = nb.dtype(name).numpy
    x = np.random.default_rng(0).normal(size=(40, 3)).astype("f4") * 1000
    scales, top = np.array([0.01, 3, 700], "f4"), float(md.finfo(dtype).max)
    tensor = nb.quantize(x, scales, dtype=name, axis=1)
    expected = np.clip(x / scales, -top, top).astype(dtype)
    assert tensor.stored().numpy().tobytes() == expected.tobytes()
    out = np.empty((3, 40), "f4").T
    nb.dequantize(pickle.loads(pickle.dumps(tensor)), out=out)
    np.testing.assert_array_equal(out, expected.astype("f4") * scales)
    nb.copy_into(tensor.stored(), expected)
    for loses_the_scale in (
        lambda: nb.as_tensor(tensor, dtype="float32"),
        lambda: nb.copy_into(out, tensor),
        lambda: nb.copy_into(tensor, np.ones(x.shape, "i1")),
        lambda: nb.as_tensor([nb.quantize(x, 1.0, dtype=name)], dtype="float8_e5m2"),
        lambda: nb.as_tensor([nb.quantize(x, 1.0, dtype="int8")], dtype=name),
        lambda: nb.as_tensor(x, dtype=name, quantization=nb.Quantization(2.0)),
        lambda: np.asarray(tensor, "f4"),
        lambda: float(tensor[0, 0]),
        lambda: nb.quantize(tensor, 1.0),
        lambda: nb.quantize_blocks(tensor, "nf4"),
    ):
        with pytest.raises(TypeError, match="scale"):
            loses_the_scale()
    with pytest.raises(ValueError, match="zero point"):
        nb.quantize(x, 1.0, 1, dtype=name)
