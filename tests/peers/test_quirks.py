"""What is particular to each framework but torch."""

import sys
from pathlib import Path

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import PIL.Image
import probe
import pytest
from distributed import Client, LocalCluster
from frameworks import jax, tf
from support import assert_same, run_host, run_python
from test_scripts import call_each, write


@pytest.mark.parametrize("name", ["int2", "int4", "uint4", "float4_e2m1fn"])
def test_jaxs_sub_byte_types(name):
    array = np.array([1, 0, 1], name)
    assert_same(nb.to_numpy(jax.numpy.array(array)), array)


@pytest.mark.parametrize("name", ["int64", "uint64", "float64", "complex128"])
def test_jax_never_narrows_a_result(name):
    with jax.enable_x64(False):
        like = jax.numpy.ones(1)
        with pytest.raises(TypeError, match=f"{name}.*jax_enable_x64"):
            probe.like(like, np.array([2**40 + 1], name))
        assert probe.like(like, np.int32([7])).tolist() == [7]


def test_a_deleted_or_donated_jax_array():
    deleted, donated = jax.numpy.ones(3), jax.numpy.ones(3)
    deleted.delete()
    jax.jit(lambda x: x + 1, donate_argnums=0)(donated)
    for array in (deleted, donated):
        with pytest.raises(RuntimeError, match="deleted"):
            nb.as_tensor(array)


def test_jax_makes_no_hidden_copy():
    narrow = jax.numpy.ones(4, "int4")
    sharded = jax.device_put(np.arange(8.0), across_all_devices())
    for array in (narrow, sharded):
        copies, tensor = nb.stats().copies, nb.as_tensor(array)
        assert_same(tensor.numpy(), np.asarray(array))
        if tensor.data_ptr == array.addressable_data(0).unsafe_buffer_pointer():
            continue  # This JAX keeps a byte for each element.
        assert tensor.copy_reason is not None
        assert nb.stats().copies == copies + 1
        with pytest.raises(nb.CopyRequiredError):
            nb.as_tensor(array, copy=False)


def across_all_devices():
    mesh = jax.sharding.Mesh(jax.devices(), ["x"])
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))


def test_a_result_is_placed_as_a_jax_argument_is():
    for place in (jax.devices()[2], across_all_devices()):
        like = jax.device_put(np.ones(8), place)
        for array in (np.arange(8.0), np.ones(3, md.int4)):
            result = probe.like(like, array)
            assert result.devices() == like.devices()
            assert_same(np.asarray(result), array)
    narrow = jax.numpy.ones(2, "int4")
    assert probe.like(narrow, narrow).dtype == md.int4


def test_paddle_never_gets_read_only_memory_from_cpp():
    script = """
import numpy as np, paddle, probe
data = bytes([1, 2])
result = probe.like(paddle.ones([1]), data)
if isinstance(result, paddle.Tensor):
    result.zero_()
else:
    assert not result.flags.writeable
assert list(data) == [1, 2]
assert probe.like(np.ones(1), paddle.ones([2])).tolist() == [1, 1]
"""
    run_python("-W", "ignore", "-c", script)


def test_tensorflows_exporter_never_sees_what_aborts_it():
    script = """
import ndbridge as nb, pytest, tensorflow as tf
assert nb.to_numpy(tf.constant([b"a"])).tolist() == [b"a"]
assert nb.to_numpy([tf.constant(b"a")]).tolist() == [b"a"]
assert nb.to_numpy(tf.Variable([b"a"])).tolist() == [b"a"]
for live in (tf.Variable(1).handle, tf.data.Dataset.range(1)._variant_tensor):
    with pytest.raises(TypeError, match="no tensor form"):
        nb.as_tensor(live)
"""
    run_python("-W", "ignore", "-c", script)


@pytest.mark.parametrize("name", ["qint8", "quint16", "float8_e4m3fn", "int4", "uint4"])
def test_tensorflows_types_that_dlpack_lacks(name):
    array = np.array([1, 2], nb.dtype(name).numpy)
    tensor = nb.as_tensor(tf.constant(array, tf.as_dtype(name)))
    assert (tensor.dtype, tensor.readonly) == (name, True)
    assert_same(tensor.numpy(), array)
    assert_same(probe.like(tf.ones(1), array).numpy(), array)


def test_a_result_like_a_variable_is_a_tensor():
    result = probe.like(tf.Variable([1.0]), np.arange(2.0))
    assert isinstance(result, tf.Tensor)
    assert result.numpy().tolist() == [0, 1]


def test_tensorflows_other_types():
    assert nb.to_numpy(tf.constant([b"a\0"])).tolist() == [b"a\0"]
    assert nb.to_numpy(tf.Variable([1.0])).tolist() == [1]
    assert nb.to_numpy(tf.constant([1], tf.qint8)).tolist() == [1]
    assert nb.as_tensor(tf.constant([1.0])).readonly
    fp8 = np.ones(2, md.float8_e5m2)
    assert_same(nb.to_numpy(tf.constant(fp8)), fp8)
    assert nb.to_numpy(tf.zeros((3, 0))).shape == (3, 0)


def test_a_host_gets_torch_and_jax_results_without_a_copy():
    variables = {}
    if any(Path(sys.base_prefix).glob("conda-meta/pytorch-*.json")):
        # conda's torch needs conda's C++ library, and this is the manual's advice.
        variables["LD_LIBRARY_PATH"] = str(Path(sys.base_prefix, "lib"))
    run_host("Peers.ResultsComeBackWithoutACopy", **variables)


def test_a_pillow_image():
    pixels = np.arange(24, dtype="u1").reshape(2, 4, 3)
    assert_same(nb.to_numpy(PIL.Image.fromarray(pixels)), pixels)


def test_a_pillow_mask_casts_to_ones():
    mask = PIL.Image.new("1", (2, 1), 1)
    assert nb.to_numpy(mask).view("u1").tolist() == [[255, 255]]
    assert nb.to_numpy(mask, dtype="uint8").tolist() == [[1, 1]]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_through_a_dask_cluster():
    array = np.arange(1 << 18).astype(md.bfloat16).reshape(512, 512).T
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        remote = client.scatter(nb.as_tensor(array))
        back = client.submit(nb.as_tensor, remote, order="C").result(60)
    assert_same(back.numpy(), array)
    assert back.strides == (1024, 2)


@pytest.mark.parametrize("namesake", [False, True])
def test_a_hosted_script_uses_joblib(tmp_path, namesake):
    source = """
        import joblib, utils
        def work(n): return n * utils.FACTOR
        def main():
            return str(joblib.Parallel(2)(joblib.delayed(work)(n) for n in (1, 2)))
    """
    other = write(tmp_path / "other", model="def main(): return ''", utils="")
    script = write(tmp_path / "here", model=source, utils="FACTOR = 3")
    assert call_each(*[other] * namesake, script)[-1] == "[3, 6]"
