#include "python_ext/tensor_type.h"

#include <memory>
#include <new>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/torch_streams.h"
#include "ndbridge/python/internal/numpy/flags.h"
#include "ndbridge/python/internal/numpy/keepers.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/to_numpy.h"
#include "python_ext/arguments.h"
#include "python_ext/dtype_type.h"
#include "python_ext/quantization_type.h"

namespace ndbridge::python_ext {
namespace {

absl::StatusOr<PyRef> Repr(const Tensor& tensor) {
  const TensorView& view = tensor.view();
  std::string text = absl::StrCat("<ndbridge.Tensor ", Info(view.dtype).name,
                                  " shape=", internal::FormatDims(view.shape),
                                  " device=", DeviceName(view.device));
  if (!view.HasOrder(Order::kC)) {
    absl::StrAppend(&text,
                    " strides=", internal::FormatDims(view.byte_strides));
  }
  if (view.packed) text += " packed";
  if (tensor.shared()) text += " shared";
  if (!view.writable) text += " readonly";
  if (const Quantization* q = tensor.quantization()) {
    text += q->axis.has_value() ? absl::StrCat(" quantized_axis=", *q->axis)
                                : absl::StrCat(" scale=", q->scales[0]);
  }
  if (tensor.copy_reason() != CopyReason::kNone) {
    absl::StrAppend(&text,
                    " copy_reason=", CopyReasonName(tensor.copy_reason()));
  }
  return Checked(PyUnicode_FromFormat("%s>", text.c_str()));
}

absl::StatusOr<PyRef> Numpy(const Call& call) {
  if (call.positional == 0 && call.keywords == nullptr) {
    return ToNumpy(TensorOf(call.self));
  }
  static constinit Name names[] = {"copy", "tagged", "text"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values, Bind("numpy", call, names, {}));
  NDBRIDGE_ASSIGN_OR_RETURN(const Copy copy, ParseCopy(values[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool tagged, ParseBool(values[1], "tagged"));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool text, ParseBool(values[2], "text"));
  return ToNumpy(TensorOf(call.self),
                 {.copy = copy, .tagged = tagged, .text = text});
}

absl::StatusOr<PyRef> Wait(PyObject* self) {
  NDBRIDGE_RETURN_IF_ERROR(
      internal::AwaitReady(TensorOf(self), internal::WithoutGil));
  return PyRef::NewRef(Py_None);
}

// For the conversions that nobody asks for by name.
absl::StatusOr<PyRef> ImplicitArray(PyObject* self,
                                    Copy copy = Copy::kIfNeeded) {
  NDBRIDGE_RETURN_IF_ERROR(
      internal::CheckUnscaled(TensorOf(self).view(), "a NumPy array"));
  return ToNumpy(TensorOf(self), {.copy = copy});
}

absl::StatusOr<PyRef> StoredMethod(PyObject* self) {
  return NewTensorObject(Stored(TensorOf(self)));
}

absl::StatusOr<PyRef> DunderArray(const Call& call) {
  static constinit Name names[] = {"dtype", "copy"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("__array__", call, names, {0, 0, 2}));
  NDBRIDGE_ASSIGN_OR_RETURN(const Copy copy, ParseCopy(values[1]));
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef array, ImplicitArray(call.self, copy));
  if (values[0] == Py_None) return array;
  // This protocol casts by NumPy's rules, not by ours.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef asarray,
                            internal::ImportAttribute("numpy", "asarray"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef options,
      Checked(Py_BuildValue("{sOsO}", "dtype", values[0], "copy",
                            copy == Copy::kNever ? Py_False : Py_None)));
  PyObject* argument = array.get();
  return Checked(
      PyObject_VectorcallDict(asarray.get(), &argument, 1, options.get()));
}

absl::StatusOr<PyRef> Reduce(const Call& call) {
  static constinit Name names[] = {"protocol"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("__reduce_ex__", call, names, {1, 1, 1}));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef reduce,
      internal::ImportAttribute("ndbridge._pickle", "reduce"));
  return Checked(PyObject_CallFunctionObjArgs(reduce.get(), call.self,
                                              values[0], nullptr));
}

template <auto kGet>
PyGetSetDef Property(const char* name, const char* doc) {
  return {name,
          [](PyObject* self, void*) {
            return Enter([&] { return kGet(TensorOf(self)); });
          },
          nullptr, doc};
}

absl::StatusOr<PyRef> GetShape(const Tensor& t) {
  return TupleOf(t.view().shape);
}
absl::StatusOr<PyRef> GetStrides(const Tensor& t) {
  return TupleOf(t.view().byte_strides);
}
absl::StatusOr<PyRef> GetRank(const Tensor& t) {
  return Checked(PyLong_FromSize_t(t.view().rank()));
}
absl::StatusOr<PyRef> GetDType(const Tensor& t) {
  return Checked(DTypeObject(t.view().dtype));
}
absl::StatusOr<PyRef> GetBytes(const Tensor& t) {
  return Checked(PyLong_FromLongLong(t.view().nbytes()));
}
absl::StatusOr<PyRef> GetData(const Tensor& t) {
  return Checked(PyLong_FromVoidPtr(t.view().data));
}
absl::StatusOr<PyRef> GetReadOnly(const Tensor& t) {
  return Checked(PyBool_FromLong(!t.view().writable));
}
absl::StatusOr<PyRef> GetShared(const Tensor& t) {
  return Checked(PyBool_FromLong(t.shared()));
}
absl::StatusOr<PyRef> GetPacked(const Tensor& t) {
  return Checked(PyBool_FromLong(t.view().packed));
}
absl::StatusOr<PyRef> GetDevice(const Tensor& t) {
  return Checked(PyUnicode_FromString(DeviceName(t.view().device).c_str()));
}
absl::StatusOr<PyRef> GetCopyReason(const Tensor& t) {
  if (t.copy_reason() == CopyReason::kNone) return PyRef::NewRef(Py_None);
  return Checked(PyUnicode_FromString(CopyReasonName(t.copy_reason())));
}

PyGetSetDef properties[] = {
    Property<GetShape>("shape", "The length of each axis."),
    Property<GetStrides>("strides", "In bytes; in elements if `packed`."),
    Property<GetRank>("ndim", "The number of axes."),
    Property<GetDType>("dtype", "The element type."),
    Property<GetBytes>("nbytes", "The bytes that the elements fill if dense."),
    Property<GetData>("data_ptr", "The address of the first element."),
    Property<GetReadOnly>("readonly", "Whether writing is forbidden."),
    Property<GetPacked>("packed", "Whether sub-byte elements share bytes."),
    Property<GetShared>("shared", "Whether the elements are in shared memory."),
    Property<QuantizationOf>("quantization", "A Quantization, or None."),
    Property<GetDevice>("device", "Such as 'cpu' or 'cuda:0'."),
    Property<GetCopyReason>(
        "copy_reason", "Why this is a copy; None if it shares its source."),
    {"__cuda_array_interface__",
     [](PyObject* self, void*) {
       return Enter([&] { return CudaArrayInterface(self); });
     },
     nullptr, "Version 3, for memory that a GPU can use."},
    {}};

absl::StatusOr<PyRef> ArrayFunction(const Call& call) {
  static constinit Name names[] = {"func", "types", "args", "kwargs"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("__array_function__", call, names, {0, 4, 4}));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef function,
      internal::ImportAttribute("ndbridge._numpy_functions", "call"));
  return Checked(
      PyObject_Vectorcall(function.get(), values.data(), 4, nullptr));
}

