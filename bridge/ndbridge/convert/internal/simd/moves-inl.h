// The loops that only move bytes: two-dimensional copies, and byte swaps.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_MOVES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_MOVES_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_MOVES_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_MOVES_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/simd/reorders-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/processor.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

struct Bytes16 {
  uint64_t halves[2];
};
struct Bytes32 {
  Bytes16 halves[2];
};

// Rows that are dense on both sides. Short ones are not worth a call each.
void MoveRows(Plane to, Plane from, int64_t rows, int64_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const bool inlined = bytes >= kLanes && bytes <= 16 * kLanes;
  for (int64_t r = 0; r < rows; ++r) {
    const char* in = from.data + r * from.row;
    char* out = to.data + r * to.row;
    if (inlined) {
      const int64_t last = bytes - kLanes;
      Put(Get(d, in), d, out);
      for (int64_t i = kLanes - reinterpret_cast<uintptr_t>(out) % kLanes;
           i < last; i += kLanes) {
        Put(Get(d, in + i), d, out + i);
      }
      Put(Get(d, in + last), d, out + last);
    } else {
      std::memcpy(out, in, bytes);
    }
  }
}

template <class T>
void MoveAny(Plane to, Plane from, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  // Very short rows are faster column by column, unless they conflict.
  if (to.column == kSize && from.column == kSize &&
      (columns > 4 || to.row % kConflictingStride == 0)) {
    MoveRows(to, from, rows, columns * kSize);
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  if (to.column == kSize) {
    if constexpr (kSize <= 8) {
      if (MoveChannels<T>(to, from, rows, columns)) return;
    }
    if constexpr (kSize <= 16) {
      if (from.row == kSize) {
        // Wide elements go by whole cache lines, even with shorter vectors.
        constexpr size_t kBytes =
            kSize >= 8 ? 64 : std::min<size_t>(HWY_MAX_BYTES, 64);
        Transpose<T, kBytes>(to, from, rows, columns);
        return;
      }
    }
  }
#endif
  MoveOneByOne<T>(to, from, rows, columns);
}

Move FindMove(int itemsize) {
  return itemsize == 1    ? MoveAny<uint8_t>
         : itemsize == 2  ? MoveAny<uint16_t>
         : itemsize == 4  ? MoveAny<uint32_t>
         : itemsize == 8  ? MoveAny<uint64_t>
         : itemsize == 16 ? MoveAny<Bytes16>
                          : MoveAny<Bytes32>;
}

void Stream(char* destination, const char* source, size_t bytes) {
  const size_t head = std::min<size_t>(bytes, ToNextLine(destination));
  if (head != 0) std::memcpy(destination, source, head);
  size_t i = head;
  for (; i + kCacheLine <= bytes; i += kCacheLine)
    StreamLine(destination + i, source + i);
  if (i != bytes) std::memcpy(destination + i, source + i, bytes - i);
}

void Fence() { hwy::FlushStream(); }

template <class T>
bool Swap(const char* source, char* destination, size_t count,
          const StepParameters& parameters) {
  const hn::ScalableTag<T> d;
  return ForEachGroup<hn::MaxLanes(d), sizeof(T), sizeof(T)>(
      source, destination, count,
      [](const char* in, char* out) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
#if HWY_TARGET == HWY_SCALAR
        Out<T>(out)->value = ByteSwapped(In<T>(in)->value);
#else
        const hn::ScalableTag<uint8_t> bytes;
        alignas(16) static constexpr uint8_t kPlaces[] = {
            0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        const auto reversed = hn::Xor(hn::LoadDup128(bytes, kPlaces),
                                      hn::Set(bytes, sizeof(T) - 1));
        Put(hn::TableLookupBytes(Get(bytes, in), reversed), bytes, out);
#endif
      },
      parameters.may_stream);
}

bool Swap16(const char* source, char* destination, size_t count,
            const StepParameters& /*parameters*/) {
  for (size_t i = 0; i < 2 * count; ++i) {
    Out<uint64_t>(destination)[i].value =
        ByteSwapped(In<uint64_t>(source)[i ^ 1].value);
  }
  return true;
}

Step FindSwap(DType dtype) {
  const int size = Info(dtype).itemsize();
  return size == 2   ? Swap<uint16_t>
         : size == 4 ? Swap<uint32_t>
         : size == 8 ? Swap<uint64_t>
                     : Swap16;
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
