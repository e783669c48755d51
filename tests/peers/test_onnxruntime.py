"""OrtValues, and the example extension against the onnxruntime package."""

import sys
from concurrent.futures import ThreadPoolExecutor

import example_onnx
import ml_dtypes as md
import ndbridge as nb
import numpy as np
import onnx
import onnxruntime
import probe_onnxruntime as c_api
import pytest
from support import NUMERIC, ROOT, address, assert_same, random_array, run, run_python

# From onnxruntime_c_api.h, in its order.
ORT_TYPES = """undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16
float64 uint32 uint64 - - bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2
float8_e5m2fnuz uint4 int4 float4_e2m1fn uint2 int2 float8_e8m0fnu""".split()  # noqa: SIM905


def has_e8m0():
    number = nb.dtype("float8_e8m0fnu")._row()["onnx"]
    try:
        value = onnxruntime.OrtValue.ortvalue_from_shape_and_type([1], number)
        return "e8m0" in value.data_type()
    except Exception:  # Its releases differ in the class.
        return False


@pytest.mark.parametrize("dtype", NUMERIC, ids=lambda d: d.name)
def test_every_type_that_onnx_runtime_has(dtype):
    array = random_array(dtype, (3, 5))
    tensor = nb.as_tensor(array, dtype=dtype, packed=True)
    if array.dtype.name not in ORT_TYPES or ("e8m0" in dtype.name and not has_e8m0()):
        with pytest.raises(TypeError, match=f"no type for {dtype.name}"):
            c_api.give(tensor)
        return
    held = c_api.give(tensor, copy=False)
    assert (ORT_TYPES[held.type], held.nbytes) == (array.dtype.name, tensor.nbytes)
    result = held.take(copy=False)
    assert (result.data_ptr, result.packed) == (tensor.data_ptr, dtype.bits < 8)
    assert_same(result.numpy(), array)


def test_padded_data_needs_a_copy():
    with pytest.raises(nb.CopyRequiredError, match="packed"):
        c_api.give(np.ones(3, md.int4), copy=False)


def test_a_failure_in_the_runtime_releases_the_array():
    array = np.ones(4)
    references = sys.getrefcount(array)
    with pytest.raises(ValueError, match="ONNX Runtime: .*smaller than expected"):
        c_api.give_with_failure(array)
    nb.drain()
    assert sys.getrefcount(array) == references


def test_only_host_tensors_come_back():
    with pytest.raises(BufferError, match="only host memory.*Cuda"):
        c_api.located("Cuda").take()
    assert c_api.located("CudaPinned").take().numpy().tolist() == [1, 2]
    with pytest.raises(TypeError, match="a sequence"):
        c_api.give(np.ones(2, "f4")).in_sequence().take()


def save(folder, graph):
    path = folder / "model.onnx"
    header = '<ir_version: 13, opset_import: ["" : 25]>\ntiny '
    onnx.save(onnx.parser.parse_model(header + graph), path)
    return str(path)


@pytest.fixture
def layer(tmp_path):
    return save(
        tmp_path,
        """(float[n, 2] x) => (float[n, 3] y, int64[n] best)
        <float[2, 3] w = {0.5, -1, 2, 3, 0.25, -4}> {
          z = MatMul(x, w)
          y = Softmax(z)
          best = ArgMax<axis = 1, keepdims = 0>(y)
        }""",
    )


def test_the_example_equals_the_package_without_a_copy(layer):
    model = example_onnx.Model(layer, workers=3)
    batches = [
        np.random.default_rng(n).normal(size=(n, 2)).astype("f4") for n in range(40)
    ]
    batches[1].flags.writeable = False
    copies = nb.stats().copies
    with ThreadPoolExecutor(4) as pool:
        pending = list(pool.map(model.submit, ({"x": x} for x in batches)))
    del model
    outputs = [result.get() for result in pending]
    assert nb.stats().copies == copies
    session = onnxruntime.InferenceSession(layer)
    for x, ours in zip(batches, outputs, strict=True):
        y, best = session.run(None, {"x": x})
        assert_same(ours["y"], y)
        assert_same(ours["best"], best)
        assert not ours["y"].flags.owndata


