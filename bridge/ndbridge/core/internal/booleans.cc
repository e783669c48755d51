#include "ndbridge/core/internal/booleans.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>

#include "ndbridge/core/internal/descriptions.h"

namespace ndbridge::inline v1::internal {
namespace {

// Calls `visit(first, count, stride)` for runs that cover the elements, from
// `axis` on. An element that a stride of 0 repeats is visited once.
template <class Visit>
void VisitAxes(const TensorView& view, size_t axis, uint8_t* first,
               const Visit& visit) {
  const int64_t stride = view.byte_strides[axis];
  const int64_t count = stride == 0 ? 1 : view.shape[axis];
  if (axis + 1 == view.rank()) return visit(first, count, stride);
  for (int64_t i = 0; i < count; ++i)
    VisitAxes(view, axis + 1, first + i * stride, visit);
}

template <class Visit>
void VisitBytes(const TensorView& view, const Visit& visit) {
  auto* first = static_cast<uint8_t*>(view.data);
  if (view.size() == 0) return;
  if (view.dtype != DType::kBool) {
    TensorView part = view;
    for (const RecordField& field : FieldsOf(view.dtype)) {
      part.dtype = field.dtype;
      for (int64_t i = 0; HoldsBool(field.dtype) && i < CountOf(field); ++i) {
        part.data = first + field.offset + i * Info(field.dtype).itemsize();
        VisitBytes(part, visit);
      }
    }
    return;
  }
  if (view.HasOrder(Order::kC) || view.HasOrder(Order::kF))
    return visit(first, view.size(), 1);
  VisitAxes(view, 0, first, visit);
}

bool RunIsValid(const uint8_t* first, int64_t count, int64_t stride) {
  // Several words at a time, which compilers vectorize at any level.
  uint64_t seen[8] = {};
  constexpr int64_t kStep = sizeof seen;
  int64_t i = 0;
  for (; stride == 1 && i + kStep <= count; i += kStep) {
    for (size_t part = 0; part < std::size(seen); ++part) {
      uint64_t word = 0;
      std::memcpy(&word, first + i + part * sizeof word, sizeof word);
      seen[part] |= word;
    }
  }
  for (; i < count; ++i) seen[0] |= first[i * stride];
  uint64_t all = 0;
  for (const uint64_t part : seen) all |= part;
  return (all & 0xFEFEFEFEFEFEFEFE) == 0;
}

}  // namespace

bool EnsureValidBooleans(const TensorView& view, bool may_write) {
  bool valid = true;
  VisitBytes(view, [&](uint8_t* first, int64_t count, int64_t stride) {
    if (!valid || RunIsValid(first, count, stride)) return;
    valid = may_write;
    for (int64_t i = 0; may_write && i < count; ++i) {
      auto& byte = *reinterpret_cast<std::atomic<uint8_t>*>(first + i * stride);
      if (uint8_t seen = byte.load(std::memory_order_relaxed); seen > 1)
        byte.compare_exchange_strong(seen, 1, std::memory_order_relaxed);
    }
  });
  return valid;
}

void NormalizeOwnBooleans(const TensorView& view) {
  VisitBytes(view, [](uint8_t* first, int64_t count, int64_t stride) {
    for (int64_t i = 0; i < count; ++i)
      first[i * stride] = first[i * stride] != 0 ? 1 : 0;
  });
}

}  // namespace ndbridge::inline v1::internal
