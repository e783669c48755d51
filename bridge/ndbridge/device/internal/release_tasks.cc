#include "ndbridge/device/internal/release_tasks.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

// How long a busy device can delay the exit.
constexpr std::chrono::seconds kExitLimit{2};
constexpr std::chrono::microseconds kPoll{50};
constexpr std::chrono::milliseconds kRoundPause{1};

// For each GPU, a framework's stream that was capturing, or 0.
constinit std::atomic<uintptr_t> suspects[kMaxGpus] = {};
constinit std::atomic<uintptr_t> capture_stream = 0;

constexpr uint64_t kNoTicket = UINT64_MAX;
constinit std::atomic<uint64_t> next_ticket = 0;
constinit std::atomic<uint64_t> inherited_tickets = 0;  // How many so far.
// That of the task which this thread is running.
constinit thread_local uint64_t running_ticket = kNoTicket;

constinit std::atomic<void (*)()> shared_drain = nullptr;

// Any other stream is not kept, because it might be destroyed.
void Suspect(Gpu& any, int index) {
  const Stream stream =
      FrameworkStream({any.device().type, index}, /*may_search=*/false);
  if (stream.handle > kPerThreadStream &&
      (!ThreadUsesDriver() || any.IsCapturing(stream)))
    suspects[index] = stream.handle;
}

bool SeemsToCapture(Gpu& gpu) {
  if (NDBRIDGE_FAULT("fence_ignores_capture")) return false;
  if (capture_stream != 0 && gpu.IsCapturing({capture_stream})) return true;
  uintptr_t handle = suspects[gpu.index()];
  return handle != 0 &&
         (gpu.IsCapturing({handle}) ||
          !suspects[gpu.index()].compare_exchange_strong(handle, 0));
}

}  // namespace

// Its tasks run in rounds, on one thread of the pool at a time.
class ReleaseTaskQueue {
 public:
  enum Fence : uint8_t { kNone, kOwnGpu, kAllGpus };

  void Prepare(Gpu& gpu, Fence fence) {
    if (gpu_ != nullptr) return;
    fence_ = fence;
    gpu_ = &gpu;
  }

  void Add(ReleaseTask* task) {
    if (DriverIsGone()) return;
    MutexLock lock(mutex_);
    const bool inherits = running_ticket != kNoTicket;
    task->ticket_ = inherits ? running_ticket : next_ticket++;
    AwaitNextRound(task->ticket_);
    if (inherits) ++inherited_tickets;
    task->next_ = std::exchange(added_, task);
    lock.unlock();
    StartServing();
  }

  bool busy() const { return busy_; }
  bool has_pending() const { return oldest_ != kNoTicket || has_left_; }

  // The capture that has put a task off may have ended since the last round.
  void RetryLeft() {
    if (!has_left_ || DriverIsGone()) return;
    const MutexLock lock(mutex_);
    if (has_left_) AwaitNextRound(0);
  }
  void Drain(uint64_t goal) {
    while (oldest_ < goal && !DriverIsGone()) {
      StartServing();
      std::this_thread::sleep_for(kPoll);
    }
  }

 private:
  // A drain whose goal is above `ticket` then waits for it.
  void AwaitNextRound(uint64_t ticket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    oldest_added_ = std::min(oldest_added_, ticket);
    oldest_ = std::min(oldest_.load(), ticket);
  }

  // Returns false if it has to be put off.
  bool PassFence() const {
    if (fence_ == kNone) return true;
    const std::vector<Gpu*> gpus =
        fence_ == kAllGpus && !NDBRIDGE_FAULT("pinned_fenced_on_one_gpu")
            ? gpu_.load()->ActiveGpus()
            : std::vector{gpu_.load()};
    return std::ranges::none_of(gpus, [](Gpu* gpu) {
      if (SeemsToCapture(*gpu)) return true;
      if (!NDBRIDGE_FAULT("fence_does_not_wait")) gpu->Finish();
      return false;
    });
  }

  // Returns the tasks that are left.
  ReleaseTask* RunRound(ReleaseTask* left) {
    MutexLock lock(mutex_);
    ReleaseTask* added = std::exchange(added_, nullptr);
    oldest_added_ = kNoTicket;
    lock.unlock();
    while (added != nullptr) {
      ReleaseTask* task = std::exchange(added, added->next_);
      task->next_ = std::exchange(left, task);
    }
    uint64_t oldest = kNoTicket;
    const auto pass = [&]() -> absl::StatusOr<bool> { return PassFence(); };
    if (left != nullptr && CatchNoMemory(pass).value_or(false)) {
      const SignalsUnblocked signals;
      for (ReleaseTask** link = &left; *link != nullptr && !DriverIsGone();) {
        ReleaseTask* task = *link;
        ReleaseTask* next = task->next_;
        running_ticket = task->ticket_;
        const ReleaseTask::Outcome outcome = task->Run();
        if (outcome == ReleaseTask::kNotYet)
          oldest = std::min(oldest, running_ticket);
        running_ticket = kNoTicket;
        if (outcome == ReleaseTask::kDone) {
          *link = next;
        } else {
          link = &task->next_;
        }
      }
    }
    lock.lock();
    has_left_ = left != nullptr;
    oldest_ = std::min(oldest, oldest_added_);
    return left;
  }

