#include "ndbridge/blocks/internal/tiles.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/convert/internal/copy_pool.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1::internal {

FloatPort::FloatPort(const TensorView& view, DType from, DType to,
                     const Conversion& how)
    : converter_(from, to, how),
      data_(static_cast<char*>(view.data)),
      itemsize_(Info(view.dtype).itemsize()),
      packed_bits_(view.packed ? Info(view.dtype).bits : 0),
      aligned_(ElementsAreAligned(view)),
      dense_(!view.packed && view.HasOrder(Order::kC)) {
  for (size_t axis = view.rank(); axis-- > 0;) {
    if (view.shape[axis] == 1) continue;
    if (rank_ != 0 &&
        static_cast<uint64_t>(strides_[rank_ - 1]) * lengths_[rank_ - 1] ==
            static_cast<uint64_t>(view.byte_strides[axis])) {
      lengths_[rank_ - 1] *= view.shape[axis];
    } else {
      lengths_[rank_] = view.shape[axis];
      strides_[rank_++] = view.byte_strides[axis];
    }
  }
}

void FloatPort::Move(int64_t first, int64_t count, char* buffer,
                     bool into_view) const {
  const Loops& loops = ActiveLoops();
  if (packed_bits_ != 0) {
    into_view ? loops.pack(packed_bits_, buffer, data_, first, count)
              : loops.unpack(packed_bits_, data_, buffer, first, count);
    return;
  }
  const auto move = loops.move(static_cast<int>(itemsize_));
  for (const int64_t end = first + count; first < end;) {
    Plane ours = {data_, 0, strides_[0]};
    int64_t rest = first;
    for (size_t axis = 0; axis < rank_; rest /= lengths_[axis++])
      ours.data += rest % lengths_[axis] * strides_[axis];
    const int64_t run =
        std::min(end - first, lengths_[0] - first % lengths_[0]);
    const Plane theirs = {buffer, 0, itemsize_};
    into_view ? move(ours, theirs, 1, run) : move(theirs, ours, 1, run);
    first += run;
    buffer += run * itemsize_;
  }
}

const float* FloatPort::Read(int64_t first, int64_t count, float* room,
                             TileBuffers& buffers) const {
  char* floats = reinterpret_cast<char*>(room);
  char* raw = At(first);
  if (raw == nullptr) {
    raw = converter_.is_identity() ? floats : buffers.bytes;
    Move(first, count, raw, /*into_view=*/false);
  }
  if (!converter_.is_identity()) {
    converter_.Run(raw, floats, count, 0, 0);
  } else if (aligned_) {
    return reinterpret_cast<const float*>(raw);
  } else if (raw != floats) {
    std::memcpy(floats, raw, count * sizeof(float));
  }
  return room;
}

void FloatPort::ReadInto(int64_t first, int64_t count, float* floats,
                         TileBuffers& buffers) const {
  for (int64_t i = 0; i < count; i += kTileValues) {
    const int64_t n = std::min(kTileValues, count - i);
    const float* read = Read(first + i, n, floats + i, buffers);
    if (read != floats + i) std::copy_n(read, n, floats + i);
  }
}

void FloatPort::Write(int64_t first, int64_t count, const float* floats,
                      TileBuffers& buffers) const {
  char* raw = dense_ ? At(first) : buffers.bytes;
  if (converter_.is_identity()) {
    std::memcpy(raw, floats, count * sizeof(float));
  } else {
    converter_.Run(reinterpret_cast<const char*>(floats), raw, count, 0, 0);
  }
  if (!dense_) Move(first, count, raw, /*into_view=*/true);
}

float OnlyFloat(const TensorView& view) {
  if (view.dtype == DType::kFloat32)
    return *static_cast<const float*>(view.data);
  float value = 0;
  ActiveLoops().decode(view.dtype)(static_cast<const char*>(view.data),
                                   reinterpret_cast<char*>(&value), 1, {});
  return value;
}

absl::Status ShareTiles(
    int64_t count, int64_t unit, int64_t bytes, Waiter waiter,
    absl::FunctionRef<absl::Status(int64_t, int64_t, TileBuffers&)> work) {
  const int64_t units = BlockCount(count, unit);
  const auto threads = static_cast<int>(std::clamp<int64_t>(
      std::min(units, bytes / kBytesPerThread), 1, ThreadCount()));
  // More tasks than threads, so that a late thread holds nobody up.
  const int64_t tasks =
      threads == 1 ? 1 : std::min<int64_t>(units, 4 * threads);
  std::vector<absl::Status> results(tasks);
  const auto run_task = [&](int64_t task) {
    const auto boundary = [&](int64_t t) {
      return std::min(count,
                      unit * (units / tasks * t + std::min(t, units % tasks)));
    };
    results[task] = CatchNoMemory([&] {
      const DefaultFloatMode float_mode;
      // On the heap, because a thread's stack may be tiny.
      const auto buffers = std::make_unique<TileBuffers>();
      return work(boundary(task), boundary(task + 1), *buffers);
    });
  };
  const auto run = [&] {
    tasks == 1 ? run_task(0) : ParallelFor(tasks, threads, run_task);
    absl::Status status;
    for (const absl::Status& result : results) status.Update(result);
    return status;
  };
  return bytes < kLongCopyBytes ? run() : waiter(run);
}

}  // namespace ndbridge::inline v1::internal
