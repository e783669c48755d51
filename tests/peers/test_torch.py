"""What is particular to torch."""

import itertools
import re
import warnings
import weakref

import kernel_probe
import ml_dtypes as md
import ndbridge as nb
import numpy as np
import probe
import probe_nanobind
import probe_pybind11
import pytest
from frameworks import torch
from support import address, assert_same, run_python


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


def test_gradients_do_not_matter_where_they_are_switched_off():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return torch.from_numpy(nb.to_numpy(x, copy=False) * 2)

    leaf = torch.nn.Parameter(torch.ones(2))
    assert Twice.apply(leaf).tolist() == [2, 2]
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert nb.as_tensor(leaf).data_ptr == leaf.data_ptr()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: nb.as_tensor(x, writable=True).numpy().fill(5),
        lambda x: nb.copy_into(x, np.full((1, 2), 5, "f4")),
        probe_nanobind.increment,
        probe_pybind11.increment,
    ],
)
def test_autograd_notices_a_write(write):
    leaf, saved = torch.ones(1, 2, requires_grad=True), torch.ones(1, 2)
    loss = (leaf * saved).sum()
    nb.to_numpy(saved)
    loss.backward(retain_graph=True)
    write(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def quantized_by_torch():
    if not hasattr(torch, "quantize_per_tensor"):
        pytest.skip("this torch has no quantized tensors")
    return torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8)


def quantized_by_torchao():
    from torchao.quantization import Int8Tensor, PerRow

    return Int8Tensor.from_hp(torch.ones(4, 4), PerRow())


