#include "ndbridge/embed/interpreter.h"

#include <Python.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <future>
#include <memory>
#include <string>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/embed/internal/output.h"
#include "ndbridge/embed/internal/signal_handlers.h"
#include "ndbridge/embed/internal/startup.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/cpython/private_api.h"
#include "ndbridge/worker/internal/paths.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

constexpr char kEndingSource[] = {
#include "ending_py.inc"
    0};
constinit EmbeddedFile ending_py(kEndingSource);

// The result of a function of ending.py, or null once its failure is printed,
// as Python's own end does. Needs the GIL.
template <class... Arguments>
PyRef EndingStep(const char* function, const char* format,
                 Arguments... arguments) {
  PyRef result = PyRef::Steal(
      Enter([&] { return ending_py.Call(function, format, arguments...); }));
  if (!result) PyErr_WriteUnraisable(nullptr);
  return result;
}

// Returns the names of the scripts' threads that the end will wait for.
std::string BeginEnding() {
  const PyRef names = EndingStep("begin", nullptr);
  return names ? Str(names.get()) : "";
}

// Ends Python. Returns whether its output was flushed.
bool FinishEnding() {
  EndingStep("finish", nullptr);
  return Py_FinalizeEx() == 0;
}

absl::Status Attach(const InterpreterOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckMainInterpreter());
  const PyGILState_STATE gil = PyGILState_Ensure();
  absl::Status status = CatchNoMemory([&] { return JoinPython(options); });
  PyGILState_Release(gil);
  return status;
}

absl::Status InsideCallError() {
  return RuntimeError(
      "Python cannot be shut down inside a call, or while holding the GIL");
}

}  // namespace

// Python's main thread. One of our own lets the host start and end Python on
// any of its threads, stop waiting for the end, and keep its signals: libraries
// set handlers whenever they find themselves on the main thread.
//
// It ends Python too, unless scripts have objects, such as windows, that work
// only on the host's thread that made them. It then leaves that to Stop.
class MainThread : public std::enable_shared_from_this<MainThread> {
 public:
  // The thread keeps this object alive.
  absl::Status Start(const InterpreterOptions& options) {
    options_ = options;
    const auto main = [](void* self) {
      static_cast<MainThread*>(self)->shared_from_this()->Run();
    };
    KeepLoaded();
    if (StartThread("ndbridge-python", main, this))
      return started_.get_future().get();
    return MemoryError("cannot start a thread for Python");
  }

  // May be called again after DeadlineExceeded, and goes on from where it was.
  absl::Status Stop() {
    stop_was_tried_ = true;
    if (!finalizing_) {
      if (!CloseGateToHost()) {
        return absl::DeadlineExceededError(
            "calls were still in flight after shutdown_limit; Python is left "
            "running");
      }
      if (HasKeptThreadState()) stopper_ = PyThread_get_thread_native_id();
      finalizing_ = true;
      stop_.set_value();
    }
    // The clock counts nanoseconds, which a longer wait could overflow.
    const auto limit = std::min<std::chrono::milliseconds>(
        options_.shutdown_limit, std::chrono::years(100));
    if (outcome_.wait_for(limit) == std::future_status::timeout)
      return StillWaitingError();
    bool flushed = outcome_.get() == Outcome::kEnded;
    if (outcome_.get() == Outcome::kLeftToHost) {
      if (std::exchange(host_is_ending_, true)) return InsideCallError();
      PyGILState_Ensure();
      PrepareToEndInPlaceOf(idle_state_);
      flushed = FinishEnding();
      host_has_ended_.set_value();
    }
    return flushed ? absl::OkStatus()
                   : absl::DataLossError("Python could not flush its output");
  }

  // A forked child has no such thread, and the system may have ended it.
  bool exists() const {
    return process_ == ProcessId() && !OtherThreadsWereEnded();
  }
  bool stop_was_tried() const { return stop_was_tried_; }

 private:
  enum class Outcome : uint8_t { kEnded, kEndedUnflushed, kLeftToHost };

  absl::Status StillWaitingError() const {
    std::string message =
        "Python was still waiting for a script's thread or exit handler after "
        "shutdown_limit";
    if (threads_.wait_for(std::chrono::seconds(0)) ==
            std::future_status::ready &&
        !threads_.get().empty()) {
      absl::StrAppend(&message, "; it began by waiting for ", threads_.get(),
                      "; give `daemon=True` to a thread that need not finish");
    }
    return absl::DeadlineExceededError(message);
  }

