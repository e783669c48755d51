// The copies that change the order of elements: transposes, and the splitting
// and joining of channels.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_REORDERS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_REORDERS_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_REORDERS_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_REORDERS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/processor.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

template <class T>
void MoveOneByOne(Plane to, Plane from, int64_t rows, int64_t columns) {
  // Keep the inner loop long.
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(to.row, to.column);
    std::swap(from.row, from.column);
  }
  for (int64_t r = 0; r < rows; ++r) {
    const char* HWY_RESTRICT in = from.data + r * from.row;
    char* HWY_RESTRICT out = to.data + r * to.row;
    constexpr int64_t kSize = sizeof(T);
    if (to.column == kSize && from.column == -kSize) {
      for (int64_t c = 0; c < columns; ++c) Out<T>(out)[c] = In<T>(in)[-c];
    } else if (to.column == kSize && from.column == 0) {
      const T value = In<T>(in)->value;
      for (int64_t c = 0; c < columns; ++c) Out<T>(out)[c].value = value;
    } else {
      int64_t c = 0;
      // Stores wait for their lines one after another, unless those come early.
      for (; to.column != kSize && from.column == kSize && c + 8 <= columns;
           c += 8) {
        PrefetchLine(reinterpret_cast<uintptr_t>(out) +
                     static_cast<uintptr_t>(c + 128) * to.column);
        NDBRIDGE_UNROLL(8)
        for (int64_t k = c; k < c + 8; ++k)
          *Out<T>(out + k * to.column) = In<T>(in)[k];
      }
      NDBRIDGE_UNROLL(4)
      for (; c < columns; ++c) {
        *Out<T>(out + c * to.column) = *In<T>(in + c * from.column);
      }
    }
  }
}

#if HWY_TARGET != HWY_SCALAR

// 16-byte elements move as whole segments, of any lane type.
template <class T>
using LaneOf = std::conditional_t<sizeof(T) == 16, uint64_t, T>;

// Transposes the 16-byte segments of as many vectors as each has segments.
template <class D, class V>
HWY_INLINE void TransposeSegments(D d, V* v) {
  constexpr size_t kSegments = hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) / 16;
  if constexpr (kSegments == 2) {
    const V low = hn::ConcatLowerLower(d, v[1], v[0]);
    v[1] = hn::ConcatUpperUpper(d, v[1], v[0]);
    v[0] = low;
  } else if constexpr (kSegments == 4) {
    const V even[] = {hn::ConcatLowerLower(d, v[2], v[0]),
                      hn::ConcatUpperUpper(d, v[2], v[0])};
    const V odd[] = {hn::ConcatLowerLower(d, v[3], v[1]),
                     hn::ConcatUpperUpper(d, v[3], v[1])};
    for (size_t i = 0; i < 2; ++i) {
      v[2 * i] = hn::OddEvenBlocks(hn::SwapAdjacentBlocks(odd[i]), even[i]);
      v[2 * i + 1] = hn::OddEvenBlocks(odd[i], hn::SwapAdjacentBlocks(even[i]));
    }
  }
}

// Transposes the square that each segment of these vectors makes.
template <class D, class V, size_t kSide>
HWY_INLINE void TransposeWithinSegments(D d, V (&v)[kSide]) {
  NDBRIDGE_UNROLL(4)
  for (size_t round = 1; round < kSide; round *= 2) {
    V next[kSide];
    NDBRIDGE_UNROLL(8)
    for (size_t i = 0; i < kSide / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
    }
    NDBRIDGE_UNROLL(16)
    for (size_t i = 0; i < kSide; ++i) v[i] = next[i];
  }
}