def shrunk():
    tensor = torch.ones(1000)
    tensor.untyped_storage().resize_(4)
    return tensor


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(4)[1:]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(2).to_sparse(), "sparse"),
        (lambda: torch.ones(2, device="meta"), "meta device"),
        (lambda: torch.nested.nested_tensor([torch.ones(2)]), "nested"),
        (quantized_by_torch, "quantized"),
        (quantized_by_torchao, "Int8Tensor that has no memory of its own"),
        (shrunk, "outside its storage"),
        (fake, "no memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tensor_without_plain_memory_is_refused_in_one_line(make, cause):
    # A failure must not print the tensor, so it has no name.
    with warnings.catch_warnings(action="ignore"), pytest.raises(BufferError) as error:
        nb.as_tensor(make())
    assert re.fullmatch(f".{{0,99}}{cause}.{{0,99}}", str(error.value))


def test_a_slice_of_a_distributed_tensor_is_refused():
    script = """
import torch, ndbridge as nb
from torch.distributed.tensor import Replicate, distribute_tensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
mesh = init_device_mesh("cpu", (1,))
whole = distribute_tensor(torch.arange(8.0), mesh, [Replicate()])
for tensor in (whole, whole[2:], [whole[2:]]):
    try:
        nb.to_numpy(tensor).sum()
    except BufferError as error:
        print(error)
print(nb.to_numpy(whole[6:].to_local()))
"""
    output = run_python("-W", "ignore", "-c", script)
    assert output.count("DTensor that has no memory of its own") == 3
    assert output.endswith("[6. 7.]\n")


def test_a_subclasses_own_protocol_decides():
    class Refusing(torch.Tensor):
        def __dlpack__(self, **options):
            raise BufferError("not this one")

    class Plain(torch.Tensor):
        pass

    tensor = torch.ones(2)
    with pytest.raises(BufferError, match="not this one"):
        nb.as_tensor(tensor.as_subclass(Refusing))
    assert nb.as_tensor(tensor.as_subclass(Plain)).data_ptr == tensor.data_ptr()


def test_torchs_read_only_wrapper():
    wrapper = getattr(torch.utils.dlpack, "ReadOnlyTensorWrapper", None)
    if wrapper is None:
        pytest.skip("this torch has no such wrapper")
    tensor = torch.ones(2)
    view = nb.to_numpy(wrapper(tensor), copy=False)
    assert (address(view), view.flags.writeable) == (tensor.data_ptr(), False)
    lazy = torch._lazy_clone(torch.ones(2))
    clone = torch._lazy_clone(lazy)
    assert nb.as_tensor(wrapper(clone), copy=False).data_ptr == clone.data_ptr()


def test_a_list_of_tensors_is_stacked():
    rows = [torch.full([2], n, dtype=torch.bfloat16) for n in (1, 2)]
    assert_same(nb.to_numpy(rows), np.array([[1, 1], [2, 2]], md.bfloat16))
    assert_same(nb.to_numpy([rows[0][0], rows[1][0]]), np.array([1, 2], md.bfloat16))
    with pytest.raises(BufferError, match=r"index \(1,\).*requires grad"):
        nb.as_tensor([torch.ones(1), torch.ones(1, requires_grad=True)])


def test_flushing_subnormals_changes_no_result():
    script = """
import torch, numpy as np, ndbridge as nb
nb.set_num_threads(2)
tiny = np.full(8 << 20, 1e-40)
for flush in (True, False):
    torch.set_flush_denormal(flush)
    assert nb.to_numpy(tiny, dtype="float32").view("u4").all()
"""
    run_python("-c", script)


@pytest.mark.parametrize("name", ["complex32", "bcomplex32", "float8_e5m3fnu"])
def test_the_newest_types_cross_both_ways(name):
    if not (hasattr(torch, name) and hasattr(md, name)):
        pytest.skip("torch or ml_dtypes lacks it")
    array = np.float32([1, 2]).astype(name)
    with warnings.catch_warnings(action="ignore"):  # They are experimental.
        tensor = probe.like(torch.ones(1), array)
        assert (tensor.dtype, tensor.data_ptr()) == (
            getattr(torch, name),
            address(array),
        )
        assert_same(nb.to_numpy(tensor, copy=False), array)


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


def test_an_interrupt_is_not_taken_for_a_refusal():
    class Interrupted(torch.Tensor):
        @property
        def is_meta(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nb.as_tensor(torch.ones(2, device="meta").as_subclass(Interrupted))


def test_bytes_viewed_as_bool_become_zeros_and_ones():
    source = torch.tensor([0, 2, 255], dtype=torch.uint8).view(torch.bool)
    assert nb.to_numpy(source, dtype="bool").view("u1").tolist() == [0, 1, 1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_kernels_result_comes_from_torchs_allocator(dtype):
    x = torch.ones(2, 3, dtype=dtype)
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        result = kernel_probe.add(x, x)
    assert any(event.cpu_memory_usage == x.nbytes for event in profile.events())
    assert torch.equal(result, x + x)


def torch_operands():
    grid = torch.arange(12.0).reshape(3, 4)
    unaligned = torch.frombuffer(bytearray(49), dtype=torch.float32, offset=1)
    yield from (grid, grid.double(), grid.bfloat16(), grid.int(), grid[0], grid[:, :1])
    yield from (grid.T, grid.T.contiguous().T, grid[0, 0], grid[:0], grid[None])
    yield from (unaligned.reshape(3, 4), torch.nn.Parameter(grid, requires_grad=False))


def test_a_kernel_treats_torch_as_it_treats_numpy():
    def outcome(function, *arguments):
        try:
            result = nb.to_numpy(function(*arguments))
        except (TypeError, ValueError) as error:
            return str(error)
        return result.dtype, result.shape, result.tobytes()

    for a, b in itertools.product(torch_operands(), repeat=2):
        functions = [kernel_probe.dense_add, kernel_probe.apply]
        # Otherwise each framework promotes by its own rules.
        if a.dtype == b.dtype and a.is_floating_point():
            functions.append(kernel_probe.add)
        for function in functions:
            arrays = nb.to_numpy(a), nb.to_numpy(b)
            assert outcome(function, a, b) == outcome(function, *arrays)


def test_a_kernel_refuses_what_an_import_refuses():
    x = torch.ones(3)
    for bad, message in (
        (torch.ones(3, requires_grad=True), "requires grad"),
        (x._neg_view(), "negated"),
        (x.to_sparse(), "layout"),
        (x.to("meta"), "meta"),
    ):
        with pytest.raises(BufferError, match=f"argument 'b'.*{message}"):
            kernel_probe.add(x, bad)


@pytest.mark.parametrize("name", ["keep", "keep_and_return"])
def test_a_kept_result_outlives_its_torch_tensors_storage(name):
    result = getattr(kernel_probe, name)(torch.full([1 << 20], 2.0))
    result = result if name == "keep" else result[0]
    assert type(result) is torch.Tensor
    result.data = torch.zeros(1 << 20)
    assert (kernel_probe.take_kept() == 2).all()


def test_autograd_notices_that_a_kernel_wrote():
    x = torch.ones(3, requires_grad=True)
    saved = torch.ones(3)
    loss = (x * saved).sum()
    kernel_probe.add(saved, 1, saved)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()
