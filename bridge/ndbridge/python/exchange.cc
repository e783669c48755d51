#include "ndbridge/python/exchange.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/cuda/internal/fence.h"
#include "ndbridge/python/internal/capsules.h"
#include "ndbridge/python/internal/exchange_table.h"
#include "ndbridge/python/internal/gil.h"
#include "ndbridge/python/internal/numpy_api.h"
#include "ndbridge/python/internal/objects.h"
#include "ndbridge/python/internal/portable_tensor.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// torch aborts on a negative stride, and writes to read-only memory.
absl::StatusOr<PyRef> ToTableOwner(const Tensor& tensor, ExchangeTable table) {
  const TensorView& view = tensor.view();
  NDBRIDGE_RETURN_IF_ERROR(CheckExportable(view.dtype));
  const bool torch = table.torch != nullptr;
  SourceFacts facts = {.must_copy = ExportObstacle(view, torch)};
  if (torch &&
      std::ranges::any_of(view.byte_strides, [](int64_t s) { return s < 0; })) {
    facts.must_copy = CopyReason::kOrder;
  }
  Require require = {.packed = torch || view.packed};
  const bool streams = view.device.type == DeviceType::kCuda &&
                       table.api->current_work_stream != nullptr;
  if (streams) {
    NDBRIDGE_ASSIGN_OR_RETURN(require.stream, WorkStream(table, view.device));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor safe,
                            ConformSource(tensor, require, facts, WithoutGil));
  if (!streams || !HasStreamEvent(safe)) {
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(safe, WithoutGil));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(safe, Fenced(std::move(safe)));
  return GiveThroughTable(std::move(safe), table);
}

// TensorFlow takes only C order, and aborts on use below 64-byte alignment.
absl::StatusOr<PyRef> ToTensorFlow(const Tensor& tensor) {
  NDBRIDGE_RETURN_IF_ERROR(CheckExportable(tensor.view().dtype));
  const Require require = {.order = Order::kC, .alignment = 64, .packed = true};
  const SourceFacts facts = {
      .must_copy = ExportObstacle(tensor.view(), /*legacy=*/true)};
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor safe,
                            ConformSource(tensor, require, facts, WithoutGil));
  NDBRIDGE_RETURN_IF_ERROR(
      AwaitReady(safe, WithoutGil));  // It names no stream.
  return CallImported("tensorflow.experimental.dlpack", "from_dlpack",
                      ToCapsule(safe, {.legacy = true}));
}

// Unless told otherwise, JAX cuts 64-bit values to 32 without a word.
absl::Status CheckNotNarrowed(PyObject* result, DType dtype) {
  if (Info(dtype).bits < 64) return absl::OkStatus();
  static constinit Name name("itemsize");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef size, OptionalAttribute(result, name));
  if (!size || !PyLong_Check(size.get())) return absl::OkStatus();
  int overflow = 0;
  if (PyLong_AsLongAndOverflow(size.get(), &overflow) >= Info(dtype).itemsize())
    return absl::OkStatus();
  return TypeError(TypeName(result), " would narrow ", Info(dtype).name,
                   " values; return a narrower dtype, or in JAX, set "
                   "jax_enable_x64");
}

// JAX refuses every layout that is not dense.
absl::StatusOr<PyRef> ToNamespace(const Tensor& tensor,
                                  PyObject* get_namespace) {
  const Order order = !tensor.view().device.host_readable() ? Order::kAny
                      : tensor.view().HasOrder(Order::kF)   ? Order::kF
                                                            : Order::kC;
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor dense, ConformSource(tensor, {.order = order}, {}, WithoutGil));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef exporter,
                            NewExporter(std::move(dense)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                            Checked(PyObject_CallNoArgs(get_namespace)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef result, Checked(PyObject_CallMethod(module.get(), "from_dlpack",
                                                "O", exporter.get())));
  NDBRIDGE_RETURN_IF_ERROR(CheckNotNarrowed(result.get(), tensor.view().dtype));
  return result;
}

// An Array has one axis, so other ranks become a pyarrow.Tensor.
absl::StatusOr<PyRef> ToArrow(Tensor tensor, bool like_array) {
  if (like_array && tensor.view().rank() == 1) {
    return CallImported("pyarrow", "array", ToNumpy(std::move(tensor)));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor dense,
      ConformSource(tensor, {.order = Order::kC}, {}, WithoutGil));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, ToNumpy(std::move(dense)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef type,
                            ImportAttribute("pyarrow", "Tensor"));
  return Checked(
      PyObject_CallMethod(type.get(), "from_numpy", "O", array.get()));
}

// No framework takes DLPack's device type for pinned memory.
absl::StatusOr<Tensor> PinnedAsCpu(Tensor tensor) {
  TensorView view = tensor.view();
  if (view.device.type != DeviceType::kCudaHost) return tensor;
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(tensor, WithoutGil));
  view.device = {};
  return Alias(tensor, view);
}

}  // namespace
}  // namespace internal

absl::StatusOr<PyRef> ToPython(Tensor tensor) {
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  if (!tensor) return internal::NullTensorError();
  const auto& package = internal::Shared().package;
  if (package == nullptr) {
    NDBRIDGE_RETURN_IF_ERROR(
        internal::Checked(PyImport_ImportModule("ndbridge")).status());
  }
  if (package == nullptr) {
    return internal::RuntimeError(
        "the ndbridge package that was imported does not match this module");
  }
  const internal::PortableTensor portable =
      internal::ToPortable(std::move(tensor));
  return internal::Checked(package.load()->wrap(&portable));
}

absl::StatusOr<PyRef> ToPythonLike(PyObject* like, Tensor tensor) {
  using internal::IsLoadedSubtype;
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  if (!tensor) return internal::NullTensorError();
  if (like == nullptr) return internal::ValueError("`like` is null");
  if (PyArray_Check(like) || PyArray_IsAnyScalar(like)) {
    return ToNumpy(std::move(tensor));
  }
  PyTypeObject* type = Py_TYPE(like);
  const internal::PackageApi* package = internal::Shared().package;
  if (package != nullptr && type == package->tensor_type) {
    return ToPython(std::move(tensor));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(tensor, internal::PinnedAsCpu(std::move(tensor)));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto table,
                            internal::FindExchangeTable(type));
  if (table.api != nullptr) return internal::ToTableOwner(tensor, table);
  if (internal::IsTensorFlowTensor(like)) return internal::ToTensorFlow(tensor);
  static constinit internal::Name cupy("cupy");
  if (internal::HasStreams(tensor.view().device) &&
      IsLoadedSubtype(type, cupy, "ndarray")) {
    return internal::CallImported("cupy", "from_dlpack",
                                  internal::NewExporter(std::move(tensor)));
  }
  static constinit internal::Name arrow("pyarrow");
  const bool arrow_array = IsLoadedSubtype(type, arrow, "Array");
  if (arrow_array || IsLoadedSubtype(type, arrow, "Tensor")) {
    return internal::ToArrow(std::move(tensor), arrow_array);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef get_namespace,
                            internal::ArrayNamespaceMethod(like));
  if (get_namespace) return internal::ToNamespace(tensor, get_namespace.get());
  return ToNumpy(std::move(tensor));
}

}  // namespace ndbridge::inline v1
