"""Other libraries' classes, on the plain C API and under both binding libraries."""

import importlib
import sys
import sysconfig
import weakref

import ndbridge as nb
import numpy as np
import pytest
from frameworks import torch
from hypothesis import given, settings
from support import ROOT, address, layouts, native, run, run_python
from test_compiling import COMPILER

# torch has loaded the libraries that these link.
HOSTS = {
    name: importlib.import_module(f"probe_adapters_{name}")
    for name in ("plain", "nanobind", "pybind11")
}
plain = HOSTS["plain"]
each_host = pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
binders = pytest.mark.parametrize("host", [HOSTS["nanobind"], HOSTS["pybind11"]])


def numbers(*shape, dtype="f8"):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def assert_shared(function, array):
    result = function(array)
    np.testing.assert_array_equal(result, array, strict=True)
    assert address(result) == address(array)
    return result


@each_host
@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("span", numbers(5)),
        ("ref", numbers(4, 6).T[1:3]),
        ("mutable_ref", numbers(4, 6)[1:, 2:5]),
        ("tensor_map", numbers(2, 3, 4).T),
        ("mat", numbers(6, 8, 3, dtype="u1")[1:4, 2:5]),
        ("mutable_mat", numbers(6, 8, dtype="f2")[::2, 1:]),
        ("mat", numbers(2, 3, 4, 5, dtype="i4")[:, 1:, :, :2]),
        ("aten", numbers(4, 6, dtype="c8")[::2, ::3].T),
        ("aten", np.broadcast_to(numbers(3), (2, 3))),
    ],
)
def test_a_view_is_shared_both_ways(host, name, array):
    result = assert_shared(getattr(host, name), array)
    assert result.flags.writeable == name.startswith("mutable")


@each_host
@pytest.mark.parametrize(("name", "shape"), [("vector", (4,)), ("matrix", (2, 3))])
def test_an_owner_is_a_copy_that_moves_into_its_result(host, name, shape):
    array = numbers(*shape)[::-1]
    result = getattr(host, name)(array)
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable
    assert not result.flags.owndata
    assert not np.shares_memory(result, array)


@each_host
def test_the_result_keeps_even_a_converted_copy_alive(host):
    results = [host.ref(np.full((50, 50), n, np.int8)) for n in range(9)]
    assert [result.sum() for result in results] == [2500 * n for n in range(9)]


@each_host
@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("mutable_ref", numbers(2, 3).T, "order"),
        ("mutable_ref", numbers(2, 3, dtype="f4"), "float64"),
        ("mutable_mat", numbers(2, 2, 4, dtype="u1")[..., :3], "order"),
        ("mutable_mat", np.frombuffer(b"ab", "u1"), "read-only"),
        ("mat", np.zeros((1, 1, 513)), "channels"),
        ("mat", np.zeros((2**31, 0)), "too long"),
        ("mat", np.zeros(2, complex), "complex128"),
        ("ref", numbers(1, 2, 3), "rank"),
        ("aten", np.array(["a"]), "string"),
    ],
)
def test_a_refusal_names_its_cause(host, name, array, message):
    with pytest.raises((ValueError, TypeError, OverflowError), match=message):
        getattr(host, name)(array)


RANKS = {
    "vector": [1],
    "span": [1],
    "column": [1],
    "row": [1],
    "matrix": [1, 2],
    "array": [1, 2],
    "ref": [1, 2],
    "strided_ref": [1, 2],
    "strided_map": [1, 2],
    "aligned_map": [1, 2],
    "complex_ref": [1, 2],
    "tensor": [3],
    "tensor_map": [3],
    "mat": [1, 2, 3, 4, 5],
    "aten": [0, 1, 2, 3, 4, 5],
}


