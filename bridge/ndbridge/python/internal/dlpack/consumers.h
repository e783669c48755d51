// What each library that takes our tensors gets wrong, and cannot be told. Both
// `__dlpack__` and ToPythonLike follow this table. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_DLPACK_CONSUMERS_H_
#define NDBRIDGE_PYTHON_INTERNAL_DLPACK_CONSUMERS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// The strides that a consumer takes without a crash or a refusal.
enum class Strides : uint8_t {
  kAny,
  kForward,  // None is negative.
  kDense,    // Contiguous, with the axes in any order.
  kC,
};

struct Consumer {
  const char* module = "";  // Its top-level module.
  bool writes_to_read_only = true;
  Strides strides = Strides::kAny;
  size_t alignment = 1;
  bool needs_packed = false;
  // It cuts 64-bit values to 32 without a word, unless this attribute of its
  // module's `config` is true.
  const char* wide_setting = nullptr;
};

inline constexpr Consumer kNumpy = {.module = "numpy",
                                    .writes_to_read_only = false};
inline constexpr Consumer kTorch = {
    .module = "torch", .strides = Strides::kForward, .needs_packed = true};
inline constexpr Consumer kPaddle = {.module = "paddle",
                                     .strides = Strides::kForward};
inline constexpr Consumer kCupy = {.module = "cupy"};
inline constexpr Consumer kJax = {.module = "jax",
                                  .strides = Strides::kDense,
                                  .wide_setting = "jax_enable_x64"};
// It accepts less alignment, and aborts when it uses the memory.
inline constexpr Consumer kTensorFlow = {
    .module = "tensorflow", .strides = Strides::kC, .alignment = 64};
// Any other library with an exchange table, or with `__array_namespace__`.
inline constexpr Consumer kOtherTable = {.strides = Strides::kForward};
inline constexpr Consumer kOtherNamespace = {.strides = Strides::kDense};

// The library whose Python code has called `__dlpack__` for memory on `device`.
// A caller in C has no frame to be known by. On the CPU it is trusted to keep
// to DLPack, as NumPy does. On a GPU it may be CuPy.
const Consumer& CallingConsumer(Device device);

// Fails if `consumer` would narrow values of `dtype`.
absl::Status CheckWidth(const Consumer& consumer, DType dtype);

// Why `consumer` must get a copy of `view`, or kNone.
// Under Copy::kNever, read-only memory is no reason: the caller has asked for
// that very memory. Fails if no copy would help.
absl::StatusOr<CopyReason> ObstacleFor(const Consumer& consumer,
                                       const TensorView& view,
                                       Copy copy = Copy::kIfNeeded);

// `tensor`, or a copy of it if `consumer` needs one.
absl::StatusOr<Tensor> SuitTo(const Consumer& consumer, const Tensor& tensor,
                              Require require = {});

// The error for a library `who` that would narrow `dtype`.
absl::Status NarrowingError(const char* who, DType dtype,
                            const char* setting = nullptr);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_DLPACK_CONSUMERS_H_
