import ndbridge as nb
import numpy as np
import onnxruntime
import pytest
from frameworks import tf
from onnx import TensorProto, helper, numpy_helper
from support import NUMERIC, assert_same


def run_onnx(x, scale, zero, axis):
    """Returns x quantized and then dequantized; the integers follow from that."""
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"], axis=axis),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"], axis=axis),
    ]
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape)] for n in "xy"
    ]
    constants = [
        numpy_helper.from_array(scale, "s"),
        numpy_helper.from_array(zero, "z"),
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "g", *ends, constants),
        opset_imports=[helper.make_opsetid("", 21)],
        ir_version=10,
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[
        0
    ]


@pytest.mark.parametrize(
    "name", ["qint8", "quint8", "qint16", "quint16", "int4", "uint4"]
)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_agrees_with_onnx_runtime(name, axis):
    rng = np.random.default_rng(0)
    x = np.r_[rng.integers(-900, 900, (20, 64)) / 8, rng.normal(0, 9, (20, 64))].astype(
        "f4"
    )
    count = () if axis is None else x.shape[axis]
    scale = np.asarray(rng.choice(np.float32([0.25, 0.3, 0.017]), count))
    zero = np.asarray(rng.integers(0, 7, count)).astype(nb.dtype(name).numpy)
    ours = nb.dequantize(nb.quantize(x, scale, zero, dtype=name, axis=axis))
    assert_same(ours.numpy(), run_onnx(x, scale, zero, axis or 0))


def test_the_tables_onnx_numbers():
    for dtype in NUMERIC:
        if (number := dtype._row()["onnx"]) in TensorProto.DataType.values():
            assert helper.tensor_dtype_to_np_dtype(number) == dtype.numpy


@pytest.mark.parametrize("name", ["qint8", "quint8", "qint16", "quint16"])
@pytest.mark.parametrize("limits", [(-1.0, 3.0), (2.0, 5.0), (0.0, 0.001)])
@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED", "narrow"])
def test_tensorflows_ranges(name, limits, mode):
    options = {
        "mode": mode.replace("narrow", "SCALED"),
        "narrow_range": mode == "narrow",
    }
    x = np.random.default_rng(0).uniform(*limits, 1000).astype("f4")
    if name.startswith("qu") and options["mode"] == "SCALED":
        x = np.abs(x)
    theirs = tf.quantization.quantize(x, *limits, tf.as_dtype(name), **options)[0]
    levels = nb.quantization_from_range(*limits, dtype=name, **options)
    ours = nb.quantize(x, levels).numpy().astype(int)
    if mode == "narrow":  # TensorFlow never gives the lowest value.
        ours = ours.clip(np.iinfo(nb.dtype(name).numpy).min + 1)
    difference = np.abs(ours - theirs.numpy())
    assert difference.max() <= 1
    if mode != "MIN_COMBINED":
        assert difference.mean() < 0.02
