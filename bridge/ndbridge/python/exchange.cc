#include "ndbridge/python/exchange.h"

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/consumers.h"
#include "ndbridge/python/internal/dlpack/exchange_table.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/times.h"
#include "ndbridge/python/internal/frameworks/unchanged.h"
#include "ndbridge/python/internal/kernels/results.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/release/tracing.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::StatusOr<PyRef> ToTableOwner(const Tensor& tensor, ExchangeTable table) {
  const TensorView& view = tensor.view();
  Require require;
  const bool streams = view.device.type == DeviceType::kCuda &&
                       table.api->current_work_stream != nullptr;
  std::optional<Stream> stream;
  if (streams) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Stream theirs,
                              WorkStream(*table.api, view.device));
    stream = ResolveStream(
        Stream::Ordered(
            NDBRIDGE_FAULT("answer_on_default_stream") ? 0 : theirs.handle),
        view.device);
    require.stream = {stream->handle,
                      stream->ordered && OrderOf(tensor) != nullptr};
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor safe,
      SuitTo(table.torch != nullptr ? kTorch : kOtherTable, tensor, require));
  if (!streams) NDBRIDGE_RETURN_IF_ERROR(AwaitReady(safe, WithoutGil));
  NDBRIDGE_ASSIGN_OR_RETURN(safe, HandOver(stream, safe, WithoutGil));
  return GiveThroughTable(std::move(safe), *table.api);
}

absl::StatusOr<PyRef> ToTorch(const Tensor& tensor, ExchangeTable table) {
  TensorView view = tensor.view();
  // The very tensor that AllocateLike got from torch.
  if (const StreamState* state = StreamState::Of(tensor);
      state != nullptr &&
      TensorAccess::Get(tensor)->kind == OwnerKind::kGuard) {
    if (const std::shared_ptr<void> origin = state->TakeOrigin()) {
      NDBRIDGE_ASSIGN_OR_RETURN(const Stream theirs,
                                WorkStream(*table.api, view.device));
      NDBRIDGE_RETURN_IF_ERROR(ReadyOn(*state->gpu_stream().gpu,
                                       Stream::Ordered(theirs.handle), tensor,
                                       WithoutGil));
      return std::move(*static_cast<PyRef*>(origin.get()));
    }
  }
  const std::optional<DType> carrier = DetailsOf(view.dtype).torch_carrier;
  if (!carrier.has_value()) return ToTableOwner(tensor, table);
  view.dtype = *carrier;
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor bits, Alias(tensor, view));
  TensorAccess::Get(bits)->ready = TensorAccess::Get(tensor)->ready;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef integers, ToTableOwner(bits, table));
  return ViewInTorch(integers.get(), tensor.view().dtype);
}

// CuPy has no arrays on the host.
absl::StatusOr<PyRef> ToCupy(Tensor tensor) {
  const Device device = tensor.view().device;
  if (!HasStreams(device))
    return CallImported("cupy", "asarray", ToNumpy(std::move(tensor)));
  NDBRIDGE_ASSIGN_OR_RETURN(const CopyReason obstacle,
                            ObstacleFor(kCupy, tensor.view()));
  if (obstacle != CopyReason::kNone) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        tensor, SuitTo(kCupy, tensor,
                       {.device = Device{DeviceType::kCuda, device.index}}));
  }
  return CallImported("cupy", "from_dlpack", NewExporter(std::move(tensor)));
}

