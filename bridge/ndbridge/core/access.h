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
#include "ndbridge/core/described.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/element_types.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1 {
namespace internal {

template <class T>
consteval DType BuiltInDType() {
  constexpr int32_t kNumber =
      std::is_same_v<T, std::string_view> ? NDB_STRING : kBuiltInDType<T>;
  static_assert(kNumber != NDB_ANY_DTYPE,
                "specialize ndbridge::kDTypeOf for this element type, or "
                "describe it with NDB_RECORD");
  return static_cast<DType>(kNumber == kDescribedDType ? kNumber : kNumber - 1);
}

// The Maker of described_types.h. Its numbers are those of the C table.
struct DTypeMaker {
  static int32_t Named(const char* name);
  static int32_t Record(const ndb_field* fields, size_t count, size_t size);
  template <class T>
  static int32_t Of();
};

template <class T>
inline constexpr bool kReadsBool =
    std::is_same_v<T, const bool> ||
    (std::is_const_v<T> && Described<std::remove_const_t<T>>::value);

struct AccessRequest {
  DType dtype;
  size_t itemsize;
  size_t alignment;
  bool write;
  int rank;  // -1 asks for any rank, in C order.
  bool reads_bool = false;
};

absl::Status CheckAccess(const TensorView& view, const AccessRequest& request);

}  // namespace internal

// The dtype of a C++ element type. Specialize it for a runtime's own types:
//
//   template <>
//   inline constexpr auto ndbridge::kDTypeOf<MyBf16> = DType::kBfloat16;
template <class T>
inline constexpr DType kDTypeOf = internal::BuiltInDType<T>();

// The dtype of any element type, including those that have no constant one: a
// struct with NDB_RECORD, a duration or a system_clock's time_point of
// <chrono>, and a std::array of char. May be called on any thread. If the dtype
// cannot be made, as RecordDType can fail, the result is one that every call
// refuses.
template <class T>
NDBRIDGE_HIDDEN DType DTypeOf() {
  using Plain = std::remove_const_t<T>;
  if constexpr (static_cast<int32_t>(kDTypeOf<Plain>) ==
                internal::kDescribedDType) {
    static const int32_t kNumber =
        internal::Described<Plain>::template Make<internal::DTypeMaker>();
    return static_cast<DType>(kNumber - 1);
  } else {
    return kDTypeOf<Plain>;
  }
}

template <class T>
int32_t internal::DTypeMaker::Of() {
  static_assert(
      static_cast<int32_t>(kDTypeOf<T>) == kDescribedDType ||
          [] { return Info(kDTypeOf<T>).itemsize() == sizeof(T); }(),
      "this field does not have the size of its dtype");
  return static_cast<int32_t>(DTypeOf<T>()) + 1;
}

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
  static absl::StatusOr<Accessor> Create(const TensorView& view,
                                         DType dtype = DTypeOf<T>()) {
    absl::Status status = internal::CheckAccess(
        view, {dtype, sizeof(T), alignof(T), !std::is_const_v<T>, kRank,
               internal::kReadsBool<T>});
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
absl::StatusOr<absl::Span<T>> Flat(const TensorView& view,
                                   DType dtype = DTypeOf<T>()) {
  absl::Status status = internal::CheckAccess(
      view, {dtype, sizeof(T), alignof(T), !std::is_const_v<T>, -1,
             internal::kReadsBool<T>});
  if (!status.ok()) return status;
  return absl::Span<T>(static_cast<T*>(view.data), view.size());
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_ACCESS_H_
