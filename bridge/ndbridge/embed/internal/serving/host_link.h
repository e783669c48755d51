// In a worker: all that it says to its host out of turn, as messages.h
// describes.

#ifndef NDBRIDGE_EMBED_INTERNAL_SERVING_HOST_LINK_H_
#define NDBRIDGE_EMBED_INTERNAL_SERVING_HOST_LINK_H_

#include <Python.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "ndbridge/embed/internal/coroutines.h"
#include "ndbridge/embed/internal/serving/host_watch.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/worker/internal/messages.h"

namespace ndbridge::inline v1::internal {

// Make it on the main thread, and never destroy it. Its methods may throw
// std::bad_alloc.
class HostLink {
 public:
  explicit HostLink(HostWatch& watch) : watch_(watch) {}

  // For the main thread, which sets the limits of the request that it is
  // answering, and null once it has done so.
  void SetTurn(const CallOptions* limits) {
    turn_.store(limits, std::memory_order_relaxed);
  }

  // Hands `coroutine` to the event loop, and returns the reply that announces
  // it. For the main thread, with the GIL. Fails with Python's errors.
  absl::StatusOr<Reply> Defer(PyObject* coroutine);

  // Calls one of the host's functions. Any thread, without the GIL. Fails with
  // the function's error, in a forked child, and if the host has gone.
  absl::StatusOr<Value> Ask(uint32_t offer, uint32_t function, Tuple arguments);

  bool is_forked() const { return process_ != ProcessId(); }

 private:
  struct Waiter {
    uint64_t coroutine = 0;  // As in its Notice.
    std::optional<Reply> answer = {};
    std::condition_variable_any wake = {};
  };

  absl::StatusOr<Reply> AskInTurn(const Reply& call);
  absl::StatusOr<Reply> AskOutOfTurn(Reply call);
  void Report(uint64_t number, absl::StatusOr<Value> result);
  absl::Status Send(WireWriter& message);
  absl::Status Tell(Topic topic, uint64_t number);
  absl::Status StartListening() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Listen();
  absl::Status Take(Reply message);
  bool IsHeldUp(uint64_t number, const StartedCoroutine& task) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  HostWatch& watch_;
  const int64_t process_ = ProcessId();
  const std::thread::id main_thread_ = std::this_thread::get_id();

  // These are the main thread's. Others may ask only whether the first is null.
  std::atomic<const CallOptions*> turn_ = nullptr;
  std::string buffer_;
  uint64_t deferred_ = 0;  // The last coroutine's number.

  Mutex send_mutex_;

  // Whoever holds this never waits, not even for the GIL.
  Mutex mutex_;
  bool listening_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  // An entry is empty while its coroutine is being started.
  std::map<uint64_t, std::optional<StartedCoroutine>> running_
      ABSL_GUARDED_BY(mutex_);
  // The results whose shared memory the host has yet to take.
  std::map<uint64_t, WireWriter> lending_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  uint64_t asked_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Answers a kDefine for that offer. Needs the GIL, and fails as DefineInPython
// does.
absl::Status DefineHostProxies(HostLink& link, uint32_t offer,
                               absl::Span<const Value> values);

// Answers a kCaptureOutput. Needs the GIL, and fails with Python's errors.
absl::Status SendOutputToHost(HostLink& link);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SERVING_HOST_LINK_H_
