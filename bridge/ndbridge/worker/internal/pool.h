// Some workers, and the calls that wait for them. Each worker has a slot, which
// its restarts fill one after another, and a supervisor thread, which starts
// and watches each of those processes.
//
// A supervisor never talks to its process, because it must go on reading the
// error output. Callers do that themselves, and tasks in the background do it
// for the handshake and for the maintenance between calls.

#ifndef NDBRIDGE_WORKER_INTERNAL_POOL_H_
#define NDBRIDGE_WORKER_INTERNAL_POOL_H_

#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/worker/internal/launch.h"
#include "ndbridge/worker/internal/process.h"

namespace ndbridge::inline v1::internal {

inline constexpr int kAnySlot = -1;

// Code that a new worker loads before it takes calls. Or else a call with a
// short deadline would interrupt that, again and again.
class Preload {
 public:
  virtual ~Preload() = default;
  virtual void LoadInto(WorkerProcess& process, int slot,
                        const CallOptions& limits) = 0;
};

// While it lives, this thread runs a host function for which `process` waits. A
// call on this thread then fails with FailedPrecondition instead of waiting for
// a turn that cannot come before the function has returned.
class AnsweringWorker {
 public:
  explicit AnsweringWorker(const WorkerProcess* process)
      : outer_(std::exchange(current_, process)) {}
  AnsweringWorker(const AnsweringWorker&) = delete;
  ~AnsweringWorker() { current_ = outer_; }

  // Null if this thread has none. It is only ever compared.
  static const WorkerProcess* current() { return current_; }

 private:
  static constinit inline thread_local const WorkerProcess* current_ = nullptr;

  const WorkerProcess* const outer_;
};

// Thread-safe. Failures are those of worker.h.
class ProcessPool : public std::enable_shared_from_this<ProcessPool> {
 public:
  // The sole right to talk to one worker. It keeps the process in its slot.
  class Turn {
   public:
    Turn(ProcessPool* pool, int slot, WorkerProcess* process)
        : pool_(pool), slot_(slot), process_(process) {}
    Turn(Turn&& other) noexcept
        : Turn(std::exchange(other.pool_, nullptr), other.slot_,
               other.process_) {}
    ~Turn() {
      if (pool_ != nullptr) pool_->EndTurn(slot_);
    }

    int slot() const { return slot_; }
    WorkerProcess& process() const { return *process_; }

   private:
    ProcessPool* pool_;
    int slot_;
    WorkerProcess* process_;
  };

  // The result lives at least until Shutdown.
  static absl::StatusOr<std::shared_ptr<ProcessPool>> Start(
      int size, const WorkerOptions& options);

  ProcessPool(int size, Launch launch);

  int size() const { return size_; }

  // Fails in a forked child of the host.
  absl::Status CheckHost() const;

  // Waits in the queue for `slot`, which may be kAnySlot. If `queue_limit` is
  // false, a full queue is no error.
  absl::StatusOr<Turn> TakeTurn(int slot, const CallOptions& options,
                                bool queue_limit = true);

  // It is kept only for as long as somebody else keeps it.
  void AddPreload(std::weak_ptr<Preload> preload);

  // Every new process loads it before any of those, in the order of adding. It
  // is kept until Shutdown. Not for a forked child.
  void AddPrelude(std::shared_ptr<Preload> prelude);

  // Has each of those workers run `preload` again, before its next call. It
  // throws nothing.
  void Update(const std::shared_ptr<Preload>& preload, int first_slot,
              int end_slot);

  // A process runs a file of FunctionFromScript only once. So that all workers
  // agree, the first `sources` that are not empty stand for `path` for good.
  // Returns those, or else nothing. Not for a forked child.
  std::string SettleSources(const std::string& path, std::string sources);

  int64_t ProcessIdAt(int slot);

  absl::Status Shutdown();

 private:
  using Preloads = std::vector<std::weak_ptr<Preload>>;

  // What has a slot's turn.
  enum class Use : uint8_t { kFree, kHandshake, kCall, kMaintenance };

  struct Slot {
    ProcessPool* pool;  // These two are for its threads, and never change.
    int index;
    WorkerProcess* process = nullptr;  // The supervisor's. Null between two.
    Use use = Use::kFree;
    Preloads updates = {};
    bool tried = false;
    absl::Status start_error = {};  // Of the last try.
    // The process is healthy after this time, or with more replies than these.
    CallOptions::Clock::time_point healthy_from = {};
    int64_t preload_replies = 0;
  };
  struct Waiter {
    int slot;
    std::condition_variable_any wake = {};
    bool granted = false;
  };

  // Calls `kMethod` with the index of `slot`, a Slot.
  template <void (ProcessPool::*kMethod)(int)>
  static void RunFor(void* slot);

  absl::Status StartSupervisors();
  void Supervise(int slot);
  bool RunProcess(int slot);
  void Handshake(int slot);
  void Maintain(int slot);
  void LoadAll(const Preloads& preloads, int slot, WorkerProcess& process,
               const Cancellation* stop) const;
  void EndTurn(int slot);

  void FinishStart(int slot, absl::Status error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Dispatch(int slot, bool idle = false)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int FreeSlot(int wanted) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool QueueIsFull() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckAvailable(int wanted) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Launch launch_;
  const int size_;
  const int64_t host_;  // A forked child has none of the threads.
  Cancellation stop_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  std::list<Waiter*> queue_ ABSL_GUARDED_BY(mutex_);
  Preloads preloads_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Preload>> preludes_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::string> sources_ ABSL_GUARDED_BY(mutex_);
  int supervisors_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_POOL_H_