// A square with sides of one vector. Each cache line is touched once, so
// strides that are powers of two cause no conflict misses.
template <class T, size_t kBytes>
HWY_INLINE void TransposeSquare(char* HWY_RESTRICT out, int64_t out_stride,
                                const char* HWY_RESTRICT in,
                                int64_t in_stride) {
  const hn::FixedTag<LaneOf<T>, kBytes / sizeof(LaneOf<T>)> d;
  using V = hn::Vec<decltype(d)>;
  constexpr size_t kSide = 16 / sizeof(T);  // Of a square within one segment.
  constexpr size_t kSegments = kBytes / 16;
  V squares[kSide][kSegments];
  NDBRIDGE_UNROLL(4)
  for (size_t group = 0; group < kSegments; ++group) {
    V v[kSide];
    NDBRIDGE_UNROLL(16)
    for (size_t i = 0; i < kSide; ++i, in += in_stride) v[i] = Get(d, in);
    TransposeWithinSegments(d, v);
    NDBRIDGE_UNROLL(16)
    for (size_t i = 0; i < kSide; ++i) squares[i][group] = v[i];
  }
  NDBRIDGE_UNROLL(16)
  for (size_t i = 0; i < kSide; ++i, out += out_stride) {
    TransposeSegments(d, squares[i]);
    NDBRIDGE_UNROLL(4)
    for (size_t segment = 0; segment < kSegments; ++segment) {
      Put(squares[i][segment], d, out + segment * kSide * out_stride);
    }
  }
}

// The same for narrow elements, whose squares do not fit in the registers. The
// loads put the segments in their places, so each line is read several times.
template <class T, size_t kBytes>
HWY_INLINE void TransposeInStrips(char* HWY_RESTRICT out, int64_t out_stride,
                                  const char* HWY_RESTRICT in,
                                  int64_t in_stride) {
  const hn::FixedTag<T, kBytes / sizeof(T)> d;
  constexpr int64_t kSide = 16 / sizeof(T);
  // If the compiler could follow the rows, it would work out all their
  // addresses first, and keep them in memory.
  const auto advance = [](auto& row, int64_t stride) NDBRIDGE_INLINE_LAMBDA {
    row += stride;
    NDBRIDGE_FORGET_VALUE(row);
  };
  NDBRIDGE_UNROLL(1)
  for (size_t strip = 0; strip < kBytes; strip += 16) {
    hn::Vec<decltype(d)> v[kSide];
    const char* row = in + strip;
    NDBRIDGE_UNROLL(16)
    for (int64_t i = 0; i < kSide; ++i, advance(row, in_stride))
      v[i] = GetSegments(d, row, kSide * in_stride);
    TransposeWithinSegments(d, v);
    NDBRIDGE_UNROLL(16)
    for (int64_t i = 0; i < kSide; ++i, advance(out, out_stride))
      Put(v[i], d, out);
  }
}

// The starts of squares of `side` elements that cover `length`. They overlap
// at both ends, so that those in between begin on a vector boundary.
class Starts {
 public:
  HWY_INLINE Starts(int64_t length, int64_t side, int64_t itemsize,
                    const char* data)
      : last_(length - side), side_(side) {
    const int64_t offset =
        reinterpret_cast<uintptr_t>(data) % (side * itemsize);
    second_ = length >= 8 * side ? side - offset / itemsize : side;
  }

  // Negative after the last.
  HWY_INLINE int64_t After(int64_t start) const {
    if (start == last_) return -1;
    return std::min(start == 0 ? second_ : start + side_, last_);
  }

  // For a body so short that After would slow it.
  template <class Body>
  HWY_INLINE void ForEach(Body body) const {
    body(0);
    for (int64_t start = second_; start < last_; start += side_) body(start);
    body(last_);
  }

 private:
  int64_t last_;
  int64_t side_;
  int64_t second_;
};

