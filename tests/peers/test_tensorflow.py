"""TF_Tensors: real ops through the C API, against TensorFlow's Python API."""

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import probe_tensorflow as c_api
import pytest
from frameworks import tf
from support import NUMERIC, address, assert_same, random_array


def tf_type(dtype):
    try:
        return tf.as_dtype(dtype.name)
    except TypeError:
        return None


def give(array, dtype=None):
    return c_api.give(nb.as_tensor(array, dtype=dtype, alignment=64), copy=False)


def run(op, *inputs, **types):
    held = [x if isinstance(x, c_api.Held) else c_api.give(x) for x in inputs]
    numbers = {name: tf.as_dtype(t).as_datatype_enum for name, t in types.items()}
    return c_api.run(op, held, numbers).take()


@pytest.mark.parametrize("dtype", NUMERIC, ids=lambda d: d.name)
def test_every_type_that_tensorflow_has(dtype):
    array = random_array(dtype, (3, 5))
    if tf_type(dtype) is None:
        with pytest.raises(TypeError, match=f"no type for {dtype.name}"):
            give(array, dtype)
        return
    held = give(array, dtype)
    where = held.address
    assert held.type == tf_type(dtype).as_datatype_enum
    result = run("Reshape", held, np.int32([5, 3]))
    assert (result.dtype, result.data_ptr) == (dtype, where)
    assert_same(result.numpy(), array.reshape(5, 3))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "complex64", "i4"])
def test_matmul(dtype):
    a = (np.random.default_rng(0).normal(size=(9, 7)) * 5).astype(dtype)
    assert_same(run("MatMul", a, a.T).numpy(), tf.raw_ops.MatMul(a=a, b=a.T).numpy())


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (md.bfloat16, "float32"),
        (md.float8_e4m3fn, "float32"),
        (md.float8_e5m2, "float32"),
        (md.int4, "int32"),
        (md.uint4, "int32"),
    ],
)
def test_casts_to_and_from_narrow_types(narrow, wide):
    values = np.linspace(-7, 7, 31).astype(wide)
    expected = tf.cast(values, narrow)
    assert_same(run("Cast", values, DstT=narrow).numpy(), expected.numpy())
    widened = run("Cast", expected.numpy(), DstT=wide)
    assert_same(widened.numpy(), tf.cast(expected, wide).numpy())


def test_packed_data_is_unpacked():
    array = np.arange(-3, 4).astype(md.int4)
    packed = nb.as_tensor(array, packed=True)
    with pytest.raises(nb.CopyRequiredError, match="padded"):
        c_api.give(packed, copy=False)
    assert run("Cast", packed, DstT="int32").numpy().tolist() == list(range(-3, 4))


@pytest.mark.parametrize("name", ["qint8", "quint8", "qint16", "quint16", "qint32"])
def test_dequantize(name):
    low, high = np.array(-2, "f4"), np.array(3, "f4")
    values = np.linspace(-2, 3, 50, dtype="f4")
    stored = tf.quantization.quantize(values, low, high, tf.as_dtype(name)).output
    result = run("Dequantize", give(stored.numpy(), name), low, high)
    assert_same(result.numpy(), tf.quantization.dequantize(stored, low, high).numpy())


def test_string_ops_outlive_their_inputs():
    words = np.array([b"a\0b", b"long " * 20, b""], object)
    assert run("Add", words, words).numpy().tolist() == (
        tf.raw_ops.Add(x=words, y=words).numpy().tolist()
    )
    backwards = run("ReverseV2", words, np.int32([0]))
    assert backwards.numpy().tolist() == words[::-1].tolist()
    assert run("Identity", words).numpy().tolist() == words.tolist()


def test_misaligned_data_is_never_tensorflows_copy():
    array = nb.empty(65, "float32")[1:]
    array[:] = 3
    with pytest.raises(nb.CopyRequiredError, match="alignment of 64") as caught:
        c_api.give(array, copy=False)
    assert caught.value.reason == "alignment"
    before = nb.stats()
    held = c_api.give(array)
    # After a copy of its own, TensorFlow would have dropped ours already.
    assert (nb.stats().copies, nb.stats().live) == (before.copies + 1, before.live + 1)
    assert run("Neg", held).numpy().tolist() == [-3] * 64


def test_an_op_does_not_overwrite_its_input():
    array = nb.empty(4096, "float32")
    array[:] = 3
    result = run("Neg", give(array))
    assert (array == 3).all()
    assert (result.numpy() == -3).all()
    assert not result.readonly


def test_read_only_stays_read_only():
    array = nb.empty((2, 8), "float32")
    array[:] = 1
    array.flags.writeable = False
    updated = run("InplaceAdd", array, np.int32([0]), np.ones((1, 8), "f4"))
    assert updated.numpy()[:, 0].tolist() == [2, 1]
    assert (array == 1).all()
    same = run("Identity", c_api.give(array, share_read_only=True))
    assert (same.data_ptr, same.readonly) == (address(array), True)


def test_a_tf_tensor_is_deleted_once_with_the_last_view():
    before = c_api.deallocations()
    view = c_api.counted(1, [4], 16).take().numpy()[1:]
    assert c_api.deallocations() == before
    del view
    nb.drain()
    assert c_api.deallocations() == before + 1


@pytest.mark.parametrize(
    ("number", "shape", "size", "error", "message"),
    [
        (20, [], 8, TypeError, "TF_RESOURCE"),
        (21, [], 8, TypeError, "TF_VARIANT"),
        (1, [1] * 65, 4, ValueError, "limit of 64"),
        (7, [4], 24, ValueError, "24 bytes cannot hold"),
    ],
)
def test_a_refused_tf_tensor_is_deleted_once(number, shape, size, error, message):
    before = c_api.deallocations()
    with pytest.raises(error, match=message):
        c_api.counted(number, shape, size).take()
    assert c_api.deallocations() == before + 1
