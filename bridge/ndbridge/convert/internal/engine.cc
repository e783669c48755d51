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

void Describe(const TensorView& destination, const TensorView& source,
              const Conversion& conversion, CopyJob& job) {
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
}

// Packed data is in C order, with the strides of its padded form. So it is cut
// into slabs along its leading axes, and a padded buffer stands in for each.
class PackedCopy {
 public:
  PackedCopy(const TensorView& destination, const TensorView& source,
             const CopyJob& whole, const Converter& converter)
      : destination_(destination),
        source_(source),
        whole_(whole),
        converter_(converter) {}

  CopyResult Run() {
    room_ = std::min(source_.size(), kSlab);
    const std::unique_ptr<char, decltype(&std::free)> memory(
        static_cast<char*>(std::malloc(2 * room_)), std::free);
    if (memory == nullptr) return CopyResult::kNoMemory;
    buffers_ = memory.get();
    if (whole_.rank == 0) return RunSlab(0, 1, 1, {});
    // A slab is a piece of one axis, with the whole of those after it.
    size_t axis = 0;
    int64_t inner = source_.size() / whole_.axes[0].length;
    while (inner > kSlab) inner /= whole_.axes[++axis].length;
    const Axis& cut = whole_.axes[axis];
    const int64_t step = kSlab / inner;
    const int64_t lines = source_.size() / inner / cut.length;
    for (int64_t line = 0; line < lines; ++line) {
      Offsets start;
      int64_t rest = line;
      for (size_t k = axis; k-- > 0; rest /= whole_.axes[k].length) {
        start = start.Along(whole_.axes[k], rest % whole_.axes[k].length);
      }
      for (int64_t i = 0; i < cut.length; i += step) {
        const int64_t length = std::min(step, cut.length - i);
        const CopyResult result =
            RunSlab(axis, length, length * inner, start.Along(cut, i));
        if (result != CopyResult::kDone) return result;
      }
    }
    return CopyResult::kDone;
  }

 private:
  static constexpr int64_t kSlab = int64_t{64} << 10;

  struct Offsets {
    Offsets Along(const Axis& axis, int64_t index) const {
      return {to + index * axis.to, from + index * axis.from,
              channel + index * axis.channel};
    }

    int64_t to = 0;
    int64_t from = 0;
    int64_t channel = 0;
  };

  CopyResult RunSlab(size_t axis, int64_t length, int64_t count, Offsets at) {
    CopyJob job = whole_;
    job.rank -= axis;
    std::copy_n(whole_.axes + axis, job.rank, job.axes);
    job.axes[0].length = length;
    job.channel = at.channel;
    job.to = destination_.packed ? buffers_ : whole_.to + at.to;
    job.from = source_.packed ? buffers_ + room_ : whole_.from + at.from;
    const Loops& loops = ActiveLoops();
    if (source_.packed) {
      loops.unpack(Info(source_.dtype).bits, whole_.from, job.from, at.from,
                   count);
    }
    const CopyResult result = RunTiles(job, converter_);
    if (destination_.packed && !job.dry_run && result == CopyResult::kDone) {
      loops.pack(Info(destination_.dtype).bits, buffers_, whole_.to, at.to,
                 count);
    }
    return result;
  }

  const TensorView& destination_;
  const TensorView& source_;
  const CopyJob& whole_;
  const Converter& converter_;
  char* buffers_ = nullptr;
  int64_t room_ = 0;
};

absl::Status CopyNow(const TensorView& destination, const TensorView& source,
                     const Conversion& conversion) {
  const DefaultFloatMode float_mode;  // The pool's threads start with it.
  const Converter converter(source.dtype, destination.dtype, conversion);
  if (destination.packed && source.packed && converter.is_identity()) {
    std::memcpy(destination.data, source.data, source.nbytes());
    return absl::OkStatus();
  }
  CopyJob job;
  Describe(destination, source, conversion, job);
  const CopyResult result =
      destination.packed || source.packed
          ? PackedCopy(destination, source, job, converter).Run()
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
