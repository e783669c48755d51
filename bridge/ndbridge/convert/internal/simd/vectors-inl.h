// The loads, stores and walks on which the loops are built.
//
// As in Highway, an -inl.h header is read once for each target. Its names have
// internal linkage, which lets the compiler specialize and drop them.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_VECTORS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_VECTORS_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_VECTORS_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_VECTORS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/processor.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

namespace hn = hwy::HWY_NAMESPACE;

// An element at any address, which may alias anything.
template <class T>
struct NDBRIDGE_UNALIGNED_ALIAS Cell {
  T value;
};
template <class T>
const Cell<T>* In(const char* data) {
  return reinterpret_cast<const Cell<T>*>(data);
}
template <class T>
Cell<T>* Out(char* data) {
  return reinterpret_cast<Cell<T>*>(data);
}

using DU16 = hn::ScalableTag<uint16_t>;
using DU32 = hn::ScalableTag<uint32_t>;
using DI32 = hn::ScalableTag<int32_t>;
using DF32 = hn::ScalableTag<float>;
using VU32 = hn::Vec<DU32>;
using VI32 = hn::Vec<DI32>;
constexpr size_t kFloatLanes = hn::MaxLanes(DU32());

// The hardware's prefetcher stops at each page. This one never faults.
template <size_t kBytes>
HWY_INLINE void Prefetch(const char* now) {
  for (size_t line = 0; line < kBytes; line += 64) {
    PrefetchLine(reinterpret_cast<uintptr_t>(now) + line + 2048);
  }
}

// Loads and stores at any address.
template <class D>
HWY_INLINE hn::Vec<D> Get(D d, const char* data) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(d, In<hn::TFromD<D>>(data)->value);
#else
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(),
                                  reinterpret_cast<const uint8_t*>(data)));
#endif
}
template <class D>
HWY_INLINE void Put(hn::Vec<D> v, D /*d*/, char* data) {
#if HWY_TARGET == HWY_SCALAR
  Out<hn::TFromD<D>>(data)->value = hn::GetLane(v);
#else
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, reinterpret_cast<uint8_t*>(data));
#endif
}

#if HWY_TARGET != HWY_SCALAR
// A segment is 16 bytes of a vector. Segment `s` of the result lies at
// `data + s * pitch`.
template <class D>
HWY_INLINE hn::Vec<D> GetSegments(D d, const char* data, int64_t pitch) {
  constexpr int64_t kSegments = hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) / 16;
  if constexpr (kSegments == 1) {
    return Get(d, data);
#if HWY_TARGET == HWY_AVX3
  } else if constexpr (kSegments == 4) {
    // Highway would join two halves, which takes one more shuffle.
    const hn::Full128<uint8_t> segment;
    __m512i v = _mm512_castsi128_si512(Get(segment, data).raw);
    v = _mm512_inserti32x4(v, Get(segment, data + pitch).raw, 1);
    v = _mm512_inserti32x4(v, Get(segment, data + 2 * pitch).raw, 2);
    v = _mm512_inserti32x4(v, Get(segment, data + 3 * pitch).raw, 3);
    return hn::BitCast(d, hn::Vec512<uint8_t>{v});
#endif
  } else {
    const hn::Half<D> half;
    return hn::Combine(d,
                       GetSegments(half, data + kSegments / 2 * pitch, pitch),
                       GetSegments(half, data, pitch));
  }
}
#endif

// Copies a cache line to an aligned place, past the caches.
HWY_INLINE void StreamLine(char* destination, const char* source) {
  const hn::CappedTag<uint32_t, 16> d;
  NDBRIDGE_UNROLL(4)
  for (size_t i = 0; i < 64; i += 4 * hn::MaxLanes(d)) {
    hn::Stream(Get(d, source + i), d,
               reinterpret_cast<uint32_t*>(destination + i));
  }
}

