#include "ndbridge/python/internal/reaper.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/core/internal/threads.h"
#include "ndbridge/python/internal/decref_cache.h"
#include "ndbridge/python/internal/gil.h"
#include "ndbridge/python/internal/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

using std::chrono::milliseconds;

// Between drains, so that a storm of releases does not fight for the GIL.
constexpr milliseconds kPause{1};
// Empty polls before sleeping. A wake costs the releasing thread a system
// call, which a steady stream of releases then never pays.
constexpr int kIdlePolls = 100;
// How long a stuck `__del__` can delay a fork or the exit.
constexpr milliseconds kForkLimit{200};
constexpr milliseconds kExitLimit{2000};

// The whole state is one word, so every transition is one atomic step.
constexpr uint32_t kRunning = 1;    // A thread exists, or is being created.
constexpr uint32_t kAsleep = 2;     // Whoever clears this posts `wake`.
constexpr uint32_t kClosed = 4;     // Exit has begun: drain once, and stop.
constexpr uint32_t kAbandoned = 8;  // Exit gave up waiting: leave Python alone.
constexpr uint32_t kOneFork = 16;   // The other bits count forks in progress.
constexpr uint32_t kStopBits = ~(kRunning | kAsleep);

constinit std::atomic<uint32_t> state = 0;
constinit std::atomic<pid_t> reaper_id = 0;
constinit std::atomic<pid_t> registering_process = 0;
constinit thread_local bool on_reaper = false;
sem_t wake;

bool HasWork() { return OwnState().head.load() != nullptr; }

void Sleep() {
  uint32_t expected = kRunning;
  if (!state.compare_exchange_strong(expected, kRunning | kAsleep)) return;
  // A push that came before the flag saw no reason to wake us.
  if (HasWork() && (state.fetch_and(~kAsleep) & kAsleep) != 0) return;
  while (sem_wait(&wake) != 0) {
  }
}

void WaitForWorkOrStop() {
  for (int polls = 0;; ++polls) {
    if ((state & kStopBits) != 0) return;
    if (polls < kIdlePolls) {
      std::this_thread::sleep_for(kPause);
    } else {
      Sleep();
      polls = 0;
    }
    if (HasWork()) return;
  }
}

// Drains with one thread state, until asked to stop.
void Serve() {
  PyGILState_Ensure();
  for (;;) {
    const uint32_t before = state;
    if (before < kOneFork || (before & kClosed) != 0) OwnState().drain();
    if ((before & kStopBits) != 0) break;
    const GilReleased released;
    WaitForWorkOrStop();
    if ((state & kAbandoned) != 0) ParkForever();
  }
  EndThreadState();
}

// Returns false if the fork that stopped us is over, and pushes since then
// have relied on us.
bool Retire() {
  uint32_t current = state;
  while ((current & kStopBits) != 0) {
    if (state.compare_exchange_weak(current, current & ~kRunning)) return true;
  }
  return false;
}

void* ReaperMain(void* /*unused*/) {
  on_reaper = true;
  reaper_id = ThreadId();
  do {
    if ((state & kAbandoned) == 0) ParkIfEnded(Serve);
  } while (!Retire());
  return nullptr;
}

// The caller has set kRunning. On failure the next push tries again, and
// imports still drain.
void Start() {
  if (!StartThread("ndbridge-reaper", ReaperMain, nullptr)) state &= ~kRunning;
}

void WakeIfAsleep() {
  if ((state.fetch_and(~kAsleep) & kAsleep) != 0) sem_post(&wake);
}

