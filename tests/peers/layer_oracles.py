"""Layers and their settings, as each package saves them and loads them again.

Every function named of_... takes an array of weights, and yields LayerCases.
"""

import itertools
import json
import tempfile
import types
from pathlib import Path

import block_oracles
import ndbridge as nb
import numpy as np
from block_cases import LayerCase
from frameworks import torch


def weights():
    """Rows that end inside a tile and inside a band, with unlike magnitudes."""
    random = np.random.default_rng(0)
    x = random.normal(size=(160, 1152)) * random.uniform(0.01, 1, (160, 1))
    x[1], x[2] = np.abs(x[1]), -np.abs(x[2])  # Zero points at both ends.
    return x.astype("f4")


def array(tensor):
    return nb.to_numpy(tensor.detach()).copy()


def saved(tensors, settings, values, layer=None):
    tensors = {name: array(tensor) for name, tensor in tensors.items()}
    return LayerCase(tensors, settings, array(values), layer)


def linear(weights, dtype=torch.float32):
    layer = torch.nn.Linear(*weights.shape[::-1], dtype=dtype).requires_grad_(False)
    layer.weight.copy_(torch.as_tensor(weights))
    return layer


def nbits_session(tensors, settings):
    """A MatMulNBits node, whose input is called A."""
    import onnxruntime
    from onnx import helper, numpy_helper

    inputs = [
        "A",
        *(n * (n in tensors) for n in ("B", "scales", "zero_points", "g_idx")),
    ]
    domain = "com.microsoft"
    node = helper.make_node("MatMulNBits", inputs, ["Y"], domain=domain, **settings)
    ends = [[helper.make_tensor_value_info(name, 1, None)] for name in "AY"]
    constants = [numpy_helper.from_array(x, name) for name, x in tensors.items()]
    model = helper.make_model(
        helper.make_graph([node], "layer", *ends, constants),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(domain, 1)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def nbits_layer(weights, bits, size, symmetric):
    from onnxruntime.capi import _pybind_state as native

    rows, columns = weights.shape
    groups = -(-columns // size)
    codes = np.zeros((rows, groups, size * bits // 8), "u1")
    scales = np.zeros((rows, groups), "f4")
    zeros = np.zeros((rows, -(-groups * bits // 8)), "u1")
    getattr(native, f"quantize_matmul_{bits}bits")(
        codes, weights.T.copy(), scales, zeros, size, rows, columns, symmetric
    )
    # Its kernels multiply in several orders, which agree if the products are exact.
    tensors = {"B": codes, "scales": scales.astype("f2").astype("f4")}
    settings = {"K": columns, "N": rows, "bits": bits, "block_size": size}
    return tensors | ({} if symmetric else {"zero_points": zeros}), settings


def of_onnxruntime(weights):
    def case(tensors, settings):
        identity = np.eye(settings["K"], dtype="f4")
        (values,) = nbits_session(tensors, settings).run(None, {"A": identity})
        return LayerCase(tensors, settings, values.T)

    random = np.random.default_rng(0)
    # An odd number of groups pads the zero points, and a short one pads the codes.
    shapes = (weights, 128), (weights[:9, :77], 32)
    for bits, symmetric, (x, size) in itertools.product(
        (2, 4, 8), (True, False), shapes
    ):
        tensors, settings = nbits_layer(x, bits, size, symmetric)
        yield case(tensors, settings)
        if symmetric or bits != 4:
            continue
        yield case(
            {k: v if k == "B" else v.ravel() for k, v in tensors.items()}, settings
        )
        floats = random.integers(0, 120, tensors["scales"].shape).astype("f4") / 8
        yield case(tensors | {"zero_points": floats}, settings)
        if x is weights:
            order = random.permutation(x.shape[1]).astype("i4") // size
            yield case(tensors | {"g_idx": order, "zero_points": floats}, settings)
            # Beside a g_idx, its CPU kernel reads packed zero points and drops them.
            packed = tensors["zero_points"]
            floats = np.dstack([packed & 15, packed >> 4]).reshape(len(x), -1)
            floats = floats[:, : x.shape[1] // size].astype("f4")
            same = case(tensors | {"g_idx": order, "zero_points": floats}, settings)
            yield LayerCase(tensors | {"g_idx": order}, settings, same.values)


def of_saved_bitsandbytes(weights):
    import bitsandbytes as bnb
    from transformers import BitsAndBytesConfig

    storages = torch.uint8, torch.bfloat16, torch.float16, torch.float32
    ways = [(weights, 64, storage) for storage in storages]
    ways += [(weights, 4096, torch.uint8), (weights[:3, :77], 32, torch.uint8)]
    for kind, nested, (x, size, storage) in itertools.product(
        ("nf4", "fp4"), (False, True), ways
    ):
        options = {"quant_type": kind, "quant_storage": storage}
        layer = bnb.nn.Linear4bit(*x.shape[::-1], **options)
        layer.weight = bnb.nn.Params4bit(
            torch.tensor(x),
            blocksize=size,
            compress_statistics=nested,
            module=layer,
            **options,
        ).to("cpu")
        tensors = layer.state_dict()
        state = {k: v for k, v in tensors.items() if k.startswith("weight.")}
        state = bnb.functional.QuantState.from_dict(state, "cpu")
        config = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type=kind,
            bnb_4bit_use_double_quant=nested,
            bnb_4bit_quant_storage=storage,
        )
        values = bnb.functional.dequantize_4bit(tensors["weight"], state)
        yield saved(tensors, config.to_json_string(use_diff=False), values)


def calibrate(layer):
    """Sets a layer's scales from its extremes, as llm-compressor would."""
    from compressed_tensors.quantization import utils

    args, x = layer.quantization_scheme.weights, layer.weight
    shape = layer.weight_scale.shape if layer.weight_scale.ndim == 2 else (1, 1)
    tile = args.block_structure or [n // m for n, m in zip(x.shape, shape, strict=True)]
    low, high = (
        sign * torch.nn.functional.max_pool2d(sign * x[None], tile, ceil_mode=True)[0]
        for sign in (-1, 1)
    )
    found = {}
    if hasattr(layer, "weight_global_scale"):
        found["global_scale"] = utils.generate_gparam(low.min(), high.max())
    found["scale"], found["zero_point"] = utils.calculate_qparams(
        low, high, args, **found
    )
    for name, value in found.items():
        if (part := getattr(layer, f"weight_{name}", None)) is not None:
            part.data = value.to(part.dtype).reshape(part.shape)


def compressed_model(weights, schemes, dtype):
    """A model with one layer for each of `schemes`, its tensors and its config.json."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors import quantization as q

    model = torch.nn.Sequential(*(linear(weights, dtype) for _ in schemes))
    groups = {
        f"group_{i}": q.preset_name_to_scheme(scheme, [str(i)])
        if isinstance(scheme, str)
        else q.QuantizationScheme(targets=[str(i)], weights=scheme)
        for i, scheme in enumerate(schemes)
    }
    q.apply_quantization_config(model, q.QuantizationConfig(config_groups=groups))
    for layer in model:
        calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    with tempfile.TemporaryDirectory() as folder:
        compressor.update_config(folder)
        config = Path(folder, "config.json").read_text("utf-8")
    tensors = {name: array(x) for name, x in model.state_dict().items()}
    compressor.decompress_model(model)
    return model, tensors, config


def of_compressed_tensors(weights):
    presets = ["W4A16", "W4A16_ASYM", "W8A16", "NVFP4", "NVFP4A16", "MXFP4A16"]
    presets += ["MXFP8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK"]
    models = [(weights, [name], torch.bfloat16) for name in presets]
    for bits, symmetric in itertools.product((2, 4, 8), (True, False)):
        ints = {"num_bits": bits, "symmetric": symmetric}
        group = ints | {"group_size": 32, "actorder": "weight"}
        models.append((weights, [group], torch.float16))
        for strategy in ("channel", "tensor"):
            models.append(
                (weights[:9, :77], [ints | {"strategy": strategy}], torch.float32)
            )
    mixed = ["W4A16", "W4A16_ASYM", "W8A16", "NVFP4A16", "FP8_DYNAMIC"]
    models.append((weights, mixed, torch.bfloat16))
    for arguments in models:
        model, tensors, config = compressed_model(*arguments)
        for name, layer in model.named_children():
            yield LayerCase(tensors, config, array(layer.weight), name)


def of_compressed_tensors_in_any_order(weights):
    """The package has dropped `actorder="group"`, so this shuffles what it packs."""
    from compressed_tensors.compressors.pack_quantized import helpers

    order = np.random.default_rng(0).permutation(weights.shape[1])
    for preset in ("W4A16", "W4A16_ASYM"):
        model, tensors, config = compressed_model(weights, [preset], torch.float16)
        words = torch.tensor(tensors["0.weight_packed"])
        codes = helpers.unpack_from_int32(words, 4, weights.shape)
        tensors["0.weight_packed"] = array(helpers.pack_to_int32(codes[:, order], 4))
        tensors["0.weight_g_idx"] = order.astype("i4") // 128
        config = json.loads(config)
        (group,) = config["quantization_config"]["config_groups"].values()
        group["weights"]["actorder"] = "group"
        yield LayerCase(tensors, config, array(model[0].weight[:, order]), "0")


def of_saved_gptqmodel(weights):
    from gptqmodel import QuantizeConfig
    from gptqmodel.utils import model as convert
    from transformers import GPTQConfig

    for bits, shuffled in itertools.product((2, 3, 4, 8), (False, True)):
        layer = block_oracles.gptq_layer(weights, bits, shuffled)
        values = layer.dequantize_weight().T
        options = {"group_size": 64, "sym": False, "desc_act": shuffled}
        for form in ("gptq_v2", "gptq"):
            if form == "gptq":
                config = types.SimpleNamespace(bits=bits, pack_dtype=torch.int32)
                convert.convert_gptq_v2_to_v1_format_module(layer, config)
            configs = [GPTQConfig(bits, format=form, **options)]
            # The layer is one of those that override the model's settings.
            dynamic = {r"+:.*\.up_proj": {"bits": bits, "group_size": 64}, "-:.*0": {}}
            options_of_model = options | {"group_size": 32, "dynamic": dynamic}
            configs.append(QuantizeConfig(bits=4, format=form, **options_of_model))
            for config in configs:
                yield saved(layer.state_dict(), json.dumps(config.to_dict()), values)


def of_saved_autoawq(weights):
    """Only CUDA decodes GEMV, so its packer gets the values that GEMM decodes to."""
    from transformers import AwqConfig

    gemm = block_oracles.import_awq("modules.linear.gemm")
    gemv = block_oracles.import_awq("modules.linear.gemv")
    for size in (32, 64, 128):
        packed, scales, zeros = block_oracles.awq_layer(weights, size)
        exact = gemm.dequantize_gemm(
            packed.qweight, packed.qzeros, packed.scales.float(), 4, size
        ).T
        by_rows = gemv.WQLinear_GEMV.from_linear(
            linear(exact), 4, size, scales=scales.T, zeros=zeros.T
        )
        for version, layer in (("gemm", packed), ("gemv", by_rows)):
            config = AwqConfig(group_size=size, version=version)
            yield saved(layer.state_dict(), config.to_json_string(False), exact)


def of_transformers(weights):
    import transformers
    from transformers.integrations import finegrained_fp8, mxfp4

    values = torch.tensor(weights[:128] * 50).to(torch.float8_e4m3fn)
    exponents = torch.tensor(block_oracles.noise(2, 9, top=20) + 110)
    decode = finegrained_fp8.Fp8Dequantize(None)._dequantize_one
    for form, scales in (("float", exponents / 77), ("ue8m0", exponents)):
        config = transformers.FineGrainedFP8Config(
            weight_block_size=(64, 128), scale_fmt=form
        )
        tensors = {"weight": values, "weight_scale_inv": scales}
        yield saved(
            tensors, config.to_json_string(False), decode(values, scales, torch.float32)
        )
    blocks = torch.tensor(block_oracles.noise(3, 10, 5, 16))
    scales = torch.tensor(block_oracles.noise(3, 10, 5, top=20) + 110)
    yield saved(
        {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales},
        transformers.Mxfp4Config(["lm_head"]).to_json_string(False),
        mxfp4.convert_moe_packed_tensors(blocks, scales).transpose(1, 2),
        "experts.down_proj",
    )
