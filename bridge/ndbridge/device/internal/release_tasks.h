// The releases that cannot be finished where a tensor is dropped, and go on in
// the background pool. Handing one over never waits. Any thread.

#ifndef NDBRIDGE_DEVICE_INTERNAL_RELEASE_TASKS_H_
#define NDBRIDGE_DEVICE_INTERNAL_RELEASE_TASKS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "ndbridge/device/internal/gpu.h"

namespace ndbridge::inline v1::internal {

// It is linked into a queue as it is, and so frees itself when it is done.
class ReleaseTask {
 public:
  enum Outcome : uint8_t {
    kDone,
    kNotYet,
    kAfterCapture,  // Not yet, and a drain does not wait for it.
  };

  virtual Outcome Run() = 0;

 protected:
  ~ReleaseTask() = default;

 private:
  friend class ReleaseTaskQueue;

  ReleaseTask* next_ = nullptr;
  uint64_t ticket_ = 0;  // That of the drop which led to it.
};

// Call this once the driver has opened `gpu`, before any function below.
// One thread at a time, and after KeepLoaded.
void PrepareReleaseTasks(Gpu& gpu);

// Runs `task` about once a millisecond, until it is done. It must not block.
void RunUntilDone(ReleaseTask* task);

// The same, from when the graph that `stream` is capturing can no longer run.
// After a failure it runs at once.
absl::Status RunAfterGraph(Gpu& gpu, Stream stream, ReleaseTask* task);

// The fence: runs `task` once the GPU has finished all the work that it has
// now. That covers the streams that we were never told of, but it would
// invalidate a capture. So it is put off while the framework's stream on this
// thread is capturing, or the stream that NoteCaptureStream has been given.
void RunBehindFence(Gpu& gpu, ReleaseTask* task);
void RunBehindFenceOfAllGpus(Gpu& any, ReleaseTask* task);

// The framework captures its graphs on this stream, which is never destroyed.
void NoteCaptureStream(uintptr_t handle);

// Blocks until the tasks from before the call are done, and those that they
// lead to, but for any that wait for a capture. In a task it returns at once.
void DrainReleaseTasks();
bool HasReleasesPending();
// Grows with each task that another task did not lead to.
uint64_t CountReleases();

// A release may go on in another binary, or in Python. The Python layer sets a
// function that waits for those too, which DrainAllReleases calls.
void SetSharedDrain(void (*drain)());
void DrainAllReleases();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_RELEASE_TASKS_H_
