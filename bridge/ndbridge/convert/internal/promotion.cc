#include "ndbridge/convert/internal/promotion.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/internal/layout.h"

namespace ndbridge::inline v1::internal {
namespace {

// Which real numbers a type has.
struct Precision {
  int digits;  // In binary.
  double smallest;
  double largest;
};

template <class T>
Precision PrecisionOfFloat() {
  using Limits = std::numeric_limits<T>;
  return {Limits::digits, Limits::denorm_min(), Limits::max()};
}

Precision PrecisionOf(DType dtype) {
  dtype = PartOf(dtype);
  if (dtype == DType::kBool) return {1, 1, 1};
  if (dtype == DType::kFloat32) return PrecisionOfFloat<float>();
  if (dtype == DType::kFloat64) return PrecisionOfFloat<double>();
  // Their ranges hold those of all other types.
  if (IsWideFloat(dtype))
    return {dtype == DType::kFloat80 ? 64 : 113, 0, INFINITY};
  if (const FloatFormat format = FormatOf(dtype); IsNarrowFloat(dtype)) {
    return {format.mantissa_bits + 1, DecodeFloat(format, 1),
            DecodeFloat(format, format.largest)};
  }
  const bool is_signed = Info(dtype).kind == DTypeKind::kSigned;
  return {Info(dtype).bits - (is_signed ? 1 : 0), 1,
          static_cast<double>(RangeOf(dtype).max)};
}

// For a cast that is allowed.
bool HoldsExactly(DType to, DType from) {
  if (Info(to).storage == Info(from).storage) return true;
  if (!Info(to).numeric()) return true;  // A fixed string becomes a string.
  if (Info(to).kind < DTypeKind::kFloat) return !CanOverflow(from, to);
  const Precision has = PrecisionOf(to);
  const Precision needs = PrecisionOf(from);
  return has.digits >= needs.digits && has.smallest <= needs.smallest &&
         has.largest >= needs.largest;
}

bool AreAll(DType dtype, absl::Span<const Values> sources) {
  return std::ranges::all_of(
      sources, [dtype](const Values& source) { return source.dtype == dtype; });
}

bool AreIntegers(absl::Span<const Values> sources) {
  return std::ranges::all_of(sources, [](const Values& source) {
    return Info(source.dtype).kind < DTypeKind::kFloat;
  });
}

bool CanTakeAll(DType dtype, absl::Span<const Values> sources) {
  return std::ranges::all_of(sources, [dtype](const Values& source) {
    return CanCast(source.dtype, dtype);
  });
}

// Whether `dtype` has no room for a sign that one of `sources` was given.
bool LosesSign(DType dtype, absl::Span<const Values> sources) {
  return Info(dtype).kind == DTypeKind::kUnsigned &&
         std::ranges::any_of(sources, [](const Values& source) {
           return !source.guessed &&
                  Info(source.dtype).kind == DTypeKind::kSigned;
         });
}

// The members of `set` to which all of `sources` can be cast. One that loses a
// sign is among them only if they all do.
DTypeSet CandidatesIn(DTypeSet set, absl::Span<const Values> sources) {
  DTypeSet preferred;
  DTypeSet others;
  for (const DTypeInfo& row : AllDTypes()) {
    if (set.contains(row.dtype) && CanTakeAll(row.dtype, sources))
      (LosesSign(row.dtype, sources) ? others : preferred).insert(row.dtype);
  }
  return preferred.empty() ? others : preferred;
}

bool HoldsAll(DType dtype, absl::Span<const Values> sources) {
  return std::ranges::all_of(sources, [dtype](const Values& source) {
    return HoldsExactly(dtype, source.dtype);
  });
}

// Bool, integer, float or complex, in that order.
DTypeKind CategoryOf(DType dtype) {
  const DTypeKind kind = Info(dtype).kind;
  return kind == DTypeKind::kUnsigned ? DTypeKind::kSigned : kind;
}

// A lighter operand changes the dtype only if its category is higher.
enum class Weight : uint8_t { kWeak, kRankZero, kFull };

Weight WeightOf(HeldIn held, PromotesAs framework) {
  switch (held) {
    case HeldIn::kArray:
      return Weight::kFull;
    case HeldIn::kRankZeroArray:
      return framework == PromotesAs::kTorch ? Weight::kRankZero
                                             : Weight::kFull;
    case HeldIn::kNumpyScalar:
      return framework == PromotesAs::kTorch ? Weight::kWeak : Weight::kFull;
    case HeldIn::kList:
      return framework == PromotesAs::kTensorFlow ? Weight::kWeak
                                                  : Weight::kFull;
    default:
      return Weight::kWeak;
  }
}

// `dtype`, or what JAX uses in its place while it has no 64-bit types.
DType Available(DType dtype, const Promotion& promotion) {
  if (promotion.framework != PromotesAs::kJax ||
      promotion.default_float == DType::kFloat64) {
    return dtype;
  }
  return dtype == DType::kInt64        ? DType::kInt32
         : dtype == DType::kUInt64     ? DType::kUInt32
         : dtype == DType::kFloat64    ? DType::kFloat32
         : dtype == DType::kComplex128 ? DType::kComplex64
                                       : dtype;
}

DType ComplexFor(DType real) {
  return real == DType::kFloat64     ? DType::kComplex128
         : real == DType::kFloat80   ? DType::kComplex160
         : real == DType::kBinary128 ? DType::kComplexBinary128
                                     : DType::kComplex64;
}

// The dtype that the framework gives to an operand.
DType SeenAs(const Values& operand, const Promotion& promotion) {
  if (promotion.framework == PromotesAs::kTorch &&
      operand.held >= HeldIn::kNumpyScalar) {
    const DTypeKind kind = CategoryOf(operand.dtype);
    if (kind == DTypeKind::kSigned) return DType::kInt64;
    if (kind == DTypeKind::kFloat) return promotion.default_float;
    if (kind == DTypeKind::kComplex) return ComplexFor(promotion.default_float);
  }
  return Available(operand.dtype, promotion);
}

// For the operands of one weight, if there are any.
std::optional<DType> PromoteEquals(absl::Span<const Values> operands,
                                   Weight weight, const Promotion& promotion) {
  using enum DType;
  DTypeSet types = {kInt8,    kInt16,  kInt32,     kInt64,     kUInt8,
                    kUInt16,  kUInt32, kUInt64,    kFloat16,   kFloat32,
                    kFloat64, kBool,   kComplex64, kComplex128};
  absl::InlinedVector<Values, 4> equals;
  for (const Values& operand : operands) {
    if (WeightOf(operand.held, promotion.framework) != weight) continue;
    equals.push_back({SeenAs(operand, promotion)});
    types.insert(equals.back().dtype);
    types.insert(ComplexFor(equals.back().dtype));
  }
  if (equals.empty()) return std::nullopt;
  const bool integers = AreIntegers(equals);
  // Only NumPy widens a float so that it holds the integers beside it.
  if (!integers && (promotion.framework == PromotesAs::kTorch ||
                    promotion.framework == PromotesAs::kJax)) {
    for (Values& one : equals) {
      if (Info(one.dtype).kind < DTypeKind::kFloat) one.dtype = kBool;
    }
  }
  const DType common = ChooseDType(types, equals).value_or(equals[0].dtype);
  // No integer holds both uint64 and a signed type.
  return Available(integers && !HoldsAll(common, equals) ? kFloat64 : common,
                   promotion);
}

// The dtype of the framework's own sum of `operands`, which is not empty.
DType Promote(absl::Span<const Values> operands, const Promotion& promotion) {
  DType result = DType::kBool;
  for (const Weight weight :
       {Weight::kWeak, Weight::kRankZero, Weight::kFull}) {
    const std::optional<DType> heavier =
        PromoteEquals(operands, weight, promotion);
    if (!heavier.has_value()) continue;
    if (CategoryOf(*heavier) >= CategoryOf(result)) {
      result = *heavier;
    } else if (CategoryOf(*heavier) == DTypeKind::kFloat) {
      result = ComplexFor(*heavier);
    }
  }
  return result;
}

// What stands for `integer` in a function that has only floats, such as sqrt.
DType InFloatFunction(DType integer, const Promotion& promotion) {
  if (promotion.framework != PromotesAs::kTorch &&
      promotion.framework != PromotesAs::kJax)
    return integer;
  const bool wide = promotion.framework == PromotesAs::kTorch
                        ? promotion.default_float == DType::kFloat64
                        : Info(integer).bits == 64;
  return wide ? DType::kFloat64 : DType::kFloat32;
}

}  // namespace

bool IsWeak(HeldIn held, const Promotion& promotion) {
  return WeightOf(held, promotion.framework) != Weight::kFull;
}

std::optional<DType> ChooseDType(DTypeSet set,
                                 absl::Span<const Values> sources) {
  if (!sources.empty() && set.contains(sources[0].dtype) &&
      AreAll(sources[0].dtype, sources)) {
    return sources[0].dtype;
  }
  const bool integers = AreIntegers(sources);
  const DTypeSet candidates = CandidatesIn(set, sources);
  std::optional<DType> best;
  std::tuple<bool, DTypeKind, bool, int> least_cost;
  for (const DTypeInfo& row : AllDTypes()) {
    if (!candidates.contains(row.dtype)) continue;
    // As in NumPy, integers become float64 before they become long double.
    const bool needless = integers && IsWideFloat(PartOf(row.dtype));
    const bool exact = !sources.empty() && HoldsAll(row.dtype, sources) &&
                       !needless &&
                       !(integers && IsNarrowFloat(PartOf(row.dtype)));
    const std::tuple cost(!exact, row.kind, needless,
                          exact ? row.bits : -row.bits);
    if (!best.has_value() || cost < least_cost) {
      best = row.dtype;
      least_cost = cost;
    }
  }
  return best;
}

std::optional<DType> PromoteInto(DTypeSet set, const Promotion& promotion,
                                 absl::Span<const Values> operands) {
  if (operands.empty()) return ChooseDType(set, {});
  if (const DType first = operands[0].dtype;
      set.contains(first) && AreAll(first, operands) &&
      std::ranges::none_of(operands, &Values::guessed)) {
    return first;
  }
  if (!std::ranges::all_of(operands, IsInTable, &Values::dtype))
    return ChooseDType(set, operands);
  const DType promoted = Promote(operands, promotion);
  if (set.contains(promoted) && CanTakeAll(promoted, operands) &&
      !LosesSign(promoted, operands)) {
    return promoted;
  }
  const DTypeSet possible = CandidatesIn(set, operands);
  const std::optional<DType> chosen =
      ChooseDType(possible, {{promoted, /*guessed=*/true}});
  if (!chosen.has_value()) return ChooseDType(possible, {});
  if (Info(promoted).kind < DTypeKind::kFloat &&
      Info(*chosen).kind >= DTypeKind::kFloat) {
    return ChooseDType(possible, {{InFloatFunction(promoted, promotion)}});
  }
  return chosen;
}

std::string DescribeDTypes(DTypeSet set) {
  std::vector<const char*> names;
  for (const DTypeInfo& row : AllDTypes()) {
    if (set.contains(row.dtype)) names.push_back(row.name);
  }
  return absl::StrCat(names.size() > 1 ? "one of " : "",
                      absl::StrJoin(names, ", "));
}

}  // namespace ndbridge::inline v1::internal
