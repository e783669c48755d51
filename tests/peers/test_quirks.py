"""What is particular to each framework."""

import sys
import weakref

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import PIL.Image
import probe
import pytest
from distributed import Client, LocalCluster
from frameworks import jax, pa, tf, torch
from support import address, assert_same, run_host, run_python


def test_bfloat16_needs_no_set_up():
    run_python(
        "-c",
        """
import torch, ndbridge as nb
array = nb.to_numpy(torch.ones(4, dtype=torch.bfloat16))
assert array.dtype.name == "bfloat16"
assert torch.from_dlpack(nb.as_tensor(array)).tolist() == [1] * 4
""",
    )


@pytest.mark.parametrize(
    ("make", "cure"),
    [
        (lambda: torch.ones(2, requires_grad=True), "detach"),
        (lambda: torch.nn.Parameter(torch.ones(2)), "detach"),
        (lambda: torch.tensor([1j, 2j]).conj(), "resolve_conj"),
        (lambda: torch.tensor([1j, 2j]).conj().imag, "resolve_neg"),
    ],
)
def test_the_checks_that_torchs_table_skips(make, cure):
    with pytest.raises(BufferError, match=cure):
        nb.as_tensor(make())
    cured = getattr(make(), cure)()
    assert nb.to_numpy(cured).tolist() == cured.tolist()


@pytest.mark.parametrize(
    "replace",
    [
        lambda layer: layer.half(),
        lambda layer: layer.weight.set_(torch.ones(1)),
        lambda layer: setattr(layer.weight, "data", torch.ones(1)),
    ],
    ids=["half", "set_", "data"],
)
def test_a_view_keeps_the_storage_that_torch_replaces(replace):
    layer = torch.nn.Linear(4, 4).requires_grad_(False)
    expected = layer.weight.tolist()
    storage = weakref.ref(layer.weight.untyped_storage())
    view = nb.to_numpy(layer.weight, copy=False)
    replace(layer)
    assert storage() is not None
    assert view.tolist() == expected
    del view
    assert storage() is None


def test_torch_tensors_without_plain_memory():
    for tensor in (torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises((BufferError, RuntimeError)):
            nb.as_tensor(tensor)


def test_fp4_crosses_to_torch_in_pairs():
    array = np.array([[0.5, 1, -6, 3]], md.float4_e2m1fn)
    packed = nb.as_tensor(array, packed=True)
    pairs = torch.from_dlpack(packed)
    assert (pairs.dtype, pairs.shape) == (torch.float4_e2m1fn_x2, (1, 2))
    assert nb.as_tensor(pairs).data_ptr == packed.data_ptr
    assert_same(nb.to_numpy(pairs), array)


def test_torch_never_gets_read_only_memory_from_cpp():
    data = b"ab"
    probe.like(torch.ones(1), data).zero_()
    assert list(data) == [97, 98]


def test_a_dtype_that_torch_refuses_is_released():
    live = nb.stats().live
    with pytest.raises((BufferError, RuntimeError)):
        probe.like(torch.ones(1), np.ones(2, md.float8_e3m4))
    nb.drain()
    assert nb.stats().live == live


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


def test_tensorflows_other_types():
    assert nb.to_numpy(tf.constant([b"a\0"])).tolist() == [b"a\0"]
    assert nb.to_numpy(tf.Variable([1.0])).tolist() == [1]
    assert nb.to_numpy(tf.constant([1], tf.qint8)).tolist() == [1]
    assert nb.as_tensor(tf.constant([1.0])).readonly
    fp8 = np.ones(2, md.float8_e5m2)
    assert_same(nb.to_numpy(tf.constant(fp8)), fp8)
    assert nb.to_numpy(tf.zeros((3, 0))).shape == (3, 0)
    for dtype in nb.dtypes():
        number = dtype._row()["tensorflow"]
        if 0 < number <= 30:
            assert tf.as_dtype(number).name == dtype.name


def test_arrow_arrays():
    array = pa.array([1, 2, 3])[1:]
    view = nb.to_numpy(array, copy=False)
    assert (view.tolist(), view.flags.writeable) == ([2, 3], False)
    assert probe.like(array, view).buffers()[1].address == address(view)
    with pytest.raises(TypeError, match="null"):
        nb.as_tensor(pa.array([1, None]))


def test_a_host_gets_torch_and_jax_results_without_a_copy():
    # conda's torch finds MKL only through the search path of conda's own python.
    run_host("Peers.ResultsComeBackWithoutACopy", LD_LIBRARY_PATH=f"{sys.prefix}/lib")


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
