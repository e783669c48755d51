import ctypes
import enum
import weakref

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import probe
import pytest
import tvm_ffi
from dlpack_structs import (
    IS_COPIED,
    PADDED,
    READ_ONLY,
    SET_ERROR,
    DLTensor,
    ExchangeApi,
    Versioned,
    contents,
)
from hypothesis import given
from hypothesis import strategies as st
from support import PLAIN, address, assert_same, layouts, wait_until

F = np.arange(6, dtype="f4")
IN_DLPACK = [d for d in PLAIN if d._row()["dlpack"] >= 0]
V1 = {"max_version": (1, 0)}


def frozen(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("dtype", IN_DLPACK, ids=str)
@given(data=st.data(), legacy=st.booleans())
def test_every_dtype_and_layout_round_trips(dtype, data, legacy):
    array = data.draw(layouts(dtype))
    tensor = nb.as_tensor(array)
    back = nb.as_tensor(tensor.__dlpack__(**({} if legacy else V1)))
    assert_same(back.numpy(), array)
    assert back.readonly == (legacy or tensor.readonly)
    if array.size:
        copied = legacy and (tensor.readonly or dtype.bits < 8)
        assert (back.data_ptr != tensor.data_ptr) == copied


def test_numpy_shares_both_ways():
    view = np.from_dlpack(nb.as_tensor(F[::-2]))
    assert (address(view), view.strides) == (address(F[::-2]), (-8,))
    assert nb.as_tensor(F.__dlpack__()).data_ptr == address(F)


def test_the_struct_tells_the_truth():
    def export(array, **options):
        return contents(nb.as_tensor(array).__dlpack__(**V1, **options))

    assert export(F).flags == 0
    assert list(export(F).version) == [1, 3]
    assert export(frozen(F)).flags == READ_ONLY
    assert export(frozen(F), copy=True).flags == IS_COPIED
    assert export(np.empty((3, 0))).tensor.data is None
    boolean, int4 = export(F > 3), export(np.ones(3, md.int4))
    assert (boolean.tensor.code, boolean.tensor.bits) == (6, 8)
    assert (int4.tensor.code, int4.tensor.bits, int4.flags) == (0, 4, PADDED)
    assert export(nb.as_tensor(np.ones(3, md.int4), packed=True)).flags == 0


@pytest.mark.parametrize(
    ("array", "options", "reason"),
    [
        (frozen(F), {}, "readonly"),
        (np.ones(3, md.int4), {"max_version": (0, 8)}, "packing"),
        (np.ones(3, [("z", "c8"), ("x", "f4")])["z"], V1, "order"),
    ],
)
def test_what_a_capsule_cannot_express_is_copied_or_refused(array, options, reason):
    tensor = nb.as_tensor(array, copy=False)
    copy = nb.as_tensor(tensor.__dlpack__(**options))
    assert copy.data_ptr != tensor.data_ptr
    assert_same(copy.numpy(), array)
    with pytest.raises(BufferError) as error:
        tensor.__dlpack__(copy=False, **options)
    assert error.value.reason == reason


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stream": 1}, ValueError, "stream must be None"),
        ({"dl_device": (10, 0)}, BufferError, "rocm:0"),
        ({"dl_device": "cpu"}, TypeError, "dl_device"),
        ({"max_version": 1}, TypeError, "max_version"),
    ],
)
def test_bad_keywords(options, error, message):
    with pytest.raises(error, match=message):
        nb.as_tensor(F).__dlpack__(**options)


def test_strings_have_no_capsule():
    with pytest.raises(BufferError, match="string"):
        nb.as_tensor(["a"]).__dlpack__()


@pytest.mark.parametrize("options", [{}, V1])
def test_a_capsule_is_consumed_once(options):
    capsule = nb.as_tensor(F).__dlpack__(**options)
    nb.as_tensor(capsule)
    assert '"used_dltensor' in repr(capsule)
    with pytest.raises(ValueError, match="already consumed"):
        nb.as_tensor(capsule)
    with pytest.raises(TypeError, match="dlpack_exchange_api"):
        nb.as_tensor(nb.Tensor.__dlpack_c_exchange_api__)


@pytest.mark.parametrize("options", [{}, V1])
def test_an_unconsumed_capsule_dies_under_an_exception(options):
    arrays = [F.copy()]
    alive = weakref.ref(arrays[0])
    with pytest.raises(ZeroDivisionError):
        print(nb.as_tensor(arrays.pop()).__dlpack__(**options), 1 / 0)
    assert alive() is None


def test_a_foreign_deleter_goes_through_the_cache():
    array = F.copy()
    alive = weakref.ref(array)
    probe.hold(array.__dlpack__())
    del array
    probe.drop_on_worker()  # NumPy's deleter would wait here for the GIL.
    assert wait_until(lambda: alive() is None)


class Old:
    def __dlpack__(self, stream=None):
        return F.__dlpack__()

    def __dlpack_device__(self):
        return (1, 0)


class Copying(Old):
    def __dlpack__(self, **_):
        return nb.as_tensor(F).__dlpack__(copy=True, **V1)


def test_copy_is_enforced_whatever_the_producer_does():
    assert nb.as_tensor(Old(), copy=False).data_ptr == address(F)
    assert address(nb.to_numpy(Old(), copy=True)) != address(F)
    assert nb.as_tensor(Copying()).copy_reason == "sequence"
    for producer, options in (
        (Old(), {"writable": True}),
        (Copying(), {"copy": False}),
    ):
        with pytest.raises(nb.CopyRequiredError):
            nb.as_tensor(producer, **options)


