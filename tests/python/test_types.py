import pickle

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import pytest
from support import PLAIN, QUANTIZED, address, assert_same, random_array, run_python


@pytest.mark.parametrize("dtype", PLAIN, ids=str)
def test_names_are_numpys_and_ml_dtypes(dtype):
    assert dtype.numpy == np.dtype(dtype.name)
    for spelling in (dtype, dtype.name, dtype.numpy, dtype.numpy.type):
        assert nb.dtype(spelling) is dtype
        assert dtype == spelling
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert nb.as_tensor(np.zeros(2, dtype.numpy), copy=False).dtype is dtype
    if "float" in dtype.name or "int" in dtype.name:
        limits = md.iinfo if "int" in dtype.name else md.finfo
        assert limits(dtype.numpy).bits == dtype.bits


def test_cs_integers_of_one_size_are_one_type():
    assert nb.dtype("q") is nb.dtype(int) is nb.dtype("int64")
    assert nb.dtype("l") is nb.dtype(np.dtype("l").name)
    assert nb.as_tensor(np.ones(2, "Q"), dtype="uint64").copy_reason is None


def test_ml_dtypes_is_imported_only_when_needed():
    run_python(
        "-c",
        """
import sys, numpy as np, ndbridge as nb
nb.to_numpy(np.ones(3))
assert "ml_dtypes" not in sys.modules
assert nb.empty(3, "bfloat16").dtype.name == "bfloat16"
""",
    )


@pytest.mark.parametrize("dtype", QUANTIZED, ids=str)
def test_quantized_types_keep_their_label_only_when_tagged(dtype):
    stored = random_array(dtype, (2, 3))
    tensor = nb.as_tensor(stored, dtype=dtype.name, copy=False)
    assert (tensor.dtype, tensor.quantization) == (dtype, None)
    assert_same(tensor.numpy(), stored)
    tagged = tensor.numpy(tagged=True)
    assert tagged.dtype == np.dtype([(dtype.name, stored.dtype)])
    back = nb.as_tensor(tagged)
    assert (back.dtype, back.data_ptr) == (dtype, address(stored))
    with pytest.raises(TypeError, match="dequantize"):
        nb.as_tensor(tensor, dtype="float32")


def test_a_byte_swapped_tagged_record():
    tensor = nb.as_tensor(np.array([(1,), (2,)], [("qint16", ">i2")]))
    assert (tensor.copy_reason, tensor.numpy().tolist()) == ("byteorder", [1, 2])


@pytest.mark.parametrize(
    ("dtype", "named"),
    [
        ([("qint8", "i4")], "qint8"),
        ([("qint8", "u1")], "qint8"),
        ({"names": ["qint8"], "formats": ["i1"], "itemsize": 4}, "qint8"),
        ([("qint8", "i1", (2,))], "qint8"),
        ([("x", "f4"), ("y", "O")], "'y'"),
    ],
)
def test_other_types_are_refused_by_name(dtype, named):
    with pytest.raises(TypeError, match=named):
        nb.as_tensor(np.zeros(2, dtype))


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: [m, m], lambda m: [[1.0, np.ma.masked]]]
)
def test_a_mask_is_never_dropped(wrap):
    with pytest.raises(TypeError, match="Masked.* would lose its mask"):
        nb.as_tensor(wrap(np.ma.array([1.0, 2.0], mask=[0, 1])))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (np.array([b"a\0b", b"c\0"], object), [b"a\0b", b"c\0"]),
        (np.array(["a\0", "é"], "T"), [b"a\0", "é".encode()]),
        (np.array(["a\0b", "é"], ">U3")[::-1], ["é".encode(), b"a\0b"]),
        (np.array([[b"a", b"\xff"], [b"", b"d"]]).T, [[b"a", b""], [b"\xff", b"d"]]),
        (["a\0", b"b\0"], [b"a\0", b"b\0"]),
        ([np.array("a"), np.array(b"b\0", object)], [b"a", b"b\0"]),
        ("é\0", "é\0".encode()),
        (np.empty((0, 2), object), []),
    ],
)
@pytest.mark.parametrize("order", [None, "F"])
def test_every_byte_of_a_string_survives(source, expected, order):
    tensor = nb.as_tensor(source, order=order)
    assert (tensor.dtype, tensor.copy_reason) == ("string", "strings")
    assert tensor.numpy().dtype == object
    assert tensor.numpy().tolist() == expected
    assert nb.to_numpy(tensor, order="F", copy=True).flags.f_contiguous
    for view in (
        lambda: tensor.numpy(copy=False),
        lambda: nb.as_tensor(source, copy=False),
    ):
        with pytest.raises(nb.CopyRequiredError, match="no zero-copy view") as error:
            view()
        assert error.value.reason == "strings"


def test_a_string_array_with_something_else_names_the_place():
    with pytest.raises(TypeError, match=r"index \(1, 0\) holds int"):
        nb.as_tensor([["a"], [1]])
    with pytest.raises(TypeError, match=r"index \(0,\) holds int"):
        nb.as_tensor([1, "a"])
    with pytest.raises(TypeError, match="NoneType"):
        nb.as_tensor(np.array(["a", None], np.dtypes.StringDType(na_object=None)))
    with pytest.raises(UnicodeEncodeError):
        nb.as_tensor(["\ud800"])


def test_resources_round_trip_by_copy():
    handle = np.frombuffer(bytearray(b"\0handle"), [("resource", "u1")])
    tensor = nb.as_tensor(handle)
    back = tensor.numpy()
    assert (tensor.dtype, tensor.copy_reason) == ("resource", "strings")
    assert_same(back, handle)
    assert len({address(handle), tensor.data_ptr, address(back)}) == 3
    with pytest.raises(nb.CopyRequiredError):
        tensor.numpy(copy=False)
    with pytest.raises(TypeError, match="not numbers"):
        nb.as_tensor(tensor, dtype="uint8")


def test_the_table_has_every_type_of_ml_dtypes():
    members = vars(md).values()
    types = [t for t in members if isinstance(t, type) and issubclass(t, np.generic)]
    assert md.bfloat16 in types
    assert {np.dtype(t).name for t in types} <= {d.name for d in nb.dtypes()}


@pytest.mark.parametrize(
    "values", [[2**53 + 1, 0.5], [2**63 + 1, -1], [np.int64([2**53 + 1]), [0.5]]]
)
def test_an_integer_is_rounded_only_on_request(values):
    with pytest.raises(ValueError, match="round the integer"):
        nb.as_tensor(values)
    assert_same(nb.to_numpy(values, dtype="float64"), np.array(values, "f8"))


def test_a_list_of_quantized_tensors_keeps_their_one_scale():
    first, second = (nb.quantize([1.0, 2.0], scale) for scale in (0.5, 0.25))
    stacked = nb.as_tensor([first, first])
    assert (stacked.dtype, stacked.quantization) == ("qint8", (0.5, 0, None))
    assert nb.dequantize(stacked).numpy().tolist() == [[1, 2]] * 2
    for other in (second, first.numpy(), [1, 2]):
        for pair in ([first, other], [other, first]):
            with pytest.raises(ValueError, match="differs from the first in its scale"):
                nb.as_tensor(pair)
