// The host's end of what one worker says out of turn, as messages.h describes.

#ifndef NDBRIDGE_WORKER_INTERNAL_SIDE_CHANNEL_H_
#define NDBRIDGE_WORKER_INTERNAL_SIDE_CHANNEL_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/worker/internal/messages.h"
#include "ndbridge/worker/internal/pending_reply.h"
#include "ndbridge/worker/internal/remote_hosts.h"

namespace ndbridge::inline v1::internal {

// Thread-safe.
class SideChannel : public std::enable_shared_from_this<SideChannel> {
 public:
  // Ends the worker for `cause`, and returns the error for its calls.
  using Fail = std::function<absl::Status(const absl::Status& cause)>;

  // A background task then reads `channel` until that closes or says nonsense,
  // and calls `fail`. Fails if there is no thread for it.
  static absl::StatusOr<std::shared_ptr<SideChannel>> Start(
      std::shared_ptr<Channel> channel, Caller caller,
      std::chrono::milliseconds grace, Fail fail);

  SideChannel(std::shared_ptr<Channel> channel, Caller caller,
              std::chrono::milliseconds grace);

  // For a kPending reply to a call that has `lent` that memory. Fails with
  // DataLoss for a wrong number. It may throw std::bad_alloc.
  absl::StatusOr<std::shared_ptr<PendingReply>> Adopt(
      uint64_t number, absl::Span<const WireWriter::Lent> lent);

  // How many coroutines are still running after their callers have left.
  int lingering() const { return lingering_; }

  // Call it around each use of the main channel. A host function on another
  // thread may be ordered with the caller only by way of the worker, which
  // neither C++ nor ThreadSanitizer knows of.
  void Synchronize() { order_.fetch_add(1, std::memory_order_acq_rel); }

 private:
  using Clock = CallOptions::Clock;
  struct Coroutine;
  class Handle;

  void End(absl::Status error);
  absl::Status ReadAll();
  absl::Status Take(Reply message);
  absl::Status TakeHostCall(Reply call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Answer(Reply call, const std::shared_ptr<Coroutine>& within,
              bool too_late);

  std::shared_ptr<Coroutine> Find(uint64_t number)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Stop(Coroutine& coroutine, absl::Status limit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Excuse(Coroutine& coroutine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Does all that is due. Returns whether there is no more to do for it.
  bool Review(const std::shared_ptr<Coroutine>& coroutine)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReviewAndForget(const std::shared_ptr<Coroutine>& coroutine)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReviewAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WatchGrace(Coroutine& coroutine) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool StartLooking() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Look();

  // Queues a message that has only a Notice.
  void Tell(Topic topic, uint64_t number) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // If it may wait, it lets go of the mutex meanwhile.
  void Flush(bool may_wait) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Has the reader end the worker. `reason` is a literal.
  void GiveUp(const char* reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Channel> channel_;
  const Caller caller_;
  const std::chrono::milliseconds grace_;
  std::atomic<uint32_t> order_ = 0;
  std::atomic<int> lingering_ = 0;  // It changes only under the mutex.

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::map<uint64_t, std::shared_ptr<Coroutine>> coroutines_
      ABSL_GUARDED_BY(mutex_);
  uint64_t adopted_ ABSL_GUARDED_BY(mutex_) = 0;  // The last one's number.
  int answering_ ABSL_GUARDED_BY(mutex_) = 0;     // Threads.
  // What answers have lent, until the worker has taken it.
  std::map<uint64_t, std::vector<WireWriter::Lent>> lent_
      ABSL_GUARDED_BY(mutex_);
  std::list<std::string> outbox_ ABSL_GUARDED_BY(mutex_);
  size_t sent_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the first of those.
  bool flushing_ ABSL_GUARDED_BY(mutex_) = false;
  bool looking_ ABSL_GUARDED_BY(mutex_) = false;
  const char* given_up_ ABSL_GUARDED_BY(mutex_) = nullptr;
  absl::Status ending_ ABSL_GUARDED_BY(mutex_);  // OK while the worker lives.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_SIDE_CHANNEL_H_
