// Some workers, and the calls that wait for them. Each worker has a slot, which
// its processes fill one after another. The class has four sources:
//
//   pool.cc              Its size, its health, the code to load, and its end.
//   pool_supervision.cc  The life of each process.
//   pool_queue.cc        Who gets which worker's turn.
//   pool_started.cc      The calls for which no thread waits.

#ifndef NDBRIDGE_WORKER_INTERNAL_POOL_H_
#define NDBRIDGE_WORKER_INTERNAL_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/worker/internal/launch.h"
#include "ndbridge/worker/internal/process.h"

namespace ndbridge::inline v1::internal {

inline constexpr int kAnySlot = -1;
inline constexpr int kMostWorkers = 1024;

// Code that a new worker loads before it takes calls. Or else a call with a
// short deadline would interrupt that, again and again.
class Preload {
 public:
  virtual ~Preload() = default;
  // It may be called again for a process that has the code already. It fails
  // only for code that has been loaded before, and throws nothing.
  virtual absl::Status LoadInto(WorkerProcess& process, int slot,
                                const CallOptions& limits) = 0;
};

// What has a slot's turn. The last two count as calls, which a full queue or
// Drain refuses.
enum class Use : uint8_t {
  kFree,
  kHandshake,
  kMaintenance,
  kLoad,
  kObject,
  kFunction,
};

// Why the pool has asked a process to end, if it has.
enum class Retirement : uint8_t { kNone, kReplaced, kRemoved, kShutdown };
using SharedRetirement = std::shared_ptr<std::atomic<Retirement>>;

// Thread-safe. Failures are those of worker.h.
class ProcessPool : public std::enable_shared_from_this<ProcessPool> {
  struct Slot;
  struct Started;

  // A wish for a turn. All but the first two fields are for the queue.
  struct Waiter {
    int slot;
    Use use;
    std::condition_variable_any* wake = nullptr;  // It has one of these two.
    Started* started = nullptr;
    bool queued = false;
    std::list<Waiter*>::iterator place = {};
    Slot* granted = nullptr;  // It leaves the queue with one of these two.
    absl::Status refusal = {};
  };

 public:
  // The sole right to talk to one worker. It keeps the process in its slot.
  class Turn {
   public:
    explicit Turn(Slot& slot) : slot_(&slot), use_(slot.use) {}
    Turn(Turn&& other) noexcept
        : slot_(std::exchange(other.slot_, nullptr)),
          use_(other.use_),
          is_pending_(other.is_pending_) {}
    ~Turn() {
      if (slot_ != nullptr) slot_->pool->EndTurn(*this);
    }

    int slot() const { return slot_->index; }
    WorkerProcess& process() const { return *slot_->process; }
    const SharedRetirement& retirement() const { return slot_->retirement; }

    // Gives up that right, and with it the methods above. The call counts as
    // running for as long as this object lives.
    void LeavePending() { slot_->pool->LeavePending(*this); }

   private:
    friend class ProcessPool;

    Slot* slot_;
    Use use_;
    bool is_pending_ = false;
  };

  // Asks a worker for a started call. It owns all that the call needs.
  using Request =
      std::function<absl::StatusOr<Outcome>(const Turn&, const CallOptions&)>;

  // The result lives at least until Shutdown.
  static absl::StatusOr<std::shared_ptr<ProcessPool>> Start(
      int size, const WorkerOptions& options);

  explicit ProcessPool(std::vector<Launch> launches);

  // Resize may change it at any moment. A worker that joins then loads every
  // Preload that has been added, before its first call.
  int size() const { return size_; }

  RemoteHosts& hosts() const { return *hosts_; }

  // Fails in a forked child of the host.
  absl::Status CheckHost() const;

  // Fails if this thread must not wait for `slot`, which may be kAnySlot.
  absl::Status CheckMayWait(int slot) const;

  // Waits in the queue for `slot`, which may be kAnySlot.
  absl::StatusOr<Turn> TakeTurn(int slot, const CallOptions& options, Use use);

  // The error of TakeTurn for a slot beyond the size.
  static absl::Status RemovedError();

  // Has `request` run with a turn for a Function, as FunctionRep::Start says.
  absl::Status StartCall(int slot, Request request,
                         std::shared_ptr<CallState> state);

  // It is kept only for as long as somebody else keeps it.
  void AddPreload(std::weak_ptr<Preload> preload);

  // Has each of those workers run `preload` again, before its next call. It
  // throws nothing.
  void Update(const std::shared_ptr<Preload>& preload, int first_slot,
              int end_slot);

  // A process runs a file of FunctionFromScript only once. So that all workers
  // agree, the first `sources` that are not empty stand for `path` for good.
  // Returns those, or else nothing. Not for a forked child.
  std::string SettleSources(const std::string& path, std::string sources);

  // These are the methods of Worker and WorkerPool.
  int64_t ProcessIdAt(int slot);
  WorkerHealth HealthAt(int slot);
  absl::Status Resize(int size, const CallOptions& options);
  absl::Status Drain(const CallOptions& options);
  void Resume();
  absl::Status Shutdown();

  // For a destructor on a thread that must not wait. It throws nothing.
  void ShutDownInBackground();

 private:
  using Clock = CallOptions::Clock;
  using Preloads = std::vector<std::weak_ptr<Preload>>;
  using StartedCalls = std::list<std::shared_ptr<Started>>;