  // If the system refuses a thread, the next task or drain tries again.
  void StartServing() {
    const auto serve = [](void* self) {
      static_cast<ReleaseTaskQueue*>(self)->Serve();
    };
    if (!serving_.exchange(true) && !RunInBackground(serve, this))
      serving_ = false;
  }

  void Serve() {
    NoteThreadUsesDriver();
    for (ReleaseTask* left = nullptr;;) {
      busy_ = true;
      if (DriverIsGone()) break;
      gpu_.load()->AlwaysBesideCaptures();
      left = RunRound(left);
      busy_ = false;
      if (left != nullptr) {
        std::this_thread::sleep_for(kRoundPause);
      } else if (const MutexLock lock(mutex_); added_ == nullptr) {
        serving_ = false;
        return;
      }
    }
    busy_ = false;
  }

  std::atomic<Gpu*> gpu_ = nullptr;
  Fence fence_ = kNone;
  std::atomic<bool> serving_ = false;
  Mutex mutex_;
  ReleaseTask* added_ ABSL_GUARDED_BY(mutex_) = nullptr;
  uint64_t oldest_added_ ABSL_GUARDED_BY(mutex_) = kNoTicket;
  // The least ticket among the tasks that no capture has put off.
  std::atomic<uint64_t> oldest_ = kNoTicket;
  std::atomic<bool> has_left_ = false;  // After the last round.
  std::atomic<bool> busy_ = false;
};

namespace {

// Each GPU's fence, then that of all, and then the one without a fence.
constinit ReleaseTaskQueue queues[kMaxGpus + 2] = {};
constexpr int kAllGpusQueue = kMaxGpus;
constexpr int kPollingQueue = kMaxGpus + 1;

// Runs before the driver's own exit handler, which is not safe beside a call.
// Later drops leak.
void StopReleaseTasks() {
  const bool has_threads = !DriverIsGone();
  NoteDriverEnding();
  const auto deadline = std::chrono::steady_clock::now() + kExitLimit;
  for (const ReleaseTaskQueue& queue : queues) {
    while (has_threads && queue.busy() &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(kPoll);
  }
}

}  // namespace

void PrepareReleaseTasks(Gpu& gpu) {
  std::atexit(StopReleaseTasks);
  queues[gpu.index()].Prepare(gpu, ReleaseTaskQueue::kOwnGpu);
  queues[kAllGpusQueue].Prepare(gpu, ReleaseTaskQueue::kAllGpus);
  queues[kPollingQueue].Prepare(gpu, ReleaseTaskQueue::kNone);
}

void RunUntilDone(ReleaseTask* task) { queues[kPollingQueue].Add(task); }

absl::Status RunAfterGraph(Gpu& gpu, Stream stream, ReleaseTask* task) {
  return gpu.CallAfterGraph(
      stream, [](void* due) { RunUntilDone(static_cast<ReleaseTask*>(due)); },
      task);
}

void RunBehindFence(Gpu& gpu, ReleaseTask* task) {
  if (DriverIsGone()) return;
  Suspect(gpu, gpu.index());
  queues[gpu.index()].Add(task);
}

void RunBehindFenceOfAllGpus(Gpu& any, ReleaseTask* task) {
  if (DriverIsGone()) return;
  for (int index = 0; index < any.CountGpus(); ++index) Suspect(any, index);
  queues[kAllGpusQueue].Add(task);
}

void NoteCaptureStream(uintptr_t handle) { capture_stream = handle; }

bool HasReleasesPending() {
  return !DriverIsGone() &&
         std::ranges::any_of(queues, &ReleaseTaskQueue::has_pending);
}

uint64_t CountReleases() { return next_ticket; }

void DrainReleaseTasks() {
  if (running_ticket != kNoTicket) return;  // It would wait for itself.
  const uint64_t goal = next_ticket;
  for (ReleaseTaskQueue& queue : queues) {
    queue.Drain(goal);
    if (!NDBRIDGE_FAULT("drain_skips_what_was_put_off")) queue.RetryLeft();
  }
  // A task may lead to one in a queue that has been passed already.
  for (uint64_t seen = kNoTicket; seen != inherited_tickets;) {
    seen = inherited_tickets;
    for (ReleaseTaskQueue& queue : queues) queue.Drain(goal);
  }
}

void SetSharedDrain(void (*drain)()) { shared_drain = drain; }

void DrainAllReleases() {
  DrainReleaseTasks();
  if (void (*drain)() = shared_drain) drain();
}

}  // namespace ndbridge::inline v1::internal