def test_the_example_takes_any_layout_and_explains_errors(layer):
    model = example_onnx.Model(layer)
    x = np.arange(8, dtype="f4").reshape(4, 2)
    expected = model.submit({"x": x}).get()["y"]
    for same in (np.asfortranarray(x), x.astype(">f4")):
        assert_same(model.submit({"x": same}).get()["y"], expected)
    for inputs, error, message in (
        ({"x": x.astype("f8")}, ValueError, "Unexpected input data type"),
        ({"x": x.T}, ValueError, "invalid dimensions"),
        ({"other": x}, ValueError, "Invalid input name"),
        ({}, (ValueError, RuntimeError), "Missing Input"),
        ({"x": x * 1j}, TypeError, "x: ONNX Runtime has no type for complex64"),
    ):
        with pytest.raises(error, match=message):
            model.submit(inputs).get()
    with pytest.raises(ValueError, match="workers"):
        example_onnx.Model(layer, workers=0)


def test_real_ops_on_four_bits(tmp_path):
    graph = """(int4[n] q) => (float[n] x, uint4[n] again)
    <float half = {0.5}, uint4 eight = {8}> {
      x = DequantizeLinear(q, half)
      again = QuantizeLinear(x, half, eight)
    }"""
    values = np.arange(-8, 7)
    model = example_onnx.Model(save(tmp_path, graph))
    outputs = model.submit({"q": values.astype(md.int4)}).get()
    assert_same(outputs["x"], (values / 2).astype("f4"))
    assert_same(outputs["again"], (values + 8).astype(md.uint4))


@pytest.mark.parametrize(("name", "low"), [("int2", -2), ("uint2", 0)])
def test_real_ops_on_two_bits(tmp_path, name, low):
    graph = f"""({name}[n] q) => (float[n] x, {name}[n] again) <float one = {{1}}> {{
      x = DequantizeLinear(q, one)
      again = Cast<to = {getattr(onnx.TensorProto, name.upper())}>(x)
    }}"""
    values = (np.arange(7) % 4 + low).astype(name)
    outputs = example_onnx.Model(save(tmp_path, graph)).submit({"q": values}).get()
    assert_same(outputs["x"], values.astype("f4"))
    assert_same(outputs["again"], values)


def test_real_ops_on_strings(tmp_path):
    path = save(tmp_path, "(string[n] a) => (string[n] b) { b = StringConcat(a, a) }")
    words = np.array(["é", "a\0b", "", "long " * 9], object)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"a": words})
    ours = example_onnx.Model(path).submit({"a": words}).get()["b"]
    assert [word.decode() for word in ours] == expected.tolist()


def test_an_input_that_is_also_an_output_stays_read_only(tmp_path):
    path = save(tmp_path, "(float[n] x) => (float[n] x, float[n] y) { y = Neg(x) }")
    model = example_onnx.Model(path)
    x = np.ones(4, "f4")
    assert address(model.submit({"x": x}).get()["x"]) == address(x)
    x.flags.writeable = False
    model.submit({"x": x}).get()["x"][:] = 2
    assert x.tolist() == [1] * 4


def test_exit_with_work_in_flight(layer):
    script = f"""
import example_onnx, numpy as np
model = example_onnx.Model({layer!r})
pending = [model.submit(dict(x=np.ones((9999, 2), "f4"))) for _ in range(100)]
kept = pending[0].get()
"""
    assert run_python("-c", script) == ""


def test_the_demo(layer, tmp_path):
    demo = ROOT / "examples/onnx/run_model.py"
    output = run(sys.executable, demo, layer)
    assert "copies: 0 " in output
    assert "the results equal" in output
    with pytest.raises(AssertionError, match="missing.onnx: .*doesn.+t exist"):
        run(sys.executable, demo, tmp_path / "missing.onnx")
