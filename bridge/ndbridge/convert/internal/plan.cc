#include "ndbridge/convert/internal/plan.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/promotion.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/booleans.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/internal/shared_memory.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {
namespace {

bool HasShape(const TensorView& view, const Require& require) {
  if (!require.shape.has_value()) return true;
  const absl::Span<const int64_t> shape = require.shape->span();
  return shape.size() == view.rank() && require.shape->unfit_axis() < 0 &&
         HasLengths(view.shape, shape.data());
}

bool HasRank(const TensorView& view, const Require& require) {
  return std::cmp_greater_equal(view.rank(), require.min_rank) &&
         std::cmp_less_equal(view.rank(), require.max_rank);
}

// Pinned and managed memory serve wherever "cpu" is asked for, and managed
// memory on any GPU too.
bool MeetsDevice(const TensorView& view, const Require& require) {
  return !require.device.has_value() || *require.device == view.device ||
         (*require.device == Device{} && view.device.host_readable()) ||
         (IsGpuMemory(*require.device) &&
          MemoryOf(view.device) == Memory::kManaged);
}

bool WantsPacked(const TensorView& view, const Require& require) {
  return Info(require.dtype.value_or(view.dtype)).sub_byte() &&
         require.packed.value_or(view.packed && require.order != Order::kF);
}

// `byte_swapped` and `misaligned` are faults that no requirement names.
CopyReason FindReason(const TensorView& view, const Require& require,
                      bool byte_swapped, bool misaligned) {
  if (!MeetsDevice(view, require)) return CopyReason::kDevice;
  if (require.dtype.has_value() && !StoredAlike(*require.dtype, view.dtype))
    return CopyReason::kDType;
  if (byte_swapped) return CopyReason::kByteOrder;
  if (require.packed.has_value() && WantsPacked(view, require) != view.packed) {
    return CopyReason::kPacking;
  }
  if (require.shared && !IsShared(view)) return CopyReason::kShared;
  if (require.writable && !view.writable) return CopyReason::kReadOnly;
  if (!HasRequiredOrder(view, require) ||
      (require.writable && OverlapsItself(view)))
    return CopyReason::kOrder;
  return misaligned || (require.alignment != 0 &&
                        !StartIsAligned(view, require.alignment))
             ? CopyReason::kAlignment
             : CopyReason::kNone;
}

bool IsMisaligned(const TensorView& view) {
  return view.device.host_readable() && !ElementsAreAligned(view);
}

// Whether whoever wrote `require` expects stored values in a tensor of `dtype`.
bool KnowsOfScale(DType dtype, const Require& require) {
  return require.accept_scale ||
         Info(require.dtype.value_or(dtype)).quantized();
}

std::string Explain(CopyReason reason, const TensorView& view,
                    const Require& require) {
  const std::string what = Summary(view);
  switch (reason) {
    case CopyReason::kDType:
      if (const DType wanted = require.dtype.value_or(view.dtype);
          Info(wanted).kind == DTypeKind::kRecord &&
          !StoredAlike(view.dtype, wanted)) {
        return absl::StrCat(FirstDifference(view.dtype, wanted), ": got ", what,
                            " where ", Info(wanted).name, " is required");
      }
      return absl::StrCat("got ", what, " where ",
                          require.dtypes.empty()
                              ? Info(require.dtype.value_or(view.dtype)).name
                              : DescribeDTypes(require.dtypes),
                          " is required");
    case CopyReason::kOrder:
      if (require.writable && OverlapsItself(view)) {
        return absl::StrCat("the elements of ", what, " with strides ",
                            FormatDims(view.byte_strides),
                            " overlap each other");
      }
      return absl::StrCat("got ", what, " with strides ",
                          FormatDims(view.byte_strides), " where ",
                          require.order == Order::kF   ? "F order"
                          : require.order == Order::kC ? "C order"
                                                       : "another layout",
                          require.any_pitch ? ", with any pitch," : "",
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
    case CopyReason::kShared:
      return absl::StrCat(what, " is not in shared memory");
    case CopyReason::kStrings:
      return "strings and resources have no zero-copy view";
    default:
      return "the source has no memory to share";
  }
}

absl::Status CheckRequire(const TensorView& view, bool scaled,
                          const Require& require) {
  NDBRIDGE_RETURN_IF_ERROR(CheckAlignment(require.alignment));
  if (require.shape.has_value() && !HasShape(view, require)) {
    return ValueError("got ", Summary(view), " where shape ",
                      FormatDims(require.shape->span()), " is required");
  }
  if (!HasRank(view, require)) {
    return ValueError("got ", Summary(view), " where a rank from ",
                      require.min_rank, " to ", require.max_rank,
                      " is required");
  }
  const bool strings = require.dtype.value_or(view.dtype) == DType::kString;
  if (require.writable && strings) {
    return TypeError("a string tensor cannot be written to");
  }
  if (require.shared && strings) {
    return TypeError("strings cannot be in shared memory");
  }
  if (require.shared && require.device.value_or(Device{}) != Device{}) {
    return ValueError("shared memory is on the CPU, not on ",
                      DeviceName(require.device.value_or(Device{})));
  }
  if (!require.dtype.has_value()) return absl::OkStatus();
  const DType target = *require.dtype;
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(target, view.shape));
  if (scaled && (!KnowsOfScale(view.dtype, require) ||
                 (Info(target).storage != Info(view.dtype).storage &&
                  std::max(Info(view.dtype).kind, Info(target).kind) >
                      DTypeKind::kSigned))) {
    return ScaleLostError(view.dtype,
                          absl::StrCat("reading it as ", Info(target).name));
  }
  return CheckCast(view.dtype, target);
}

// For a `require` that has a dtype if it has a set of them.
absl::StatusOr<Plan> PlanForOneDType(const TensorView& view,
                                     const Quantization* scale,
                                     const Require& require,
                                     const SourceFacts& facts) {
  NDBRIDGE_RETURN_IF_ERROR(CheckRequire(view, scale != nullptr, require));
  CopyReason needed =
      FindReason(view, require, facts.byte_swapped, IsMisaligned(view));
  if (needed == CopyReason::kNone) needed = facts.must_copy;
  const bool always = require.copy == Copy::kAlways;
  Plan plan = {
      .copies = needed != CopyReason::kNone || (always && !facts.private_copy),
      .reason = always                              ? CopyReason::kRequested
                : facts.copied != CopyReason::kNone ? facts.copied
                                                    : needed,
      .dtype = require.dtype.value_or(view.dtype),
      .device = view.device,
      .packed = view.packed};
  if (plan.reason != CopyReason::kNone) {
    NDBRIDGE_RETURN_IF_ERROR(CheckCopyAllowed(plan.reason, view, require));
  }
  if (plan.copies) {
    plan.device = require.device.value_or(
        view.device.host_readable() || require.shared ? Device{} : view.device);
    plan.packed = WantsPacked(view, require);
  } else if (MemoryOf(view.device) == Memory::kManaged) {
    // The handles up to 2 are default streams, which name no GPU.
    plan.holds_for_gpu = require.device.has_value()
                             ? IsGpuMemory(*require.device)
                             : require.stream.handle > 2;
  }
  plan.read_only_copy =
      facts.protects_copy && !always && plan.reason != CopyReason::kNone &&
      FindReason(view, require, false, false) == CopyReason::kNone;
  if (scale != nullptr && plan.dtype != view.dtype) {
    NDBRIDGE_RETURN_IF_ERROR(CheckQuantization(*scale, plan.dtype, view.shape));
  }
  return plan;
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const TensorView& view, const Quantization* scale,
                              const Require& require,
                              const SourceFacts& facts) {
  const bool any_unit =
      LeavesUnitOpen(view.dtype, require.dtype.value_or(DType::kBool));
  if (require.dtypes.empty() && !any_unit)
    return PlanForOneDType(view, scale, require, facts);
  if (!DTypeSetAccess::IsValid(require.dtypes)) {
    return ValueError(
        "a set of dtypes cannot hold that of a record, a time or a fixed "
        "string");
  }
  Require chosen = require;
  if (require.dtypes.empty()) {
    chosen.dtype = view.dtype;
  } else if (require.dtype.has_value()) {
    NDBRIDGE_RETURN_IF_ERROR(CheckShape(*require.dtype, {}));
    if (!require.dtypes.contains(*require.dtype)) {
      return ValueError("both ", Info(*require.dtype).name, " and ",
                        DescribeDTypes(require.dtypes), " are required");
    }
    chosen.dtypes = {};
  } else {
    chosen.dtype =
        ChooseDType(require.dtypes, {{view.dtype, facts.guessed_dtype}});
    if (!chosen.dtype.has_value()) {
      return TypeError("cannot cast ", Summary(view), " to ",
                       DescribeDTypes(require.dtypes));
    }
  }
  return PlanForOneDType(view, scale, chosen, facts);
}

bool HasRequiredOrder(const TensorView& view, const Require& require) {
  return require.any_pitch ? HasPitchedOrder(view, require.order)
                           : view.HasOrder(require.order);
}

NDBRIDGE_FLATTEN bool Meets(const TensorView& view, const Require& require) {
  return require.copy != Copy::kAlways && HasRank(view, require) &&
         (require.dtypes.empty() ||
          (require.dtypes.contains(view.dtype) &&
           DTypeSetAccess::IsValid(require.dtypes))) &&
         require.dtype.value_or(view.dtype) == view.dtype &&
         IsValidAlignment(require.alignment) && HasShape(view, require) &&
         (!view.scaled || !NamesDType(require) ||
          KnowsOfScale(view.dtype, require)) &&
         FindReason(view, require, false, IsMisaligned(view)) ==
             CopyReason::kNone &&
         (!MayBeReadAsBool(view, require) ||
          EnsureValidBooleans(view, require.writable));
}

absl::Status CheckBorrowable(const TensorView& view, const Require& require) {
  if (require.accept_scale ||
      (NamesDType(require) && KnowsOfScale(view.dtype, require)))
    return absl::OkStatus();
  return CheckUnscaled(view, "a borrowed view");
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

}  // namespace ndbridge::inline v1::internal
