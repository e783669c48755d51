// Starting and ending workers. The methods that make their Functions, Objects
// and Scripts are beside those, in internal/remote_*.cc.

#include "ndbridge/embed/worker.h"

#include <memory>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/worker/internal/pool.h"
#include "ndbridge/worker/internal/remote_code.h"

namespace ndbridge::inline v1 {

Worker::Worker(std::shared_ptr<internal::ProcessPool> pool, int slot)
    : pool_(std::move(pool)), slot_(slot) {}

absl::StatusOr<Worker> Worker::Start(const WorkerOptions& options) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Worker> {
    NDBRIDGE_ASSIGN_OR_RETURN(auto pool,
                              internal::ProcessPool::Start(1, options));
    return Worker(std::move(pool), 0);
  });
}

Worker::~Worker() {
  // A host function cannot wait for the worker that has called it.
  if (absl::IsFailedPrecondition(Shutdown())) pool_->ShutDownInBackground();
}

int64_t Worker::process_id() const {
  return pool_ != nullptr ? pool_->ProcessIdAt(slot_) : 0;
}

WorkerHealth Worker::health() const {
  return pool_ != nullptr ? pool_->HealthAt(slot_) : WorkerHealth();
}

absl::Status Worker::Drain(const CallOptions& options) {
  return internal::WithSlots({pool_, slot_}, [&](const auto& slots) {
    return slots.pool->Drain(options);
  });
}

void Worker::Resume() {
  if (pool_ != nullptr) pool_->Resume();
}

absl::Status Worker::Shutdown() {
  if (pool_ == nullptr) return absl::OkStatus();
  return internal::CatchNoMemory([&] { return pool_->Shutdown(); });
}

absl::StatusOr<WorkerPool> WorkerPool::Start(int size,
                                             const WorkerOptions& options) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<WorkerPool> {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto pool,
                              internal::ProcessPool::Start(size, options));
    WorkerPool workers(Worker(pool, internal::kAnySlot));
    workers.each_.reserve(internal::kMostWorkers);
    for (int slot = 0; slot < internal::kMostWorkers; ++slot)
      workers.each_.push_back(Worker(pool, slot));
    return workers;
  });
}

absl::Span<const Worker> WorkerPool::workers() const {
  const int count = all_.pool_ != nullptr ? all_.pool_->size() : 0;
  return {each_.data(), static_cast<size_t>(count)};
}

absl::StatusOr<const Worker*> WorkerPool::worker(int index) const {
  const auto count = std::ssize(workers());
  if (index >= 0 && index < count) return &each_[index];
  return internal::CatchNoMemory([&] {
    return internal::ValueError("a pool of ", count, " has no worker ", index);
  });
}

absl::Status WorkerPool::Resize(int size, const CallOptions& options) {
  return internal::WithSlots(
      internal::Slots::Of(*this),
      [&](const auto& slots) { return slots.pool->Resize(size, options); });
}

}  // namespace ndbridge::inline v1
