// The runtime's views, scales and errors in the terms of c_api.h, and back. The
// functions check nothing. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_C_STRUCTS_H_
#define NDBRIDGE_CORE_INTERNAL_C_STRUCTS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

constexpr int32_t NumberOf(DType dtype) {
  return static_cast<int32_t>(dtype) + 1;
}
constexpr DType DTypeNumbered(int32_t number) {
  return static_cast<DType>(static_cast<uint32_t>(number) - 1);
}

// For a `c` whose `struct_size` is valid, and no larger than this version's.
NDBRIDGE_INLINE void FillView(ndb_view& c, const TensorView& view) {
  c.data = view.data;
  c.shape = view.shape.data();
  c.byte_strides = view.byte_strides.data();
  c.rank = static_cast<int32_t>(view.rank());
  c.dtype = NumberOf(view.dtype);
  c.writable = view.writable ? 1 : 0;
  c.packed = view.packed ? 1 : 0;
  c.device = {static_cast<int32_t>(view.device.type), view.device.index};
  if (c.struct_size == sizeof c) [[likely]]
    c.flags = view.scaled ? NDB_VIEW_SCALED : 0;
}

// The layout of a view that a runtime has filled in.
inline TensorView ViewOfC(const ndb_view& c) {
  const auto rank = static_cast<size_t>(c.rank);
  return {.data = c.data,
          .dtype = static_cast<DType>(c.dtype - 1),
          .writable = c.writable != 0,
          .packed = c.packed != 0,
          .device = {static_cast<DeviceType>(c.device.type), c.device.index},
          .shape = {c.shape, rank},
          .byte_strides = {c.byte_strides, rank}};
}

// It points into `scale`, which may be null.
inline ndb_quantization CScaleOf(const Quantization* scale) {
  if (scale == nullptr) return {sizeof(ndb_quantization)};
  return {.struct_size = sizeof(ndb_quantization),
          .count = scale->scales.size(),
          .scales = scale->scales.data(),
          .zero_points =
              scale->zero_points.empty() ? nullptr : scale->zero_points.data(),
          .has_axis = scale->axis.has_value() ? 1 : 0,
          .axis = scale->axis.value_or(0)};
}

inline Quantization ScaleOfC(const ndb_quantization& c) {
  Quantization scale = {.scales = {c.scales, c.scales + c.count}};
  if (c.zero_points != nullptr)
    scale.zero_points.assign(c.zero_points, c.zero_points + c.count);
  if (c.has_axis != 0) scale.axis = c.axis;
  return scale;
}

// The ndb_error_kind of a failure, of those that `error_new` takes.
inline int32_t ErrorKindNumber(const absl::Status& status) {
  static_assert(NDB_VALUE_ERROR == static_cast<int>(ErrorKind::kValue) + 1 &&
                NDB_RUNTIME_ERROR == static_cast<int>(ErrorKind::kRuntime) + 1);
  if (absl::IsDeadlineExceeded(status)) return NDB_DEADLINE_EXCEEDED;
  if (absl::IsCancelled(status)) return NDB_CANCELLED;
  const ErrorKind kind = KindOf(status);
  return kind == ErrorKind::kIndex ? NDB_INDEX_ERROR
                                   : static_cast<int32_t>(kind) + 1;
}

// `delayed_decref` as the `release` of `wrap`, for an owner that is a Python
// object.
inline auto AsReleaseFunction(void (*decref)(PyObject*)) {
  return reinterpret_cast<void (*)(void*)>(decref);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_C_STRUCTS_H_
