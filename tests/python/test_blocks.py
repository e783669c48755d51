"""Block tensors. tests/peers compares their values with each format's own package."""

import copy
import math
import os
import pickle
import tracemalloc
from pathlib import Path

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
    misaligned,
    native,
    random_array,
    run_python,
)

many = settings(max_examples=150)
GGUF_BYTES = dict(
    zip(
        nb.block_formats(),
        [
            *(144, 160, 176, 192, 272, 84, 110, 144, 176, 210, 54, 66),
            *(144, 136, 136, 144, 36, 50, 56, 66, 74, 82, 98, 110),
        ],
        strict=False,
    )
)  # Of 256 values.
ENCODED = [
    *(
        f"gguf.{n}"
        for n in ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq1_0", "tq2_0", "mxfp4"]
    ),
    *(name for name in nb.block_formats() if name.startswith(("mx", "n"))),
]


def noise(dtype, *shape):
    return random_array(nb.dtype(dtype), shape)


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


def sample(name, rows=64, columns=256):
    if name in GGUF_BYTES:
        # No byte is so large that a scale would be a NaN.
        blocks = noise("uint8", rows, GGUF_BYTES[name] * columns // 256) & 0xBB
        return nb.BlockTensor(name, (rows, columns), blocks=blocks)
    if name in ("gptq", "gptq_v2", "awq"):
        words = (rows, columns // 8) if name == "awq" else (rows // 8, columns)
        return nb.BlockTensor(
            name,
            (rows, columns),
            qweight=noise("int32", *words),
            qzeros=noise("int32", rows // 16, columns // 8),
            scales=weights(rows // 16, columns).astype("f2"),
        )
    if name.endswith(".t"):
        parts = sample(name.removesuffix(".t"), columns, rows).parts
        return nb.BlockTensor(name, (rows, columns), **parts)
    if name == "fp4":
        parts = sample("nf4", rows, columns).parts
        return nb.BlockTensor(name, (rows, columns), **parts)
    if name == "grouped_uint":
        return nb.BlockTensor(
            name,
            (rows, columns),
            block_shape=(1, 32),
            values=nb.as_tensor(noise("uint4", rows, columns), packed=True),
            scales=weights(rows, columns // 32),
            zero_points=noise("uint4", rows, columns // 32),
        )
    options = {"block_shape": (16, 24), "dtype": "uint4"} if name == "linear" else {}
    return nb.quantize_blocks(weights(rows, columns), name, **options)


def values(blocks, **options):
    return nb.dequantize(blocks, **options).numpy()


def remade(blocks, /, **changes):
    arguments = {
        "shape": blocks.shape,
        "block_shape": blocks.block_shape,
        **blocks.parts,
    }
    return nb.BlockTensor(blocks.format, **arguments | changes)


each_format = pytest.mark.parametrize("name", nb.block_formats())


@each_format
@np.errstate(over="ignore")
def test_every_target_and_destination_gives_the_same(name, simd_target):
    blocks = sample(name, 32, 1280)
    expected = values(blocks)
    for dtype in ("f2", "f8", ml_dtypes.bfloat16):
        assert_same(values(blocks, dtype=dtype), expected.astype(dtype))
        out = np.zeros((1280, 64), dtype)
        result = nb.dequantize(blocks, out=out.T[::-2])
        assert result.data_ptr == address(out.T[::-2])
        assert_same(native(out.T[::-2]), expected.astype(dtype))
        assert not out.T[::2].any()
    nb._core._use_target(0)
    assert_same(values(sample(name, 32, 1280)), expected)


@pytest.mark.skipif(
    "NDBRIDGE_CASES" not in os.environ, reason="for ./dev test --formats"
)
@pytest.mark.parametrize(
    "path", sorted(Path(os.environ.get("NDBRIDGE_CASES", "none")).glob("of_*")), ids=str
)
def test_what_the_oracles_gave_on_another_machine(path, simd_target):
    for case in pickle.loads(path.read_bytes()):
        case.check()


@each_format
def test_threads_give_the_same_with_no_temporary(name):
    nb.set_num_threads(3)
    try:
        blocks = sample(name, 656, 1280)
        out = np.empty(blocks.shape, "f4")
        tracemalloc.start()
        nb.dequantize(blocks, out=out)
        assert tracemalloc.get_traced_memory()[1] < out.nbytes / 20
    finally:
        tracemalloc.stop()
        nb.set_num_threads(1)
    assert_same(out, values(sample(name, 656, 1280)))
    nb.set_num_threads(os.cpu_count())


@each_format
def test_rows_are_shared(name):
    blocks, copies = sample(name), nb.stats().copies
    parts = [blocks[16:48], blocks[-16:], blocks[:0], blocks[32:][16:], blocks[8:16]]
    assert (nb.stats().copies != copies) == name.endswith(".t")
    whole = values(blocks)
    for part, expected in zip(
        parts,
        [whole[16:48], whole[-16:], whole[:0], whole[48:], whole[8:16]],
        strict=True,
    ):
        assert_same(values(part), expected)


@pytest.mark.parametrize("name", ["linear", "gptq", "awq"])
def test_rows_cannot_cut_through_a_block(name):
    with pytest.raises(ValueError, match="part 'scales': the rows 8 to 24 cut"):
        sample(name)[8:24]


@each_format
@pytest.mark.parametrize("protocol", [2, 5])
def test_pickles(name, protocol):
    blocks, buffers = sample(name), []
    callback = buffers.append if protocol == 5 else None
    data = pickle.dumps(blocks, protocol, buffer_callback=callback)
    again = pickle.loads(data, buffers=buffers)
    assert (again.format, again.shape, again.block_shape, again.nbytes) == (
        name,
        blocks.shape,
        blocks.block_shape,
        blocks.nbytes,
    )
    assert_same(values(again), values(blocks))
    for name, part in again.parts.items():
        assert (part.data_ptr == blocks.parts[name].data_ptr) == (protocol == 5)


def test_a_stored_pickle_of_version_1_opens():
    blocks = pickle.loads(
        b"\x80\x04\x95\xab\x00\x00\x00\x00\x00\x00\x00\x8c\x10ndbridge._blocks\x94\x8c"
        b"\x07restore\x94\x93\x94(K\x01\x8c\tgguf.q4_0\x94K\x01K \x86\x94N}\x94\x8c\x06"
        b"blocks\x94\x8c\x10ndbridge._pickle\x94h\x01\x93\x94(K\x01\x8c\x05uint8\x94K"
        b"\x01K\x12\x86\x94\x8c\x01C\x94\x89\x89N\x8c\x08builtins\x94\x8c\tbytearray"
        b"\x94\x93\x94C\x12\x00@\x80\x91\x91\xa2\xa2\xb3\xb3\xc4\xc4\xd5\xd5\xe6\xe6"
        b"\xf7\xf7\xf8\x94\x85\x94R\x94t\x94R\x94st\x94R\x94."
    )
    assert (blocks.format, blocks.shape) == ("gguf.q4_0", (1, 32))
    expected = [min((value + 1) // 2 * 2, 14) for value in range(-16, 16)]
    assert nb.dequantize(blocks).numpy().tolist() == [expected]


def test_the_pickle_format_is_versioned():
    blocks = sample("nf4")
    restore, (version, *fields) = blocks.__reduce__()
    assert (restore.__module__, restore.__name__) == ("ndbridge._blocks", "restore")
    assert (version, *fields[:3]) == (1, "nf4", (64, 256), (64,))
    with pytest.raises(pickle.UnpicklingError, match="version 2"):
        restore(2, *fields)
    with pytest.raises(pickle.UnpicklingError, match="part 'values'"):
        restore(1, "nf4", (65, 256), *fields[2:])
    assert_same(values(copy.deepcopy(blocks)), values(blocks))


@each_format
def test_a_bad_part_is_named(name):
    blocks = sample(name)
    for key, part in blocks.parts.items():
        array = part.numpy()
        wrong = [np.zeros(array.shape, "c8"), np.zeros((3, 5), array.dtype), object()]
        if array.ndim:
            wrong += [array[:-1], array[..., 1:]]
        if array.ndim == 2 and key != "qweight":
            wrong += [array.reshape(len(array) // 2, -1)]
        if key not in ("zero_points", "global_scale"):
            wrong += [None]
        for bad in wrong:
            with pytest.raises((TypeError, ValueError), match="part '") as caught:
                remade(blocks, **{key: bad})
            assert key in str(caught.value) or name.startswith(("gptq", "awq"))
    with pytest.raises(TypeError, match="no part 'extra'"):
        remade(blocks, extra=[1])
    with pytest.raises(ValueError, match=name):
        remade(blocks, shape=(64, 512))


@each_format
def test_a_part_may_be_in_any_form(name):
    blocks = sample(name)
    for change in (misaligned, byte_swapped, np.asfortranarray, np.asarray):
        parts = {key: change(part.numpy()) for key, part in blocks.parts.items()}
        assert_same(values(remade(blocks, **parts)), values(blocks))


def test_bytes_are_relabelled_without_a_copy():
    raw = bytes([0x21, 0xF7] * 8)
    blocks = nb.BlockTensor("mxfp4", 32, values=raw, scales=bytes([128]))
    part = blocks.parts["values"]
    assert (part.dtype, part.shape, part.packed) == ("float4_e2m1fn", (32,), True)
    assert part.data_ptr == nb.as_tensor(raw).data_ptr
    assert values(blocks).tolist() == [1, 2, 12, -12] * 8


def test_groups_may_be_in_any_order_but_must_exist():
    plain = sample("gptq")
    g_idx = np.arange(64, dtype="i4") // 16
    blocks = remade(plain, g_idx=g_idx)
    assert_same(values(blocks[8:40]), values(plain)[8:40])
    for bad in (-1, 4):
        g_idx[9] = bad  # The memory is shared, so it can change after the check.
        for call in (lambda: values(blocks), lambda: remade(plain, g_idx=g_idx)):
            with pytest.raises(IndexError, match=f"'g_idx' holds {bad} for row 9"):
                call()


def grouped(name, rows, groups, **more):
    """Every code is 1 and every zero point 0, so a value is its group's number."""
    words = (rows, 1) if name == "awq" else (rows // 8, 8)
    return nb.BlockTensor(
        name,
        (rows, 8),
        qweight=np.full(words, 0x11111111, "i4"),
        qzeros=np.zeros((groups, 1), "i4"),
        scales=np.arange(groups, dtype="f2").repeat(8).reshape(groups, 8),
        **more,
    )


@pytest.mark.parametrize("name", ["gptq_v2", "awq"])
def test_a_group_size_is_inferred_only_where_it_is_certain(name):
    for rows, groups in ((192, 2), (960, 8), (200, 2), (8, 0)):
        with pytest.raises(ValueError, match=r"give block_shape=\(group_size, 1\)"):
            grouped(name, rows, groups)
    for rows, size, stated in (
        (192, 128, True),
        (192, 96, True),
        (960, 64, False),
        (960, 960, False),
    ):
        block_shape = (size, 1) if stated else None
        blocks = grouped(name, rows, -(-rows // size), block_shape=block_shape)
        for form in (blocks, pickle.loads(pickle.dumps(blocks))):
            assert values(form)[:, 0].tolist() == [row // size for row in range(rows)]


@pytest.mark.parametrize("name", ["gptq_v2", "awq"])
def test_g_idx_must_agree_with_block_shape(name):
    shuffled = np.random.default_rng(0).permutation(192)
    for size in (96, 128):
        g_idx = shuffled // size
        for block_shape in (None, (size, 1)):
            blocks = grouped(name, 192, 2, g_idx=g_idx, block_shape=block_shape)
            assert values(blocks)[:, 0].tolist() == g_idx.tolist()
        for other in {64, 96, 128, 192} - {size}:
            with pytest.raises(
                ValueError, match="g_idx.*block_shape|block_shape.*g_idx"
            ):
                grouped(name, 192, 2, g_idx=g_idx, block_shape=(other, 1))


def gptqs_zero_points(words, bits):
    """What `words` stand for in the first version of GPTQ."""
    columns = words.shape[1] * 32 // bits
    blocks = nb.BlockTensor(
        "gptq",
        (32 * len(words), columns),
        qweight=np.zeros((bits * len(words), columns), "i4"),
        qzeros=words,
        scales=np.full((len(words), columns), -1, "f4"),
    )
    return values(blocks)[::32]


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gptqs_zero_points_of_0(bits):
    random = np.random.default_rng(0)
    zeros = random.choice([0, 0, 1, 2, (1 << bits) - 1], (50, 4, 32 // bits))
    fields = (zeros - 1) << np.arange(0, 32, bits)
    # GPTQModel subtracts from whole words, so a 0 borrows from the next column.
    decoded = gptqs_zero_points(fields.sum(2).astype("u4"), bits)
    np.testing.assert_array_equal(decoded.reshape(zeros.shape), zeros)
    # In AutoGPTQ's, a 0 overwrites the rest of its word.
    decoded = gptqs_zero_points(np.bitwise_or.reduce(fields, 2).astype("u4"), bits)
    kept = np.cumsum(zeros == 0, 2) - (zeros == 0) == 0
    np.testing.assert_array_equal(decoded.reshape(zeros.shape)[kept], zeros[kept])


def test_gptqs_zero_points_of_3_bits_wrap_one_by_one():
    zeros = np.random.default_rng(0).integers(0, 8, (4, 64))
    stream = ((zeros - 1)[..., None] >> np.arange(3) & 1).reshape(4, -1)
    words = np.packbits(stream, axis=1, bitorder="little").view("u4")
    np.testing.assert_array_equal(gptqs_zero_points(words, 3), zeros)


def test_nvfp4s_global_scale_multiplies_and_its_divisor_divides(simd_target):
    parts = nb.quantize_blocks(weights(32, 48), "nvfp4").parts
    codes = parts["values"].numpy().astype("f4")
    scales = parts["scales"].numpy().astype("f4").repeat(16, 1)
    plain = nb.BlockTensor("nvfp4", (32, 48), **{**parts, "global_scale": None})
    factor = np.float32([6.213])
    assert_decodes_to(remade(plain, global_scale=factor), codes * (scales * factor))
    divided, expected = remade(plain, global_divisor=factor), codes * (scales / factor)
    assert_decodes_to(divided, expected)
    assert_decodes_to(pickle.loads(pickle.dumps(divided[3:5])), expected[3:5])
    with pytest.raises(TypeError, match="not both"):
        remade(divided, global_scale=1.0)


def test_a_scale_of_its_own_is_never_dropped():
    ints = nb.quantize(X, 0.5, dtype="int8")
    floats = nb.quantize(X, 0.5, dtype="float8_e4m3fn")
    for call in (
        lambda: remade(linear(), values=ints),
        lambda: remade(linear(), values=list(ints)),
        lambda: remade(linear(), zero_points=ints[:1, :1]),
        lambda: remade(nb.quantize_blocks(X, "mxfp8_e4m3"), values=floats),
        lambda: nb.BlockTensor(Q4, 32, blocks=ints[0, :18]),
        lambda: linear(scales=1.0, zero_points=ints[:1, :1]),
        lambda: nb.quantize_blocks(ints, Q4),
        lambda: nb.quantize_blocks(floats, Q4),
        lambda: nb.dequantize(linear(), out=floats),
    ):
        with pytest.raises((TypeError, ValueError), match="has a scale"):
            call()


@pytest.mark.parametrize("dtype", ["int8", "uint4", "float4_e2m1fn"])
def test_a_nan_is_refused_under_given_scales_too(dtype, simd_target):
    x, options = np.float32([0, 0, np.inf, 1]), {"dtype": dtype, "block_shape": 2}
    blocks = nb.quantize_blocks(x, "linear", scales=[0.0, 1.0], **options)
    assert values(blocks)[[0, 1, 3]].tolist() == [0, 0, 1]
    x[3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        nb.quantize_blocks(x, "linear", scales=[1.0, 1.0], **options)


def test_parts_that_cannot_be_allocated_are_refused_before_any_value_is_read():
    # Reading would find the NaN.
    script = f"""if True:
        import ndbridge as nb, numpy as np, pytest
        x = np.broadcast_to(np.float32("nan"), (1 << 25, 1 << 25))
        for name, options in [(name, {{}}) for name in {ENCODED}] + [
            ("linear", {{"block_shape": x.shape, "dtype": d}}) for d in ("i1", "u1")
        ]:
            with pytest.raises(MemoryError):
                nb.quantize_blocks(x, name, **options)
    """
    run_python("-c", script)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_the_size_of_gptqs_parts_shows_its_bits_and_groups(bits):
    parts = {
        "qweight": noise("int32", 2 * bits, 32),
        "qzeros": noise("int32", 2, bits),
        "scales": weights(2, 32),
    }
    blocks = nb.BlockTensor("gptq", (64, 32), **parts)
    flat = nb.BlockTensor("gptq", (64, 32), **{k: v.ravel() for k, v in parts.items()})
    rows = 32 // np.gcd(bits, 32)
    assert_same(values(flat[:rows]), values(blocks)[:rows])


def test_the_largest_floats_stay_finite():
    x = np.array([1, -1], "f4") * np.finfo("f4").max
    for dtype in LINEAR:
        blocks = nb.quantize_blocks(x, "linear", dtype=dtype, block_shape=2)
        assert np.isfinite(values(blocks)).all()


LINEAR = ["int2", "uint4", "int8", "uint8", "int16", "float8_e5m2", "float6_e3m2fn"]


def spread(part, block, shape):
    array = part.numpy().astype("f4")
    return array[
        np.ix_(*(np.arange(n) // b for n, b in zip(shape, block, strict=True)))
    ]


@many
@given(arrays.array_shapes(min_side=0, max_side=7), st.sampled_from(LINEAR), st.data())
def test_linear_blocks_of_any_shape(shape, dtype, data):
    shape = (*shape[:-1], shape[-1] * data.draw(st.sampled_from([1, 16, 333])))
    block = [data.draw(st.sampled_from([1, 2, 3, 16, 48, 2**62])) for _ in shape]
    x = weights(*shape[::-1]).T
    blocks = nb.quantize_blocks(x, "linear", dtype=dtype, block_shape=block)
    scales = spread(blocks.parts["scales"], block, shape)
    zeros = spread(blocks.parts["zero_points"], block, shape) if "uint" in dtype else 0
    stored = blocks.parts["values"].numpy()
    assert_same(values(blocks), (stored.astype("f4") - zeros) * scales)
    error = np.abs(values(blocks) - x)
    if "int" in dtype:
        assert (error <= scales * 0.51).all()
    else:
        assert (error <= np.maximum(np.abs(x) / 8, scales / 31)).all()


def padded_and_packed(codes):
    yield codes
    if nb.dtype(codes.dtype).bits < 8:
        yield nb.as_tensor(codes, packed=True)


def assert_decodes_to(blocks, expected):
    """In every dtype and bit for bit, except that any NaN will do."""
    for dtype in (np.float32, np.float16, ml_dtypes.bfloat16):
        pair = values(blocks, dtype=dtype), expected.astype(dtype)
        assert_same(*(np.where(np.isnan(x), dtype("nan"), x) for x in pair))


@pytest.mark.parametrize(
    "dtype",
    [
        *("int8", "int4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"),
        *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"),
    ],
)
@pytest.mark.parametrize("block", [16, 32, 64, 128, 256])
@np.errstate(all="ignore")
def test_every_code_under_hard_scales(dtype, block, simd_target):
    dtype = nb.dtype(dtype)
    codes = (np.arange(256) % (1 << dtype.bits)).astype("u1").view(dtype.numpy)
    # Ties for bfloat16, both ends of the range, and NaNs whose bits are all set.
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0, 1, 0x18000, 0x7F7FFFFF, 0x7F800000]
    scales = np.array([*bits, 0x7FFFFFFF], "u4").view("f4")
    scales = np.concatenate([scales, -scales, weights(1)])
    scales = np.resize(scales, (len(scales), 256 // block))
    codes = np.tile(codes, (len(scales), 1))
    expected = codes.astype("f4") * scales.repeat(block, axis=1)
    for stored in padded_and_packed(codes):
        parts = {"values": stored, "scales": scales}
        blocks = nb.BlockTensor("linear", codes.shape, block_shape=(1, block), **parts)
        assert_decodes_to(blocks, expected)


@pytest.mark.parametrize("name", [n for n in nb.block_formats() if n.startswith("mx")])
@pytest.mark.parametrize("least", [0, 7, 9, 10])  # Below 10, bfloat16 may lose bits.
@np.errstate(all="ignore")
def test_every_code_under_every_power_of_two(name, least, simd_target):
    dtype = sample(name).parts["values"].dtype
    codes = (np.arange(256) % (1 << dtype.bits)).astype("u1").view(dtype.numpy)
    powers = np.arange(255, least - 1, -1, dtype="u1").view(ml_dtypes.float8_e8m0fnu)
    codes, scales = np.tile(codes, (len(powers), 1)), powers[:, None].repeat(8, axis=1)
    expected = codes.astype("f4") * powers[:, None].astype("f4")
    for stored in padded_and_packed(codes):
        blocks = nb.BlockTensor(name, codes.shape, values=stored, scales=scales)
        assert_decodes_to(blocks, expected)


@pytest.mark.parametrize("name", ["linear", "grouped_uint"])
@pytest.mark.parametrize("group", [1, 16, 48, 64, 256, 2048, 8192, 2**20])
@pytest.mark.parametrize("columns", [96, 2079, 2080, 8224])
def test_packed_nibbles_with_zero_points(name, group, columns, simd_target):
    codes = noise("uint4", 19, columns)
    grid = (19, -(-columns // group))
    blocks = nb.BlockTensor(
        name,
        codes.shape,
        block_shape=(1, group),
        values=nb.as_tensor(codes, packed=True),
        scales=weights(*grid),
        zero_points=noise("uint4", *grid),
    )
    scales, zeros = (
        spread(blocks.parts[part], (1, group), codes.shape)
        for part in ("scales", "zero_points")
    )
    assert_decodes_to(blocks, (codes.astype("f4") - zeros) * scales)


@pytest.mark.parametrize(
    ("name", "bits"), [("awq", 4), *(("gptq", bits) for bits in (2, 3, 4, 8))]
)
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("inputs", "outputs", "group"),
    [(1184, 272, 64), (1056, 136, 48), (32, 16, 32), (1120, 8, 1), (203, 264, 128)],
)
def test_a_transposed_format_is_the_transpose(
    name, bits, shuffled, inputs, outputs, group, simd_target
):
    if name == "gptq":
        inputs += -inputs % (32 // math.gcd(bits, 32))
    groups, across = -(-inputs // group), -(-outputs * bits // 32)
    words = (inputs, across) if name == "awq" else (inputs * bits // 32, outputs)
    parts = {
        "qweight": noise("int32", *words),
        "qzeros": noise("int32", groups, across),
        "scales": weights(groups, outputs).astype("f2"),
    }
    if shuffled:
        parts["g_idx"] = np.random.default_rng(0).permutation(inputs) // group
    plain = nb.BlockTensor(name, (inputs, outputs), block_shape=(group, 1), **parts)
    blocks = nb.BlockTensor(
        f"{name}.t", (outputs, inputs), block_shape=(1, group), **parts
    )
    expected = values(plain).T.copy()
    assert_decodes_to(blocks, expected)
    shifted = np.zeros(expected.size + 1, "f4")[1:].reshape(expected.shape)
    for out in (shifted, np.zeros(plain.shape, "f4").T):
        nb.dequantize(blocks, out=out)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("columns", [48, 64, 1056])
def test_gptqs_codes_run_down_each_column(bits, columns, simd_target):
    if columns * bits % 32 != 0:
        columns += 16
    words = noise("int32", 2 * bits, columns)
    stream = np.unpackbits(words.T.copy().view("u1"), axis=1, bitorder="little")
    codes = (stream.reshape(columns, 64, bits) @ (1 << np.arange(bits))).T
    groups, scales = np.arange(64, dtype="i4") * 3 % 4, weights(4, columns)
    blocks = nb.BlockTensor(
        "gptq_v2",
        (64, columns),
        qweight=words,
        qzeros=np.zeros((4, columns * bits // 32), "i4"),
        scales=scales,
        g_idx=groups,
    )
    assert_decodes_to(blocks, codes.astype("f4", order="C") * scales[groups])


def test_scales_may_be_zero_or_negative():
    stored = np.array([[1, 2, 3]], "i1")
    for dtype in ("f2", "f4", ml_dtypes.bfloat16):
        scales = np.array([[-2, 0]], dtype)
        blocks = nb.BlockTensor(
            "linear", (1, 3), block_shape=(1, 2), values=stored, scales=scales
        )
        assert values(blocks).tolist() == [[-2, -4, 0]]


@pytest.mark.parametrize("name", ENCODED)
def test_encoding(name):
    x = weights(6, 512).astype(ml_dtypes.bfloat16).astype("f4")
    expected = values(nb.quantize_blocks(x, name))
    assert np.corrcoef(x.ravel(), expected.ravel())[0, 1] > (
        0.6 if "tq" in name else 0.99
    )
    for form in (
        misaligned,
        byte_swapped,
        np.asfortranarray,
        np.float64,
        ml_dtypes.bfloat16,
    ):
        source = x.astype(form) if isinstance(form, type) else form(x)
        assert_same(values(nb.quantize_blocks(source, name)), expected)
    for tiny in (0, 1e-44, 1e-38):
        assert np.abs(values(nb.quantize_blocks(x * 0 + tiny, name))).max() <= 2 * tiny
    assert values(nb.quantize_blocks(x[:0], name)).shape == (0, 512)
    for bad in (np.nan, -np.nan, np.inf, -np.inf):
        x[5, 500] = bad
        with pytest.raises(ValueError, match="NaN or an infinity"):
            nb.quantize_blocks(x, name)


X, Q4 = np.ones((2, 32), "f4"), "gguf.q4_0"


def linear(**options):
    return nb.quantize_blocks(X, "linear", block_shape=(2, 32), **options)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: nb.quantize_blocks(X, "q4"), ValueError, "unknown .* gguf.q4_0, "),
        (lambda: nb.quantize_blocks(X, "awq"), ValueError, "not encoded"),
        (lambda: nb.quantize_blocks(X[:, 1:], Q4), ValueError, "multiple of 32"),
        (lambda: nb.quantize_blocks(X * 1e6, Q4), OverflowError, "too large"),
        (lambda: nb.quantize_blocks(X > 0, Q4), TypeError, "only floats"),
        (lambda: nb.quantize_blocks(X, Q4, scales=X), TypeError, "'scales'"),
        (lambda: nb.quantize_blocks(X, Q4, dtype="int8"), TypeError, "int8"),
        (lambda: nb.quantize_blocks(X, "linear"), ValueError, "block_shape"),
        (lambda: nb.quantize_blocks(X, "nf4", block_shape=0), ValueError, "positive"),
        (
            lambda: nb.quantize_blocks(X, "nvfp4", global_scale=0.0),
            ValueError,
            "positive",
        ),
        (lambda: linear(scales=1.0, zero_points=128), OverflowError, "'zero_points'"),
        (lambda: linear(zero_points=1), TypeError, "only with 'scales'"),
        (lambda: linear(dtype="int1"), TypeError, "no positive value"),
        (lambda: linear(dtype="float32"), TypeError, "float32"),
        (lambda: linear(dtype="bfloat16"), TypeError, "bfloat16"),
        (lambda: nb.BlockTensor(Q4, (2**62, 32), blocks=b""), Exception, "overflows"),
        (lambda: nb.dequantize(linear(), dtype="int8"), TypeError, "not int8"),
        (lambda: nb.dequantize(linear(), 2.0), TypeError, "own scales"),
        (lambda: nb.dequantize(linear(), out=X.T), ValueError, r"shape \(2, 32\)"),
        (lambda: nb.dequantize(linear(), out=X, dtype="f2"), ValueError, "out: "),
        (lambda: nb.as_tensor(linear()), TypeError, "dequantize"),
        (lambda: linear()[0], TypeError, r"b\[i:j\]"),
        (lambda: nb.as_blocks(X), TypeError, "got a ndarray"),
    ],
)
def test_an_error_names_its_cause(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_the_destination_cannot_be_a_part():
    out = np.ones((2, 32), "f4")
    blocks = remade(linear(), scales=out[0, :1])
    with pytest.raises(ValueError, match="overlaps part 'scales'"):
        nb.dequantize(blocks, out=out)