@settings(max_examples=300)
@given(layouts(nb.dtype("float64")))
@np.errstate(invalid="ignore")
def test_any_layout_gives_the_same_values(array):
    for name, ranks in RANKS.items():
        if array.ndim not in ranks or (name, array.shape[2:]) == ("mat", (0,)):
            with pytest.raises(ValueError, match="rank|shape|channels"):
                getattr(plain, name)(array)
            continue
        result = getattr(plain, name)(array)
        assert result.shape[: min(array.ndim, 2)] == array.shape[:2], name
        np.testing.assert_array_equal(result.ravel().real, native(array).ravel(), name)


def test_what_the_types_say_is_required():
    assert_shared(plain.triple, numbers(3))
    assert_shared(plain.strided_ref, numbers(4, 6)[::2, ::3])
    assert_shared(plain.row, numbers(6)[::2])
    assert_shared(plain.colour, numbers(4, 4, 3, dtype="u1")[1:, 1:])
    assert plain.fixed(numbers(2, 3)).tolist() == numbers(2, 3).tolist()
    assert address(plain.aligned_map(numbers(9)[1:])) % 64 == 0
    for function in (plain.triple, plain.fixed, plain.colour, plain.bounded):
        with pytest.raises(ValueError, match="shape|MaxRows"):
            function(numbers(5, dtype="u1"))
    with pytest.raises(OverflowError, match="index type"):
        plain.tensor(np.zeros((2**31, 0, 1)))
    assert plain.halves([1.5]).tolist() == [1.5, 1.5]


@pytest.mark.parametrize("keep", [plain.outlive_mat, plain.outlive_aten])
def test_a_handle_keeps_the_array_alive(keep):
    array = numbers(2, 3)
    alive = weakref.ref(array)
    keep(array)
    del array
    nb.drain()
    assert alive() is not None
    assert keep(None).tolist() == numbers(2, 3).tolist()
    nb.drain()
    assert alive() is None


def test_every_dtype_that_dlpack_takes_to_torch_crosses():
    for dtype in nb.dtypes():
        known = isinstance(getattr(torch, dtype.name, 0), torch.dtype)
        if known and dtype.bits >= 8 and dtype._row()["dlpack"] not in (-1, None):
            if dtype.name.startswith(("q", "bcomplex")):
                continue
            array = np.zeros(3, dtype.numpy)
            result = plain.mutable_aten(array)
            assert (result.dtype, address(result)) == (array.dtype, address(array))


def test_an_exported_at_tensor_cannot_lose_its_memory():
    assert plain.export_aten("plain").tolist() == [[1, 1]] * 3


@pytest.mark.parametrize(
    ("kind", "message"),
    {
        "gradient": "gradient",
        "conjugate": "conjugate",
        "sparse": "not dense",
        "meta": "CPU",
        "undefined": "undefined",
    }.items(),
)
def test_an_at_tensor_that_is_not_its_memory_is_refused(kind, message):
    with pytest.raises(BufferError, match=message):
        plain.export_aten(kind)


@pytest.mark.parametrize("same", [plain.same_mat, plain.same_aten])
def test_a_returned_handle_stays_read_only(same):
    assert same(numbers(2, 2)).flags.writeable
    assert not same(np.frombuffer(b"abcd", "u1").reshape(2, 2)).flags.writeable


def test_a_view_of_an_at_tensor_stays_read_only():
    assert plain.aten_row(numbers(2, 2)).flags.writeable
    assert not plain.aten_row(
        np.frombuffer(b"abcd", "u1").reshape(2, 2)
    ).flags.writeable


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "transposed": lambda x: x.T,
        "first_row": lambda x: x[0],
        "doubled": lambda x: x * 2,
        "of_a_local": lambda x: x * 2,
        "mat_by_hand": lambda x: x,
        "aten_by_hand": lambda x: x,
    }.items(),
)
def test_elements_that_nothing_keeps_are_copied(name, expected):
    arrays = [numbers(3, 4) + n for n in range(9)]
    results = [getattr(plain, name)(array) for array in arrays]
    for array, result in zip(arrays, results, strict=True):
        np.testing.assert_array_equal(result, expected(array), strict=True)
        assert not result.flags.writeable
        assert not np.shares_memory(result, array)


