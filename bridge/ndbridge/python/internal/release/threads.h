// The threads that serve a queue of releases, and their life across fork and
// exit. The decref cache has one set, and destructors that block have another.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_THREADS_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_THREADS_H_

#include <atomic>
#include <chrono>
#include <cstdint>

#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/python/internal/release/queue.h"

namespace ndbridge::inline v1::internal {

// As a rule this is one thread, which runs a batch about once a millisecond. A
// release that waits, for a worker or to get the GIL back, would cap it at a
// few hundred a second. So while slow releases leave a backlog, helpers join
// in, and they end when it is gone.
//
// Never destroyed. Every method may be called on any thread.
class ReleaseThreads {
 public:
  struct Job {
    // Of threads of its own, the first of which sleeps when there is no work.
    // If it is null, they are borrowed from the pool for as long as there is.
    const char* name;
    ReleaseQueue* queue;
    void (*run)(ReleaseNode*);
    // Called around each batch, and as a thread ends.
    void (*begin_batch)() = [] {};
    void (*end_batch)() = [] {};
    void (*end_thread)() = [] {};
  };

  explicit constexpr ReleaseThreads(const Job& job) : job_(job) {}

  // Pushes onto the job's queue, and sees that a thread comes for it.
  // Never waits.
  void Push(ReleaseNode* node);

  // Starts the thread, if there is none and nothing forbids it.
  void Start();
  // Starts or wakes the thread if releases are waiting.
  void Rouse();
  bool has_threads() const { return (state_ & (kRunning | kHelpers)) != 0; }

  // Asks the threads to stop until the matching Resume.
  void Suspend();
  void Resume();
  // Asks them to run one last batch and stop. Returns false if that was asked
  // before.
  bool Close();
  bool closed() const { return (state_ & kClosed) != 0; }
  // From now on they start no release, and call none of the job's functions.
  void Abandon() { state_ |= kAbandoned; }
  bool abandoned() const { return (state_ & kAbandoned) != 0; }

  // After Suspend or Close, waits for the threads to end, and returns whether
  // they did in time. Hold nothing that they need.
  bool Join(std::chrono::milliseconds limit);

  // For a forked child, which has none of the threads but the one that forked.
  // Forgets the queue's releases. Leaves it `suspended` once, or not at all.
  void ResetInChild(bool suspended);

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr uint32_t kMaxHelpers = 63;

  // The whole state is one word, so every transition is one atomic step.
  static constexpr uint32_t kRunning = 1;  // The thread exists, or soon will.
  static constexpr uint32_t kAsleep = 2;   // Whoever clears this posts `wake_`.
  static constexpr uint32_t kClosed = 4;
  static constexpr uint32_t kAbandoned = 8;
  static constexpr uint32_t kOneHelper = 16;
  static constexpr uint32_t kHelpers = kMaxHelpers * kOneHelper;
  static constexpr uint32_t kOneSuspension = kHelpers + kOneHelper;
  static constexpr uint32_t kStopBits = ~(kRunning | kAsleep | kHelpers);

  // Whether no release may start in `state`.
  static bool Halts(uint32_t state) {
    return (state & kAbandoned) != 0 ||
           (state >= kOneSuspension && (state & kClosed) == 0);
  }

  bool HasWaiting() const { return job_.queue->HasWaiting(); }
  void Serve();
  void Help();
  void RunBatch();
  bool AwaitWork(int polls);  // False if the thread is to be given back.
  bool Launch(void (*main)(void*));
  void EndThread(uint32_t role);
  void AddHelper();
  void Wake();

  const Job& job_;
  std::atomic<uint32_t> state_ = 0;
  Semaphore wake_;
  // When a release last started, or zero between batches.
  std::atomic<Clock::rep> last_start_ = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_THREADS_H_
