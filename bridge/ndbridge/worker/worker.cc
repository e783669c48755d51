// Starting and ending workers. The methods that make their Functions, Objects
// and Scripts are beside those, in internal/remote_*.cc.

#include "ndbridge/embed/worker.h"

#include <memory>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/worker/internal/pool.h"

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

Worker::~Worker() { Shutdown().IgnoreError(); }

int64_t Worker::process_id() const {
  return pool_ != nullptr ? pool_->ProcessIdAt(slot_) : 0;
}

WorkerHealth Worker::health() const { return {}; }
absl::Status Worker::Drain(const CallOptions& /*options*/) {
  return absl::UnimplementedError("Drain");
}
void Worker::Resume() {}
int WorkerPool::size() const { return static_cast<int>(each_.size()); }
absl::StatusOr<const Worker*> WorkerPool::worker(int index) const {
  return &each_.at(index);
}
absl::Status WorkerPool::Resize(int /*size*/, const CallOptions& /*options*/) {
  return absl::UnimplementedError("Resize");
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
    for (int slot = 0; slot < size; ++slot)
      workers.each_.push_back(Worker(pool, slot));
    return workers;
  });
}

}  // namespace ndbridge::inline v1