// `to` is dense along its columns, and `from` along its rows.
template <class T, size_t kBytes>
HWY_NOINLINE void Transpose(Plane to, Plane from, int64_t rows,
                            int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  constexpr int64_t kSide = kBytes / kSize;
  if (rows < kSide || columns < kSide) {
    if constexpr (kBytes > 16) {
      Transpose<T, kBytes / 2>(to, from, rows, columns);
    } else {
      MoveOneByOne<T>(to, from, rows, columns);
    }
    return;
  }
  const Starts row_starts(rows, kSide, kSize, from.data);
  const Starts column_starts(columns, kSide, kSize, to.data);
  // With as many rows as narrow elements have, a near multiple conflicts too.
  [[maybe_unused]] const bool source_conflicts =
      (static_cast<uint64_t>(from.column) + 8) % kConflictingStride <= 16;
  // Going down, the squares of such rows would all share a few cache sets.
  const bool diagonally = to.row % kConflictingStride == 0;
  for (int64_t outer = 0; outer >= 0;
       outer = (diagonally ? row_starts : column_starts).After(outer)) {
    for (int64_t r = diagonally ? outer : 0, c = diagonally ? 0 : outer;
         r >= 0 && c >= 0;) {
      char* out = to.data + r * to.row + c * kSize;
      const char* in = from.data + c * from.column + r * kSize;
      if constexpr (kSize < 4 && kBytes > 16) {
        if (source_conflicts) {
          TransposeSquare<T, kBytes>(out, to.row, in, from.column);
        } else {
          TransposeInStrips<T, kBytes>(out, to.row, in, from.column);
        }
      } else {
        constexpr int64_t kPart =
            std::min<size_t>(kBytes, HWY_MAX_BYTES) / kSize;
        NDBRIDGE_UNROLL(4)
        for (int64_t i = 0; i < kSide; i += kPart) {
          NDBRIDGE_UNROLL(4)
          for (int64_t j = 0; j < kSide; j += kPart) {
            TransposeSquare<T, kPart * kSize>(
                out + i * to.row + j * kSize, to.row,
                in + j * from.column + i * kSize, from.column);
          }
        }
      }
      r = row_starts.After(r);
      if (diagonally) {
        r = std::max<int64_t>(r, 0);
        c = column_starts.After(c);
      }
    }
  }
}

// Three segments hold each channel at different positions, because 3 does not
// divide 16. So two blends and a shuffle gather it, where Highway takes five
// steps.
template <class D, class V>
HWY_INLINE void LoadThreeChannels(D d, const char* in, V* out) {
  alignas(16) static constexpr uint8_t kPhase[] = {0, 1, 2, 0, 1, 2, 0, 1,
                                                   2, 0, 1, 2, 0, 1, 2, 0};
  alignas(16) static constexpr uint8_t kFirst[] = {
      0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14, 1, 4, 7, 10, 13};
  const V a = GetSegments(d, in, 48);
  const V b = GetSegments(d, in + 16, 48);
  const V c = GetSegments(d, in + 32, 48);
  NDBRIDGE_UNROLL(3)
  for (uint8_t channel = 0; channel < 3; ++channel) {
    const V phase = hn::LoadDup128(d, kPhase);
    const V mixed = hn::IfThenElse(
        hn::Eq(phase, hn::Set(d, channel)), a,
        hn::IfThenElse(hn::Eq(phase, hn::Set(d, (channel + 2) % 3)), b, c));
    out[channel] = hn::TableLookupBytes(
        mixed, hn::And(hn::Add(hn::LoadDup128(d, kFirst), hn::Set(d, channel)),
                       hn::Set(d, 15)));
  }
}

