#include "ndbridge/core/internal/element_moves.h"

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/core/internal/descriptions.h"

namespace ndbridge::inline v1::internal {

namespace {

// For a `size` from kWidth to twice that, as two moves that may overlap.
template <size_t kWidth>
void MoveBothEnds(int64_t size, char* to, int64_t to_stride, const char* from,
                  int64_t from_stride, int64_t count) {
  const int64_t last = size - int64_t{kWidth};
  if (last == 0) {
    NDBRIDGE_UNROLL(4)
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * to_stride, from + i * from_stride, kWidth);
    return;
  }
  NDBRIDGE_UNROLL(2)
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_stride, from + i * from_stride, kWidth);
    std::memcpy(to + i * to_stride + last, from + i * from_stride + last,
                kWidth);
  }
}

void MoveLong(int64_t size, char* to, int64_t to_stride, const char* from,
              int64_t from_stride, int64_t count) {
  for (int64_t i = 0; i < count && size != 0; ++i)
    std::memcpy(to + i * to_stride, from + i * from_stride, size);
}

}  // namespace

void MoveBytes(int64_t size, char* to, int64_t to_stride, const char* from,
               int64_t from_stride, int64_t count) {
  if (to_stride == size && from_stride == size && count > 1) {
    size *= count;
    count = 1;
  }
  const auto move = size > 64 || size == 0 ? MoveLong
                    : size >= 32           ? MoveBothEnds<32>
                    : size >= 16           ? MoveBothEnds<16>
                    : size >= 8            ? MoveBothEnds<8>
                    : size >= 4            ? MoveBothEnds<4>
                    : size >= 2            ? MoveBothEnds<2>
                                           : MoveBothEnds<1>;
  move(size, to, to_stride, from, from_stride, count);
}

void MoveElements(DType dtype, char* to, int64_t to_stride, const char* from,
                  int64_t from_stride, int64_t count) {
  if (!IsPadded(dtype)) {
    return MoveBytes(Info(dtype).itemsize(), to, to_stride, from, from_stride,
                     count);
  }
  // A float80 fills 10 of its 16 bytes.
  for (int at = 0; IsInTable(dtype) && at < Info(dtype).itemsize(); at += 16)
    MoveBytes(10, to + at, to_stride, from + at, from_stride, count);
  for (const RecordField& field : FieldsOf(dtype)) {
    const int64_t size = Info(field.dtype).itemsize();
    for (int64_t i = 0, items = CountOf(field); i < items; ++i) {
      const int64_t offset = field.offset + i * size;
      MoveElements(field.dtype, to + offset, to_stride, from + offset,
                   from_stride, count);
    }
  }
}

}  // namespace ndbridge::inline v1::internal
