#include "ndbridge/convert/internal/engine.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/described_copy.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/tiling.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1::internal {
namespace {

// Packed data is in C order, with the strides of its padded form. So it is cut
// into slabs along its leading axes, and a padded buffer stands in for each.
CopyResult CopyPacked(const TensorView& destination, const TensorView& source,
                      const CopyJob& whole, const Converter& converter) {
  constexpr int64_t kSlab = int64_t{64} << 10;
  const int64_t size = source.size();
  const int64_t room = std::min(size, kSlab);
  const std::unique_ptr<char, decltype(&std::free)> buffers(
      static_cast<char*>(std::malloc(2 * room)), std::free);
  if (buffers == nullptr) return CopyResult::kNoMemory;
  // A slab has a piece of the last leading axis, and all of the later axes.
  size_t leading = 0;
  int64_t inner = size;
  while (inner > kSlab) inner /= whole.axes[leading++].length;
  const Loops& loops = ActiveLoops();
  for (int64_t first = 0; first < size;) {
    CopyJob job = whole;
    int64_t count = inner;
    int64_t rest = first / inner;
    for (size_t k = leading; k-- > 0; rest /= whole.axes[k].length) {
      Axis& axis = job.axes[k];
      const int64_t index = rest % axis.length;
      if (!destination.packed) job.to += index * axis.to;
      if (!source.packed) job.from += index * axis.from;
      job.channel += index * axis.channel;
      axis.length =
          k + 1 == leading ? std::min(kSlab / inner, axis.length - index) : 1;
      count *= axis.length;
    }
    if (destination.packed) job.to = buffers.get();
    if (source.packed) {
      job.from = buffers.get() + room;
      loops.unpack(Info(source.dtype).bits, whole.from, job.from, first, count);
    }
    const CopyResult result = RunTiles(job, converter);
    if (result != CopyResult::kDone) return result;
    if (destination.packed && !job.dry_run) {
      loops.pack(Info(destination.dtype).bits, buffers.get(), whole.to, first,
                 count);
    }
    first += count;
  }
  return CopyResult::kDone;
}

CopyResult TryCopy(const TensorView& destination, const TensorView& source,
                   const Conversion& conversion) {
  const DefaultFloatMode float_mode;  // The pool's threads start with it.
  CopyJob job;
  job.to = static_cast<char*>(destination.data);
  job.from = static_cast<char*>(source.data);
  job.channel = 0;
  job.to_size = Info(destination.dtype).itemsize();
  job.from_size = Info(source.dtype).itemsize();
  job.dry_run = conversion.dry_run;
  job.rank = source.rank();
  for (size_t i = 0; i < job.rank; ++i) {
    job.axes[i] = {source.shape[i], destination.byte_strides[i],
                   source.byte_strides[i],
                   static_cast<int>(i) == conversion.axis ? 1 : 0};
  }
  DType from = source.dtype;
  DType to = destination.dtype;
  if (!IsInTable(from) || !IsInTable(to)) [[unlikely]] {
    if (from != to || !IsTime(from))
      return RunDescribed(job, from, to, conversion);
    from = to = DType::kInt64;
  }
  const Converter converter(from, to, conversion);
  if (destination.packed && source.packed && converter.is_identity()) {
    std::memcpy(destination.data, source.data, source.nbytes());
    return CopyResult::kDone;
  }
  return destination.packed || source.packed
             ? CopyPacked(destination, source, job, converter)
             : RunTiles(job, converter);
}

absl::Status CopyNow(const TensorView& destination, const TensorView& source,
                     const Conversion& conversion) {
  const CopyResult result = TryCopy(destination, source, conversion);
  if (result == CopyResult::kNoMemory) {
    return MemoryError("cannot allocate a buffer to copy ", Summary(source));
  }
  return result == CopyResult::kOverflow
             ? OverflowErrorOf(source, destination.dtype, conversion)
             : absl::OkStatus();
}

// The one element of `view`, as a `T`, whose dtype is `dtype`.
template <class T>
T ElementAs(DType dtype, const TensorView& view, bool byte_swapped) {
  T value = 0;
  TryCopy({.data = &value, .dtype = dtype},
          {.data = view.data, .dtype = view.dtype},
          {.swap_source = byte_swapped});
  return value;
}

std::string FormatElement(const TensorView& view, bool byte_swapped) {
  switch (Info(view.dtype).kind) {
    case DTypeKind::kFloat: {
      char text[32];
      std::snprintf(text, sizeof text, "%.15g",
                    ElementAs<double>(DType::kFloat64, view, byte_swapped));
      return text;
    }
    case DTypeKind::kSigned:
      return absl::StrCat(
          ElementAs<int64_t>(DType::kInt64, view, byte_swapped));
    default:
      return absl::StrCat(
          ElementAs<uint64_t>(DType::kUInt64, view, byte_swapped));
  }
}

}  // namespace

absl::Status OverflowErrorOf(const TensorView& source, DType to,
                             Conversion conversion) {
  if (source.packed) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Tensor padded,
                              Tensor::Allocate(source.dtype, source.shape));
    NDBRIDGE_RETURN_IF_ERROR(CopyNow(padded.view(), source, {}));
    return OverflowErrorOf(padded.view(), to, conversion);
  }
  // The loops say only whether all values fit, so halve each axis in turn.
  conversion.dry_run = true;
  int64_t index[kMaxRank] = {};
  int64_t lengths[kMaxRank];
  std::ranges::copy(source.shape, lengths);
  TensorView part = source;
  part.shape = {lengths, source.rank()};
  TensorView nowhere = part;
  nowhere.dtype = to;
  for (size_t axis = 0; axis < source.rank(); ++axis) {
    while (lengths[axis] > 1) {
      const int64_t whole = std::exchange(lengths[axis], lengths[axis] / 2);
      const CopyResult half = TryCopy(nowhere, part, conversion);
      if (half == CopyResult::kNoMemory) return NoMemory();
      if (half == CopyResult::kOverflow) continue;
      index[axis] += lengths[axis];
      part.data = static_cast<char*>(part.data) +
                  lengths[axis] * source.byte_strides[axis];
      lengths[axis] = whole - lengths[axis];
    }
  }
  const std::string place =
      source.rank() == 0
          ? ""
          : absl::StrCat(" at index ", FormatDims({index, source.rank()}),
                         " of ", Summary(source));
  return IsInTable(to)
             ? ValueDoesNotFit(part, conversion.swap_source, place, to)
             : MisfitErrorOf(static_cast<char*>(part.data), source.dtype, to,
                             conversion, place);
}

absl::Status ValueDoesNotFit(const TensorView& element, bool byte_swapped,
                             const std::string& place, DType to) {
  // Quantizing fails in the same way for a NaN, even if `to` is a float.
  const std::string range =
      IsInteger(to) ? absl::StrCat(", which holds ", RangeOf(to).min, " to ",
                                   RangeOf(to).max)
                    : "";
  return OverflowError("the value ", FormatElement(element, byte_swapped),
                       place, " does not fit in ", Info(to).name, range);
}

absl::Status RunCopy(const TensorView& destination, const TensorView& source,
                     const Conversion& conversion, Waiter waiter) {
  const int64_t bytes = std::max(destination.nbytes(), source.nbytes());
  if (bytes == 0) return absl::OkStatus();
  if (bytes < kLongCopyBytes) return CopyNow(destination, source, conversion);
  return waiter([&] { return CopyNow(destination, source, conversion); });
}

}  // namespace ndbridge::inline v1::internal
