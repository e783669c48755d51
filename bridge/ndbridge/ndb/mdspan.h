// Lets you import and export a std::mdspan as `ndb::As<std::mdspan<...>>`,
// which shares the memory of the Python array. The layout must be layout_right,
// layout_left or layout_stride. This header needs C++23.

#ifndef NDBRIDGE_NDB_MDSPAN_H_
#define NDBRIDGE_NDB_MDSPAN_H_

#include <Python.h>  // Python must come before the standard headers.

#include <array>
#include <cstddef>
#include <cstdint>
#include <mdspan>

#include "ndbridge/ndb/as.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

template <class T, class Index, size_t... kExtents, class Policy>
struct Adapter<std::mdspan<T, std::extents<Index, kExtents...>, Policy>,
               std::enable_if_t<std::is_same_v<Policy, std::layout_right> ||
                                std::is_same_v<Policy, std::layout_left> ||
                                std::is_same_v<Policy, std::layout_stride>>> {
  using Extents = std::extents<Index, kExtents...>;
  using Span = std::mdspan<T, Extents, Policy>;
  static constexpr Kind kKind = kViewOf<T>;
  static constexpr int32_t kRank = sizeof...(kExtents);
  static constexpr bool kStrided = std::is_same_v<Policy, std::layout_stride>;
  static constexpr ndb_order kOrder =
      std::is_same_v<Policy, std::layout_left> ? NDB_F_ORDER : NDB_C_ORDER;

  static void Constrain(Require& require) {
    RequireElements<T>(require).shape(Dims(
        (kExtents == std::dynamic_extent ? -1
                                         : static_cast<int64_t>(kExtents))...));
    if (!kStrided) require.order(kOrder);
  }

  static Result<Span> Borrow(Tensor& tensor, bool writes) {
    Layout layout;
    if (Error error = layout.Read<Index>(tensor, kOrder, writes); !error.ok())
      return error;
    std::array<Index, kRank> lengths;
    [[maybe_unused]] std::array<Index, kRank> strides;
    for (int32_t axis = 0; axis < kRank; ++axis) {
      lengths.data()[axis] = static_cast<Index>(layout.length(axis));
      strides.data()[axis] = static_cast<Index>(layout.stride(axis));
    }
    if constexpr (kStrided) {
      return Span(layout.data<T>(), {Extents(lengths), strides});
    } else {
      return Span(layout.data<T>(), Extents(lengths));
    }
  }

  static Error Describe(const Span& span, Spec& spec) {
    std::array<int64_t, kRank> lengths;
    std::array<int64_t, kRank> strides;
    if constexpr (kRank != 0) {
      for (size_t axis = 0; axis < kRank; ++axis) {
        lengths[axis] = static_cast<int64_t>(span.extent(axis));
        strides[axis] =
            static_cast<int64_t>(span.stride(axis)) * int64_t{sizeof(T)};
      }
    }
    DescribeElements(span.data_handle(), lengths, spec);
    spec.byte_strides = strides;
    return {};
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_MDSPAN_H_
