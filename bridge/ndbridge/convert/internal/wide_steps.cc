#include "ndbridge/convert/internal/wide_steps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/numeric/int128.h"
#include "ndbridge/core/internal/wide_floats.h"

namespace ndbridge::inline v1::internal {
namespace {

using Double = BinaryFloat<DType::kFloat64>;
using Float80 = BinaryFloat<DType::kFloat80>;
using Binary128 = BinaryFloat<DType::kBinary128>;

template <bool kSigned>
struct Integer {
  static constexpr int kBytes = 8;

  static WideValue Load(const void* element) {
    uint64_t bits = 0;
    std::memcpy(&bits, element, kBytes);
    const bool negative = kSigned && bits >> 63 != 0;
    return WideValue::Of(negative, negative ? 0 - bits : bits, 0);
  }
};

template <class From, class To, DigitRounding kHow = DigitRounding::kToEven>
bool Cast(const char* source, char* destination, size_t count,
          const StepParameters& /*parameters*/) {
  for (size_t i = 0; i < count; ++i) {
    To::Store(From::Load(source + i * From::kBytes),
              destination + i * To::kBytes, kHow);
  }
  return true;
}

template <class To>
Step CastTo(DType from) {
  return from == DType::kInt64     ? Cast<Integer<true>, To>
         : from == DType::kUInt64  ? Cast<Integer<false>, To>
         : from == DType::kFloat64 ? Cast<Double, To>
         : from == DType::kFloat80 ? Cast<Float80, To>
                                   : Cast<Binary128, To>;
}

template <class From, bool kSigned>
bool Round(const char* source, char* destination, size_t count,
           const StepParameters& parameters) {
  const DigitRounding how = parameters.round == Rounding::kTrunc
                                ? DigitRounding::kToZero
                                : DigitRounding::kToEven;
  const absl::uint128 end = absl::uint128(1)
                            << (parameters.bits - (kSigned ? 1 : 0));
  bool fits = true;
  for (size_t i = 0; i < count; ++i) {
    const WideValue value = From::Load(source + i * From::kBytes);
    const absl::uint128 most = !value.negative ? end - 1 : kSigned ? end : 0;
    const absl::uint128 size =
        value.finite && value.exponent < 64
            ? DropDigits(value.digits, 127 - value.exponent, how)
            : kTopDigit;
    fits = fits && size <= most;
    uint64_t bits =
        value.is_nan() ? 0 : absl::Uint128Low64(std::min(size, most));
    if (value.negative) bits = 0 - bits;
    std::memcpy(destination + i * sizeof bits, &bits, sizeof bits);
  }
  return fits || parameters.saturate;
}

}  // namespace

Step CastToWide(DType from, DType to) {
  return to == DType::kFloat80 ? CastTo<Float80>(from)
                               : CastTo<Binary128>(from);
}

Step WideToDouble(DType from, bool to_odd) {
  constexpr DigitRounding kOdd = DigitRounding::kToOdd;
  if (from == DType::kFloat80)
    return to_odd ? Cast<Float80, Double, kOdd> : Cast<Float80, Double>;
  return to_odd ? Cast<Binary128, Double, kOdd> : Cast<Binary128, Double>;
}

Step RoundWide(DType from, bool is_signed) {
  if (from == DType::kFloat80)
    return is_signed ? Round<Float80, true> : Round<Float80, false>;
  return is_signed ? Round<Binary128, true> : Round<Binary128, false>;
}

bool CopyFloat80(const char* source, char* destination, size_t count,
                 const StepParameters& /*parameters*/) {
  for (size_t i = 0; i < 16 * count; i += 16) {
    uint64_t words[2];
    std::memcpy(words, source + i, sizeof words);
    words[1] &= 0xFFFF;
    std::memcpy(destination + i, words, sizeof words);
  }
  return true;
}

bool AppendWideZero(const char* source, char* destination, size_t count,
                    const StepParameters& /*parameters*/) {
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(destination + 32 * i, source + 16 * i, 16);
    std::memset(destination + 32 * i + 16, 0, 16);
  }
  return true;
}

}  // namespace ndbridge::inline v1::internal
