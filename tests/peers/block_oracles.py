"""Each block format's own implementation, on random bytes and on real weights.

Every function named of_... takes an array of weights, and yields Cases.
"""

import ctypes
import importlib.util
import os
import pickle
import sys
import types
from pathlib import Path

import gguf
import ml_dtypes
import ndbridge as nb
import numpy as np
from block_cases import Case
from frameworks import torch
from ndbridge import _core

GGUF = {
    name: gguf.GGMLQuantizationType[name.removeprefix("gguf.").upper()]
    for name in nb.block_formats()
    if name.startswith("gguf.")
}
ENCODED = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq1_0", "tq2_0", "mxfp4")
LATTICES = ("gguf.iq1", "gguf.iq2", "gguf.iq3")


def noise(*shape, top=256):
    return np.random.default_rng(shape).integers(0, top, shape, np.uint8)


def raw(tensor):
    return tensor.contiguous().view(torch.uint8).numpy()


def gguf_values(blocks, kind):
    if kind.name != "Q1_0":  # The package lists it, but only ggml decodes it.
        return gguf.dequantize(blocks, kind)
    rows = blocks.reshape(-1, 18)
    scales = rows[:, :2].view("f2").astype("f4")
    bits = np.unpackbits(rows[:, 2:], axis=1, bitorder="little")
    return np.where(bits, scales, -scales).reshape(*blocks.shape[:-1], -1)


def of_gguf(weights):
    for name, kind in GGUF.items():
        blocks = noise(8, 9 * gguf.GGML_QUANT_SIZES[kind][1])
        yield Case(name, {"blocks": blocks}, gguf_values(blocks, kind))
        if name.removeprefix("gguf.") in ENCODED:
            blocks = gguf.quantize(weights, kind)
            yield Case(name, {"blocks": blocks}, gguf.dequantize(blocks, kind), weights)


def load_ggml():
    ggml = ctypes.CDLL(os.environ["NDBRIDGE_GGML"])
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    ggml.ggml_quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer]
    ggml.ggml_quantize_chunk.argtypes += [count, count, count, pointer]
    return ggml


def ggml_importance(ggml, kind, columns):
    """An importance matrix, if ggml would abort without one."""
    needed = ggml.ggml_quantize_requires_imatrix(kind) & 0xFF
    return np.ones(columns, "f4").ctypes if needed else None


def of_ggml(all_weights):
    ggml = load_ggml()
    for name, kind in GGUF.items():
        slow = name.startswith(LATTICES)  # It searches their grids.
        weights = all_weights[::8].copy() if slow else all_weights
        importance = ggml_importance(ggml, kind, weights.shape[1])
        blocks = np.empty(gguf.quant_shape_to_byte_shape(weights.shape, kind), "u1")
        values = np.empty_like(weights)
        ggml.ggml_quantize_chunk(
            kind, weights.ctypes.data, blocks.ctypes.data, 0, *weights.shape, importance
        )
        decode = ggml[f"dequantize_row_{kind.name.lower().replace('_k', '_K')}"]
        decode(blocks.ctypes, values.ctypes, ctypes.c_int64(values.size))
        yield Case(name, {"blocks": blocks}, values)


MX = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
}


def of_torchao(weights):
    from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

    def case(name, tensor, source=None, **more):
        parts = {"values": raw(tensor.qdata), "scales": raw(tensor.scale), **more}
        return Case(name, parts, tensor.dequantize(torch.float32).numpy(), source)

    def scrambled(tensor, top=256):
        for part, most in ((tensor.qdata, top), (tensor.scale, 256)):
            part.view(torch.uint8).copy_(torch.tensor(noise(*part.shape, top=most)))
        return tensor

    x = torch.tensor(weights)
    for name, dtype in MX.items():
        yield case(name, mx_tensor.MXTensor.to_mx(x, dtype, 32), weights)
        tensor = mx_tensor.MXTensor.to_mx(x, dtype, 32)
        yield case(name, scrambled(tensor, 64 if "6" in name else 256))
    scale = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())
    encode = nvfp4_tensor.NVFP4Tensor.to_nvfp4
    tensor = encode(x, per_tensor_scale=scale)
    yield case("nvfp4", tensor, weights, global_scale=scale.numpy())
    yield case("nvfp4", scrambled(encode(x)))
    given = case("nvfp4", encode(x), weights, global_scale=1.0)
    given.options = {"global_scale": 1.0}
    yield given