// Called with the GIL and a stop bit set. Returns whether the reaper stopped.
bool Join(milliseconds limit) {
  if (on_reaper) return false;
  if ((state & kRunning) == 0) return true;
  WakeIfAsleep();
  const GilReleased released;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while ((state & kRunning) != 0 || ThreadExists(reaper_id)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

void Close() {
  // The last drain is the reaper's too: here, a stuck `__del__` would hang.
  RouseReaper();
  if ((state.fetch_or(kClosed) & kClosed) != 0) return;
  if (!Join(kExitLimit)) state |= kAbandoned;
}

PyObject* AtExit(PyObject* /*token*/, PyObject* /*unused*/) {
  Close();
  Py_RETURN_NONE;
}

// A hook that is registered while the exit hooks run is dropped uncalled.
// multiprocessing also drops the hooks in its children, which live on.
void OnExitHookDropped(PyObject* /*token*/) {
  if (getpid() == registering_process) Close();
}

PyObject* BeforeFork(PyObject* /*self*/, PyObject* /*unused*/) {
  state += kOneFork;
  Join(kForkLimit);
  Py_RETURN_NONE;
}

PyObject* AfterFork(PyObject* /*self*/, PyObject* /*unused*/) {
  // The hooks may have been installed in the middle of this fork.
  uint32_t current = state;
  while (current >= kOneFork &&
         !state.compare_exchange_weak(current, current - kOneFork)) {
  }
  RouseReaper();
  Py_RETURN_NONE;
}

// Runs after every fork, Python's or not. The child has no reaper, unless a
// `__del__` forked on it, and may start none before Python is repaired.
void ResetInChild() {
  state =
      (state & (kClosed | kAbandoned)) | kOneFork | (on_reaper ? kRunning : 0);
  sem_init(&wake, 0, 0);
  // A batch that the parent's reaper was running is lost.
  int64_t pending = 0;
  for (auto* node = OwnState().head.load(); node != nullptr;
       node = node->next) {
    ++pending;
  }
  OwnState().pending = pending;
}

absl::Status RegisterExitHook() {
  static PyMethodDef hook = {"ndbridge_close", AtExit, METH_NOARGS, nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef add,
                            ImportAttribute("atexit", "register"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef token,
                            Checked(PyCapsule_New(&state, nullptr, nullptr)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef function,
                            Checked(PyCFunction_New(&hook, token.get())));
  NDBRIDGE_RETURN_IF_ERROR(
      Checked(PyObject_CallOneArg(add.get(), function.get())).status());
  registering_process = getpid();
  return CheckedCode(PyCapsule_SetDestructor(token.get(), OnExitHookDropped));
}

absl::Status RegisterForkHooks() {
  static PyMethodDef before = {"ndbridge_before_fork", BeforeFork, METH_NOARGS,
                               nullptr};
  static PyMethodDef after = {"ndbridge_after_fork", AfterFork, METH_NOARGS,
                              nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef add,
                            ImportAttribute("os", "register_at_fork"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef first,
                            Checked(PyCFunction_New(&before, nullptr)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef second,
                            Checked(PyCFunction_New(&after, nullptr)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef hooks,
      Checked(Py_BuildValue("{sOsOsO}", "before", first.get(),
                            "after_in_parent", second.get(), "after_in_child",
                            second.get())));
  return Checked(PyObject_VectorcallDict(add.get(), nullptr, 0, hooks.get()))
      .status();
}

}  // namespace

absl::Status InstallReaperHooks() {
  [[maybe_unused]] static const int once = [] {
    sem_init(&wake, 0, 0);
    return pthread_atfork(nullptr, nullptr, ResetInChild);
  }();
  if (IsFinalizing()) {
    state |= kClosed;
    return absl::OkStatus();
  }
  NDBRIDGE_RETURN_IF_ERROR(RegisterExitHook());
  return RegisterForkHooks();
}

void RouseReaper() {
  uint32_t current = state;
  if (current == kRunning || (current & kStopBits) != 0 || !HasWork()) return;
  if ((current & kAsleep) != 0) {
    WakeIfAsleep();
  } else if (state.compare_exchange_strong(current, kRunning)) {
    Start();
  }
}

}  // namespace ndbridge::inline v1::internal
