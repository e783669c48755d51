// What a caller needs of a tensor. Plain values, safe on any thread.

#ifndef NDBRIDGE_CONVERT_REQUIRE_H_
#define NDBRIDGE_CONVERT_REQUIRE_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ndbridge/core/device.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1 {

enum class Copy : uint8_t { kNever, kIfNeeded, kAlways };

// The default accepts any tensor whose elements are aligned and in native
// byte order. Name the fields that matter:
//
//   Require{.dtype = DType::kFloat32, .shape = Dims{-1, 3}, .order = Order::kC}
struct Require {
  // Reached by a cast that keeps its kind or moves down DTypeKind's list. A
  // quantized type and its storage type are relabelled without a copy.
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  // -1 stands for any length. A mismatch is an error, never a copy.
  std::optional<Dims> shape = {};
  Order order = Order::kAny;
  size_t alignment = 0;  // Of the first element: a power of two up to 2 MiB.
  // Writes must reach the source, so a copy is refused unless it is kAlways.
  bool writable = false;
  // For sub-byte types; others ignore it. Packed data is in C order.
  std::optional<bool> packed = {};
  Copy copy = Copy::kIfNeeded;
  // A result on a GPU is defined for whatever is put on this stream next, and
  // for everything else after its ReadyEvent. Transfers run on it.
  Stream stream = {};
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CONVERT_REQUIRE_H_
