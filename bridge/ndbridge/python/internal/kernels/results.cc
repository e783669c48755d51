#include "ndbridge/python/internal/kernels/results.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "ndbridge/core/dlpack.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/gpu_sources.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/torch/import.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "ndbridge/python/internal/numpy/new_array.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::StatusOr<Tensor> AllocateInNumpy(DType dtype,
                                       absl::Span<const int64_t> shape,
                                       Order order, PyRef& object) {
  PyObject* descriptor = KnownDescriptor(dtype);
  if (descriptor == nullptr) [[unlikely]] {
    NDBRIDGE_ASSIGN_OR_RETURN(descriptor, DescriptorOf(dtype));
  }
  object = PyRef::Steal(NewArray(descriptor, shape, order));
  if (!object) return StatusFromPythonError();
  Tensor tensor = WrapObject(object.get(), ViewOfArray(object.get(), dtype));
  if (!tensor) return NoMemory();
  return tensor;
}

// Gives a null tensor if the table refuses.
absl::StatusOr<Tensor> AllocateThroughTable(const DLPackExchangeAPI& api,
                                            DType dtype,
                                            absl::Span<const int64_t> shape,
                                            Order order, Device device = {}) {
  // A table allocates only in C order.
  int64_t lengths[kMaxRank];
  std::ranges::copy(shape, lengths);
  if (order == Order::kF) std::reverse(lengths, lengths + shape.size());
  DLTensor prototype = {
      .device = {static_cast<DLDeviceType>(device.type), device.index},
      .ndim = static_cast<int32_t>(shape.size()),
      .dtype = {static_cast<uint8_t>(Info(dtype).dlpack),
                static_cast<uint8_t>(Info(dtype).bits), 1},
      .shape = lengths};
  DLManagedTensorVersioned* managed = nullptr;
  if (api.managed_tensor_allocator(&prototype, &managed, nullptr,
                                   [](void*, const char*, const char*) {}) !=
      0) {
    return Tensor();
  }
  absl::StatusOr<Tensor> tensor = FromDLPack(managed);
  return tensor.ok() && order == Order::kF ? Transpose(*tensor) : tensor;
}

// torch's own tensor is what Python gets in the end, so that `record_stream`
// works on it. Gives a null tensor if torch lacks the dtype.
absl::StatusOr<Tensor> AllocateInTorchOnGpu(PyObject* like, DType dtype,
                                            const Dims& shape, Order order) {
  static constinit Name torch("torch");
  const PyRef type = LoadedAttribute(torch, Info(dtype).name);
  if (!type) return Tensor();
  const absl::Span<const int64_t> lengths = shape.span();
  int64_t strides[kMaxRank];
  FillDenseStrides(lengths, 1, order, strides);
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef sizes, TupleOf(lengths));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef steps,
                            TupleOf({strides, lengths.size()}));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef device, Attribute(like, "device"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef empty,
                            ImportAttribute("torch", "empty_strided"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef keywords,
                            Checked(Py_BuildValue("{sOsO}", "dtype", type.get(),
                                                  "device", device.get())));
  PyObject* const arguments[] = {sizes.get(), steps.get()};
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef made, Checked(PyObject_VectorcallDict(empty.get(), arguments, 2,
                                                  keywords.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor tensor, FromPython(made.get(), {.stream = Stream::Current()}));
  if (tensor.copy_reason() != CopyReason::kNone) return tensor;
  if (const StreamState* state = StreamState::Of(tensor))
    state->KeepOrigin(std::make_shared<PyRef>(std::move(made)));
  return tensor;
}

}  // namespace

absl::StatusOr<Tensor> AllocateOnCpuLike(PyObject* like, DType dtype,
                                         const Dims& shape,
                                         const AllocateOptions& options,
                                         PyRef& object) {
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, shape.span()));
  const DTypeInfo& info = Info(dtype);
  // No framework promises more than malloc does.
  if (options.alignment > alignof(std::max_align_t) || options.packed ||
      !NumpyCanAllocate(dtype)) {
    return Tensor::Allocate(dtype, shape, options);
  }
  if (like == nullptr || IsExactArray(like))
    return AllocateInNumpy(dtype, shape.span(), options.order, object);
  const ExchangeTable table = KnownExchangeTable(Py_TYPE(like));
  if (table.torch != nullptr) {
    if (Tensor tensor = AllocateInTorch(*table.torch, dtype, shape.span(),
                                        options.order, object))
      return tensor;
  }
  if (const DLPackExchangeAPI* api = table.api;
      api != nullptr && api->managed_tensor_allocator != nullptr &&
      info.dlpack >= 0 && !info.sub_byte()) {
    absl::StatusOr<Tensor> tensor =
        AllocateThroughTable(*api, dtype, shape.span(), options.order);
    if (!tensor.ok() || *tensor) return tensor;
  }
  return PyArray_Check(like)
             ? AllocateInNumpy(dtype, shape.span(), options.order, object)
             : Tensor::Allocate(dtype, shape, options);
}

absl::StatusOr<Tensor> AllocateOnDeviceOf(PyObject* like, DType dtype,
                                          const Dims& shape,
                                          const AllocateOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(shape, "length"));
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, shape.span()));
  NDBRIDGE_RETURN_IF_ERROR(CheckAlignment(options.alignment));
  NDBRIDGE_ASSIGN_OR_RETURN(const Source source,
                            OpenSource(like, {.stream = Stream::Current()}));
  const Device device = source.held.tensor.view().device;
  if (device.host_readable()) {
    PyRef unused;
    // Without one that is asked for, the framework's alignment will do.
    AllocateOptions on_cpu = options;
    if (options.alignment == AllocateOptions().alignment) on_cpu.alignment = 0;
    return options.shared
               ? Tensor::Allocate(dtype, shape, options)
               : AllocateOnCpuLike(like, dtype, shape, on_cpu, unused);
  }
  const Stream stream = source.facts.producer_stream != 0
                            ? Stream::Ordered(source.facts.producer_stream)
                            : Stream::Current();
  const ExchangeTable table = KnownExchangeTable(Py_TYPE(like));
  const DTypeInfo& info = Info(dtype);
  if (table.api != nullptr && options.alignment <= kDeviceAlignment &&
      !options.shared && !info.sub_byte() && !info.quantized() &&
      info.dlpack >= 0) {
    Tensor tensor;
    if (table.torch != nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          tensor, AllocateInTorchOnGpu(like, dtype, shape, options.order));
    } else if (table.api->managed_tensor_allocator != nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          tensor, AllocateThroughTable(*table.api, dtype, shape.span(),
                                       options.order, device));
      if (tensor) {
        NDBRIDGE_ASSIGN_OR_RETURN(
            Source made,
            DefinedOn(stream, Source{LocalTensor(std::move(tensor))},
                      /*producers=*/true));
        tensor = std::move(made.held.tensor);
      }
    }
    if (tensor) return tensor;
  }
  if (IsGpuMemory(device)) NDBRIDGE_RETURN_IF_ERROR(GpuOf(device).status());
  const Stream resolved = ResolveStream(stream, device);
  absl::StatusOr<Tensor> own;
  NDBRIDGE_RETURN_IF_ERROR(WithoutGil([&] {
    own = AllocateOnDevice(device, dtype, shape, options, resolved);
    return own.status();
  }));
  return own;
}

}  // namespace ndbridge::inline v1::internal
