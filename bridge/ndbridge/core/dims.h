// Lengths or strides, given in any integer type.

#ifndef NDBRIDGE_CORE_DIMS_H_
#define NDBRIDGE_CORE_DIMS_H_

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>

#include "absl/types/span.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1 {

// The most axes that a tensor can have.
inline constexpr size_t kMaxRank = 64;

// A shape or a list of strides. Write `{rows, columns}`, or pass any container
// of integers. A Dims owns a copy of the numbers, and allocates memory only if
// there are more than six. It is thread-compatible.
//
// Construction does not fail. If a number does not fit in int64_t, the function
// that receives the Dims fails instead, and names the axis.
class Dims {
 public:
  // User-provided, so that `Dims{}` does not zero the unused storage.
  Dims() {}  // NOLINT(modernize-use-equals-default)

  template <std::integral... Ints>
    requires(sizeof...(Ints) > 0)
  Dims(Ints... values) {  // NOLINT(google-explicit-constructor)
    int64_t* out = Resize(sizeof...(Ints));
    int axis = 0;
    (Store(out, axis++, values), ...);
  }

  template <class Range>
    requires std::integral<
        std::iter_value_t<decltype(std::begin(std::declval<const Range&>()))>>
  Dims(const Range& values) {  // NOLINT(google-explicit-constructor)
    // One axis past the limit is enough to get the value refused.
    const size_t count = std::min<size_t>(std::size(values), kMaxRank + 1);
    int64_t* out = Resize(count);
    auto value = std::begin(values);
    for (size_t axis = 0; axis < count; ++axis, ++value) {
      Store(out, static_cast<int>(axis), *value);
    }
  }

  Dims(const Dims& other) { *this = other; }
  Dims& operator=(const Dims& other) {
    if (this == &other) return *this;
    int64_t* out = Resize(other.size_);
    NDBRIDGE_UNROLL(4)
    for (const int64_t value : other.span()) {
      *out++ = value;
      NDBRIDGE_KEEP_LOOP_SCALAR();  // Ranks are small, and often constant.
    }
    unfit_axis_ = other.unfit_axis_;
    return *this;
  }
  ~Dims() { delete[] heap_; }

  // Returns a copy with each number multiplied by `factor`. Use it to turn
  // strides in elements into strides in bytes.
  Dims Times(int64_t factor) const {
    Dims result = *this;
    int64_t* out = result.heap_ != nullptr ? result.heap_ : result.inline_;
    for (uint32_t axis = 0; axis < size_; ++axis) {
      if (internal::MulOverflows(out[axis], factor, &out[axis])) {
        result.MarkUnfit(static_cast<int>(axis));
      }
    }
    return result;
  }

  // The numbers. The span is valid until this object is destroyed or assigned
  // to.
  absl::Span<const int64_t> span() const {
    return {heap_ != nullptr ? heap_ : inline_, size_};
  }

  // For ndbridge's own use: the first axis whose number did not fit, or -1.
  int unfit_axis() const { return unfit_axis_; }

 private:
  static constexpr size_t kInlineRank = 6;

  int64_t* Resize(size_t count) {
    if (count > kInlineRank && heap_ == nullptr) {
      heap_ = new int64_t[kMaxRank + 1];
    }
    size_ = static_cast<uint32_t>(count);
    return heap_ != nullptr ? heap_ : inline_;
  }

  template <class Int>
  void Store(int64_t* out, int axis, Int value) {
    if (internal::AddOverflows(+value, 0, &out[axis])) MarkUnfit(axis);
  }

  void MarkUnfit(int axis) {
    if (unfit_axis_ < 0) unfit_axis_ = axis;
  }

  uint32_t size_ = 0;
  int32_t unfit_axis_ = -1;
  int64_t* heap_ = nullptr;
  int64_t inline_[kInlineRank];
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_DIMS_H_
