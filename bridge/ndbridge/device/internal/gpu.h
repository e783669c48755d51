// All that ndbridge asks of one GPU. A driver's folder, such as cuda/,
// implements it. Any thread.

#ifndef NDBRIDGE_DEVICE_INTERNAL_GPU_H_
#define NDBRIDGE_DEVICE_INTERNAL_GPU_H_

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/ready_event.h"

namespace ndbridge::inline v1::internal {

inline constexpr int kMaxGpus = 64;

using Event = std::shared_ptr<const ReadyEvent>;

// One device's primary context, which is current only during each call. Never
// destroyed. Host addresses must be pinned.
class Gpu {
 public:
  explicit Gpu(Device device) : device_(device) {}
  virtual ~Gpu() = default;

  Device device() const { return device_; }  // That of its own memory.
  int index() const { return device_.index; }

  // An error unless `stream` belongs to this context.
  virtual absl::Status CheckStream(Stream stream) = 0;
  // Destroying the event calls no driver, so a host callback may do it.
  virtual absl::StatusOr<Event> Record(Stream stream) = 0;
  // `event` has a cuda_event(), here and below.
  virtual absl::Status MakeWait(Stream stream, const ReadyEvent& event) = 0;
  virtual bool IsPending(const ReadyEvent& event) = 0;
  // Blocks until all work so far, on any stream, is done or has failed.
  virtual void Finish() = 0;

  // The memory is aligned to kDeviceAlignment, and usable in stream order.
  virtual absl::StatusOr<void*> Allocate(size_t bytes, Stream stream) = 0;
  virtual absl::StatusOr<void*> AllocatePinned(size_t bytes) = 0;
  // For memory that no work uses.
  virtual void Free(void* memory, size_t bytes) = 0;
  virtual void FreePinned(void* memory) = 0;

  virtual absl::Status Copy(void* to, const void* from, size_t bytes,
                            Stream stream) = 0;
  virtual absl::Status CopyFromPeer(void* to, Gpu& peer, const void* from,
                                    size_t bytes, Stream stream) = 0;
  // Rows that lie `pitch` apart on the device arrive dense on the host.
  virtual absl::Status DownloadRows(void* to, const void* from, size_t width,
                                    size_t pitch, size_t rows,
                                    Stream stream) = 0;

 private:
  Device device_;
};

inline constexpr size_t kDeviceAlignment = 256;

// Call this once a driver has been initialized.
void NoteDriverInUse();

// Whether this is a fork of a process in which this binary had used a driver.
// Nothing inherited may then be touched, our own locks included.
bool DriverWasForked();

// One `T` for each GPU, never destroyed.
template <class T>
T& StateOf(const Gpu& gpu) {
  static T* const all = new T[kMaxGpus];
  return all[gpu.index()];
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_GPU_H_
