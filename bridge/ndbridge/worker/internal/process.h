// One run of a worker's Python, from its start to its end.

#ifndef NDBRIDGE_WORKER_INTERNAL_PROCESS_H_
#define NDBRIDGE_WORKER_INTERNAL_PROCESS_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/platform/internal/atomic_stack.h"
#include "ndbridge/worker/internal/late_writes.h"
#include "ndbridge/worker/internal/launch.h"
#include "ndbridge/worker/internal/messages.h"
#include "ndbridge/worker/internal/pending_reply.h"
#include "ndbridge/worker/internal/side_channel.h"
#include "ndbridge/worker/internal/watched_child.h"

namespace ndbridge::inline v1::internal {

class WorkerProcess;

inline constexpr absl::Span<const Value> kNoValues = {};

// An object, a function or a script that a worker keeps for the host, until
// this is destroyed. Any thread may do that, and it never waits.
class RemoteHandle {
 public:
  RemoteHandle(std::weak_ptr<WorkerProcess> process, WireHandle handle);
  RemoteHandle(const RemoteHandle&) = delete;
  ~RemoteHandle();

  // Null once that has ended.
  std::shared_ptr<WorkerProcess> process() const;
  uint64_t number() const { return release_->number; }
  bool is_none() const { return is_none_; }

 private:
  friend class WorkerProcess;

  struct Release {
    uint64_t number;
    Release* next;
  };

  std::weak_ptr<WorkerProcess> process_;
  std::unique_ptr<Release> release_;  // So that the end allocates nothing.
  bool is_none_;
};

using SharedRemoteHandle = std::shared_ptr<const RemoteHandle>;

// A Reply without an error, whose handles are owned.
struct Outcome {
  Value value = {};
  std::vector<SharedRemoteHandle> handles = {};
  // Set instead, if the function of a kCall has returned a coroutine.
  std::shared_ptr<PendingReply> pending = {};
};

// One thread at a time may call Handshake, Ask, TellOffers, FinishLateCall,
// Quit and has_pending_releases. Any thread may call the rest.
class WorkerProcess : public std::enable_shared_from_this<WorkerProcess> {
 public:
  // Does not wait for Python. The caller must then watch the child, and have
  // another thread call Handshake.
  static absl::StatusOr<std::shared_ptr<WorkerProcess>> Start(
      const Launch& launch, Caller caller);

  WorkerProcess(std::chrono::milliseconds grace, Caller caller)
      : grace_(grace), caller_(std::move(caller)) {}
  ~WorkerProcess();

  // Returns when the worker is ready.
  absl::Status Handshake(const Launch& launch, const CallOptions& limits);

  WatchedChild& child() const { return *child_; }
  int64_t id() const { return id_; }
  bool serves() const { return serves_ && !child_->has_ended(); }
  // Whether it still owes the reply to a call whose caller has left. It cannot
  // be asked anything until FinishLateCall.
  bool is_late() const { return is_late_; }
  // How many of its coroutines are still running after their callers have left.
  int late_coroutines() const { return has_side_ ? side_->lingering() : 0; }
  // How often it has answered, if only with a script's error.
  int64_t replies() const { return replies_; }

  // `put` writes the part of the request that follows its target. Fails with
  // its error, with the script's, or as worker.h says. At a limit it
  // interrupts the worker, and fails whether or not that has stopped. The
  // host functions that the worker calls meanwhile run on this thread.
  absl::StatusOr<Outcome> Ask(Command command, uint64_t target,
                              absl::FunctionRef<absl::Status(WireWriter&)> put,
                              const CallOptions& options);
  absl::StatusOr<Outcome> Ask(Command command, uint64_t target,
                              absl::Span<const Value> values,
                              const CallOptions& options);

  // Defines the host functions that it lacks, as Ask does before each request.
  // It fails as Ask does, but tells RemoteHosts of the script's errors.
  absl::Status TellOffers(const CallOptions& limits);

  // Waits for any reply that it owes, and drops that. It kills the worker when
  // the grace period ends or the optional `stop` is set. It throws nothing.
  void FinishLateCall(const Cancellation* stop);

  // Whether the worker keeps anything that the next request would release.
  bool has_pending_releases() const {
    return holds_reply_ || unsent_ != nullptr || !releases_.empty();
  }

  // These two end it, the first as Python does. They neither wait nor throw.
  void Quit();
  void Kill();

 private:
  friend class RemoteHandle;

  // A request, and how much of the last message each way has crossed.
  struct Exchange {
    WireWriter& outgoing() { return answer.has_value() ? *answer : request; }

    WireWriter request;
    std::optional<WireWriter> answer = {};  // To its last kHostCall.
    size_t sent = 0;
    size_t received = 0;
    bool is_call = false;
    bool interrupted = false;
    CallOptions::Clock::time_point grace_end = {};
    std::shared_ptr<PendingReply> pending = {};
  };
  struct LateCall {
    Exchange exchange;
    LateWrites writes;
  };

  std::unique_ptr<RemoteHandle::Release> NextRelease();
  void PutReleases(WireWriter& request);
  absl::Status Listen();
  absl::StatusOr<Reply> Trade(Exchange& exchange, const CallOptions& limits);
  void AnswerHostCall(Exchange& exchange, Reply call);
  absl::Status TakeNotice(Exchange& exchange, Reply& reply);
  absl::StatusOr<Reply> Advance(Exchange& exchange, const CallOptions& limits);
  absl::Status Interrupt(Exchange exchange, const absl::Status& limit);
  absl::StatusOr<Outcome> OutcomeOf(absl::StatusOr<Reply> reply);
  absl::Status Fail(const absl::Status& cause, const CallOptions& limits);
  void KillAndWait();

  std::shared_ptr<WatchedChild> child_;
  const std::chrono::milliseconds grace_;
  const Caller caller_;
  std::shared_ptr<SideChannel> side_;   // Null until it is needed.
  std::atomic<bool> has_side_ = false;  // `side_` is then constant.
  size_t offers_told_ = 0;
  int64_t id_ = 0;
  std::atomic<bool> serves_ = true;
  std::atomic<bool> is_late_ = false;
  std::atomic<int64_t> replies_ = 0;
  AtomicStack<RemoteHandle::Release> releases_;
  RemoteHandle::Release* unsent_ = nullptr;  // Taken from `releases_`.
  bool holds_reply_ = false;  // Its shared memory, until the next request.
  std::string buffer_;
  std::unique_ptr<LateCall> late_call_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_PROCESS_H_
