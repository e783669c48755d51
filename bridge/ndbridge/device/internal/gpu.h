// All that ndbridge asks of one GPU. A driver's folder, such as cuda/,
// implements it. Any thread.

#ifndef NDBRIDGE_DEVICE_INTERNAL_GPU_H_
#define NDBRIDGE_DEVICE_INTERNAL_GPU_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/ready_event.h"

namespace ndbridge::inline v1::internal {

inline constexpr int kMaxGpus = 64;

using Event = std::shared_ptr<const ReadyEvent>;

class Gpu;

// Memory that is copied in rows. `gpu` is null for the host's, which is pinned.
struct Rows {
  Gpu* gpu;
  void* data;
  size_t pitch;
};

// One device's primary context, which is current only during each call. Never
// destroyed. Only RecordAllWork and Finish disturb a capture on another stream
// than the one that they are given.
class Gpu {
 public:
  explicit Gpu(Device device) : device_(device) {}
  virtual ~Gpu() = default;

  Device device() const { return device_; }  // That of its own memory.
  int index() const { return device_.index; }

  // Every GPU that anything in this process is using, and how many there are in
  // all. Only the first asks the driver.
  virtual std::vector<Gpu*> ActiveGpus() = 0;
  virtual int CountGpus() const = 0;

  // An error unless `stream` belongs to this context.
  virtual absl::Status CheckStream(Stream stream) = 0;
  // Whether its work goes into a graph. For the legacy stream it costs nothing.
  virtual bool IsCapturing(Stream stream) = 0;
  // Whether a stream that is ordered against the legacy one is capturing.
  virtual bool BarsLegacyStream() = 0;
  // Unique in the process. Empty unless the stream is in a sound capture.
  virtual std::optional<uint64_t> CaptureId(Stream stream) = 0;
  // Calls `function` once the graph that `stream` is capturing can no longer
  // run: it and its copies are destroyed, and their launches are over. After a
  // failure it is called too. It must not block, or call the driver.
  virtual absl::Status CallAfterGraph(Stream stream, void (*function)(void*),
                                      void* argument) = 0;

  // Destroying the event calls no driver, so a host callback may do it. For a
  // default stream, `is_current` is set if the call has shown this context to
  // be the thread's current one.
  virtual absl::StatusOr<Event> Record(Stream stream, bool* is_current) = 0;
  absl::StatusOr<Event> Record(Stream stream) {
    return Record(stream, nullptr);
  }
  // An event for the work so far on every stream, or null if the driver has
  // none.
  virtual Event RecordAllWork() = 0;
  // `event` has a cuda_event(), here and below. `is_current` saves a call.
  virtual absl::Status MakeWait(Stream stream, const ReadyEvent& event,
                                bool is_current) = 0;
  absl::Status MakeWait(Stream stream, const ReadyEvent& event) {
    return MakeWait(stream, event, false);
  }
  virtual bool IsPending(const ReadyEvent& event) = 0;
  // Blocks until all work so far, on any stream, is done or has failed.
  virtual void Finish() = 0;

  // Some calls have to ask that a capture elsewhere not forbid them. These do
  // that once: for all the calls among `steps`, or for a thread of the pool.
  virtual void BesideCaptures(absl::FunctionRef<void()> steps) = 0;
  virtual void AlwaysBesideCaptures() = 0;

  virtual absl::StatusOr<size_t> TotalBytes() = 0;
  // The memory is aligned to kDeviceAlignment. That of the first is usable in
  // the order of a stream that is not capturing, and that of the second at
  // once.
  virtual absl::StatusOr<void*> Allocate(size_t bytes, Stream stream) = 0;
  virtual absl::StatusOr<void*> AllocateNow(size_t bytes) = 0;
  virtual absl::StatusOr<void*> AllocatePinned(size_t bytes) = 0;
  // Fails with AlreadyExists if some of the memory is pinned.
  virtual absl::Status Register(void* memory, size_t bytes, bool writable) = 0;
  // Whether one pinned range, of any library's, covers the memory, and lets the
  // GPU write if `writable`. The driver copies no other host memory by itself.
  virtual bool IsPinned(const void* memory, size_t bytes, bool writable) = 0;
  // For memory that no work uses. They may wait for the device.
  virtual void Free(void* memory) = 0;
  virtual void FreePinned(void* memory) = 0;
  virtual void Unregister(void* memory) = 0;

  // Copies `count` rows of `width` bytes. With one row the pitches do not
  // matter, and otherwise they are from `width` to kMaxPitch.
  virtual absl::Status Copy(const Rows& to, const Rows& from, size_t width,
                            size_t count, Stream stream) = 0;

 private:
  Device device_;
};

inline constexpr size_t kDeviceAlignment = 256;
inline constexpr int64_t kMaxPitch = INT32_MAX;

// Call this once a driver has been initialized.
void NoteDriverInUse();

// Whether this is a fork of a process in which this binary had used a driver.
// Nothing inherited may then be touched, our own locks included.
bool DriverWasForked();

// Call this before the driver's own exit handler runs.
void NoteDriverEnding();

// Whether either of those has happened. A release then leaks.
bool DriverIsGone();

// A host callback must not call the driver, and nothing tells its thread from
// others. So a release does that only on a thread that has called the first of
// these, as every function that takes a stream does.
void NoteThreadUsesDriver();
bool ThreadUsesDriver();

// One `T` for each GPU, never destroyed.
template <class T>
T& StateOf(const Gpu& gpu) {
  static T* const all = new T[kMaxGpus];
  return all[gpu.index()];
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_GPU_H_
