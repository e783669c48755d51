"""GGUF's IQ1 to IQ3, bit for bit beside the gguf package."""

import block_oracles as oracles
import gguf
import ndbridge as nb
import numpy as np
import pytest
from support import address
from test_block_oracles import KINDS, write_gguf

pytestmark = pytest.mark.filterwarnings("ignore")

# The bytes of a block that hold the low and the high bits of its first index, and
# the sign and exponent of its factor.
PLACES = {
    "iq1_s": (2, 34, 1),
    "iq1_m": (0, 32, 55),
    "iq2_xxs": (2, 3, 1),
    "iq2_xs": (2, 3, 1),
    "iq2_s": (2, 66, 1),
    "iq3_xxs": (2, 3, 1),
    "iq3_s": (2, 66, 1),
}
each_lattice = pytest.mark.parametrize("name", PLACES)


def random_blocks(kind, *shape):
    return oracles.noise(*gguf.quant_shape_to_byte_shape(shape, kind))


def assert_decodes(blocks, expected):
    """The signs of zeros count, and those of NaNs do not."""
    values = nb.dequantize(blocks).numpy()
    np.testing.assert_array_equal(
        *(np.where(np.isnan(x), np.nan, x).view("u4") for x in (values, expected))
    )


@each_lattice
def test_every_point_of_the_grid(name, simd_target):
    kind, (low, high, exponent) = KINDS[name.upper()], PLACES[name]
    count = getattr(gguf.quants, kind.name).grid_shape[0]
    data, index = random_blocks(kind, count, 256), np.arange(count)
    data[:, low] = index % 256
    data[:, high] = data[:, high] & -(count // 256) % 256 | index // 256
    data[:, exponent] = data[:, exponent] & 0x8F | 0x30
    expected = gguf.dequantize(data, kind)
    assert np.isfinite(expected).all()
    assert expected.all()
    assert_decodes(nb.BlockTensor(f"gguf.{name}", (count, 256), blocks=data), expected)


@each_lattice
def test_factors_at_the_limits_of_float16(name, simd_target):
    kind = KINDS[name.upper()]
    limits = [0, 1, 0x3FF, 0x400, 0x7BFF, 0x7C00, 0x7E00]
    factors = np.array([sign | x for sign in (0, 0x8000) for x in limits], "u2")
    data = random_blocks(kind, len(factors), 256)
    words = data.view("u2")
    if name == "iq1_m":
        nibbles = factors[:, None] >> np.array([0, 4, 8, 12], "u2") << 12
        words[:, -4:] = words[:, -4:] & 0xFFF | nibbles
    else:
        words[:, 0] = factors
    blocks = nb.BlockTensor(f"gguf.{name}", (len(data), 256), blocks=data)
    assert_decodes(blocks, gguf.dequantize(data, kind))


@each_lattice
def test_bytes_may_lie_anyhow(name):
    kind = KINDS[name.upper()]
    data = random_blocks(kind, 3, 768)
    odd = np.frombuffer(b"\0" + data.tobytes(), "u1", offset=1)
    for part in (odd, np.asfortranarray(data), data.repeat(2, 1)[:, ::2]):
        blocks = nb.BlockTensor(f"gguf.{name}", (3, 768), blocks=part)
        assert_decodes(blocks, gguf.dequantize(data, kind))


@each_lattice
def test_encoding_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} .* not encoded; .*importance matrix"):
        nb.quantize_blocks(np.ones((1, 256)), f"gguf.{name}")


def test_every_tensor_of_a_mixed_file_opens(tmp_path):
    # ggml makes these two only while it multiplies, and saves no model in them.
    kinds = [k for k in KINDS if "Q" in k.name or "FP4" in k.name]
    kinds = [k for k in kinds if k not in (KINDS.Q8_1, KINDS.Q8_K)]
    tensors = {kind.name: (random_blocks(kind, 2, 3, 512), kind) for kind in kinds}
    for tensor in write_gguf(tmp_path / "model.gguf", tensors):
        blocks = nb.as_blocks(tensor)
        assert blocks.parts["blocks"].data_ptr == address(tensor.data)
        expected = oracles.gguf_values(*tensors.pop(tensor.name))
        assert_decodes(blocks, expected)
        assert_decodes(blocks[1:], expected[1:])
    assert not tensors