@pytest.mark.parametrize(
    ("function", "array"),
    [
        (plain.first_column, lambda: np.ones((2, 2), order="F")),
        (plain.mat_by_kernel, lambda: np.ones((2, 2))),
        (plain.aten_by_kernel, lambda: np.ones((2, 2))),
        (HOSTS["nanobind"].tail, lambda: np.ones(3)),
        (HOSTS["pybind11"].tail, lambda: np.ones(3)),
    ],
)
def test_a_view_of_an_argument_keeps_it_alive(function, array):
    array = array()
    alive, view = weakref.ref(array), function(array)
    assert np.shares_memory(view, array)
    del array
    nb.drain()
    assert alive() is not None
    del view
    nb.drain()
    assert alive() is None


@pytest.mark.parametrize("view", [plain.mat_by_kernel, HOSTS["nanobind"].tail])
def test_views_of_views_build_no_chain(view):
    x = view(np.ones(200))
    live = nb.stats().live
    for _ in range(100):
        x = view(x)
    nb.drain()
    assert nb.stats().live <= live


@binders
def test_an_output_that_gets_new_memory_is_an_error(host):
    x = numbers(2, 2, dtype="u1")
    for function in (host.to_floats, host.to_floats_and_return):
        out = np.zeros((2, 2), "f4")
        function(x, out)
        assert out.tolist() == x.tolist()
        for out in (np.zeros((2, 2)), np.zeros((3, 2), "f4")):
            with pytest.raises(RuntimeError, match="new memory"):
                function(x, out)


@binders
def test_an_empty_output_must_be_returned(host):
    x, empty = numbers(2, 2, dtype="u1"), np.zeros((0, 0), "f4")
    assert host.to_floats_and_return(x, empty).tolist() == x.tolist()
    assert host.to_floats_by_reference(x, empty).tolist() == x.tolist()
    host.to_floats(x[:0], empty)
    with pytest.raises(RuntimeError, match="new memory"):
        host.to_floats(x, empty)


@binders
def test_a_view_of_a_parameters_own_copy_is_copied(host):
    view = host.view_of_vector(np.float32([1, 2, 3]))
    assert (view.tolist(), view.flags.writeable) == ([1, 2, 3], False)


def test_so_it_is_without_a_binder():
    x = np.ones((2, 2), "f4")
    plain.to_floats_in_place(x)
    assert x.tolist() == [[2, 2]] * 2
    with pytest.raises(RuntimeError, match="new memory"):
        plain.to_floats_in_place(np.ones((2, 2)))


@each_host
@pytest.mark.parametrize("name", ["vector", "span", "mat", "aten"])
def test_a_scale_is_refused(host, name):
    scaled = nb.quantize([1.0], 0.5, dtype="int8")
    with pytest.raises(TypeError, match=r"dequantize.*stored\(\)"):
        getattr(host, name)(scaled)
    assert getattr(host, name)(scaled.stored()).ravel().tolist() == [2]


def test_a_kernel_takes_the_classes_as_they_are():
    assert plain.negate(numbers(1, 2, dtype="f4")).tolist() == [[0, -1]]
    assert torch.equal(plain.gram(torch.ones(2, 3)), torch.full((2, 2), 3.0).double())
    with pytest.raises(RuntimeError, match="new memory"):
        plain.negate(numbers(1, 2, dtype="i2"))
    with pytest.raises(ValueError, match="'out'.* for inputs"):
        plain.lost_writes(numbers(2))


@binders
def test_the_librarys_own_casters_stand_beside_ours(host):
    assert host.mixed(numbers(2), [10], torch.ones(2)).tolist() == [1, 11]


