#include "ndbridge/convert/conform.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/core/internal/blocks.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/cuda/internal/allocate.h"
#include "ndbridge/cuda/internal/fence.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

bool HasShape(const TensorView& view, const Require& require) {
  if (!require.shape.has_value()) return true;
  const absl::Span<const int64_t> shape = require.shape->span();
  if (shape.size() != view.rank() || require.shape->unfit_axis() >= 0) {
    return false;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != -1 && shape[axis] != view.shape[axis]) return false;
  }
  return true;
}

// Pinned and managed memory serve wherever "cpu" is asked for, and managed
// memory on any GPU too.
bool IsOnDevice(const TensorView& view, const Require& require) {
  return !require.device.has_value() || *require.device == view.device ||
         (*require.device == Device{} && view.device.host_readable()) ||
         (require.device->type == DeviceType::kCuda &&
          view.device.type == DeviceType::kCudaManaged);
}

bool WantsPacked(const TensorView& view, const Require& require) {
  return Info(require.dtype.value_or(view.dtype)).sub_byte() &&
         require.packed.value_or(view.packed && require.order != Order::kF);
}

CopyReason FindReason(const TensorView& view, const Require& require,
                      bool byte_swapped) {
  if (!IsOnDevice(view, require)) return CopyReason::kDevice;
  if (require.dtype.has_value() &&
      Info(*require.dtype).storage != Info(view.dtype).storage) {
    return CopyReason::kDType;
  }
  if (byte_swapped) return CopyReason::kByteOrder;
  if (require.packed.has_value() && WantsPacked(view, require) != view.packed) {
    return CopyReason::kPacking;
  }
  if (require.writable && !view.writable) return CopyReason::kReadOnly;
  if (!view.HasOrder(require.order)) return CopyReason::kOrder;
  const bool start_is_aligned =
      require.alignment == 0 ||
      (reinterpret_cast<uintptr_t>(view.data) & (require.alignment - 1)) == 0 ||
      view.size() == 0;
  if (!start_is_aligned ||
      (view.device.host_readable() && !ElementsAreAligned(view))) {
    return CopyReason::kAlignment;
  }
  return CopyReason::kNone;
}

std::string Explain(CopyReason reason, const TensorView& view,
                    const Require& require) {
  const std::string what = Summary(view);
  switch (reason) {
    case CopyReason::kDType:
      return absl::StrCat("got ", what, " where ",
                          Info(require.dtype.value_or(view.dtype)).name,
                          " is required");
    case CopyReason::kOrder:
      return absl::StrCat("got ", what, " with strides ",
                          FormatDims(view.byte_strides), " where ",
                          require.order == Order::kF   ? "F order"
                          : require.order == Order::kC ? "C order"
                                                       : "another layout",
                          " is required");
    case CopyReason::kAlignment:
      return absl::StrCat(
          "got ", what, " at 0x", absl::Hex(view.data), " with strides ",
          FormatDims(view.byte_strides), " where an alignment of ",
          std::max<size_t>(require.alignment, Info(view.dtype).alignment()),
          " bytes is required");
    case CopyReason::kByteOrder:
      return absl::StrCat(what, " is not in native byte order");
    case CopyReason::kPacking:
      return absl::StrCat("got ", view.packed ? "packed " : "padded ", what,
                          " where ", view.packed ? "padded" : "packed",
                          " data is required");
    case CopyReason::kReadOnly:
      return absl::StrCat(what, " is read-only");
    case CopyReason::kDevice:
      return absl::StrCat(
          "got ", what, " on ", DeviceName(view.device), " where ",
          DeviceName(require.device.value_or(Device{})), " is required");
    case CopyReason::kStrings:
      return "strings and resources have no zero-copy view";
    default:
      return "the source has no memory to share";
  }
}

absl::Status CheckRequire(const Tensor& tensor, const Require& require,
                          const SourceFacts& facts) {
  const TensorView& view = tensor.view();
  NDBRIDGE_RETURN_IF_ERROR(CheckAlignment(require.alignment));
  if (require.shape.has_value() && !HasShape(view, require)) {
    return ValueError("got ", Summary(view), " where shape ",
                      FormatDims(require.shape->span()), " is required");
  }
  if (require.writable && view.dtype == DType::kString) {
    return TypeError("a string tensor cannot be written to");
  }
  if (!require.dtype.has_value()) return absl::OkStatus();
  const DType target = *require.dtype;
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(target, view.shape));
  if (facts.guessed_dtype && Info(view.dtype).kind == DTypeKind::kSigned &&
      Info(target).kind == DTypeKind::kUnsigned) {
    return absl::OkStatus();  // The values decide, one by one.
  }
  return CheckCast(view.dtype, target, tensor.quantization() != nullptr);
}

absl::StatusOr<Tensor> CopyStrings(const TensorView& view,
                                   const AllocateOptions& options) {
  std::vector<std::string_view> cells(view.size());
  int64_t strides[kMaxRank];
  FillDenseStrides(view.shape, sizeof(std::string_view), options.order,
                   strides);
  const TensorView dense = {.data = cells.data(),
                            .dtype = view.dtype,
                            .shape = view.shape,
                            .byte_strides = {strides, view.rank()}};
  NDBRIDGE_RETURN_IF_ERROR(RunCopy(dense, view, {}, RunDirectly));
  return AllocateStrings(cells, view.shape, options);
}