PyMethodDef methods[] = {
    Method<Numpy>("numpy",
                  R"(numpy($self, /, *, copy=None, tagged=False, text=False)
--

An array over this tensor's memory, which the array keeps alive.

Strings, resources, packed data and device memory need a copy, which
`copy=False` refuses, and which is read-only without `copy=True`.
Strings show as bytes objects, or with `text=True` as NumPy's StringDType.
A quantized type shows as its storage integers, or with `tagged=True` as a
one-field record that imports back as that type. Floats with a scale are refused.)"),
    Method<StoredMethod>("stored", R"(stored($self, /)
--

A view of the stored values, without the scale if there is one.)"),
    Method<Wait>("wait", R"(wait($self, /)
--

Blocks, without the GIL, until the elements are defined.

After an upload with `non_blocking=True`, its source may then be written to again.)"),
    Method<ReshapeMethod>("reshape", R"(reshape($self, /, shape)
--

A view of the same elements under another shape, in which one length may be -1.

If only a copy could have that shape, it raises CopyRequiredError.)"),
    Method<TransposeMethod>("transpose", R"(transpose($self, /, axes=None)
--

A view with its axes in the order that `axes` gives, or else reversed.)"),
    Method<BroadcastMethod>("broadcast_to", R"(broadcast_to($self, /, shape)
--

A read-only view that repeats the elements to fill `shape`, by NumPy's rule.)"),
    Method<ViewMethod>("view", R"(view($self, /, dtype, *, packed=None)
--

A view of the same bits as another dtype.

If the elements differ in size, the last axis must be dense, and its length
changes. With `packed=True`, each byte holds several elements of a narrow type.)"),
    Method<PieceMethod>(
        "piece", R"(piece($self, /, offset, dtype, shape, *, packed=False)
--

A view in C order that starts `offset` bytes into this row of bytes.

It must end inside the row.)"),
    Method<DunderArray>("__array__",
                        "__array__($self, /, dtype=None, copy=None)\n--\n\n"
                        "NumPy's conversion protocol."),
    Method<ArrayFunction>(
        "__array_function__",
        "__array_function__($self, /, func, types, args, kwargs)\n--\n\n"
        "Makes NumPy's functions treat a tensor as its array."),
    Method<Reduce>("__reduce_ex__",
                   "__reduce_ex__($self, protocol, /)\n--\n\n"
                   "Pickles the elements; with protocol 5, as one buffer."),
    internal::DLPackMethod(),
    internal::DLPackDeviceMethod(),
    {}};

// As for an array. Otherwise int() and float() would parse the buffer as text.
template <PyObject* (*kConvert)(PyObject*)>
PyObject* ThroughArray(PyObject* self) {
  const PyRef array = PyRef::Steal(Enter([&] { return ImplicitArray(self); }));
  return array ? kConvert(array.get()) : nullptr;
}

// NumPy would give the bare count of a time whose unit is finer than Python's.
template <PyObject* (*kConvert)(PyObject*)>
PyObject* AsNumber(PyObject* self) {
  const DType dtype = TensorOf(self).view().dtype;
  if (!internal::IsTime(dtype)) return ThroughArray<kConvert>(self);
  return Enter([&]() -> absl::StatusOr<PyRef> {
    return internal::CheckCast(dtype, DType::kInt64);
  });
}

PyNumberMethods number_methods = {
    .nb_bool =
        [](PyObject* self) {
          const PyRef array = PyRef::Steal(ThroughArray<Py_NewRef>(self));
          return array ? PyObject_IsTrue(array.get()) : -1;
        },
    .nb_int = AsNumber<PyNumber_Long>,
    .nb_float = AsNumber<PyNumber_Float>};

PySequenceMethods sequence_methods = {
    .sq_contains = [](PyObject* self, PyObject* value) {
      const PyRef array = PyRef::Steal(ThroughArray<Py_NewRef>(self));
      return array ? PySequence_Contains(array.get(), value) : -1;
    }};

PyMappingMethods mapping_methods = {Length, GetItem, nullptr};

PyAsyncMethods async_methods = {.am_await = AwaitTensor};

PyBufferProcs buffer_procs = {GetBuffer, nullptr};

// The collector's allocator would be a fifth of the cost of a view.
constinit internal::SpareAllocations spare_objects;

void Deallocate(PyObject* self) {
  auto* object = reinterpret_cast<TensorObject*>(self);
  if (object->tracked) [[unlikely]]
    PyObject_GC_UnTrack(self);
  if (const Tensor& own = object->tensor; own && own.view().device != Device{})
      [[unlikely]] {
    if (internal::OrderOf(own) == nullptr)
      internal::LookForTorchStreams();  // For the fence.
    internal::JoinEarly(own);
  }
  if (DLManagedTensor* lent = object->lent) internal::DeleteNow(lent);
  internal::ReleaseNow(internal::TensorAccess::Adopt(object->fence));
  internal::ReleaseNow(std::move(object->tensor));
  if (!spare_objects.Keep(self)) PyObject_GC_Del(self);
}

// A cycle also has a container of the user's, which the collector can clear.
int Traverse(PyObject* self, visitproc visit, void* arg) {
  PyObject* keeper = internal::CollectableKeeper(TensorOf(self));
  Py_VISIT(keeper);
  return 0;
}

}  // namespace

