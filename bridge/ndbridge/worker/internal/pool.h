// Some workers, the calls that wait for them, and the threads that keep them
// running. Each worker has a seat, which its restarts take in turn.

#ifndef NDBRIDGE_WORKER_INTERNAL_POOL_H_
#define NDBRIDGE_WORKER_INTERNAL_POOL_H_

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/worker/internal/launch.h"
#include "ndbridge/worker/internal/process.h"

namespace ndbridge::inline v1::internal {

inline constexpr int kAnySeat = -1;

// Something that a new worker loads before it takes calls. Or else a call with
// a short deadline would interrupt that, again and again.
class Preload {
 public:
  virtual ~Preload() = default;
  virtual void LoadInto(WorkerProcess& process, int seat,
                        const CallOptions& limits) = 0;
};

// Thread-safe. Failures are those of worker.h.
class Crew : public std::enable_shared_from_this<Crew> {
 public:
  // The sole right to talk to one worker.
  class Turn {
   public:
    Turn(Crew* crew, int seat, std::shared_ptr<WorkerProcess> process)
        : crew_(crew), seat_(seat), process_(std::move(process)) {}
    Turn(Turn&& other) noexcept = default;
    ~Turn() {
      if (process_ != nullptr) crew_->EndTurn(seat_);
    }

    int seat() const { return seat_; }
    WorkerProcess& process() const { return *process_; }

   private:
    Crew* crew_;
    int seat_;
    std::shared_ptr<WorkerProcess> process_;
  };

  static absl::StatusOr<std::shared_ptr<Crew>> Start(
      int size, const WorkerOptions& options);

  Crew(int size, Launch launch);

  int size() const { return static_cast<int>(seats_.size()); }

  // Fails in a forked child of the host.
  absl::Status CheckHost() const;

  // Waits in the queue for `seat`, which may be kAnySeat. If `queue_limit` is
  // false, a full queue is no error.
  absl::StatusOr<Turn> TakeTurn(int seat, const CallOptions& options,
                                bool queue_limit = true);

  // It is kept only for as long as somebody else keeps it.
  void AddPreload(std::weak_ptr<Preload> preload);

  // Has each of those workers run `preload` again, before its next call. It
  // throws nothing.
  void Update(const std::shared_ptr<Preload>& preload, int first_seat,
              int end_seat);

  // A process runs a file of FunctionFromScript only once. So that all workers
  // agree, the first `sources` that are not empty stand for `path` for good.
  // Returns those, or else nothing. Not for a forked child.
  std::string SettleSources(const std::string& path, std::string sources);

  int64_t ProcessIdAt(int seat);

  absl::Status Shutdown();

 private:
  struct Seat {
    std::shared_ptr<WorkerProcess> process;  // Null while it restarts.
    bool taken = false;
    bool tended = false;  // It is its keeper that has taken it.
    std::vector<std::weak_ptr<Preload>> updates;
    absl::Status trouble;  // Why the last start failed, if it did.
    bool tried = false;
  };
  struct Waiter {
    int seat;
    std::condition_variable wake = {};
    bool granted = false;
  };
  using Lock = std::unique_lock<std::mutex>;

  static void RunKeeper(void* argument);
  void Keep(int seat);
  absl::StatusOr<std::shared_ptr<WorkerProcess>> StartWorker(int seat);
  void Tend(int seat, WorkerProcess& process, Lock& lock);
  void TendOnce(int seat, WorkerProcess& process, Lock& lock);
  void LoadAll(const std::vector<std::weak_ptr<Preload>>& preloads, int seat,
               WorkerProcess& process, const Cancellation& stop) const;
  void Retire(int seat, WorkerProcess& process, Lock& lock);
  void EndTurn(int seat);

  // These need the lock.
  static bool NeedsKeeper(const Seat& seat);
  int FreeSeat(int wanted) const;
  bool QueueIsFull() const;
  absl::Status CheckHope(int wanted) const;
  void HandOn(int seat);
  void WakeAll();

  const Launch launch_;
  const int64_t host_;  // A forked child has none of the threads.
  Cancellation stop_;
  Cancellation stop_now_;  // Once `stop_by_` has passed.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Seat> seats_;
  std::list<Waiter*> queue_;
  std::vector<std::weak_ptr<Preload>> preloads_;
  std::map<std::string, std::string> sources_;
  int keepers_ = 0;
  CallOptions::Clock::time_point stop_by_;
  bool killed_at_stop_ = false;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_POOL_H_