// An Array has one axis, so other ranks become a pyarrow.Tensor.
absl::StatusOr<PyRef> ToArrow(Tensor tensor, bool like_array) {
  if (const DType dtype = tensor.view().dtype; IsWideFloat(PartOf(dtype)))
    return BufferError("Arrow has no type for ", Info(dtype).name);
  const bool as_array = like_array && tensor.view().rank() == 1;
  NDBRIDGE_RETURN_IF_ERROR(CheckTimesFitArrow(tensor, as_array));
  if (as_array)
    return CallImported("pyarrow", "array", ToNumpy(std::move(tensor)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor dense,
      ConformSource(tensor, {.order = Order::kC}, {}, WithoutGil));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, ToNumpy(std::move(dense)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef type,
                            ImportAttribute("pyarrow", "Tensor"));
  return CallMethod(type.get(), "from_numpy", "O", array.get());
}

// For `module`, a namespace of the array API standard.
absl::StatusOr<PyRef> ToNamespace(const Tensor& tensor, PyObject* module) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor safe, SuitTo(kOtherNamespace, tensor));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef exporter, NewExporter(std::move(safe)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef array, CallMethod(module, "from_dlpack", "O", exporter.get()));
  // A library that the table of consumers does not know may narrow as JAX does.
  const DTypeInfo& info = Info(tensor.view().dtype);
  if (info.bits < 64) return array;
  static constinit Name name("itemsize");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef size,
                            OptionalAttribute(array.get(), name));
  if (int overflow = 0;
      size && PyLong_Check(size.get()) &&
      PyLong_AsLongAndOverflow(size.get(), &overflow) < info.itemsize()) {
    return NarrowingError(TypeName(array.get()), info.dtype);
  }
  return array;
}

// No framework takes DLPack's device types for pinned memory.
absl::StatusOr<Tensor> PinnedAsCpu(Tensor tensor) {
  TensorView view = tensor.view();
  if (view.device == Device{} || !view.device.host_readable() ||
      HasStreams(view.device)) {
    return tensor;
  }
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(tensor, WithoutGil));
  view.device = {};
  return Alias(tensor, view);
}

// The array class of each framework that `like` may name.
constexpr std::pair<const char*, const char*> kArrayClasses[] = {
    {"numpy", "ndarray"},     {"torch", "Tensor"},   {"jax", "Array"},
    {"tensorflow", "Tensor"}, {"cupy", "ndarray"},   {"paddle", "Tensor"},
    {"pyarrow", "Array"},     {"ndbridge", "Tensor"}};

// Null if `name` is none of those modules, nor one inside them.
absl::StatusOr<PyRef> ArrayClassIn(PyObject* name) {
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view text, Utf8(name));
  for (const auto& [module, array] : kArrayClasses) {
    if (text.substr(0, text.find('.')) == module)
      return ImportAttribute(module, array);
  }
  return PyRef();
}

// Whether `object` is data of no framework's, such as a list or a data frame.
absl::StatusOr<bool> IsArrayLike(PyObject* object) {
  if (PySequence_Check(object) || PyObject_CheckBuffer(object) ||
      PyCapsule_CheckExact(object))
    return true;
  static constinit Name protocols[] = {
      "__array__",         "__array_interface__",      "__array_struct__",
      "__dlpack__",        "__cuda_array_interface__", "__arrow_c_array__",
      "__arrow_c_stream__"};
  for (Name& protocol : protocols) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef found,
                              OptionalAttribute(object, protocol));
    if (found) return true;
  }
  return false;
}

// Gives `tensor` to the framework whose arrays are of `type`. `like` is such an
// array, or null. The result is null if the type is of no known framework.
absl::StatusOr<PyRef> ToFrameworkOf(PyTypeObject* type, PyObject* like,
                                    Tensor tensor) {
  if (IsPackageTensor(type)) return GiveToPackage(std::move(tensor));
  NDBRIDGE_RETURN_IF_ERROR(CheckUnscaled(tensor.view(), "another library"));
  if (PyType_IsSubtype(type, &PyArray_Type) != 0 ||
      (like != nullptr && PyArray_IsAnyScalar(like))) {
    return ToNumpy(std::move(tensor));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(tensor, PinnedAsCpu(std::move(tensor)));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto table, FindExchangeTable(type));
  if (table.torch != nullptr) return ToTorch(tensor, table);
  if (table.api != nullptr) return ToTableOwner(tensor, table);
  if (IsTensorFlowType(type)) return GiveToTensorFlow(tensor);
  if (IsJaxType(type)) {
    return GiveAndRemember(std::move(tensor), [&](const Tensor& given) {
      return GiveToJax(given, like);
    });
  }
  static constinit Name cupy("cupy");
  if (IsLoadedSubtype(type, cupy, "ndarray")) return ToCupy(std::move(tensor));
  static constinit Name arrow("pyarrow");
  const bool arrow_array = IsLoadedSubtype(type, arrow, "Array");
  if (arrow_array || IsLoadedSubtype(type, arrow, "Tensor")) {
    return GiveAndRemember(std::move(tensor), [&](Tensor given) {
      return ToArrow(std::move(given), arrow_array);
    });
  }
  if (like == nullptr) return PyRef();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method, ArrayNamespaceMethod(like));
  if (method) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                              Checked(PyObject_CallNoArgs(method.get())));
    return ToNamespace(tensor, module.get());
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const bool is_data, IsArrayLike(like));
  return is_data ? ToNumpy(std::move(tensor)) : PyRef();
}

