#include "ndbridge/convert/internal/cast_rules.h"

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"

namespace ndbridge::inline v1::internal {
namespace {

// Null if the cast is allowed.
const char* WhyNotCast(DType from, DType to, Rounding round) {
  const DTypeInfo& source = Info(from);
  const DTypeInfo& target = Info(to);
  if (source.storage == target.storage) return nullptr;
  if (source.kind == DTypeKind::kFloat && to != DType::kFloat8E8M0Fnu &&
      (round == Rounding::kUp ||
       (round == Rounding::kTrunc && target.kind >= DTypeKind::kFloat))) {
    return "that rounding is not made for this dtype";
  }
  if (source.kind == DTypeKind::kOpaque || target.kind == DTypeKind::kOpaque)
    return "strings and resources are not numbers";
  if (source.quantized() && target.kind > DTypeKind::kSigned)
    return "dequantize it, or relabel it as its storage integers first";
  if (source.kind <= target.kind || (IsInteger(from) && IsInteger(to)))
    return nullptr;
  if (source.kind == DTypeKind::kComplex)
    return "that would drop the imaginary parts";
  if (to == DType::kBool) return "compare the values with 0 to get booleans";
  if (target.quantized()) return "quantize it with a scale";
  return round != Rounding::kNone
             ? nullptr
             : "floats become integers only in a copy that is told how to "
               "round them, since NumPy's same_kind rule forbids it";
}

}  // namespace

absl::Status CheckCast(DType from, DType to, Rounding round) {
  const char* advice = WhyNotCast(from, to, round);
  if (advice == nullptr) return absl::OkStatus();
  return TypeError("cannot cast ", Info(from).name, " to ", Info(to).name, ": ",
                   advice);
}

bool CanCast(DType from, DType to) {
  return WhyNotCast(from, to, Rounding::kNone) == nullptr;
}

bool CanOverflow(DType from, DType to) {
  if (from == DType::kBool) from = DType::kUInt1;
  if (!IsInteger(to)) return false;
  return !IsInteger(from) || RangeOf(from).min < RangeOf(to).min ||
         RangeOf(from).max > RangeOf(to).max;
}

}  // namespace ndbridge::inline v1::internal
