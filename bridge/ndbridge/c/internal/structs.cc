#include "ndbridge/c/internal/structs.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/types/span.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1::internal::c {

void WriteStruct(void* destination, const void* ours, size_t known) {
  const size_t size = *static_cast<size_t*>(destination);
  const size_t shared = std::min(size, known);
  auto* bytes = static_cast<char*>(destination);
  std::memcpy(bytes + sizeof size, static_cast<const char*>(ours) + sizeof size,
              shared - sizeof size);
  std::memset(bytes + shared, 0, size - shared);
}

absl::StatusOr<TensorSpec> ReadView(const ndb_view* given, const char* name,
                                    bool accept_scale) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(given, name));
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_view view, ReadStruct(given, name));
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadDType(view.dtype));
  NDBRIDGE_RETURN_IF_ERROR(CheckFlags(view.flags, NDB_VIEW_SCALED, name));
  if (view.flags != 0 && !accept_scale) {
    return ScaleLostError(dtype,
                          absl::StrCat("an ndb_view, such as `", name, "`,"));
  }
  // Its elements are the runtime's own std::string_views.
  if (dtype == DType::kString)
    return TypeError("a view cannot describe strings; use from_strings");
  NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape, ReadShape(view.rank, view.shape));
  TensorSpec spec(view.data, dtype, shape);
  if (view.byte_strides != nullptr)
    spec.byte_strides = absl::MakeSpan(view.byte_strides, view.rank);
  spec.writable = view.writable != 0;
  spec.packed = view.packed != 0;
  NDBRIDGE_ASSIGN_OR_RETURN(spec.device, ReadDevice(view.device));
  return spec;
}

absl::StatusOr<TensorView> ReadValidView(const ndb_view* given,
                                         int64_t (&dims)[2 * kMaxRank]) {
  NDBRIDGE_ASSIGN_OR_RETURN(const TensorSpec spec, ReadView(given, "view"));
  if (!IsSurelyValid(spec)) NDBRIDGE_RETURN_IF_ERROR(CheckSpec(spec));
  int64_t strides[kMaxRank];
  return ViewWithDimsAt(ViewOf(spec, strides), dims);
}

absl::StatusOr<Quantization> ReadQuantization(const ndb_quantization* given) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "quantization"));
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_quantization scale,
                            ReadStruct(given, "quantization"));
  if (scale.count != 0)
    NDBRIDGE_RETURN_IF_ERROR(NotNull(scale.scales, "scales"));
  if (scale.has_axis == 0 && (scale.axis != 0 || scale.count != 1)) {
    return ValueError("got ", scale.count, " scales and axis ", scale.axis,
                      ", but `has_axis` is not set");
  }
  if (scale.count > INT32_MAX) {
    return ValueError("got ", scale.count, " scales, more than the limit of ",
                      INT32_MAX);
  }
  return ScaleOfC(scale);
}

void WriteView(ndb_view* destination, const TensorView& view) {
  ndb_view ours = {sizeof ours};
  FillView(ours, view);
  if (destination != nullptr) WriteStruct(destination, &ours, sizeof ours);
}

absl::StatusOr<CallOptions> ReadCallOptions(const ndb_call_options* given) {
  CallOptions options;
  if (given == nullptr) return options;
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_call_options c,
                            ReadStruct(given, "options"));
  // A longer time could overflow the clock.
  if (const std::chrono::nanoseconds timeout(c.timeout_ns);
      c.timeout_ns != 0 && timeout < std::chrono::years(100)) {
    options.deadline = CallOptions::Clock::now();
    if (c.timeout_ns > 0) options.deadline += timeout;
  }
  static_assert(sizeof(Cancellation) == sizeof(int32_t));
  options.cancellation =
      reinterpret_cast<const Cancellation*>(const_cast<int32_t*>(c.cancelled));
  options.same_thread = c.same_thread != 0;
  return options;
}

}  // namespace ndbridge::inline v1::internal::c
