// What the Functions, Objects and Scripts of workers share. Any thread may call
// these, which fail as worker.h says, and may throw std::bad_alloc.

#ifndef NDBRIDGE_WORKER_INTERNAL_REMOTE_CODE_H_
#define NDBRIDGE_WORKER_INTERNAL_REMOTE_CODE_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/worker/internal/pool.h"

namespace ndbridge::inline v1::internal {

// One worker, or with kAnySlot, all those of a pool.
struct Slots {
  // `pool` is null if they were moved from.
  static Slots Of(const Worker& worker) { return {worker.pool_, worker.slot_}; }
  static Slots Of(const WorkerPool& pool) { return Of(pool.all_); }

  std::shared_ptr<ProcessPool> pool;
  int slot;
};

// Runs the body of a method of the Worker that has `slots`.
template <class Step>
auto WithSlots(const Slots& slots, Step step) -> decltype(step(slots)) {
  if (slots.pool == nullptr) return ValueError("the Worker was moved from");
  return CatchNoMemory([&] { return step(slots); });
}

// A Function or a Script. The host remembers how to load it, and so it outlives
// a restart. A method with a `process` needs the turn there.
class RemoteCode : public Preload,
                   public std::enable_shared_from_this<RemoteCode> {
 public:
  explicit RemoteCode(Slots slots) : slots_(std::move(slots)) {}

  const Slots& slots() const { return slots_; }
  int first_slot() const { return std::max(slots_.slot, 0); }
  int end_slot() const {
    return slots_.slot == kAnySlot ? slots_.pool->size() : slots_.slot + 1;
  }

  // Waits for a worker in which to load code, even if the queue is full.
  absl::StatusOr<ProcessPool::Turn> TurnToLoad(
      int slot, const CallOptions& options) const {
    return slots_.pool->TakeTurn(slot, options, Use::kLoad);
  }

  // Runs `load` with such a turn. Code for a whole pool skips a worker that
  // Resize has just removed.
  absl::Status LoadAt(
      int slot, const CallOptions& options,
      absl::FunctionRef<absl::Status(const ProcessPool::Turn&)> load) const;

  // The script at `path` as it is on disk, for all the workers to load at once.
  // It lacks the files that only running the script would find.
  absl::StatusOr<std::string> FetchSources(const std::string& path,
                                           const CallOptions& options) const;

  // Loads it into each of its workers, now and after every restart.
  absl::Status LoadEverywhere(const CallOptions& options);

  // The number by which `process` knows it. It loads it there if need be.
  virtual absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int slot,
                                            const CallOptions& options) = 0;

  // Whether loading it keeps ending the worker. It is then left to its own
  // calls, so that it does not take the others with it.
  virtual bool KillsWorkers() const { return fatal_loads_ >= 2; }

  absl::Status LoadInto(WorkerProcess& process, int slot,
                        const CallOptions& limits) final;

 protected:
  static bool IsIn(const SharedRemoteHandle& handle,
                   const WorkerProcess& process) {
    return handle != nullptr && handle->process().get() == &process;
  }
  // The one handle of `outcome`.
  absl::StatusOr<SharedRemoteHandle> Loaded(
      const absl::StatusOr<Outcome>& outcome);

 private:
  const Slots slots_;
  std::atomic<int> fatal_loads_ = 0;
  std::atomic<bool> has_loaded_ = false;
};

// The function that `command` gives for `values`, in each of those workers.
// `script` is the command's target, or null.
absl::StatusOr<Function> LoadFunction(const Slots& slots, Command command,
                                      std::vector<Value> values,
                                      std::shared_ptr<RemoteCode> script);

// The object that the worker of `turn` has made for `outcome`.
absl::StatusOr<Object> RemoteObjectOf(const std::shared_ptr<ProcessPool>& pool,
                                      const ProcessPool::Turn& turn,
                                      absl::StatusOr<Outcome> outcome);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_REMOTE_CODE_H_
