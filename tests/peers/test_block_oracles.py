"""The block formats beside the packages that define them."""

import functools
import importlib
import types

import block_oracles as oracles
import gguf
import layer_oracles as layers
import ndbridge as nb
import numpy as np
import pytest
from frameworks import torch
from support import ROOT, address, run_python

# The oracles warn of their own deprecations, and of the NaNs in random bytes.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("weights", [oracles.real_weights, oracles.hard_weights])
@pytest.mark.parametrize(
    "oracle",
    [oracles.of_gguf, oracles.of_torchao, oracles.of_torchao_in_tiles, oracles.of_onnx],
)
def test_values_and_bytes_are_the_oracles(oracle, weights):
    oracles.check(oracle, weights)


def test_the_values_of_matmulnbits_are_the_oracles():
    oracles.check(layers.of_onnxruntime, layers.weights)


@functools.cache
def onnx_cases():
    """Each case of one operator: its name, attributes, inputs and output."""
    import onnx
    from onnx.backend.test.case.node import collect_testcases

    def array(x):
        is_proto = isinstance(x, onnx.TensorProto)
        return onnx.numpy_helper.to_array(x) if is_proto else np.asarray(x)

    return [
        (
            node.op_type,
            {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute},
            [array(x) for x in case.data_sets[0][0]],
            array(case.data_sets[0][1][0]),
        )
        for case in collect_testcases(None)
        if len(case.model.graph.node) == 1 and "expanded" not in case.name
        if (node := case.model.graph.node[0]).op_type.endswith(
            ("uantizeLinear", "Cast")
        )
        if not node.op_type.startswith("Dynamic")
    ]


def assert_equal(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype("f8"), expected.astype("f8"))


@pytest.mark.parametrize("operator", ["QuantizeLinear", "DequantizeLinear"])
def test_all_of_onnxs_own_cases(operator):
    cases = [case[1:] for case in onnx_cases() if case[0] == operator]
    assert len(cases) >= 13
    encodes = operator == "QuantizeLinear"
    for how, (x, scales, *rest), expected in cases:
        zeros, axis, dtype = next(iter(rest), None), how.get("axis", 1), expected.dtype
        if "block_size" in how:
            block = [how["block_size"] if a == axis else 1 for a in range(x.ndim)]
            parts = {"block_shape": block, "scales": scales, "zero_points": zeros}
            if encodes:
                result = nb.quantize_blocks(x, "linear", dtype=dtype, **parts)
                result = result.parts["values"]
            else:
                result = nb.dequantize(
                    nb.BlockTensor("linear", x.shape, values=x, **parts)
                )
        else:
            function = nb.quantize if encodes else nb.dequantize
            axis = axis if scales.ndim else None
            result = function(x, scales, zeros, dtype=dtype, axis=axis)
        assert_equal(result.stored().numpy(), expected)


def test_all_of_onnxs_own_casts():
    import ml_dtypes

    cases = [case[1:] for case in onnx_cases() if case[0] == "Cast"]
    assert len(cases) >= 50
    for how, (x,), expected in cases:
        to_integers = "float" in x.dtype.name and "int" in expected.dtype.name
        rounding = (
            "trunc" if to_integers else how.get("round_mode", b"").decode() or None
        )
        out = np.empty_like(expected)
        nb.copy_into(out, x, saturate=bool(how.get("saturate", 1)), round=rounding)
        defined = ...
        if to_integers:  # ONNX leaves a float that does not fit undefined.
            limits = ml_dtypes.iinfo(expected.dtype)
            defined = (x >= int(limits.min)) & (x <= int(limits.max))
        assert_equal(out[defined], expected[defined])


KINDS = gguf.GGMLQuantizationType


def write_gguf(path, tensors, endianess=gguf.GGUFEndian.LITTLE):
    """Each tensor is an array and its kind, or None. Returns what the reader gives."""
    writer = gguf.GGUFWriter(path, "llama", endianess=endianess)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return gguf.GGUFReader(path).tensors


