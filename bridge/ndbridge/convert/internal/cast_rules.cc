#include "ndbridge/convert/internal/cast_rules.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/fixed_text.h"
#include "ndbridge/convert/internal/times.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"

namespace ndbridge::inline v1::internal {
namespace {

// For dtypes that differ, are not both records, and are not both in the table.
const char* WhyNotCastDescribed(DType from, DType to) {
  if (Info(from).kind == DTypeKind::kRecord)
    return "a record is not one value; select a field";
  if (Info(to).kind == DTypeKind::kRecord)
    return "only a structured array has named fields";
  if (IsTime(from) || IsTime(to)) return WhyNotCastTimes(from, to);
  if (!IsTextDType(from) || !IsTextDType(to))
    return "characters and raw bytes can only be viewed as another type";
  return to == DType::kString &&
                 DescriptionOf(from).character == Character::kChar32
             ? "encode the characters first"
             : nullptr;
}

bool AreRecords(DType from, DType to) {
  return Info(from).kind == DTypeKind::kRecord &&
         Info(to).kind == DTypeKind::kRecord;
}

// Null if the cast is allowed. The dtypes are not both records.
const char* WhyNotCast(DType from, DType to, Rounding round) {
  const DTypeInfo& source = Info(from);
  const DTypeInfo& target = Info(to);
  if (source.storage == target.storage) return nullptr;
  if (!IsInTable(from) || !IsInTable(to)) return WhyNotCastDescribed(from, to);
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

absl::Status CheckFieldCasts(DType from, DType to, Rounding round) {
  if (StoredAlike(from, to)) return absl::OkStatus();
  if (DescriptionOf(to).overlaps) {
    return TypeError("cannot convert records to ", Info(to).name,
                     ", whose fields overlap");
  }
  for (const RecordField& wanted : FieldsOf(to)) {
    const RecordField* given = FindField(from, wanted.name);
    const absl::Status status =
        given == nullptr ? TypeError("it is missing from ", Info(from).name)
        : given->shape != wanted.shape
            ? TypeError("got the shape ", FormatDims(given->shape), " where ",
                        FormatDims(wanted.shape), " is required")
            : CheckCast(given->dtype, wanted.dtype, round);
    if (!status.ok()) {
      return WithContext(
          status, absl::StrCat("field '", std::string(wanted.name), "'"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCast(DType from, DType to, Rounding round) {
  if (AreRecords(from, to)) return CheckFieldCasts(from, to, round);
  const char* advice = WhyNotCast(from, to, round);
  if (advice == nullptr) return absl::OkStatus();
  return TypeError("cannot cast ", Info(from).name, " to ", Info(to).name, ": ",
                   advice);
}

bool CanCast(DType from, DType to) {
  return AreRecords(from, to)
             ? CheckCast(from, to).ok()
             : WhyNotCast(from, to, Rounding::kNone) == nullptr;
}

bool CanOverflow(DType from, DType to) {
  if (!IsInTable(to) && !StoredAlike(from, to)) {
    return !AreRecords(from, to) ||
           std::ranges::any_of(FieldsOf(to), [from](const RecordField& field) {
             return CanOverflow(FindField(from, field.name)->dtype,
                                field.dtype);
           });
  }
  if (from == DType::kBool) from = DType::kUInt1;
  if (!IsInteger(to)) return false;
  return !IsInteger(from) || RangeOf(from).min < RangeOf(to).min ||
         RangeOf(from).max > RangeOf(to).max;
}

std::string FirstDifference(DType given, DType wanted,
                            const std::string& path) {
  for (const RecordField& field : FieldsOf(wanted)) {
    const RecordField& own = *FindField(given, field.name);
    const std::string name = path + std::string(field.name);
    if (own.offset != field.offset) {
      return absl::StrCat("field '", name, "' is at offset ", own.offset,
                          ", not ", field.offset);
    }
    if (StoredAlike(own.dtype, field.dtype)) continue;
    if (AreRecords(own.dtype, field.dtype))
      return FirstDifference(own.dtype, field.dtype, name + ".");
    return absl::StrCat("field '", name, "' is ", Info(own.dtype).name,
                        ", not ", Info(field.dtype).name);
  }
  for (const RecordField& own : FieldsOf(given)) {
    if (FindField(wanted, own.name) == nullptr)
      return absl::StrCat("field '", path, std::string(own.name), "' is extra");
  }
  return absl::StrCat(
      path.empty() ? "a record"
                   : "field '" + path.substr(0, path.size() - 1) + "'",
      " has ", Info(given).itemsize(), " bytes, not ", Info(wanted).itemsize());
}

}  // namespace ndbridge::inline v1::internal