  // What the pool knows of a slot's latest process.
  struct Life {
    // It is healthy after this time, or with more replies than these.
    Clock::time_point healthy_from = {};
    int64_t preload_replies = 0;
    int64_t calls_left = 0;
    int64_t memory_limit = 0;
    Clock::time_point next_weighing = Clock::time_point::max();  // Once called.
    Clock::time_point kill_at = Clock::time_point::max();  // Once retired.
    bool failure_is_counted = false;
  };

  struct Slot {
    ProcessPool* pool;  // These two are for its threads, and never change.
    int index;
    // The holder of the turn may read these three without the mutex.
    WorkerProcess* process = nullptr;  // The supervisor's. Null between two.
    SharedRetirement retirement = {};
    Use use = Use::kFree;

    Life life = {};
    Preloads updates = {};
    bool supervised = false;
    bool tried = false;
    absl::Status start_error = {};  // These two are of the last try.
    absl::Status load_error = {};
    // From reaching a limit until the next process has started.
    bool replacing = false;
    int pending = 0;             // The calls whose coroutines are running.
    Started* started = nullptr;  // It has the turn, and waits for the runner.
    bool has_runner = false;
    WorkerHealth history = {};  // Only its last four fields.

    bool IsReady() const {
      return process != nullptr && use != Use::kHandshake && process->serves();
    }
    int Running() const {
      if (process == nullptr) return pending;
      return pending + process->late_coroutines() +
             (use >= Use::kObject || process->is_late());
    }
  };

  // Calls `kMethod` for `slot`, a Slot.
  template <void (ProcessPool::*kMethod)(Slot&)>
  static void RunFor(void* slot) {
    Slot& place = *static_cast<Slot*>(slot);
    (*place.pool->shared_from_this().*kMethod)(place);
  }

  const WorkerOptions& options() const { return launches_[0].options; }

  // pool.cc
  static absl::Status Unshared(const absl::Status& status);
  static absl::Status NoThreadError();
  absl::Status Await(const CallOptions& options, absl::FunctionRef<bool()> done)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Grow(int size, const CallOptions& options)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // pool_supervision.cc
  void Supervise(Slot& slot);
  bool RunProcess(Slot& slot);
  void Tick(Slot& slot, bool idle);
  void Handshake(Slot& slot);
  void Maintain(Slot& slot);
  absl::Status LoadAll(const Preloads& preloads, int slot,
                       WorkerProcess& process, const Cancellation* stop) const;
  int64_t MemoryLimitOf(const WorkerProcess& process);
  void Weigh(Slot& slot);
  void FinishStart(Slot& slot, absl::Status error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsWanted(const Slot& slot) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool RetireIfDue(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteFailure(Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // pool_queue.cc
  void EndTurn(const Turn& turn);
  void LeavePending(Turn& turn);
  void AwaitTurn(Waiter& waiter, const CallOptions& options)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckAvailable(int slot) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Admit(Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool TakesFunctions(const Slot& slot) const;
  bool Suits(const Slot& slot, const Waiter& waiter) const;
  Slot* FreeSlot(const Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool QueueIsFull() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Grant(Slot& slot, Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Unqueue(Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Refuse(Waiter& waiter, absl::Status error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RefuseAtLimit(Waiter& waiter, const CallOptions& limits)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Dispatch(Slot& slot, bool idle = false)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReviewQueue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // pool_started.cc
  void RunStarted(Slot& slot);
  bool AskFor(Started& call);
  void Cancel(Started& call);
  void Oversee();
  bool HandToRunner(Slot& slot, Started& call)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(Started& call, absl::Status error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(Started& call, bool may_block) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AddFinisher() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FinishEnded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OverseeBy(Clock::time_point time) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CallbacksAreDone() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::vector<Launch> launches_;  // The slots take them in turn.
  const std::shared_ptr<RemoteHosts> hosts_;
  const int64_t host_;  // A forked child has none of the threads.
  Cancellation stop_;
  std::atomic<int> size_ = 0;  // It changes only under the mutex.
  std::atomic<bool> has_warned_of_memory_ = false;
  std::atomic<bool> is_abandoned_ = false;

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Slot> slots_ ABSL_GUARDED_BY(mutex_);  // It never shrinks.
  // It exceeds the size by the workers that Resize is starting.
  int wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point shutdown_end_ ABSL_GUARDED_BY(mutex_);
  int last_failed_ ABSL_GUARDED_BY(mutex_) = 0;  // A slot.

  Preloads preloads_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::string> sources_ ABSL_GUARDED_BY(mutex_);

  std::list<Waiter*> queue_ ABSL_GUARDED_BY(mutex_);
  int queued_others_ ABSL_GUARDED_BY(mutex_) = 0;  // Not for a Function.

  StartedCalls started_ ABSL_GUARDED_BY(mutex_);
  StartedCalls ended_ ABSL_GUARDED_BY(mutex_);  // They wait for a finisher.
  // Each of these is this pool, while such a thread needs it kept.
  std::shared_ptr<ProcessPool> overseer_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<ProcessPool> next_finisher_ ABSL_GUARDED_BY(mutex_);
  std::condition_variable_any overseer_wake_;
  Clock::time_point next_oversight_ ABSL_GUARDED_BY(mutex_);
  // No queued call that was started has an earlier deadline.
  Clock::time_point first_deadline_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_finish_ ABSL_GUARDED_BY(mutex_);  // When it began.
  int finishers_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_POOL_H_
