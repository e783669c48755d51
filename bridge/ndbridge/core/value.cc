#include "ndbridge/core/value.h"

#include <cstddef>

#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {

absl::Status WrongAlternativeError(size_t held, size_t wanted) {
  constexpr const char* kNames[std::variant_size_v<ValueVariant>] = {
      "None",     "a bool",  "an int", "a float", "a str",
      "a tensor", "a tuple", "a list", "a dict"};
  return TypeError("expected ", kNames[wanted], ", got ", kNames[held]);
}

}  // namespace ndbridge::inline v1::internal
