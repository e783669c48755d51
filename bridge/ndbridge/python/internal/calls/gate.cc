#include "ndbridge/python/internal/calls/gate.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/cpython/private_api.h"
#include "ndbridge/python/internal/release/owners.h"

namespace ndbridge::inline v1::internal {
namespace {

enum class Phase : uint8_t { kNew, kOpen, kClosing, kClosed, kForked };

constinit std::atomic<Phase> phase = Phase::kNew;
constinit std::atomic<int> inside = 0;  // Threads, and GateHolds.
// How long the exit waits for them, unless a host says otherwise.
constinit std::atomic<std::chrono::milliseconds> limit{std::chrono::seconds(2)};
constinit std::atomic<bool> hosted = false;
// The process in which the end of our exit hook means Python's exit.
constinit std::atomic<int64_t> exiting_process = 0;
constinit thread_local int depth = 0;
constinit thread_local int holds_being_released = 0;

// Whether the other threads left within the limit.
bool Close(Phase to) {
  // A second shutdown must not reopen what Python's exit has closed.
  for (Phase now = phase; now < to && !phase.compare_exchange_weak(now, to);) {
  }
  inside -= std::exchange(holds_being_released, 0);
  const auto start = std::chrono::steady_clock::now();
  while (inside > std::min(depth, 1) &&
         !NDBRIDGE_FAULT("shutdown_does_not_wait")) {
    if (std::chrono::duration_cast<std::chrono::milliseconds>(
            std::chrono::steady_clock::now() - start) > limit.load()) {
      return false;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

void CloseForExit() {
  if (phase >= Phase::kClosed) return;
  const GilReleased released;
  Close(Phase::kClosed);
}

// Python drops its exit hooks when all of them have run. multiprocessing also
// drops them in its children, which live on.
void OnGateHookDropped(PyObject* /*token*/) {
  if (exiting_process == ProcessId() && !NDBRIDGE_FAULT("gate_stays_open"))
    CloseForExit();
}

absl::Status AddGateHook(PyMethodDef& hook) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef token,
                            Checked(PyCapsule_New(&phase, nullptr, nullptr)));
  NDBRIDGE_RETURN_IF_ERROR(
      CallImported("atexit", "register",
                   Checked(PyCFunction_New(&hook, token.get())))
          .status());
  exiting_process = ProcessId();
  return CheckedCode(PyCapsule_SetDestructor(token.get(), OnGateHookDropped));
}

PyObject* OnGateHookCalled(PyObject* /*token*/, PyObject* /*unused*/) {
  // Without a GIL, only an object that this thread has made is sure to end as
  // soon as this thread drops it.
  static PyMethodDef last = {"ndbridge_await_callbacks",
                             [](PyObject*, PyObject*) { Py_RETURN_NONE; },
                             METH_NOARGS, nullptr};
  if (hosted || !CatchNoMemory([] { return AddGateHook(last); }).ok())
    CloseForExit();
  Py_RETURN_NONE;
}

// A call from a later thread_local's destructor must not keep a second one.
constinit thread_local bool has_kept_a_state = false;

// Making a Python thread state costs more than a whole call, so a native thread
// keeps its own until it ends.
struct KeptThreadState {
  static void EndInPlace(void* argument) {
    const std::unique_ptr<KeptThreadState> kept(
        static_cast<KeptThreadState*>(argument));
    // In a forked child, the GIL may belong to a thread that is gone.
    // Inside a call, something has called exit().
    if (kept->process != ProcessId() || IsInsideGate() || HoldsGil()) return;
    const GateEntry entry;
    if (!entry.status().ok()) return;
    ParkIfEnded([state = kept->state] {
      if (state == PyGILState_GetThisThreadState()) {
        PyEval_RestoreThread(state);
        return EndThreadState();
      }
      const PyGILState_STATE gil = EnsureGil();
      DeleteStateOfEndedThread(state);
      PyGILState_Release(gil);
    });
  }

  static void EndInCache(ReleaseNode* node) {
    const std::unique_ptr<KeptThreadState> kept(
        reinterpret_cast<KeptThreadState*>(node));
    // Finalization has deleted every other thread's state.
    if (!IsFinalizing()) DeleteStateOfEndedThread(kept->state);
  }

  ReleaseNode node = {nullptr, EndInCache};
  PyThreadState* state = PyThreadState_Get();
  int64_t process = ProcessId();
};

// Keeps the state that PyGILState_Ensure has just made for this thread, if
// there is memory for that. With `end_in_place`, the thread takes the GIL as it
// ends, so that its `threading.local` values are gone when it is joined.
// Otherwise it leaves that to the decref cache, and can be joined by a thread
// that holds the GIL.
void KeepThreadState(bool end_in_place) {
  if (std::exchange(has_kept_a_state, true)) return;
  auto* kept = new (std::nothrow) KeptThreadState;
  if (kept == nullptr) return;
  PyGILState_Ensure();  // Released when the thread ends.
  // Without a GIL nobody can keep an ending thread waiting, and its allocator
  // must not outlive it.
  if (end_in_place || !GilIsEnabled() ||
      NDBRIDGE_FAULT("worker_ends_with_the_gil")) {
    AtThreadEnd(KeptThreadState::EndInPlace, kept);
  } else {
    AfterThreadLocals(
        [](void* node) { RunLater(static_cast<ReleaseNode*>(node)); }, kept);
  }
}

}  // namespace

absl::Status OpenGate() {
  if (phase != Phase::kNew) return CheckNotEnded();
  if (IsFinalizing()) return RuntimeError("Python is exiting");
  // Hooks run last to first, so this one runs before the reaper's.
  static PyMethodDef hook = {"ndbridge_close_gate", OnGateHookCalled,
                             METH_NOARGS, nullptr};
  NDBRIDGE_RETURN_IF_ERROR(AddGateHook(hook));
  static constexpr ForkHandlers kHandlers = {.in_child = [] {
    inside = std::min(depth, 1);
    holds_being_released = 0;
    // Python forks with the GIL, and then repairs its locks. After any other
    // fork, they may belong to threads that are gone.
    if (hosted && !HoldsGil() && !NDBRIDGE_FAULT("hosts_fork_is_trusted"))
      phase = Phase::kForked;
  }};
  OnFork(ForkStage::kCalls, kHandlers);
  Phase unopened = Phase::kNew;
  phase.compare_exchange_strong(unopened, Phase::kOpen);
  return absl::OkStatus();
}

absl::Status OpenGateToHost(std::chrono::milliseconds shutdown_limit) {
  NDBRIDGE_RETURN_IF_ERROR(OpenGate());
  if (!hosted.exchange(true)) limit = shutdown_limit;
  return absl::OkStatus();
}

bool CloseGateToHost() { return Close(Phase::kClosing); }

absl::Status CheckNotEnded() {
  const SharedState* state = shared_state;
  if (phase <= Phase::kOpen && !OtherThreadsWereEnded() &&
      (state == nullptr || state->interpreter != nullptr)) {
    return absl::OkStatus();
  }
  if (phase == Phase::kForked) {
    return RuntimeError(
        "a child of the host's own fork() cannot use Python; fork before "
        "Interpreter::Start, or use a Worker");
  }
  if (phase != Phase::kNew && !hosted) return RuntimeError("Python is exiting");
  return RuntimeError(
      "Python has been shut down, and cannot be restarted in the same process, "
      "because NumPy cannot");
}

absl::Status CheckMainInterpreter() {
  if (PyInterpreterState_Head() == PyInterpreterState_Main())
    return absl::OkStatus();
  const PyThreadState* thread = CurrentThreadState();
  if (thread == nullptr || thread->interp == PyInterpreterState_Main() ||
      ThreadOf(thread) != PyThread_get_thread_ident()) {
    return absl::OkStatus();
  }
  return SubInterpreterError();
}

bool IsInsideGate() { return depth > 0; }

bool HasKeptThreadState() { return has_kept_a_state; }

GateEntry::GateEntry(Purpose purpose) {
  if (depth++ > 0) return;
  ++inside;
  const Phase now = phase;
  // Python's exit may have dropped our hook without calling it.
  if ((now == Phase::kOpen ||
       (now == Phase::kClosing && purpose == kService)) &&
      Shared().interpreter != nullptr && !OtherThreadsWereEnded()) {
    return;
  }
  status_ =
      now == Phase::kNew
          ? RuntimeError("Python is not running; call Interpreter::Start first")
          : CheckNotEnded();
  // Threads that retry without end must not look like calls in flight.
  --inside;
  --depth;
}

GateEntry::~GateEntry() {
  if (status_.ok() && --depth == 0) --inside;
}

GateHold::GateHold() {
  const GateEntry entry;
  // A call in progress gets through a closing gate, but may start no other.
  status_ = entry.status().ok() ? CheckNotEnded() : entry.status();
  if (!status_.ok()) return;
  ++inside;
  process_ = ProcessId();
}

void GateHold::ReleaseAfter(absl::FunctionRef<void()> last) {
  const int64_t process = std::exchange(process_, 0);
  if (process == ProcessId()) ++holds_being_released;
  last();
  if (process != ProcessId() || holds_being_released == 0) return;
  --holds_being_released;
  --inside;
}

InPython::InPython(GateEntry::Purpose purpose)
    : entry_(purpose), status_(entry_.status()) {
  if (status_.ok()) status_ = CheckMainInterpreter();
  if (!status_.ok()) return;
  ParkIfEnded([this] {
    PyThreadState* own = PyGILState_GetThisThreadState();
    // The usual case needs none of PyGILState_Ensure's bookkeeping.
    restored_ = own != nullptr && own != CurrentThreadState();
    if (restored_) return PyEval_RestoreThread(own);
    gil_ = EnsureGil();
    if (own == nullptr) KeepThreadState(/*end_in_place=*/hosted);
  });
}

InPython::~InPython() {
  // Without the GIL, the shutdown gave up on this call, and CPython is ending
  // the thread.
  if (!status_.ok()) return;
  if (!HoldsGil()) ParkForever();
  if (restored_) {
    PyEval_SaveThread();
  } else {
    PyGILState_Release(gil_);
  }
}

}  // namespace ndbridge::inline v1::internal