absl::StatusOr<Tensor> MakeCopy(const Tensor& source, const Require& require,
                                const SourceFacts& facts, Waiter waiter) {
  const TensorView& view = source.view();
  Placement place = {
      .device = view.device.host_readable() ? Device{} : view.device,
      .dtype = require.dtype.value_or(view.dtype),
      .options = {require.order, require.alignment, WantsPacked(view, require)},
      .stream = require.stream};
  if (require.device.has_value()) place.device = *require.device;
  if (view.dtype == DType::kString && place.device == Device{} &&
      view.device.host_readable()) {
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(source, waiter));
    return CopyStrings(view, place.options);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor copy,
      PlaceCopy(source, place, {.swap_source = facts.byte_swapped}, waiter));
  if (facts.producer_stream != 0 && HasStreamEvent(copy) &&
      !NDBRIDGE_FAULT("producer_not_held_back")) {
    NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(view.device));
    NDBRIDGE_RETURN_IF_ERROR(gpu->MakeWait({facts.producer_stream},
                                           *TensorAccess::Get(copy)->ready));
  }
  return copy;
}

}  // namespace

bool Meets(const TensorView& view, const Require& require) {
  return require.copy != Copy::kAlways &&
         require.dtype.value_or(view.dtype) == view.dtype &&
         (require.alignment & (require.alignment - 1)) == 0 &&
         require.alignment <= kMaxAlignment && HasShape(view, require) &&
         FindReason(view, require, false) == CopyReason::kNone;
}

absl::Status RefuseCopy(CopyReason reason, absl::string_view why,
                        const Require& require) {
  return CopyRequiredError(
      reason,
      absl::StrCat(why, require.copy == Copy::kNever
                            ? ", and a copy is forbidden"
                            : ", and writes to a copy would not reach the "
                              "source"));
}

absl::Status CheckCopyAllowed(CopyReason reason, const TensorView& view,
                              const Require& require) {
  if (AllowsCopy(require)) return absl::OkStatus();
  return RefuseCopy(reason, Explain(reason, view, require), require);
}

absl::StatusOr<Tensor> ConformSource(const Tensor& tensor,
                                     const Require& require,
                                     const SourceFacts& facts, Waiter waiter) {
  if (!tensor) return NullTensorError();
  NDBRIDGE_RETURN_IF_ERROR(CheckRequire(tensor, require, facts));
  TensorView view = tensor.view();
  // An array does not say that it is pinned.
  const bool found_pinned = require.device == Device{DeviceType::kCudaHost} &&
                            view.device == Device{} && IsPinned(view);
  if (found_pinned) view.device = *require.device;
  CopyReason needed = FindReason(view, require, facts.byte_swapped);
  if (needed == CopyReason::kNone) needed = facts.must_copy;
  const CopyReason reason = require.copy == Copy::kAlways
                                ? CopyReason::kRequested
                            : facts.copied != CopyReason::kNone ? facts.copied
                                                                : needed;
  const DType dtype = require.dtype.value_or(view.dtype);
  if (reason != CopyReason::kNone) {
    NDBRIDGE_RETURN_IF_ERROR(CheckCopyAllowed(reason, view, require));
  }
  const bool copies = needed != CopyReason::kNone ||
                      (require.copy == Copy::kAlways && !facts.private_copy);
  if (!copies && HasStreamEvent(tensor) &&
      !NDBRIDGE_FAULT("required_stream_does_not_wait")) {
    NDBRIDGE_RETURN_IF_ERROR(ReadyOn(require.stream, tensor, waiter));
  }
  const bool hold =
      !copies && view.device.type == DeviceType::kCudaManaged &&
      (require.device.has_value() ? require.device->type == DeviceType::kCuda
                                  : require.stream.handle > 2);
  if (reason == CopyReason::kNone && dtype == view.dtype && !found_pinned &&
      !hold && tensor.copy_reason() == reason) {
    return tensor;
  }

  const TensorRep& source = *TensorAccess::Get(tensor);
  Tensor result;
  if (copies) {
    NDBRIDGE_ASSIGN_OR_RETURN(result, MakeCopy(tensor, require, facts, waiter));
  } else {
    TensorView relabelled = view;
    relabelled.dtype = dtype;
    NDBRIDGE_ASSIGN_OR_RETURN(result, Alias(tensor, relabelled));
    TensorAccess::Get(result)->handle_offset = source.handle_offset;
    TensorAccess::Get(result)->ready = source.ready;
  }
  TensorRep* rep = TensorAccess::Get(result);
  rep->copy_reason = reason;
  // Taking off a quantized label is the one way to ask for the bare integers.
  if (!Info(view.dtype).quantized() || Info(dtype).quantized()) {
    if (source.quantization != nullptr && dtype != view.dtype) {
      NDBRIDGE_RETURN_IF_ERROR(
          CheckQuantization(*source.quantization, dtype, view.shape));
    }
    rep->quantization = source.quantization;
  }
  if (reason != CopyReason::kNone) CountCopy(rep->view.nbytes());
  if (!hold || NDBRIDGE_FAULT("managed_memory_not_held")) return result;
  // Managed memory can be used on any GPU, so it is held for the caller's too.
  NDBRIDGE_ASSIGN_OR_RETURN(
      Gpu * gpu, GpuOf(require.device.value_or(Device{}), require.stream));
  return HoldFor(*gpu, result);
}

}  // namespace internal

absl::StatusOr<Tensor> Conform(const Tensor& tensor, const Require& require) {
  return internal::CatchNoMemory([&] {
    return internal::ConformSource(tensor, require, {}, internal::RunDirectly);
  });
}

}  // namespace ndbridge::inline v1
