// Tensors and plain values, nested as Python nests them.

#ifndef NDBRIDGE_CORE_VALUE_H_
#define NDBRIDGE_CORE_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// What one conversion takes: levels of containers, and values in all.
inline constexpr int kMaxNesting = 64;
inline constexpr size_t kMaxValues = size_t{1} << 20;

class Value;

struct Tuple : std::vector<Value> {
  using vector::vector;
};
struct List : std::vector<Value> {
  using vector::vector;
};
// In Python's order.
struct Dict : std::vector<std::pair<std::string, Value>> {
  using vector::vector;
};

namespace internal {

using ValueVariant = std::variant<std::monostate, bool, int64_t, double,
                                  std::string, Tensor, Tuple, List, Dict>;

absl::Status WrongAlternativeError(size_t held, size_t wanted);

}  // namespace internal

// A std::variant of: std::monostate for None, bool, int64_t, double,
// std::string for UTF-8 text, Tensor, Tuple, List and Dict. It owns its
// contents, and holds no Python object, so any thread may use it. A size_t
// may not fit, so cast it, or use std::ssize.
class Value : public internal::ValueVariant {
 public:
  using internal::ValueVariant::variant;
  Value() = default;
  // None, and not a std::string made from null.
  Value(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)
  // NOLINTNEXTLINE(google-explicit-constructor): it copies the text.
  Value(std::string_view text) : Value(std::string(text)) {}

  // A copy of the `T` inside, or InvalidArgument naming what is there instead.
  template <class T>
  absl::StatusOr<T> As() const {
    if (const T* held = std::get_if<T>(this)) return *held;
    return internal::WrongAlternativeError(
        index(), Value(std::in_place_type<T>).index());
  }
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_VALUE_H_