  void Run() {
    const absl::Status status =
        CatchNoMemory([this] { return StartPython(options_); });
    if (!status.ok()) {
      EndCapture();
      started_.set_value(status);
      return;
    }
    const absl::Status joined = CatchNoMemory([this] {
      NDBRIDGE_RETURN_IF_ERROR(
          ending_py.Call("prepare", "K", starter_).status());
      return JoinPython(options_);
    });
    {
      const GilReleased released;
      if (!joined.ok()) EndCapture();
      started_.set_value(joined);
    }
    ServeSignalHandlers(finalizing_);
    {
      const GilReleased released;
      stop_.get_future().wait();
    }
    End();
  }

  void End() {
    const SignalsUnblocked signals;  // For the scripts' exit handlers.
    threads_found_.set_value(BeginEnding());
    if (stopper_ == 0 || NDBRIDGE_FAULT("end_stays_on_main_thread") ||
        EndingStep("leave_the_end_to", "K", stopper_).get() != Py_True) {
      return stopped_.set_value(FinishEnding() ? Outcome::kEnded
                                               : Outcome::kEndedUnflushed);
    }
    idle_state_ = PyEval_SaveThread();
    stopped_.set_value(Outcome::kLeftToHost);
    // Without a GIL, a thread state must not outlive its thread.
    host_has_ended_.get_future().wait();
  }

  InterpreterOptions options_;
  int64_t process_ = ProcessId();
  // Native ids. The second is 0 unless that thread has called Python.
  uint64_t starter_ = PyThread_get_thread_native_id();
  uint64_t stopper_ = 0;
  std::promise<absl::Status> started_;
  std::promise<void> stop_;
  std::promise<std::string> threads_found_;
  std::shared_future<std::string> threads_ = threads_found_.get_future();
  std::promise<Outcome> stopped_;
  std::shared_future<Outcome> outcome_ = stopped_.get_future();
  PyThreadState* idle_state_ = nullptr;  // Its own, once it has left the end.
  std::promise<void> host_has_ended_;
  bool host_is_ending_ = false;
  bool stop_was_tried_ = false;
  std::atomic<bool> finalizing_ = false;
};

}  // namespace internal

absl::StatusOr<Interpreter> Interpreter::Start(
    const InterpreterOptions& options) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Interpreter> {
    NDBRIDGE_RETURN_IF_ERROR(
        internal::CheckNoNul(options.virtual_env, "virtual_env"));
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckNoNul(options.home, "home"));
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckNoNul(options.python, "python"));
    NDBRIDGE_RETURN_IF_ERROR(
        internal::CheckPathsAndArgv(options.module_paths, options.argv));
    static constinit internal::Mutex mutex;
    internal::MutexLock lock(mutex);
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckNotEnded());
    if (Py_IsInitialized() != 0) {
      lock.unlock();  // Never wait for the GIL under it.
      NDBRIDGE_RETURN_IF_ERROR(internal::Attach(options));
      return Interpreter(nullptr);
    }
    auto main = std::make_shared<internal::MainThread>();
    NDBRIDGE_RETURN_IF_ERROR(main->Start(options));
    return Interpreter(std::move(main));
  });
}

Interpreter::Interpreter(std::shared_ptr<internal::MainThread> main)
    : main_(std::move(main)) {}

Interpreter::Interpreter(Interpreter&&) noexcept = default;

Interpreter::~Interpreter() {
  // A host that has given up on Python does not wait for it a second time.
  if (main_ == nullptr || main_->stop_was_tried()) return;
  // A script's work may be lost, and nobody else can tell of it.
  if (const absl::Status status = Shutdown();
      absl::IsDeadlineExceeded(status)) {
    std::fprintf(stderr, "ndbridge: %.*s\n",
                 static_cast<int>(status.message().size()),
                 status.message().data());
  }
}

absl::Status Interpreter::Shutdown() {
  if (main_ == nullptr || !main_->exists()) return absl::OkStatus();
  if (internal::IsInsideGate() || internal::HoldsGil())
    return internal::InsideCallError();
  absl::Status status =
      internal::CatchNoMemory([this] { return main_->Stop(); });
  internal::EndCapture();
  if (status.ok() || absl::IsDataLoss(status)) main_ = nullptr;
  return status;
}

}  // namespace ndbridge::inline v1