// The same for any `like`.
absl::StatusOr<PyRef> ToFramework(PyObject* like, Tensor tensor) {
  const bool is_module = PyModule_Check(like);
  if (!is_module && !PyUnicode_CheckExact(like) && !PyType_Check(like)) {
    // A subclass may give its elements a meaning that the tensor lacks.
    if (PyArray_CheckExact(like) || !PyArray_Check(like)) {
      NDBRIDGE_ASSIGN_OR_RETURN(const bool same, IsUnchanged(tensor, like));
      if (same) return PyRef::NewRef(like);
    }
    return ToFrameworkOf(Py_TYPE(like), like, std::move(tensor));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef named,
      is_module ? Checked(PyModule_GetNameObject(like)) : PyRef::NewRef(like));
  if (PyUnicode_Check(named.get())) {
    NDBRIDGE_ASSIGN_OR_RETURN(named, ArrayClassIn(named.get()));
  }
  if (named && PyType_Check(named.get())) {
    return ToFrameworkOf(reinterpret_cast<PyTypeObject*>(named.get()), nullptr,
                         std::move(tensor));
  }
  static constinit Name version("__array_api_version__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef standard,
                            OptionalAttribute(like, version));
  return standard ? ToNamespace(tensor, like) : PyRef();
}

}  // namespace
}  // namespace internal

absl::StatusOr<PyRef> ToPython(Tensor tensor) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
    if (!tensor) return internal::NullTensorError();
    internal::TraceIfAllocated(tensor);
    return internal::GiveToPackage(std::move(tensor));
  });
}

absl::StatusOr<Tensor> AllocateLike(PyObject* like, DType dtype,
                                    const Dims& shape,
                                    const AllocateOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  if (like == nullptr) return internal::ValueError("`like` is null");
  return internal::CatchNoMemory([&] {
    return internal::AllocateOnDeviceOf(like, dtype, shape, options);
  });
}

absl::StatusOr<PyRef> ToPythonLike(PyObject* like, Tensor tensor) {
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  if (!tensor) return internal::NullTensorError();
  if (like == nullptr) return internal::ValueError("`like` is null");
  internal::TraceIfAllocated(tensor);
  return internal::CatchNoMemory([&]() -> absl::StatusOr<PyRef> {
    absl::StatusOr<PyRef> result =
        internal::ToFramework(like, std::move(tensor));
    if (!result.ok() || *result) return result;
    const bool is_name =
        PyUnicode_Check(like) || PyModule_Check(like) || PyType_Check(like);
    return internal::TypeError(
        "`like` must be an array, or the name, module or array class of a "
        "framework, not ",
        is_name ? internal::Str(like) : std::string(internal::TypeName(like)));
  });
}

absl::StatusOr<PyRef> internal::ToArrayOrTensor(Tensor tensor) {
  return tensor && !FitsInArray(tensor.view()) ? ToPython(std::move(tensor))
                                               : ToNumpy(std::move(tensor));
}

}  // namespace ndbridge::inline v1
