// What a host offers to the scripts in its workers: its functions, and a place
// for their output.

#ifndef NDBRIDGE_WORKER_INTERNAL_REMOTE_HOSTS_H_
#define NDBRIDGE_WORKER_INTERNAL_REMOTE_HOSTS_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "ndbridge/embed/worker.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/worker/internal/host_definition.h"
#include "ndbridge/worker/internal/messages.h"

namespace ndbridge::inline v1::internal {

// Adds a function to the host's module of that name in those workers, now and
// after every restart. Any thread. Fails with InvalidArgument for a parameter
// of kind NDB_IS_OBJECT, as DefineInPython does, and as worker.h says.
absl::Status DefineInWorkers(const Worker& worker, const std::string& module,
                             HostDefinition definition);
absl::Status DefineInWorkers(const WorkerPool& pool, const std::string& module,
                             HostDefinition definition);

// The offers of one pool, which are numbered from 0. Each process learns of the
// new ones before its next request. Thread-safe, and may throw std::bad_alloc.
class RemoteHosts : public std::enable_shared_from_this<RemoteHosts> {
 public:
  explicit RemoteHosts(OutputFunction output) : output_(std::move(output)) {}

  bool captures_output() const { return output_ != nullptr; }
  size_t count() const { return count_.load(std::memory_order_relaxed); }

  // Makes one offer for `slot`, which may be kAnySlot, and returns its number.
  absl::StatusOr<size_t> Add(int slot, const std::string& module,
                             std::vector<HostDefinition> definitions,
                             bool may_join);
  // The values of the kDefine for that offer, or none if it is not for `slot`.
  std::vector<Value> Describe(size_t offer, int slot);
  // For an offer that a worker does not accept. It keeps the first `error`.
  void Refuse(size_t offer, const absl::Status& error);
  // Withdraws the offer if `status` or a refusal is an error, and returns that.
  absl::Status Settle(size_t offer, absl::Status status);

  // Does what a kHostCall from `slot` asks for, whatever that holds, and gives
  // the kAnswer. A call that is `too_late` may only print.
  Reply Answer(int slot, Reply call, bool too_late);

  // Runs `task` on the background pool. Fails if there is no thread for it.
  absl::Status Run(std::function<void()> task);

  // For when the processes have ended. Waits for those tasks, and drops the
  // functions.
  void Close();

 private:
  struct Offer {
    int slot;
    std::string module;
    std::vector<HostDefinition> definitions;
    std::vector<Value> description;
  };
  struct Entry {
    std::shared_ptr<const Offer> offer;  // Null once it is withdrawn.
    absl::Status refusal = {};
  };

  std::shared_ptr<const Offer> Find(size_t offer, int slot);
  absl::StatusOr<Value> Call(int slot, Reply call, bool too_late);
  absl::StatusOr<Value> Print(const Tuple& arguments);

  const OutputFunction output_;
  Mutex output_mutex_;
  std::atomic<size_t> count_ = 0;

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  int tasks_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Which worker calls which host.
struct Caller {
  std::shared_ptr<RemoteHosts> hosts;
  int slot;
};

// The worker's side: the definitions that `values` of a kDefine describe after
// the module's name, without their `run`. Fails for other values.
absl::StatusOr<std::vector<HostDefinition>> ReadDefinitions(
    absl::Span<const Value> values);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_REMOTE_HOSTS_H_