// Splits pixels of `kPitch` elements into the first `rows` planes. Returns the
// columns done.
template <class T, int kPitch>
int64_t Deinterleave(Plane to, Plane from, int64_t rows, int64_t columns) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  // The last pixel's unused elements may not exist.
  const int64_t whole = rows < kPitch ? columns - 1 : columns;
  if (whole < kLanes) return 0;
  Starts(whole, kLanes, sizeof(T), to.data)
      .ForEach([=](int64_t c) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
        const char* pixels = from.data + c * kPitch * sizeof(T);
        const auto* in = reinterpret_cast<const T*>(pixels);
        hn::Vec<decltype(d)> v[4];
        if constexpr (kPitch == 2) hn::LoadInterleaved2(d, in, v[0], v[1]);
        if constexpr (kPitch == 3 && sizeof(T) == 1 && kLanes <= 32) {
          LoadThreeChannels(d, pixels, v);
        } else if constexpr (kPitch == 3) {
          hn::LoadInterleaved3(d, in, v[0], v[1], v[2]);
        }
        if constexpr (kPitch == 4)
          hn::LoadInterleaved4(d, in, v[0], v[1], v[2], v[3]);
        NDBRIDGE_UNROLL(4)
        for (int r = 0; r < kPitch; ++r) {
          if (r < rows) Put(v[r], d, to.data + r * to.row + c * sizeof(T));
        }
      });
  return whole;
}

// Every second element. Returns the columns done.
template <class T>
int64_t TakeEven(Plane to, Plane from, int64_t columns) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  if (columns <= kLanes) return 0;
  Starts(columns - 1, kLanes, sizeof(T), to.data)
      .ForEach([=](int64_t c) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
        const char* in = from.data + 2 * c * sizeof(T);
        Put(hn::ConcatEven(d, Get(d, in + kLanes * sizeof(T)), Get(d, in)), d,
            to.data + c * sizeof(T));
      });
  return columns - 1;
}

// Joins `kPlanes` planes into dense pixels. Returns the rows done.
template <class T, int kPlanes>
int64_t Interleave(Plane to, Plane from, int64_t rows) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  int64_t r = 0;
  for (; r + kLanes <= rows; r += kLanes) {
    const char* in = from.data + r * sizeof(T);
    auto* out = reinterpret_cast<T*>(to.data + r * to.row);
    const auto a = Get(d, in);
    const auto b = Get(d, in + from.column);
    if constexpr (kPlanes == 2) {
      hn::StoreInterleaved2(a, b, d, out);
    } else if constexpr (kPlanes == 3) {
      hn::StoreInterleaved3(a, b, Get(d, in + 2 * from.column), d, out);
    } else {
      hn::StoreInterleaved4(a, b, Get(d, in + 2 * from.column),
                            Get(d, in + 3 * from.column), d, out);
    }
  }
  return r;
}

// The layouts of two to four channels. Returns false for any other.
template <class T>
bool MoveChannels(Plane to, Plane from, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t pitch = from.column / kSize;
  if (pitch >= 2 && pitch <= 4 && from.column % kSize == 0) {
    // Either the rows are the channels, or each row is a slice with a step.
    const int64_t planes = from.row == kSize && rows <= pitch ? rows : 1;
    for (int64_t r = 0; r < rows; r += planes) {
      const int64_t done =
          pitch == 4    ? Deinterleave<T, 4>(to, from, planes, columns)
          : pitch == 3  ? Deinterleave<T, 3>(to, from, planes, columns)
          : planes == 2 ? Deinterleave<T, 2>(to, from, planes, columns)
                        : TakeEven<T>(to, from, columns);
      MoveOneByOne<T>({to.data + done * kSize, to.row, kSize},
                      {from.data + done * from.column, from.row, from.column},
                      planes, columns - done);
      to.data += to.row;
      from.data += from.row;
    }
    return true;
  }
  if (columns < 2 || columns > 4 || from.row != kSize ||
      to.row != columns * kSize) {
    return false;
  }
  const int64_t done = columns == 2   ? Interleave<T, 2>(to, from, rows)
                       : columns == 3 ? Interleave<T, 3>(to, from, rows)
                                      : Interleave<T, 4>(to, from, rows);
  to.data += done * to.row;
  from.data += done * kSize;
  MoveOneByOne<T>(to, from, rows - done, columns);
  return true;
}

#endif  // HWY_TARGET != HWY_SCALAR

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