// Runs `convert(in, out)` over groups of `kCount` elements. The last few go
// through padded buffers. `may_stream` is that of the StepParameters.
template <size_t kCount, size_t kInSize, size_t kOutSize, class Convert>
HWY_INLINE bool ForEachGroup(const char* HWY_RESTRICT source,
                             char* HWY_RESTRICT destination, size_t count,
                             Convert convert, bool may_stream = false) {
  constexpr size_t kStep = std::max<size_t>(kCount, 32);
  // Prefetching what the last-level cache holds only takes time. On AMD's cores
  // it also slows the loops that do next to no arithmetic, and a large
  // result is written up to twice as fast past the caches.
  const bool large = count * std::max(kInSize, kOutSize) > 8 << 20;
  const bool prefetches = large && (kOutSize == 1 || !IsAmd());
  size_t i = 0;
  if constexpr (kStep * kOutSize % 64 == 0 && kFloatLanes >= 8) {
    if (count * kOutSize > 8 << 20 && may_stream && IsAmd() &&
        reinterpret_cast<uintptr_t>(destination) % 64 == 0) {
      for (; i + kStep <= count; i += kStep) {
        alignas(64) char lines[kStep * kOutSize];
        NDBRIDGE_UNROLL(4)
        for (size_t j = 0; j < kStep; j += kCount)
          convert(source + (i + j) * kInSize, lines + j * kOutSize);
        NDBRIDGE_UNROLL(2)
        for (size_t j = 0; j < sizeof lines; j += 64)
          StreamLine(destination + i * kOutSize + j, lines + j);
      }
      hwy::FlushStream();
    }
  }
  for (; i + kStep <= count; i += kStep) {
    if (prefetches) {
      Prefetch<kStep * kInSize>(source + i * kInSize);
      if constexpr (kOutSize > kInSize)
        Prefetch<kStep * kOutSize>(destination + i * kOutSize);
    }
    NDBRIDGE_UNROLL(4)
    for (size_t j = 0; j < kStep; j += kCount) {
      convert(source + (i + j) * kInSize, destination + (i + j) * kOutSize);
    }
  }
  for (; i + kCount <= count; i += kCount) {
    convert(source + i * kInSize, destination + i * kOutSize);
  }
  if (i < count) {
    char in[kCount * kInSize] = {};
    char out[kCount * kOutSize];
    std::memcpy(in, source + i * kInSize, (count - i) * kInSize);
    convert(in, out);
    std::memcpy(destination + i * kOutSize, out, (count - i) * kOutSize);
  }
  return true;
}

// Stores the low byte of each lane of the vectors that `lanes(k)` gives. For
// AVX2 there are two or four.
template <size_t kVectors, class Function>
HWY_INLINE void PutLowBytes(Function lanes, char* out) {
#if HWY_TARGET == HWY_AVX2
  // Crossing the middle of a vector is slow, so that is done once, at the end.
  const hn::ScalableTag<uint8_t> d;
  alignas(16) static constexpr uint32_t kPlaces[][4] = {
      {0x0C080400, ~0U, ~0U, ~0U},
      {~0U, 0x0C080400, ~0U, ~0U},
      {~0U, ~0U, 0x0C080400, ~0U},
      {~0U, ~0U, ~0U, 0x0C080400}};
  static constexpr int32_t kInOrder[] = {0, 4, 1, 5, 2, 6, 3, 7};
  auto bytes = hn::Zero(d);
  NDBRIDGE_UNROLL(4)
  for (size_t k = 0; k < kVectors; ++k) {
    bytes =
        hn::Or(bytes, hn::TableLookupBytesOr0(
                          hn::BitCast(d, lanes(k)),
                          hn::BitCast(d, hn::LoadDup128(DU32(), kPlaces[k]))));
  }
  const auto ordered = hn::TableLookupLanes(
      hn::BitCast(DU32(), bytes), hn::SetTableIndices(DU32(), kInOrder));
  if constexpr (kVectors == 4) {
    Put(ordered, DU32(), out);
  } else {
    Put(hn::LowerHalf(hn::Half<DU32>(), ordered), hn::Half<DU32>(), out);
  }
#else
  const hn::Rebind<uint8_t, DU32> d;
  NDBRIDGE_UNROLL(16)
  for (size_t k = 0; k < kVectors; ++k) {
    Put(hn::TruncateTo(d, hn::BitCast(DU32(), lanes(k))), d,
        out + k * kFloatLanes);
  }
#endif
}