def test_a_device_that_we_cannot_read():
    managed = contents(nb.as_tensor(F.reshape(2, 3).T).__dlpack__(**V1))
    managed.tensor.device[:] = 10, 1
    tensor = nb.as_tensor(managed.capsule)
    assert (tensor.device, tensor.__dlpack_device__()) == ("rocm:1", (10, 1))
    again = probe.like(tensor, tensor)
    assert (again.device, again.strides) == ("rocm:1", (4, 12))
    assert contents(again.__dlpack__(stream=7, **V1)).tensor.data == address(F)
    for read in (tensor.numpy, lambda: memoryview(tensor)):
        with pytest.raises(BufferError, match="rocm:1"):
            read()
    with pytest.raises(nb.CopyRequiredError) as error:
        tensor.numpy(copy=False)
    assert error.value.reason == "device"


def test_500_round_trips_build_no_chain():
    live, tensor = nb.stats().live, nb.as_tensor(F)
    for _ in range(500):
        tensor = nb.as_tensor(tensor.__dlpack__(**V1))
    assert nb.stats().live <= live + 2


API = contents(nb.Tensor.__dlpack_c_exchange_api__, ExchangeApi, b"dlpack_exchange_api")


def to_object(managed):
    out = ctypes.py_object()
    assert API.to_object(managed, ctypes.byref(out)) == 0
    result = out.value
    ctypes.pythonapi.Py_DecRef(out)
    return result


def test_our_exchange_table():
    tensor = nb.as_tensor(F[::2])
    managed, borrowed, stream = ctypes.c_void_p(), DLTensor(), ctypes.c_void_p(5)
    assert API.from_object(tensor, ctypes.byref(managed)) == 0
    assert Versioned.from_address(managed.value).tensor.strides[0] == 2
    assert to_object(managed).data_ptr == address(F)
    assert API.borrow(tensor, ctypes.byref(borrowed)) == 0
    assert (borrowed.data, borrowed.shape[0], borrowed.strides[0]) == (address(F), 3, 2)
    assert (API.stream(1, 0, ctypes.byref(stream)), stream.value) == (0, None)
    with pytest.raises(BufferError, match="read-only"):
        API.borrow(nb.as_tensor(frozen(F)), ctypes.byref(DLTensor()))
    with pytest.raises(TypeError, match="ndarray"):
        API.from_object(F, ctypes.byref(managed))

    errors = []
    on_error = SET_ERROR(lambda _, kind, message: errors.append((kind, message)))
    arguments = ctypes.byref(borrowed), ctypes.byref(managed), None, on_error
    assert API.allocate(*arguments) == 0
    fresh = to_object(managed)
    assert (fresh.shape, fresh.strides, fresh.readonly) == ((3,), (4,), False)
    borrowed.ndim = 99
    assert API.allocate(*arguments) == -1
    assert b"ndim is 99" in errors[0][1]


def test_tvm_ffi_uses_our_table():
    assert nb.as_tensor(tvm_ffi.from_dlpack(nb.as_tensor(F))).data_ptr == address(F)
    echoed = tvm_ffi.convert(lambda x: x)(nb.as_tensor(F))
    assert (type(echoed), echoed.data_ptr) == (nb.Tensor, address(F))


def test_an_interrupt_is_never_swallowed():
    class Interrupted:
        __array_namespace__ = None

        def __array__(self, dtype=None, copy=None):
            return F

        def __dlpack__(self, **_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nb.to_numpy(Interrupted())


@pytest.mark.parametrize("dtype", [d for d in PLAIN if d not in IN_DLPACK], ids=str)
def test_a_dtype_that_dlpack_lacks_is_refused_by_name(dtype):
    with pytest.raises(BufferError, match=f"no type for {dtype}"):
        nb.as_tensor(np.ones(2, dtype.numpy)).__dlpack__(**V1)


@pytest.mark.skipif(not hasattr(md, "bcomplex32"), reason="needs a newer ml_dtypes")
def test_a_type_of_version_1_4_says_so():
    capsule = nb.as_tensor(np.ones(2, md.bcomplex32)).__dlpack__(**V1)
    struct = contents(capsule)
    assert (*struct.version, struct.tensor.code, struct.tensor.bits) == (1, 4, 18, 32)


def test_a_device_type_may_be_a_plain_enum():
    cpu = enum.Enum("DLDeviceType", {"CPU": 1}).CPU

    class Producer:
        def __dlpack__(self, **options):
            return F.__dlpack__(**options)

        def __dlpack_device__(self):
            return cpu, 0

    assert nb.as_tensor(Producer(), copy=False).data_ptr == address(F)
    assert contents(nb.as_tensor(F).__dlpack__(**V1, dl_device=(cpu, 0))).flags == 0


@pytest.mark.parametrize("device", [(2, 63), (10, 0), (99, 0)])
def test_a_device_out_of_reach_is_a_buffer_error(device):
    with pytest.raises(BufferError):
        nb.as_tensor(F).__dlpack__(**V1, dl_device=device)


@pytest.mark.parametrize("device_type", [3, 11], ids=["cuda_host", "rocm_host"])
def test_pinned_memory_is_readable(device_type):
    capsule = nb.as_tensor(F).__dlpack__(**V1)
    contents(capsule).tensor.device[0] = device_type
    tensor = nb.as_tensor(capsule)
    assert tensor.device.endswith("_host")
    view = tensor.numpy(copy=False)
    assert (address(view), view.tolist()) == (address(F), F.tolist())
