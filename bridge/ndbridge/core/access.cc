#include "ndbridge/core/access.h"

#include <utility>

#include "ndbridge/core/internal/booleans.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1::internal {

int32_t DTypeMaker::Named(const char* name) {
  const absl::StatusOr<DType> dtype = ParseDTypeName(name);
  return dtype.ok() ? NumberOf(*dtype) : NDB_ANY_DTYPE;
}

int32_t DTypeMaker::Record(const ndb_field* fields, size_t count, size_t size) {
  const absl::StatusOr<DType> dtype = RecordOfC({fields, count}, size);
  return dtype.ok() ? NumberOf(*dtype) : NDB_ANY_DTYPE;
}

absl::Status CheckAccess(const TensorView& view, const AccessRequest& request) {
  return CatchNoMemory([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(CheckView(view));
    NDBRIDGE_RETURN_IF_ERROR(CheckUnscaled(view, "typed access"));
    const DTypeInfo& info = Info(view.dtype);
    NDBRIDGE_RETURN_IF_ERROR(CheckShape(request.dtype, {}));
    if (view.dtype != request.dtype &&
        (Info(request.dtype).quantized() ||
         !StoredAlike(view.dtype, request.dtype))) {
      return TypeError("expected ", Info(request.dtype).name, ", got ",
                       Summary(view));
    }
    if (std::cmp_not_equal(info.itemsize(), request.itemsize)) {
      return TypeError("a type of ", request.itemsize, " bytes cannot read ",
                       info.name);
    }
    if (request.rank >= 0 && std::cmp_not_equal(view.rank(), request.rank)) {
      return ValueError("expected rank ", request.rank, ", got ",
                        Summary(view));
    }
    if (request.rank < 0 && !view.HasOrder(Order::kC)) {
      return ValueError("expected C order, got ", Summary(view),
                        " with strides ", FormatDims(view.byte_strides));
    }
    if (!view.device.host_readable()) {
      return ValueError("the host cannot read memory on ",
                        DeviceName(view.device));
    }
    if (view.packed) {
      return ValueError("the elements of packed ", info.name,
                        " have no address");
    }
    if (request.write && !view.writable) {
      return ValueError(Summary(view),
                        " is read-only; use a const element type");
    }
    if (!ElementsAreAligned(view) || !StartIsAligned(view, request.alignment)) {
      return ValueError("the elements of ", Summary(view), " are misaligned");
    }
    if (request.reads_bool && HoldsBool(view.dtype) &&
        !EnsureValidBooleans(view, /*may_write=*/false)) {
      return ValueError(Summary(view),
                        " stores true as a byte other than 1; require the "
                        "dtype bool when you import it");
    }
    return absl::OkStatus();
  });
}

}  // namespace ndbridge::inline v1::internal
