// Choosing one dtype of a set for some values. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_PROMOTION_H_
#define NDBRIDGE_CONVERT_INTERNAL_PROMOTION_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/types/span.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/dtype_set.h"

namespace ndbridge::inline v1::internal {

// What kind of object held some values. Each framework weighs these kinds in
// its own way when it promotes.
enum class HeldIn : uint8_t {
  kArray,
  kRankZeroArray,
  kWeakArray,  // A JAX array that was made from a Python number.
  kNumpyScalar,
  kList,  // Python's numbers, in any sequence.
  kNumber,
};

struct Values {
  DType dtype;
  // The dtype is NumPy's guess, so its sign says nothing of the values.
  bool guessed = false;
  HeldIn held = HeldIn::kArray;
};

enum class PromotesAs : uint8_t { kNumpy, kTorch, kJax, kTensorFlow };

// How one framework finds the dtype in which an operation runs.
struct Promotion {
  PromotesAs framework = PromotesAs::kNumpy;
  // What a Python float becomes. In JAX, float32 also means that there are no
  // 64-bit types.
  DType default_float = DType::kFloat64;
};

// Whether the framework lets such an operand take the dtype of an array beside
// it, as it lets a Python number.
bool IsWeak(HeldIn held, const Promotion& promotion);

// The narrowest member of `set` that holds all of `sources` exactly. Failing
// that, it is the widest of the nearest kind to which they can be cast, if
// there is one. Integers alone get a float that is narrower than float32 only
// if the set has no wider one, because sums and products would overflow it.
// Signed integers get an unsigned type only if nothing else can take them.
std::optional<DType> ChooseDType(DTypeSet set,
                                 absl::Span<const Values> sources);

// The member of `set` in which an operation on `operands` runs: the dtype to
// which the framework promotes them, or else the one that ChooseDType gives for
// that. Operands that are all arrays of one member always get that member,
// whatever the framework. There is none if no member can take every operand.
std::optional<DType> PromoteInto(DTypeSet set, const Promotion& promotion,
                                 absl::Span<const Values> operands);

// "float32", or "one of float16, float32".
std::string DescribeDTypes(DTypeSet set);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_PROMOTION_H_
