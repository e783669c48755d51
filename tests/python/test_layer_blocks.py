"""The rules of `layer_blocks`. tests/formats checks its values."""

import contextlib
import enum
import json
import pathlib
import pickle
import types

import ml_dtypes
import ndbridge as nb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import address, assert_same, byte_swapped, misaligned, random_array

ROWS, COLUMNS = 32, 256


def noise(dtype, *shape):
    return random_array(nb.dtype(dtype), shape)


def floats(*shape, dtype="f2"):
    return np.random.default_rng(shape).uniform(0.5, 2, shape).astype(dtype)


def values(*arguments):
    return nb.dequantize(nb.layer_blocks(*arguments)).numpy()


def gptq(bits=4, size=64):
    tensors = {
        "qweight": noise("int32", COLUMNS * bits // 32, ROWS),
        "qzeros": noise("int32", COLUMNS // size, ROWS * bits // 32),
        "scales": floats(COLUMNS // size, ROWS),
        "g_idx": np.arange(COLUMNS, dtype="i4") // size,
    }
    return tensors, {"quant_method": "gptq", "bits": bits, "group_size": size}


def awq(version="GEMM"):
    shapes = (COLUMNS, ROWS // 8), (4, ROWS // 8), (4, ROWS)
    if version == "GEMV":
        shapes = (ROWS, COLUMNS // 8), (ROWS, 2), (ROWS, 16)
    tensors = {
        "qweight": noise("int32", *shapes[0]),
        "qzeros": noise("int32", *shapes[1]),
        "scales": floats(*shapes[2]),
    }
    return tensors, gptq()[1] | {"quant_method": "awq", "version": version}


def bitsandbytes(**changes):
    state = {"quant_type": "fp4", "blocksize": 64, "shape": [ROWS, COLUMNS]}
    state |= {"nested_blocksize": 100, "nested_dtype": "float32", "nested_offset": 0.5}
    text = json.dumps(state | changes).encode()
    tensors = {
        "weight": noise("uint8", ROWS * COLUMNS // 2).view(ml_dtypes.bfloat16)[:, None],
        "weight.absmax": noise("uint8", 128),
        "weight.nested_absmax": floats(2, dtype="f4"),
        "weight.nested_quant_map": floats(256, dtype="f4"),
        "weight.quant_state.bitsandbytes__fp4": np.frombuffer(text, "u1"),
    }
    return tensors, {"quant_method": "bitsandbytes", "load_in_4bit": True}


def compressed(**changes):
    tensors = {
        "weight_packed": noise("int32", ROWS, COLUMNS // 8),
        "weight_scale": floats(ROWS, 4),
        "weight_zero_point": noise("int32", ROWS // 8, 4),
        "weight_shape": np.array([ROWS, COLUMNS]),
    }
    weights = {"num_bits": 4, "group_size": 64, "symmetric": False} | changes
    return tensors, {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"a": {"targets": ["Linear"], "weights": weights}},
    }


def nbits():
    tensors = {
        "B": noise("uint8", ROWS, 4, 32),
        "scales": floats(ROWS, 4),
        "zero_points": floats(ROWS * 4),
    }
    return tensors, {"K": COLUMNS, "N": ROWS, "block_size": 64}


def fp8():
    tensors = {
        "weight": floats(ROWS, COLUMNS, dtype=ml_dtypes.float8_e4m3fn),
        "weight_scale_inv": floats(1, 2),
    }
    return tensors, {"quant_method": "fp8", "weight_block_size": [128, 128]}


def mxfp4():
    scales = np.full((ROWS, 8), 127, "u1")
    tensors = {"blocks": noise("uint8", ROWS, 8, 16), "scales": scales}
    return tensors, {"quant_method": "mxfp4"}


def modelopt():
    tensors = {
        "weight": noise("uint8", ROWS, COLUMNS // 2),
        "weight_scale": floats(ROWS, 16, dtype=ml_dtypes.float8_e4m3fn),
        "weight_scale_2": floats(1, dtype="f4"),
    }
    return tensors, {"quant_method": "modelopt", "quant_algo": "NVFP4"}


def gemv():
    return awq("GEMV")


LAYERS = [gptq, awq, gemv, bitsandbytes, compressed, nbits, fp8, mxfp4, modelopt]
each_layer = pytest.mark.parametrize("make", LAYERS)


def refused(tensors, config, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nb.layer_blocks(tensors, config)


@each_layer
def test_the_codes_are_shared_and_pickle(make):
    tensors, config = make()
    blocks = nb.layer_blocks(tensors, config)
    assert blocks.shape == (ROWS, COLUMNS)
    codes = next(iter(blocks.parts.values()))
    assert codes.data_ptr == address(next(iter(tensors.values())))
    again = pickle.loads(pickle.dumps(blocks))
    assert_same(nb.dequantize(again).numpy(), values(tensors, config))


@each_layer
def test_a_tensor_may_be_in_any_form(make):
    tensors, config = make()
    for change in (misaligned, byte_swapped, np.asfortranarray):
        changed = {name: change(tensor) for name, tensor in tensors.items()}
        assert_same(values(changed, config), values(tensors, config))


@each_layer
def test_what_is_unknown_or_missing_is_named(make):
    tensors, config = make()
    refused(tensors, config | {"rotation": {"kind": 1}}, "'rotation.kind' is unknown")
    refused(tensors | {"pre_scale": floats(4)}, config, "'pre_scale' is unknown")
    harmless = tensors | {"bias": floats(ROWS)}, config | {"rotation": None}
    assert_same(values(*harmless), values(tensors, config))
    for name in tensors.keys() - {"g_idx", "zero_points"}:
        refused(tensors | {name: None}, config, "is missing|is unknown")
        refused(tensors | {name: tensors[name][:0]}, config, "part '|tensor '")


@pytest.mark.parametrize(
    ("make", "changes", "message"),
    [
        (gptq, {"quant_method": "hqq"}, "'hqq', but only these are supported: awq"),
        (gptq, {"quant_method": None}, "'quant_method' is missing"),
        (gptq, {"group_size": None}, "'group_size' is missing"),
        (gptq, {"group_size": 0}, "'group_size' is '0'"),
        (gptq, {"group_size": 128}, "part 'qzeros'"),
        (gptq, {"bits": 8}, "part 'qzeros'"),
        (gptq, {"checkpoint_format": "marlin"}, "'checkpoint_format' is 'marlin'"),
        (gptq, {"checkpoint_format": "gptq", "format": "gptq_v2"}, "but 'format' is"),
        (gptq, {"is_marlin_format": True}, "'is_marlin_format' is 'true'"),
        (gptq, {"dynamic": {".*": {"format": "gptq_v2"}}}, "format' is unknown"),
        (awq, {"version": "gemv_fast"}, "'version' is 'gemv_fast'"),
        (awq, {"version": "gemv"}, "does not divide|part 'scales'"),
        (awq, {"backend": "llm-awq"}, "'backend'"),
        (awq, {"desc_act": True}, "'desc_act'"),
        (bitsandbytes, {"load_in_8bit": True}, "has: weight SCB"),
        (compressed, {"format": "marlin-24"}, "'format' is 'marlin-24'"),
        (compressed, {"transform_config": {"a": 1}}, "'transform_config.a'"),
        (compressed, {"sparsity_config": {"format": "sparse-bitmask"}}, "sparsity"),
        (nbits, {"weight_prepacked": 1}, "'weight_prepacked'"),
        (nbits, {"bits": 8}, "part 'B'"),
        (fp8, {"weight_block_size": [128, 64]}, "part 'scales'"),
        (modelopt, {"quant_algo": "NVFP4_SVD"}, "'quant_algo'"),
    ],
)
def test_settings_that_change_the_values_are_refused(make, changes, message):
    tensors, config = make()
    refused(tensors, config | changes, message)


def test_a_layers_own_settings_are_checked_too():
    refused(*bitsandbytes(offset=1), "'quant_state.offset' is unknown")
    refused(*bitsandbytes(quant_type="af4"), "'af4'")
    refused(*bitsandbytes(shape=[2] * 65), "rank")
    tensors, config = bitsandbytes()
    refused(tensors | {"weight.quant_map": floats(16)}, config, "not the table of fp4")
    refused(*compressed(symmetric=True), "'symmetric', but")
    refused(*compressed(actorder="group"), "'weight_g_idx' is missing")
    refused(*compressed(num_bits=3), "num_bits' is '3'")
    tensors, config = gptq()
    refused(
        tensors | {"g_idx": None}, config | {"desc_act": True}, "'g_idx' is missing"
    )


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("form", ["gptq", "gptq_v2"])
def test_gptq_is_the_transpose_of_its_format(form, bits, simd_target):
    tensors, config = gptq(bits)
    config["checkpoint_format"] = form
    assert "g_idx" not in nb.layer_blocks(tensors, config).parts  # It is in order.
    for g_idx in (tensors["g_idx"], np.arange(COLUMNS) % 4):
        tensors["g_idx"] = g_idx
        plain = nb.BlockTensor(form, (COLUMNS, ROWS), **tensors)
        assert_same(values(tensors, config), nb.dequantize(plain).numpy().T.copy())


@pytest.mark.parametrize("groups", [1, 5, 17, 32, 33, 128, 129, 1100])
def test_g_idx_names_each_columns_group(groups, simd_target):
    g_idx = np.random.default_rng(0).permutation(3 * groups) // 3
    codes = noise("uint8", 2, 3 * groups)
    scales, zeros = floats(2, 2, groups).astype("f4")
    parts = {"values": codes, "scales": scales, "zero_points": zeros, "g_idx": g_idx}
    blocks = nb.BlockTensor("grouped_uint", codes.shape, block_shape=(1, 3), **parts)
    expected = (codes - zeros[:, g_idx]) * scales[:, g_idx]
    np.testing.assert_array_equal(nb.dequantize(blocks).numpy(), expected)


def test_modelopts_scales_are_factors():
    tensors, config = modelopt()
    names = "values", "scales", "global_scale"
    parts = dict(zip(names, tensors.values(), strict=True))
    expected = nb.dequantize(nb.BlockTensor("nvfp4", (ROWS, COLUMNS), **parts))
    assert_same(values(tensors, config), expected.numpy())
    codes = fp8()[0]["weight"]
    file = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8"}}
    tensors = {"weight": codes, "weight_scale": np.float32(3)}
    assert_same(values(tensors, file), codes.astype("f4") * 3)


def test_the_tensors_choose_among_schemes():
    overrides = {f"layers\\.{i}\\..*": {"bits": 8} for i in range(20_000)}
    config = gptq()[1] | {"dynamic": overrides | {"+:up": {"group_size": 32}}}
    for scheme in ((4, 64), (8, 64), (4, 32)):
        assert_same(values(gptq(*scheme)[0], config), values(*gptq(*scheme)))
    refused(gptq(2)[0], config, "(?s)fit none.*up: .*the default: ")
    config["dynamic"] = {"odd": {"group_size": 80}}  # It also makes four groups.
    refused(gptq()[0] | {"g_idx": None}, config, "fit both the default and dynamic.odd")


def test_packed_zero_points_of_0_are_not_taken_for_symmetric_ones():
    tensors, config = compressed()
    tensors["weight_zero_point"][:] = 0
    expected = values(tensors, config)
    config["config_groups"]["b"] = compressed(symmetric=True)[1]["config_groups"]["a"]
    assert_same(values(tensors, config), expected)


def test_settings_may_be_a_whole_config_or_its_text():
    tensors, config = gptq()
    whole = {
        "quantization_config": config,
        "eps": float("inf"),
        'é"\\': [[], {}, -1e-5],
    }
    method = enum.Enum("Method", {"GPTQ": "gptq"}).GPTQ
    for form in (
        whole,
        {"text_config": whole},
        json.dumps(whole, indent=2, ensure_ascii=False),
        types.MappingProxyType(config | {"quant_method": method, "bits": np.int64(4)}),
        types.SimpleNamespace(to_dict=config.copy),
    ):
        assert_same(values(tensors, form), values(tensors, config))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("config.json", "not 'config.json'; ndbridge opens no files"),
        ("[{}]", "expected '{' at byte 0"),
        ('{"a": 1,}', "expected a name at byte 8"),
        ('{"a" 1}', "expected ':'"),
        ('{"a": [1}', "closing bracket"),
        ('{"a": nope}', "expected a value"),
        ('{"a": "\\', "the end of a string"),
        ("{} {}", "expected the end"),
        ('{"a":' + "[" * 100_000, "nested more than 32"),
        ('{"' + "a" * 5000 + '": 1}', "limit of 4096"),
        ('{"quant_method": "x' + "é" * 200 + '"}', "'xéé"),
        ('{"quant_method": "gptq", "quant_method": "awq"}', "but 'quant_method' is"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_bad_json_is_refused(text, message):
    refused(gptq()[0], text, message)


def test_a_layer_is_chosen_by_its_whole_name():
    tensors, config = gptq()
    model = {f"layers.1.{name}": tensor for name, tensor in tensors.items()}
    model |= {"layers.10.qweight": object(), "layers.1_norm.weight": object()}
    assert_same(values(model, config, "layers.1"), values(tensors, config))
    with pytest.raises(KeyError, match="'layers.2'"):
        nb.layer_blocks(model, config, "layers.2")
    with pytest.raises(KeyError, match="the names are like 'layers.1"):
        nb.layer_blocks(model, config, "model.layers.1")
    opened = types.SimpleNamespace(keys=model.keys, get_tensor=model.get)
    assert_same(values(opened, config, "layers.1.weight"), values(tensors, config))


def test_arguments_of_the_wrong_sort_are_named():
    tensors, config = gptq()
    refused("model.safetensors", config, "tensors must be a dict")
    refused(tensors, pathlib.Path("config.json"), "opens no files")
    with pytest.raises(TypeError, match="layer must be a name, not a dict"):
        nb.layer_blocks(tensors, "layers.1", config)


@each_layer
def test_a_layer_that_is_not_quantized_is_said_to_be(make):
    plain = {"weight": floats(ROWS, COLUMNS), "bias": floats(ROWS)}
    refused(plain, make()[1], "the layer is not quantized")


def test_bitsandbytes_int8_has_each_rows_largest_magnitude():
    codes, largest = noise("int8", ROWS, COLUMNS), floats(ROWS, dtype="f4")
    tensors = {"weight": codes, "SCB": largest, "weight_format": np.uint8(0)}
    config = {"quant_method": "bitsandbytes", "load_in_8bit": True}
    assert_same(values(tensors, config), codes * (largest[:, None] / 127))
    refused(tensors | {"weight_format": np.uint8(2)}, config, "must be 0")
    refused(tensors | {"SCB": largest[1:]}, config, "'SCB'")


@settings(max_examples=300)
@given(st.sampled_from(LAYERS), st.data())
def test_damaged_layers_are_refused_or_decode(make, data):
    tensors, config = make()
    numbers = st.sampled_from([-1, 0, 1, 3, 8, 16, 255, 2**31 - 1, 2**63])
    for name in data.draw(st.sets(st.sampled_from(list(tensors)), max_size=2)):
        x = tensors[name]
        forms = [x[:0], x[..., :0], x[None], x.ravel(), x.T, x.ravel()[0], x[..., 1:]]
        forms += [np.full(x.shape, n) for n in (-1, 0, 2**40)]
        tensors[name] = data.draw(st.sampled_from(forms))
    for key in data.draw(st.sets(st.sampled_from(list(config)), max_size=1)):
        config[key] = data.draw(numbers | st.lists(numbers, max_size=2))
    with contextlib.suppress(IndexError, TypeError, ValueError):
        blocks = nb.layer_blocks(tensors, config)
        assert nb.dequantize(blocks).shape == blocks.shape