def test_a_gguf_file_is_shared(tmp_path):
    kinds, weights = KINDS, oracles.hard_weights()
    tensors = {
        "a": (gguf.quantize(weights, kinds.Q5_1), kinds.Q5_1),
        "c": (weights[0], None),
        "d": (gguf.quantize(weights[:, :77], kinds.BF16), kinds.BF16),
    }
    a, c, d = write_gguf(tmp_path / "model.gguf", tensors)
    floats, expected = nb.as_blocks(d), gguf.dequantize(d.data, kinds.BF16)
    assert floats.parts["values"].data_ptr == address(d.data)
    assert_equal(nb.dequantize(floats).numpy(), expected)
    assert_equal(nb.dequantize(floats[5:9]).numpy(), expected[5:9])
    blocks = nb.as_blocks(a)
    assert (blocks.format, blocks.shape) == ("gguf.q5_1", weights.shape)
    assert blocks.parts["blocks"].data_ptr == address(a.data)
    assert_equal(nb.dequantize(blocks).numpy(), gguf.dequantize(a.data, kinds.Q5_1))
    with pytest.raises(TypeError, match="'c' is of F32"):
        nb.as_blocks(c)


def test_a_big_endian_gguf_file(tmp_path, monkeypatch):
    from gguf.scripts import gguf_convert_endian

    weights, path = oracles.hard_weights()[-8:, :512].copy(), tmp_path / "model.gguf"
    tensors = {"F32": (weights, None), "F16": (weights.astype("f2"), None)}
    for kind in (KINDS.BF16, *gguf_convert_endian.byteswap_tensors):
        try:
            data = gguf.quantize(weights, kind)
        except NotImplementedError:  # No byte is so large that a scale is a NaN.
            data = oracles.noise(*gguf.quant_shape_to_byte_shape(weights.shape, kind))
            data &= 0x3B
        tensors[kind.name] = data, kind
    write_gguf(path, tensors)
    monkeypatch.setattr("builtins.input", lambda prompt: "YES")
    order = types.SimpleNamespace(order="big", dry_run=False)
    gguf_convert_endian.convert_byteorder(gguf.GGUFReader(path, "r+"), order)

    monkeypatch.syspath_prepend(ROOT / "examples/weights")
    mapped = importlib.import_module("files").map_gguf(path)
    for name, (data, kind) in tensors.items():
        decoded = mapped[name] if kind is None else nb.dequantize(mapped[name])
        assert_equal(decoded.numpy(), gguf.dequantize(data, kind) if kind else data)
    assert "bfloat16" in run_python(ROOT / "examples/weights/decode_model.py", path)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (KINDS.BF16, "its bytes are little-endian"),
        (KINDS.Q4_0, "its bytes are little-endian"),
        (KINDS.Q8_0, "its bytes are little-endian"),
        (KINDS.Q5_1, "no big-endian form of Q5_1"),
    ],
)
def test_blocks_that_are_only_marked_as_big_endian(kind, message, tmp_path):
    tensors = {"a": (gguf.quantize(oracles.hard_weights()[-8:, :64], kind), kind)}
    (tensor,) = write_gguf(tmp_path / "model.gguf", tensors, gguf.GGUFEndian.BIG)
    with pytest.raises(ValueError, match=message):
        nb.as_blocks(tensor)


def test_what_changes_a_torchao_weight_is_refused():
    from torchao import quantization as q

    x, factor = (
        torch.tensor(oracles.hard_weights()[-8:, :64].copy()),
        torch.full([64], 10.0),
    )
    weight = q.Int8Tensor.from_hp(x, q.PerRow())
    weight.act_pre_scale = factor
    expected = torch.nn.functional.linear(x, weight)
    with pytest.raises(ValueError, match="act_pre_scale"):
        nb.as_blocks(weight)
    weight.act_pre_scale = None  # As the error advises.
    decoded = torch.from_dlpack(nb.dequantize(nb.as_blocks(weight)))
    torch.testing.assert_close(x * factor @ decoded.T, expected, rtol=1e-4, atol=1e-3)

    weight.rotation = torch.eye(64)
    with pytest.raises(ValueError, match="attribute rotation"):
        nb.as_blocks(weight)

    class Halved(q.Int8Tensor):
        def dequantize(self):
            return super().dequantize() / 2

    with pytest.raises(TypeError, match="Halved does not dequantize"):
        nb.as_blocks(Halved.from_hp(x, q.PerRow()))


