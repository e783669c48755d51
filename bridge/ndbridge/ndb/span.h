// Lets you import and export a std::span as `ndb::As<std::span<T>>`, which
// shares the memory of the Python array. This header needs C++20.

#ifndef NDBRIDGE_NDB_SPAN_H_
#define NDBRIDGE_NDB_SPAN_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstddef>
#include <cstdint>
#include <span>

#include "ndbridge/ndb/as.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

template <class T, size_t kExtent>
struct Adapter<std::span<T, kExtent>> {
  using Span = std::span<T, kExtent>;
  static constexpr Kind kKind = kViewOf<T>;

  static void Constrain(Require& require) {
    RequireElements<T>(require)
        .order(NDB_C_ORDER)
        .shape({kExtent == std::dynamic_extent
                    ? -1
                    : static_cast<int64_t>(kExtent)});
  }

  static Result<Span> Borrow(Tensor& tensor, bool /*writes*/) {
    const View view = tensor.view();
    return Span(static_cast<T*>(view.data), static_cast<size_t>(view.size()));
  }

  static Error Describe(const Span& span, Spec& spec) {
    DescribeElements(span.data(), {span.size()}, spec);
    return {};
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_SPAN_H_
