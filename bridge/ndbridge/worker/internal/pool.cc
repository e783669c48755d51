#include "ndbridge/worker/internal/pool.h"

#include <algorithm>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/worker/internal/host_waits.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::Status CheckPoolSize(int size) {
  if (size >= 1 && size <= kMostWorkers) return absl::OkStatus();
  return ValueError("a pool has from 1 to ", kMostWorkers, " workers, not ",
                    size);
}

}  // namespace

// For another thread. Abseil counts a status's references inside its own
// library, where ThreadSanitizer would not see that, and report a race.
absl::Status ProcessPool::Unshared(const absl::Status& status) {
  return status.ok() ? status : WithMessage(status, status.message());
}

absl::Status ProcessPool::NoThreadError() {
  return CatchNoMemory(
      [] { return MemoryError("cannot start a thread for a worker"); });
}

absl::Status ProcessPool::RemovedError() {
  return RuntimeError("Resize has removed this worker from its pool");
}

absl::Status ProcessPool::CheckHost() const {
  if (host_ == ProcessId()) return absl::OkStatus();
  return RuntimeError("a forked child cannot use its parent's worker");
}

absl::Status ProcessPool::CheckMayWait(int slot) const {
  NDBRIDGE_RETURN_IF_ERROR(CheckHost());
  return CheckMayWaitFor(hosts_.get(), slot);
}

ProcessPool::ProcessPool(std::vector<Launch> launches)
    : launches_(std::move(launches)),
      hosts_(std::make_shared<RemoteHosts>(options().output)),
      host_(ProcessId()) {}

absl::StatusOr<std::shared_ptr<ProcessPool>> ProcessPool::Start(
    int size, const WorkerOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckPoolSize(size));
  NDBRIDGE_ASSIGN_OR_RETURN(auto launches, PlanLaunches(options));
  KeepLoaded();
  auto pool = std::make_shared<ProcessPool>(std::move(launches));
  absl::Status status = CatchNoMemory([&] { return pool->Resize(size, {}); });
  if (status.ok()) return pool;
  pool->Shutdown().IgnoreError();
  return status;
}

absl::Status ProcessPool::Await(const CallOptions& options,
                                absl::FunctionRef<bool()> done) {
  while (!done()) {
    NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
    changed_.wait_until(mutex_, NextLook(options));
  }
  return absl::OkStatus();
}

absl::Status ProcessPool::Resize(int size, const CallOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckMayWait(kAnySlot));
  NDBRIDGE_RETURN_IF_ERROR(CheckPoolSize(size));
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  const MutexLock lock(mutex_);
  NDBRIDGE_RETURN_IF_ERROR(Await(options, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return wanted_ == size_;
  }));
  const absl::Status grown = CatchNoMemory(
      [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return Grow(size, options); });
  if (grown.ok()) size_ = size;
  wanted_ = size_;
  for (Slot& slot : slots_) Dispatch(slot);
  ReviewQueue();
  NDBRIDGE_RETURN_IF_ERROR(grown);
  return Await(options, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return std::ranges::none_of(slots_.begin() + std::max(size, wanted_),
                                slots_.end(), &Slot::supervised);
  });
}

// The new workers take no calls until the caller changes the size.
absl::Status ProcessPool::Grow(int size, const CallOptions& options) {
  const int first = size_;
  for (; wanted_ < size && !stop_.cancelled(); ++wanted_) {
    if (wanted_ == std::ssize(slots_)) slots_.push_back({this, wanted_});
    Slot& slot = slots_[wanted_];
    // It may still have the process from before it was removed.
    slot.tried = slot.IsReady();
    slot.start_error = slot.load_error = absl::OkStatus();
    slot.supervised =
        slot.supervised ||
        StartThread("ndbridge-worker", RunFor<&ProcessPool::Supervise>, &slot);
    if (!slot.supervised) return NoThreadError();
  }
  absl::Status error;
  NDBRIDGE_RETURN_IF_ERROR(Await(options, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (stop_.cancelled()) error = CheckAvailable(kAnySlot);
    bool all_tried = true;
    for (int i = first; i < size && error.ok(); ++i) {
      error = Unshared(slots_[i].start_error);
      if (error.ok() && !slots_[i].load_error.ok()) {
        error = WithContext(slots_[i].load_error,
                            "a new worker cannot load the pool's code");
      }
      all_tried &= slots_[i].tried;
    }
    return all_tried || !error.ok();
  }));
  // Whoever has loaded code meanwhile has not known of them.
  for (int i = first; i < size && error.ok(); ++i)
    slots_[i].updates = preloads_;
  return error;
}

absl::Status ProcessPool::Drain(const CallOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckMayWait(kAnySlot));
  const MutexLock lock(mutex_);
  draining_ = true;
  NDBRIDGE_RETURN_IF_ERROR(Await(options, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return !draining_ || (queue_.empty() && CallbacksAreDone() &&
                          std::ranges::none_of(slots_, &Slot::Running));
  }));
  if (draining_) return absl::OkStatus();
  return absl::CancelledError("Resume was called while Drain was waiting");
}