PyTypeObject tensor_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "ndbridge.Tensor",
    .tp_basicsize = sizeof(TensorObject),
    .tp_dealloc = Deallocate,
    .tp_as_async = &async_methods,
    .tp_repr =
        [](PyObject* self) {
          return Enter([&] { return Repr(TensorOf(self)); });
        },
    .tp_as_number = &number_methods,
    .tp_as_sequence = &sequence_methods,
    .tp_as_mapping = &mapping_methods,
    .tp_as_buffer = &buffer_procs,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION |
                Py_TPFLAGS_HAVE_GC,
    .tp_doc =
        "A handle to memory and its layout. Get one from ndbridge.as_tensor().",
    .tp_traverse = Traverse,
    .tp_iter = Iterate,
    .tp_methods = methods,
    .tp_getset = properties,
};

absl::Status AddTensorType(PyObject* module) {
  static constexpr internal::TensorClass kClass = {
      &tensor_type, [](Tensor tensor) -> absl::StatusOr<PyRef> {
        return NewTensorObject(std::move(tensor));
      }};
  NDBRIDGE_RETURN_IF_ERROR(CheckedCode(PyModule_AddType(module, &tensor_type)));
  internal::own_tensor_class = &kClass;
  return absl::OkStatus();
}

absl::StatusOr<PyRef> NewTensorObject(absl::StatusOr<Tensor> tensor) {
  if (tensor.ok() && internal::HasStreams(tensor->view().device) &&
      !NDBRIDGE_FAULT("tensor_object_not_fenced")) [[unlikely]] {
    tensor = internal::Guarded(*std::move(tensor));
  }
  if (!tensor.ok()) return tensor.status();
  auto* object = static_cast<TensorObject*>(spare_objects.Take());
  if (object != nullptr) [[likely]] {
    PyObject_Init(&object->header, &tensor_type);
  } else {
    object = PyObject_GC_New(TensorObject, &tensor_type);
  }
  if (object == nullptr) return StatusFromPythonError();
  new (&object->tensor) Tensor(*std::move(tensor));
  std::construct_at(&object->lent, nullptr);
  std::construct_at(&object->fence, nullptr);
  object->tracked = internal::MayBeInCycle(object->tensor);
  if (object->tracked) [[unlikely]]
    PyObject_GC_Track(object);
  return PyRef::Steal(&object->header);
}