def of_torchao_in_tiles(weights):
    from torchao import quantization

    x = torch.tensor(weights[: len(weights) // 128 * 128])
    tiles = quantization.granularity.PerBlock([128, 128])
    tensor = quantization.Float8Tensor.from_hp(x, granularity=tiles)
    parts = {"values": nb.to_numpy(tensor.qdata), "scales": tensor.scale.numpy()}
    options = {"dtype": "float8_e4m3fn"}
    yield Case(
        "linear", parts, tensor.dequantize().numpy(), x.numpy(), options, (128, 128)
    )


def of_onnx(weights):
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    def run(operator, inputs, **attributes):
        node = helper.make_node(operator, list("xsz"), ["y"], **attributes)
        return ReferenceEvaluator(node).run(
            None, dict(zip("xsz", inputs, strict=True))
        )[0]

    weights = weights[:40, :200]
    integers = [f"{u}int{bits}" for bits in (2, 4, 8, 16) for u in ("", "u")]
    for name in [*integers, "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]:
        dtype = nb.dtype(name).numpy
        for axis, size in ((1, 32), (1, 7), (0, 16)):
            block = (1, size) if axis else (size, 1)
            own = nb.quantize_blocks(weights, "linear", dtype=name, block_shape=block)
            scales = own.parts["scales"].numpy() * np.float32(0.9)  # So that some clip.
            zeros = noise(*scales.shape, top=2 if "int" in name else 1).astype(dtype)
            how = {"axis": axis, "block_size": size}
            values = run("QuantizeLinear", (weights, scales, zeros), **how)
            given = {"scales": scales} | (
                {"zero_points": zeros} if "int" in name else {}
            )
            # ONNX's reference adds the zero point to fp4, which makes -0 into +0.
            source = weights + np.float32(0) if name == "float4_e2m1fn" else weights
            top = 1 << min(nb.dtype(name).bits, 8)
            random = noise(len(values), values[0].nbytes, top=top).view(dtype)
            for stored, floats in ((values, source), (random, None)):
                decoded = run("DequantizeLinear", (stored, scales, zeros), **how)
                parts, options = {"values": stored, **given}, {"dtype": name, **given}
                yield Case("linear", parts, decoded, floats, options, block)


def of_bitsandbytes(weights):
    from bitsandbytes import functional

    for source, size in ((weights, 64), (weights, 4096), (weights[:3, :77].copy(), 64)):
        values, state = functional.quantize_4bit(
            torch.tensor(source), blocksize=size, quant_type="nf4"
        )
        for stored, floats in ((values.numpy(), source), (noise(*values.shape), None)):
            decoded = functional.dequantize_4bit(torch.tensor(stored), state).numpy()
            parts = {"values": stored, "absmax": state.absmax.numpy()}
            yield Case("nf4", parts, decoded.reshape(source.shape), floats, {}, (size,))


def grouped(weights, bits, g_idx):
    """A layer, and scales and zeros that span each group of its inputs."""
    layer = torch.nn.Linear(*weights.shape[::-1], bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor(weights))
    groups = torch.stack([layer.weight[:, g_idx == g] for g in g_idx.unique()])
    low, high = groups.amin(2).clamp(max=0), groups.amax(2).clamp(min=0)
    scales = ((high - low) / (2**bits - 1)).clamp(min=1e-4).half().float()
    return layer, scales, (-low / scales).round().clamp(max=2**bits - 1)


def random_words(tensor):
    return torch.tensor(noise(len(tensor), 4 * tensor.shape[1]).view("i4"))


def gptq_layer(weights, bits, shuffled):
    from gptqmodel.nn_modules.qlinear import torch as linear

    g_idx = torch.arange(weights.shape[1], dtype=torch.int32) // 64
    if shuffled:
        g_idx = g_idx[np.random.default_rng(0).permutation(len(g_idx))]
    layer, scales, zeros = grouped(weights, bits, g_idx)
    packed = linear.TorchLinear(
        bits=bits,
        group_size=64,
        sym=False,
        desc_act=shuffled,
        in_features=layer.in_features,
        out_features=layer.out_features,
        bias=False,
        pack_dtype=torch.int32,
        register_buffers=True,
    )
    packed.pack_original(layer, scales.T, zeros.T, g_idx)
    packed.post_init()
    return packed


def of_gptqmodel(weights):
    from gptqmodel.utils import model as convert

    for bits, shuffled in ((2, False), (3, True), (4, False), (4, True), (8, False)):
        for random in (False, True):
            layer = gptq_layer(weights, bits, shuffled)
            if random:
                layer.qweight, layer.qzeros = map(
                    random_words, (layer.qweight, layer.qzeros)
                )
            names = ["qweight", "scales", "qzeros"] + ["g_idx"] * shuffled
            parts = {name: getattr(layer, name).numpy().copy() for name in names}
            layer.scales = layer.scales.float()
            exact = layer.dequantize_weight().numpy()
            yield Case("gptq_v2", parts, exact)
            # What it saves as the first version, with zero points of 0 among it.
            config = types.SimpleNamespace(bits=bits, pack_dtype=torch.int32)
            convert.convert_gptq_v2_to_v1_format_module(layer, config)
            yield Case("gptq", parts | {"qzeros": layer.qzeros.numpy().copy()}, exact)
            layer.qzeros = torch.tensor(parts["qzeros"])
            convert.convert_gptq_v1_to_v2_format_module(layer, bits, torch.int32)
            yield Case("gptq", parts, layer.dequantize_weight().numpy())


def import_awq(name):
    """Skips awq's __init__, whose models need an older transformers."""
    if "awq" not in sys.modules:
        spec = importlib.util.find_spec("awq")
        sys.modules["awq"] = types.ModuleType("awq")
        sys.modules["awq"].__path__ = spec.submodule_search_locations
    return importlib.import_module(f"awq.{name}")


def awq_layer(weights, size):
    """A layer in the GEMM layout, and the scales and zeros that it was packed with."""
    gemm = import_awq("modules.linear.gemm")
    layer, scales, zeros = grouped(weights, 4, torch.arange(weights.shape[1]) // size)
    # Its packer does not clamp, and a code of 16 would spill into the next.
    low, high = (
        (end - zeros).mul(scales).T.repeat_interleave(size, 1) for end in (0, 15)
    )
    layer.weight.clamp_(low, high)
    packed = gemm.WQLinear_GEMM.from_linear(layer, 4, size, scales=scales, zeros=zeros)
    return packed, scales, zeros


def of_autoawq(weights):
    gemm = import_awq("modules.linear.gemm")
    packed, _, _ = awq_layer(weights, 64)
    words = packed.qweight, packed.qzeros
    for qweight, qzeros in (words, map(random_words, words)):
        decoded = gemm.dequantize_gemm(qweight, qzeros, packed.scales.float(), 4, 64)
        parts = {"qweight": qweight, "qzeros": qzeros, "scales": packed.scales}
        yield Case("awq", {k: v.numpy() for k, v in parts.items()}, decoded.numpy())


def real_weights():
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    model = "sentence-transformers/all-MiniLM-L6-v2"
    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as file:
        return file.get_tensor("encoder.layer.3.output.dense.weight")[:128].copy()


def hard_weights():
    """Ties, zeros, equal extremes, and a wide range of magnitudes."""
    random = np.random.default_rng(0)
    x = random.normal(size=(128, 1280)).astype("f4")
    x[:32] *= 2.0 ** random.integers(-30, 11, (32, 40)).repeat(32, 1)
    x[32:64] = x[32:64].astype(ml_dtypes.float8_e5m2)
    x[64:96] = random.integers(-16, 17, (32, 1280)) / 4
    x[96, :512] = 0
    x[97, ::32] = 8 - np.arange(1, 41, dtype="f4") * 2**-21  # Just below a power of 2.
    x[98], x[99] = np.abs(x[98]), -np.abs(x[99])
    return x


def check(oracle, weights):
    """Holds every SIMD target to what `oracle` makes of `weights()`."""
    cases = list(oracle(weights()))
    assert cases
    target = 0
    try:
        while _core._use_target(target):
            for case in cases:
                case.check()
            target += 1
    finally:
        _core._use_target(0)
    if folder := os.environ.get("NDBRIDGE_CASES"):  # For the same check on ARM.
        name = f"{oracle.__name__}_{weights.__name__}"
        Path(folder, name).write_bytes(pickle.dumps(cases))
