// One run of a worker's Python, from its start to its end.

#ifndef NDBRIDGE_WORKER_INTERNAL_PROCESS_H_
#define NDBRIDGE_WORKER_INTERNAL_PROCESS_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/worker/internal/late_writes.h"
#include "ndbridge/worker/internal/launch.h"
#include "ndbridge/worker/internal/messages.h"
#include "ndbridge/worker/internal/watched_child.h"

namespace ndbridge::inline v1::internal {

class WorkerProcess;

inline constexpr absl::Span<const Value> kNoValues = {};

// Something that a worker keeps for the host. Any thread may destroy this,
// which never waits, and the worker then forgets the thing.
class RemoteThing {
 public:
  RemoteThing(std::weak_ptr<WorkerProcess> process, uint64_t number);
  RemoteThing(const RemoteThing&) = delete;
  ~RemoteThing();

  // Null once that has ended.
  std::shared_ptr<WorkerProcess> process() const;
  uint64_t number() const { return number_; }

 private:
  friend class WorkerProcess;

  struct Farewell {
    uint64_t number;
    Farewell* next;
  };

  std::weak_ptr<WorkerProcess> process_;
  uint64_t number_;
  std::unique_ptr<Farewell> farewell_;  // So that the end allocates nothing.
};

// A Reply without an error, whose things are owned.
struct Outcome {
  struct Thing {
    std::shared_ptr<const RemoteThing> thing;
    bool is_none;
  };

  Value value;
  std::vector<Thing> things;
};

// One thread at a time may call Ask, FinishLateCall and Quit. Any thread may
// call the rest.
class WorkerProcess : public std::enable_shared_from_this<WorkerProcess> {
 public:
  // Returns when the worker is ready. `limits` count for that.
  static absl::StatusOr<std::shared_ptr<WorkerProcess>> Start(
      const Launch& launch, const CallOptions& limits);

  WorkerProcess(std::shared_ptr<WatchedChild> child,
                std::chrono::milliseconds grace);
  ~WorkerProcess();

  int64_t id() const { return id_; }
  bool serves() const { return serves_ && !child_->has_ended(); }
  // Whether it still owes the reply to a call whose caller has left. It cannot
  // be asked anything until FinishLateCall.
  bool is_late() const { return is_late_; }
  // How often it has answered, if only with a script's error.
  int64_t replies() const { return replies_; }

  // `put` writes the part of the request that follows its target. Fails with
  // its error, with the script's, or as worker.h says. At a limit it
  // interrupts the worker, and fails whether or not that has stopped.
  absl::StatusOr<Outcome> Ask(Command command, uint64_t target,
                              absl::FunctionRef<absl::Status(WireWriter&)> put,
                              const CallOptions& options);
  absl::StatusOr<Outcome> Ask(Command command, uint64_t target,
                              absl::Span<const Value> values,
                              const CallOptions& options);

  // Waits for the reply that it owes, and drops that. It kills the worker when
  // the grace period ends or `stop` is set. It throws nothing.
  void FinishLateCall(const Cancellation& stop);

  void CheckForEnd() { child_->CheckForEnd(); }

  // Whether the worker keeps anything that the next request would let go.
  bool keeps_too_much() const { return has_loans_ || farewells_ != nullptr; }

  // Asks it to end as Python does, and returns whether it has by `deadline`.
  bool Quit(CallOptions::Clock::time_point deadline);

  // Kills it if need be, and waits a little for it to be gone and for its error
  // output to be passed on.
  void End();

 private:
  friend class RemoteThing;

  // A request, and how much of it and of its reply has crossed.
  struct Exchange {
    WireWriter request;
    size_t sent = 0;
    size_t received = 0;
  };
  struct LateCall {
    Exchange exchange;
    CallOptions::Clock::time_point grace_end;
    LateWrites writes;
  };

  void PutFarewells(WireWriter& request);
  absl::StatusOr<Reply> Advance(Exchange& exchange, const CallOptions& limits);
  absl::Status Interrupt(Exchange exchange, const absl::Status& limit);
  absl::StatusOr<Outcome> OutcomeOf(absl::StatusOr<Reply> reply);
  absl::Status Fail(const absl::Status& cause, const CallOptions& limits);

  const std::shared_ptr<WatchedChild> child_;
  const std::chrono::milliseconds grace_;
  int64_t id_ = 0;
  std::atomic<bool> serves_ = true;
  std::atomic<bool> is_late_ = false;
  std::atomic<bool> has_loans_ = false;
  std::atomic<int64_t> replies_ = 0;
  std::atomic<RemoteThing::Farewell*> farewells_ = nullptr;
  std::string buffer_;
  std::unique_ptr<LateCall> late_call_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_PROCESS_H_