// Gives a byte to each of the four elements in groups of three bytes, which no
// compiler vectorizes well. Returns the groups done. A few may be left over.
[[maybe_unused]] HWY_NOINLINE int64_t UnpackSixBits(
    [[maybe_unused]] const uint8_t* packed, [[maybe_unused]] int64_t groups,
    [[maybe_unused]] uint8_t* padded) {
  int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<uint16_t, 16> d;
  constexpr int64_t kGroups = hn::MaxLanes(d) / 2;
  // The second segment is loaded early, so that it ends where the groups do.
  alignas(32) static constexpr uint16_t kPairs[] = {
      0x0100, 0x0201, 0x0403, 0x0504, 0x0706, 0x0807, 0x0A09, 0x0B0A,
      0x0504, 0x0605, 0x0807, 0x0908, 0x0B0A, 0x0C0B, 0x0E0D, 0x0F0E};
  alignas(16) static constexpr uint16_t kRaise[] = {16, 1, 16, 1, 16, 1, 16, 1};
  constexpr int64_t kGroupsRead = std::max<int64_t>(kGroups, 6);
  for (; done + kGroupsRead <= groups; done += kGroups) {
    const auto bytes =
        GetSegments(d, reinterpret_cast<const char*>(packed) + 3 * done, 8);
    // Two elements lie in the top 12 bits of each lane.
    const auto x = hn::Mul(hn::TableLookupBytes(bytes, hn::Load(d, kPairs)),
                           hn::LoadDup128(d, kRaise));
    Put(hn::Or(hn::And(hn::ShiftRight<4>(x), hn::Set(d, 0x3F)),
               hn::And(hn::ShiftRight<2>(x), hn::Set(d, 0x3F00))),
        d, reinterpret_cast<char*>(padded) + 4 * done);
  }
#endif
  return done;
}

// `code(bits)` gives the codes for a vector of float32 bit patterns.
template <class Code, class Function>
HWY_INLINE bool EncodeWith(const char* source, char* destination, size_t count,
                           Function code) {
  constexpr size_t kVectors = sizeof(Code) == 1 && kFloatLanes == 8 ? 4 : 1;
  return ForEachGroup<kVectors * kFloatLanes, 4, sizeof(Code)>(
      source, destination, count,
      [&](const char* in, char* out) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
        if constexpr (sizeof(Code) == 1) {
          PutLowBytes<kVectors>(
              [&](size_t k) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
                return code(Get(DI32(), in + 4 * k * kFloatLanes));
              },
              out);
        } else {
          const hn::Rebind<Code, DU32> narrow;
          Put(hn::TruncateTo(narrow,
                             hn::BitCast(DU32(), code(Get(DI32(), in)))),
              narrow, out);
        }
      });
}

// `bits(codes)` is the reverse.
template <class Code, class Function>
HWY_INLINE bool DecodeWith(const char* source, char* destination, size_t count,
                           const StepParameters& parameters, Function bits) {
  return ForEachGroup<kFloatLanes, sizeof(Code), 4>(
      source, destination, count,
      [&](const char* in, char* out) HWY_ATTR {
        const auto codes = Get(hn::Rebind<Code, DU32>(), in);
        Put(bits(hn::PromoteTo(DI32(), codes)), DI32(), out);
      },
      parameters.may_stream);
}

HWY_INLINE VI32 Splat(int64_t value) {
  return hn::Set(DI32(), static_cast<int32_t>(value));
}
template <int kBits>
HWY_INLINE VI32 Down(VI32 v) {
  return hn::BitCast(DI32(), hn::ShiftRight<kBits>(hn::BitCast(DU32(), v)));
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
