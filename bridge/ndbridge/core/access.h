// Typed access to a tensor's elements. The dtype and layout are checked once,
// so that an inner loop pays for no checks.

#ifndef NDBRIDGE_CORE_ACCESS_H_
#define NDBRIDGE_CORE_ACCESS_H_

#include <array>
#include <cassert>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/element_types.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1 {
namespace internal {

template <class T>
consteval DType BuiltInDType() {
  constexpr int32_t kNumber =
      std::is_same_v<T, std::string_view> ? NDB_STRING : kBuiltInDType<T>;
  static_assert(kNumber != NDB_ANY_DTYPE,
                "specialize ndbridge::kDTypeOf for this element type");
  return static_cast<DType>(kNumber - 1);
}

struct AccessRequest {
  DType dtype;
  size_t itemsize;
  size_t alignment;
  bool write;
  int rank;                 // -1 asks for any rank, in C order.
  bool reads_bool = false;  // Whether the type is `const bool`.
};

absl::Status CheckAccess(const TensorView& view, const AccessRequest& request);

}  // namespace internal

// The dtype of a C++ element type. Specialize it for a runtime's own types:
//
//   template <>
//   inline constexpr auto ndbridge::kDTypeOf<MyBf16> = DType::kBfloat16;
template <class T>
inline constexpr DType kDTypeOf = internal::BuiltInDType<T>();

// Reads and writes the elements of a view whose type and rank are known, by
// following its strides. An Accessor borrows the memory, which must outlive it,
// but keeps its own copy of the shape and strides. You may copy it to any
// thread.
template <class T, size_t kRank>
class Accessor {
 public:
  // Fails with InvalidArgument unless `view` has the given dtype and rank, and
  // its elements are aligned, not packed, and readable by the CPU. The view
  // must also be writable, unless `T` is const, and must have no scale: to read
  // the stored values of such a tensor, use the view of Stored(tensor).
  // For `const bool`, it reads every byte to check that it is 0 or 1.
  //
  // An integer `T` also accepts the quantized types that are stored as `T`.
  // Pass `dtype` to access the bits of another type of the same size, for
  // example bfloat16 as uint16_t.
  static absl::StatusOr<Accessor> Create(
      const TensorView& view, DType dtype = kDTypeOf<std::remove_const_t<T>>) {
    absl::Status status = internal::CheckAccess(
        view, {dtype, sizeof(T), alignof(T), !std::is_const_v<T>, kRank,
               std::is_same_v<T, const bool>});
    if (!status.ok()) return status;
    return Accessor(view);
  }

  // The length of `axis`, which must be less than `kRank`.
  int64_t length(size_t axis) const { return shape_[axis]; }

  // The element at `indices`, which must be in range. Only builds without
  // NDEBUG check them.
  template <std::integral... Indices>
    requires(sizeof...(Indices) == kRank)
  T& operator()(Indices... indices) const {
    const std::array<int64_t, kRank> index = {static_cast<int64_t>(indices)...};
    int64_t offset = 0;
    for (size_t axis = 0; axis != kRank; ++axis) {
      assert(index[axis] >= 0 && index[axis] < shape_[axis]);
      offset += index[axis] * byte_strides_[axis];
    }
    return *reinterpret_cast<T*>(data_ + offset);
  }

 private:
  explicit Accessor(const TensorView& view)
      : data_(static_cast<char*>(view.data)) {
    for (size_t axis = 0; axis != kRank; ++axis) {
      shape_[axis] = view.shape[axis];
      byte_strides_[axis] = view.byte_strides[axis];
    }
  }

  char* data_;
  std::array<int64_t, kRank> shape_;
  std::array<int64_t, kRank> byte_strides_;
};

// Returns all the elements of a view of any rank as one span, which borrows the
// memory. May be called on any thread. Fails as Accessor::Create does, and also
// if the view is not in C order.
template <class T>
absl::StatusOr<absl::Span<T>> Flat(
    const TensorView& view, DType dtype = kDTypeOf<std::remove_const_t<T>>) {
  absl::Status status = internal::CheckAccess(
      view, {dtype, sizeof(T), alignof(T), !std::is_const_v<T>, -1,
             std::is_same_v<T, const bool>});
  if (!status.ok()) return status;
  return absl::Span<T>(static_cast<T*>(view.data), view.size());
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_ACCESS_H_
