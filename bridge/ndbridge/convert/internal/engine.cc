#include "ndbridge/convert/internal/engine.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {
namespace {

void Read(const TensorView& view, int64_t offset, bool swap, char* element) {
  const DTypeInfo& info = Info(view.dtype);
  const auto* data = static_cast<const uint8_t*>(view.data);
  if (view.packed) {
    element[0] = 0;
    for (int64_t i = 0, bit = offset * info.bits; i < info.bits; ++i, ++bit) {
      element[0] |= (data[bit / 8] >> bit % 8 & 1) << i;
    }
    return;
  }
  std::memcpy(element, data + offset, info.itemsize());
  for (int part = 0; swap && part < info.itemsize(); part += info.alignment()) {
    std::reverse(element + part, element + part + info.alignment());
  }
}

void Write(const TensorView& view, int64_t offset, const char* element) {
  const DTypeInfo& info = Info(view.dtype);
  auto* data = static_cast<uint8_t*>(view.data);
  if (!view.packed) {
    std::memcpy(data + offset, element, info.itemsize());
    return;
  }
  for (int64_t i = 0, bit = offset * info.bits; i < info.bits; ++i, ++bit) {
    if (bit % 8 == 0) data[bit / 8] = 0;
    data[bit / 8] |= (element[0] >> i & 1) << bit % 8;
  }
}

}  // namespace

absl::Status RunCopy(const TensorView& destination, const TensorView& source,
                     const Conversion& conversion, Waiter /*waiter*/) {
  int64_t index[kMaxRank] = {};
  int64_t from = 0;
  int64_t to = 0;
  for (int64_t left = source.size(); left > 0; --left) {
    char in[16];
    char out[16];
    Read(source, from, conversion.swap_source, in);
    if (!ConvertElement(source.dtype, in, destination.dtype, out)) {
      return OverflowError("a value of ", Info(source.dtype).name,
                           " does not fit in ", Info(destination.dtype).name);
    }
    Write(destination, to, out);
    for (size_t axis = source.rank(); axis-- > 0;) {
      const int64_t step =
          index[axis] + 1 < source.shape[axis] ? 1 : -index[axis];
      index[axis] += step;
      from += step * source.byte_strides[axis];
      to += step * destination.byte_strides[axis];
      if (step == 1) break;
    }
  }
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