void ProcessPool::Resume() {
  if (host_ != ProcessId()) return;
  const MutexLock lock(mutex_);
  draining_ = false;
  changed_.notify_all();
}

WorkerHealth ProcessPool::HealthAt(int slot) {
  const auto is_asked = [&](int i) { return slot == kAnySlot || slot == i; };
  const auto size = [&] {
    return slot == kAnySlot ? size_.load() : slot < size_;
  };
  if (host_ != ProcessId()) {
    return {.size = size(),
            .last_failure = CatchNoMemory([&] { return CheckHost(); })};
  }
  const MutexLock lock(mutex_);
  WorkerHealth health = {.size = size()};
  for (Slot& each : slots_) {
    if (!is_asked(each.index)) continue;
    // A caller can learn of a failure before the supervisor does.
    if (each.process != nullptr && each.use != Use::kHandshake &&
        each.process->child().AwaitEnd({Clock::time_point()})) {
      NoteFailure(each);
    }
    health.ready += each.index < size_ && each.IsReady();
    health.running += each.Running();
    health.calls += each.history.calls;
    health.restarts += each.history.restarts;
    health.replaced += each.history.replaced;
  }
  for (const Waiter* waiter : queue_)
    health.queued += is_asked(waiter->slot) && waiter->use != Use::kLoad;
  const Slot& failed = slots_[slot == kAnySlot ? last_failed_ : slot];
  health.last_failure =
      CatchNoMemory([&] { return Unshared(failed.history.last_failure); });
  return health;
}

int64_t ProcessPool::ProcessIdAt(int slot) {
  if (host_ != ProcessId()) return 0;
  const MutexLock lock(mutex_);
  return slots_[slot].IsReady() ? slots_[slot].process->id() : 0;
}

void ProcessPool::AddPreload(std::weak_ptr<Preload> preload) {
  if (host_ != ProcessId()) return;
  const MutexLock lock(mutex_);
  if (preloads_.size() == preloads_.capacity())
    std::erase_if(preloads_, [](const auto& each) { return each.expired(); });
  preloads_.push_back(std::move(preload));
}

void ProcessPool::Update(const std::shared_ptr<Preload>& preload,
                         int first_slot, int end_slot) {
  const MutexLock lock(mutex_);
  for (int i = first_slot; i < end_slot; ++i) {
    Slot& slot = slots_[i];
    // Without memory, the work is left to the next call.
    CatchNoMemory([&] {
      slot.updates.push_back(preload);
      return absl::OkStatus();
    }).IgnoreError();
    Dispatch(slot);
  }
}

std::string ProcessPool::SettleSources(const std::string& path,
                                       std::string sources) {
  const MutexLock lock(mutex_);
  if (const auto found = sources_.find(path); found != sources_.end())
    return found->second;
  if (!sources.empty()) sources_.emplace(path, sources);
  return sources;
}

absl::Status ProcessPool::Shutdown() {
  if (host_ != ProcessId() || OtherThreadsWereEnded()) return absl::OkStatus();
  NDBRIDGE_RETURN_IF_ERROR(CheckMayWait(kAnySlot));
  MutexLock lock(mutex_);
  if (!stop_.cancelled()) {
    shutdown_end_ = After(options().shutdown_limit);
    stop_.Cancel();
    ReviewQueue();
    for (Slot& slot : slots_) Dispatch(slot);
  }
  const auto all_ended = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return std::ranges::none_of(slots_, &Slot::supervised);
  };
  while (!all_ended() && Clock::now() < shutdown_end_)
    changed_.wait_until(mutex_, shutdown_end_);
  bool killed = false;
  for (const Slot& slot : slots_) {
    if (slot.process == nullptr || slot.process->child().has_ended()) continue;
    killed |= slot.start_error.ok() && slot.use != Use::kHandshake;
    slot.process->Kill();
  }
  changed_.wait(mutex_, all_ended);
  lock.unlock();
  hosts_->Close();
  lock.lock();
  // The calls of a killed worker end only now.
  if (killed) shutdown_end_ = After(WatchedChild::kExitWait);
  while (!CallbacksAreDone() && Clock::now() < shutdown_end_)
    changed_.wait_until(mutex_, shutdown_end_);
  if (!killed) return absl::OkStatus();
  return absl::DeadlineExceededError(
      "a worker was still running after shutdown_limit, and was killed");
}

void ProcessPool::ShutDownInBackground() {
  if (is_abandoned_.exchange(true)) return;
  using Kept = std::shared_ptr<ProcessPool>;
  const auto run = [](void* argument) {
    const std::unique_ptr<Kept> pool(static_cast<Kept*>(argument));
    CatchNoMemory([&] { return (*pool)->Shutdown(); }).IgnoreError();
  };
  auto* kept = new (std::nothrow) Kept(weak_from_this().lock());
  if (kept != nullptr && !RunInBackground(run, kept)) delete kept;
}

}  // namespace ndbridge::inline v1::internal