def test_torchaos_tensors_are_shared():
    from torchao import quantization as q
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    x = torch.tensor(oracles.hard_weights()[-40:, :96].copy())
    for tensor in (
        *(MXTensor.to_mx(x, dtype, 32) for dtype in oracles.MX.values()),
        MXTensor.to_mx(x, torch.float8_e4m3fn, 32, is_swizzled_scales=True),
        NVFP4Tensor.to_nvfp4(
            x, per_tensor_scale=torch.tensor(0.3), is_swizzled_scales=True
        ),
        q.Float8Tensor.from_hp(x, granularity=q.PerRow()),
        q.Float8Tensor.from_hp(x, granularity=q.PerTensor()),
        q.Int8Tensor.from_hp(x, q.PerRow()),
        q.IntxUnpackedToInt8Tensor.from_hp(x, (1, 32), torch.int4),
    ):
        blocks = nb.as_blocks(torch.nn.Parameter(tensor, requires_grad=False))
        assert blocks.parts["values"].data_ptr == tensor.qdata.data_ptr()
        assert_equal(nb.dequantize(blocks).numpy(), tensor.dequantize().numpy())
    with pytest.raises(ValueError, match="transposed"):
        nb.as_blocks(MXTensor.to_mx(x, torch.float8_e4m3fn, 32).t())


@pytest.mark.parametrize("shape", [(1, 16), (128, 64), (300, 208), (256, 512)])
def test_swizzled_scales_are_put_in_order(shape):
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    x = torch.tensor(np.random.default_rng(0).lognormal(0, 2, shape), dtype=torch.float)
    tensor = NVFP4Tensor.to_nvfp4(x, is_swizzled_scales=True)
    expected = tensor.dequantize().numpy()
    assert_equal(nb.dequantize(nb.as_blocks(tensor)).numpy(), expected)
    # As they may lie in a file.
    scales = tensor.scale
    shifted = torch.empty(scales.numel() + 1, dtype=scales.dtype)[1:]
    tensor.scale = shifted.view(scales.shape).copy_(scales)
    assert_equal(nb.dequantize(nb.as_blocks(tensor)).numpy(), expected)


@pytest.mark.parametrize(
    "name", ["nanobind", "pybind11", "ndb_nanobind", "ndb_pybind11"]
)
def test_blocks_are_parameters_and_results(name):
    module = importlib.import_module(f"probe_{name}")
    blocks = nb.quantize_blocks(np.ones((3, 32)), "nvfp4")
    rows = module.block_rows(blocks, 1)
    assert (type(rows), rows.format, rows.shape) == (nb.BlockTensor, "nvfp4", (2, 32))
    assert rows.parts["values"].data_ptr == blocks.parts["values"].data_ptr + 16
    assert "ndbridge.BlockTensor" in module.block_rows.__doc__
    with pytest.raises(TypeError, match="incompatible"):
        module.block_rows(np.ones(3), 1)
    with pytest.raises(ValueError, match="cut through"):
        module.block_rows(nb.quantize_blocks(np.ones(64), "gguf.q4_0"), 1)
    with pytest.raises(TypeError, match="got a list"):
        module.same_blocks([])


def test_the_demo(tmp_path):
    from safetensors.numpy import save_file

    weights = oracles.hard_weights()
    tensors = {f"layer.{n}.weight": weights for n in range(9)} | {
        "bias": weights[0, :7]
    }
    save_file(tensors, tmp_path / "model.safetensors")
    demo = ROOT / "examples/weights/decode_model.py"
    written = tmp_path / "model.gguf"
    assert "gguf.q4_0" in run_python(
        demo, tmp_path / "model.safetensors", "--to", written
    )
    assert "gguf.q8_0" in run_python(demo, written)
