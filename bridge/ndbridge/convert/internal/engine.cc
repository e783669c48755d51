#include "ndbridge/convert/internal/engine.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/tiling.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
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

absl::Status CopyNow(const TensorView& destination, const TensorView& source,
                     const Conversion& conversion) {
  const DefaultFloatMode float_mode;  // The pool's threads start with it.
  const Converter converter(source.dtype, destination.dtype, conversion);
  if (destination.packed && source.packed && converter.is_identity()) {
    std::memcpy(destination.data, source.data, source.nbytes());
    return absl::OkStatus();
  }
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
  const CopyResult result =
      destination.packed || source.packed
          ? CopyPacked(destination, source, job, converter)
          : RunTiles(job, converter);
  if (result == CopyResult::kNoMemory) {
    return MemoryError("cannot allocate a buffer to copy ", Summary(source));
  }
  if (result == CopyResult::kOverflow) {
    const IntegerRange range = RangeOf(destination.dtype);
    return OverflowError(
        "a value in ", Summary(source), " does not fit in ",
        Info(destination.dtype).name, ", which holds ", range.min, " to ",
        range.max, conversion.round != Rounding::kNone ? ", and no NaN" : "");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCopy(const TensorView& destination, const TensorView& source,
                     const Conversion& conversion, Waiter waiter) {
  const int64_t bytes = std::max(destination.nbytes(), source.nbytes());
  if (bytes == 0) return absl::OkStatus();
  if (bytes < kLongCopyBytes) return CopyNow(destination, source, conversion);
  return waiter([&] { return CopyNow(destination, source, conversion); });
}

}  // namespace ndbridge::inline v1::internal