absl::StatusOr<Tensor> LendOnLegacyStream(PyObject* self) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor lent,
      internal::HandOver(Stream(), TensorOf(self), internal::WithoutGil));
  internal::TensorRep* none = nullptr;
  if (Tensor kept = lent;
      internal::OrderOf(TensorOf(self)) != nullptr &&
      reinterpret_cast<TensorObject*>(self)->fence.compare_exchange_strong(
          none, internal::TensorAccess::Get(kept))) {
    internal::TensorAccess::Take(kept);
  }
  return lent;
}

absl::StatusOr<Tensor> Import(PyObject* object, Require require) {
  require.accept_scale = true;
  if (!Py_IS_TYPE(object, &tensor_type))
    return internal::ImportTensor(object, &require);
  // Unlike FromPython, this does not wait for a tensor that it can share.
  return internal::ConformSource(Tensor(TensorOf(object)), require,
                                 {.protects_copy = true}, internal::WithoutGil);
}

absl::StatusOr<internal::Source> OpenAsItIs(PyObject* object,
                                            const Require& require) {
  absl::StatusOr<internal::Source> source =
      Py_IS_TYPE(object, &tensor_type)
          ? internal::Source{internal::LocalTensor(TensorOf(object))}
          : internal::OpenSource(object, require);
  if (!source.ok()) return source;
  NDBRIDGE_RETURN_IF_ERROR(
      internal::AwaitReady(source->held.tensor, internal::WithoutGil));
  return source;
}

}  // namespace ndbridge::python_ext