@binders
def test_a_kernel_under_a_call_guard(host):
    x = numbers(3, dtype="f4")
    references = sys.getrefcount(x)
    assert host.scale(x).tolist() == [0, 2, 4]
    assert host.scale([1, 1, 1], out=x, factor=3) is x
    with pytest.raises(ValueError, match="negative"):
        host.scale([1, 1, 1], -1, x)
    with pytest.raises(ValueError, match="'out' .* length 3 there, but has length 2"):
        host.scale([1, 1], out=x)
    nb.drain()
    assert (x.tolist(), sys.getrefcount(x)) == ([3, 3, 3], references)
    assert "x: numpy.typing.ArrayLike" in host.scale.__doc__


NEWEST = """
#include "ndbridge/ndb/cuda_floats.h"
#include "ndbridge/ndb/mdspan.h"
#include <stdfloat>

using Any = std::dextents<int, 2>;
using Three = std::extents<size_t, std::dynamic_extent, 3>;

template <class T>
PyObject* Trip(PyObject*, PyObject* object) {
  auto span = ndb::FromPython<ndb::As<T>>(object);
  return span ? ndb::ToNumpy(*std::move(span)) : span.error().Raise();
}

PyObject* Floats(PyObject*, PyObject*) {
  const ndb::Float16 a = __float2half(1.5F), b = std::float16_t(2.5F);
  const ndb::Bfloat16 c = __float2bfloat16(3.5F), d = std::bfloat16_t(4.5F);
  const ndb::Float8E4M3Fn e = __nv_fp8_e4m3(5.5F);
  const ndb::Float8E5M2 f = __nv_fp8_e5m2(6.0F);
  return Py_BuildValue("dddddd",
      double(a.as<std::float16_t>()), double(float(b.as<__half>())),
      double(c.as<std::bfloat16_t>()), double(float(d.as<__nv_bfloat16>())),
      double(float(e.as<__nv_fp8_e4m3>())), double(f));
}

PyMethodDef methods[] = {
    {"right", Trip<std::mdspan<double, Three>>, METH_O},
    {"left", Trip<std::mdspan<const std::float16_t, Any, std::layout_left>>, METH_O},
    {"strided", Trip<std::mdspan<const double, Any, std::layout_stride>>, METH_O},
    {"scalar", Trip<std::mdspan<double, std::extents<int>>>, METH_O},
    {"floats", Floats, METH_NOARGS}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "newest", "", 0, methods};
PyMODINIT_FUNC PyInit_newest() {
  return ndb::Import() ? PyModuleDef_Init(&module) : nullptr;
}
"""


def test_mdspan_and_the_floats_of_the_standard_and_of_cuda(tmp_path, monkeypatch):
    packages = ROOT.joinpath(sysconfig.get_path("platlib"))
    headers = sorted(packages.glob("nvidia/cu[0-9]*/include/cuda_fp8.h"))
    if not (headers and COMPILER.exists()):
        pytest.skip("it needs C++23, and the headers that come with torch for CUDA")
    folders = ROOT / "bridge", sysconfig.get_path("include"), headers[-1].parent
    options = [*(f"-I{folder}" for folder in folders), "-shared", "-fPIC", "-xc++", "-"]
    flags = "-std=c++23", "-D_GLIBCXX_ASSERTIONS", "-o", tmp_path / "newest.so"
    run(COMPILER, *flags, *options, input=NEWEST, timeout=200)
    monkeypatch.syspath_prepend(tmp_path)
    newest = importlib.import_module("newest")
    assert newest.floats() == (1.5, 2.5, 3.5, 4.5, 5.5, 6)
    assert_shared(newest.right, numbers(2, 3))
    assert_shared(newest.left, numbers(2, 3, dtype="f2").T)
    assert_shared(newest.strided, numbers(4, 6)[::2, 1::2].T)
    assert_shared(newest.scalar, np.array(2.0))
    for array in (numbers(2, 3)[::-1], np.broadcast_to(1.0, (2, 2)), numbers(0, 2)):
        np.testing.assert_array_equal(newest.strided(array), array, strict=True)
    with pytest.raises(ValueError, match="shape"):
        newest.right(numbers(3, 2))


def test_the_example():
    assert "gradcheck" in run_python(
        ROOT / "examples/kernels/call_kernels.py", timeout=200
    )
