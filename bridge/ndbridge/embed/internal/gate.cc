#include "ndbridge/embed/internal/gate.h"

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
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/release/gil.h"
#include "ndbridge/python/internal/release/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

enum class Phase : uint8_t { kNew, kOpen, kClosing, kClosed };

constinit std::atomic<Phase> phase = Phase::kNew;
constinit std::atomic<int> inside = 0;  // Threads.
constinit std::atomic<std::chrono::milliseconds> limit{};
constinit thread_local int depth = 0;
// A call from a later thread_local's destructor must not keep a second one.
constinit thread_local bool has_kept_a_state = false;

// Needs the GIL.
void DeleteStateOfEndedThread(PyThreadState* state) {
  PyThreadState_Clear(state);
#if PY_VERSION_HEX >= 0x030C0000
  // Otherwise CPython would forget the state of the thread that deletes it.
  state->_status.bound_gilstate = 0;
#endif
  PyThreadState_Delete(state);
}

// Making a thread state costs more than a whole call, so each thread keeps one
// until it ends.
struct KeptThreadState {
  static void End(void* argument) {
    const std::unique_ptr<KeptThreadState> kept(
        static_cast<KeptThreadState*>(argument));
    // In a forked child, the GIL may belong to a thread that is gone.
    // Inside a call, something has called exit().
    if (kept->process != ProcessId() || depth > 0 || HoldsGil()) return;
    const GateEntry entry;
    if (!entry.status().ok()) return;
    ParkIfEnded([state = kept->state] {
      if (state == PyGILState_GetThisThreadState()) {
        PyEval_RestoreThread(state);
        return EndThreadState();
      }
      const PyGILState_STATE gil = PyGILState_Ensure();
      DeleteStateOfEndedThread(state);
      PyGILState_Release(gil);
    });
  }

  PyThreadState* state = PyThreadState_Get();
  int64_t process = ProcessId();
};

// Whether the other threads left within the limit.
bool Close(Phase to) {
  // A second shutdown must not reopen what Python's exit has closed.
  for (Phase now = phase; now < to && !phase.compare_exchange_weak(now, to);) {
  }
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

PyObject* AtExit(PyObject* /*self*/, PyObject* /*unused*/) {
  {
    const GilReleased released;
    Close(Phase::kClosed);
  }
  Py_RETURN_NONE;
}

}  // namespace

absl::Status OpenGate(std::chrono::milliseconds shutdown_limit) {
  if (phase != Phase::kNew) return CheckNotEnded();
  // Hooks run last to first, so this one runs before the reaper's.
  static PyMethodDef hook = {"ndbridge_close_gate", AtExit, METH_NOARGS,
                             nullptr};
  NDBRIDGE_RETURN_IF_ERROR(
      CallImported("atexit", "register",
                   Checked(PyCFunction_New(&hook, nullptr)))
          .status());
  OnFork(nullptr, [] { inside = std::min(depth, 1); });
  limit = shutdown_limit;
  phase = Phase::kOpen;
  return absl::OkStatus();
}

bool CloseGateToHost() { return Close(Phase::kClosing); }

absl::Status CheckNotEnded() {
  const SharedState* state = shared_state;
  if (phase <= Phase::kOpen && !OtherThreadsWereEnded() &&
      (state == nullptr || state->interpreter != nullptr)) {
    return absl::OkStatus();
  }
  return RuntimeError(
      "Python has been shut down, and cannot be restarted in the same process, "
      "because NumPy cannot");
}

absl::Status CheckMainInterpreter() {
  if (PyInterpreterState_Head() == PyInterpreterState_Main())
    return absl::OkStatus();
  const PyThreadState* thread = CurrentThreadState();
  if (thread == nullptr || thread->interp == PyInterpreterState_Main() ||
      thread->thread_id != PyThread_get_thread_ident()) {
    return absl::OkStatus();
  }
  return SubInterpreterError();
}

bool IsInsideGate() { return depth > 0; }

GateEntry::GateEntry(Direction direction) {
  if (depth++ > 0) return;
  ++inside;
  const Phase now = phase;
  // Python's exit may have dropped our hook without calling it.
  if ((now == Phase::kOpen ||
       (now == Phase::kClosing && direction == kToHost)) &&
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

InPython::InPython() : status_(entry_.status()) {
  if (status_.ok()) status_ = CheckMainInterpreter();
  if (!status_.ok()) return;
  ParkIfEnded([this] {
    const bool first = PyGILState_GetThisThreadState() == nullptr;
    gil_ = PyGILState_Ensure();
    if (!first || std::exchange(has_kept_a_state, true)) return;
    if (auto* kept = new (std::nothrow) KeptThreadState) {
      PyGILState_Ensure();  // Released when the thread ends.
      AtThreadEnd(KeptThreadState::End, kept);
    }
  });
}

InPython::~InPython() {
  // Without the GIL, the shutdown gave up on this call, and CPython is ending
  // the thread.
  if (!status_.ok()) return;
  if (!HoldsGil()) ParkForever();
  PyGILState_Release(gil_);
}

absl::Status WithTraceback(const absl::Status& status) {
  PyObject* exception = KeptException(status);
  if (exception == nullptr) return status;
  const absl::StatusOr<PyRef> lines =
      CallImported("traceback", "format_exception", PyRef::NewRef(exception));
  if (!lines.ok() || !PyList_Check(lines->get())) return status;
  std::string text;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(lines->get()); ++i) {
    text += Str(PyList_GET_ITEM(lines->get(), i));
  }
  return absl::Status(status.code(), text);
}

}  // namespace ndbridge::inline v1::internal
