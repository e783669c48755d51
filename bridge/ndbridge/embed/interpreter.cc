#include "ndbridge/embed/interpreter.h"

#include <Python.h>

#include <unistd.h>

#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/gate.h"
#include "ndbridge/embed/internal/startup.h"
#include "ndbridge/python/internal/gil.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// Needs the GIL.
absl::Status Join(const InterpreterOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(Initialize());
  for (size_t i = options.module_paths.size(); i-- > 0;) {
    NDBRIDGE_RETURN_IF_ERROR(
        AddModulePath(options.module_paths[i], /*first=*/true));
  }
  return OpenGate(options.shutdown_limit);
}

absl::Status Attach(const InterpreterOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckMainInterpreter());
  const PyGILState_STATE gil = PyGILState_Ensure();
  absl::Status status = Join(options);
  PyGILState_Release(gil);
  return status;
}

}  // namespace

// Python must end on the thread that started it. A thread of its own lets the
// host do either on any of its threads, and lets that one end.
class MainThread {
 public:
  absl::Status Start(const InterpreterOptions& options,
                     const std::shared_ptr<MainThread>& self) {
    std::thread([self, &options] { self->Run(options); }).detach();
    return started_.get_future().get();
  }

  // Returns whether Python flushed its output.
  bool Stop() {
    stop_.set_value();
    return stopped_.get_future().get();
  }

  bool in_this_process() const { return process_ == getpid(); }

 private:
  void Run(const InterpreterOptions& options) {
    const absl::Status status = StartPython(options.virtual_env);
    if (!status.ok()) {
      started_.set_value(status);
      return;
    }
    const absl::Status joined = Join(options);
    {
      const GilReleased released;
      started_.set_value(joined);
      stop_.get_future().wait();
    }
    ExemptThisThread();  // The scripts' exit handlers may call the host.
    stopped_.set_value(Py_FinalizeEx() == 0);
  }

  pid_t process_ = getpid();
  std::promise<absl::Status> started_;
  std::promise<void> stop_;
  std::promise<bool> stopped_;
};

}  // namespace internal

absl::StatusOr<Interpreter> Interpreter::Start(
    const InterpreterOptions& options) {
  for (const std::string& path : options.module_paths) {
    if (access(path.c_str(), F_OK) != 0) {
      return absl::NotFoundError(
          absl::StrCat("module path '", path, "' does not exist"));
    }
  }
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  NDBRIDGE_RETURN_IF_ERROR(internal::CheckNotEnded());
  if (Py_IsInitialized() != 0) {
    lock.unlock();  // Never wait for the GIL under it.
    NDBRIDGE_RETURN_IF_ERROR(internal::Attach(options));
    return Interpreter(nullptr);
  }
  auto main = std::make_shared<internal::MainThread>();
  NDBRIDGE_RETURN_IF_ERROR(main->Start(options, main));
  return Interpreter(std::move(main));
}

Interpreter::Interpreter(std::shared_ptr<internal::MainThread> main)
    : main_(std::move(main)) {}

Interpreter::Interpreter(Interpreter&&) noexcept = default;

Interpreter::~Interpreter() { Shutdown().IgnoreError(); }

absl::Status Interpreter::Shutdown() {
  if (main_ == nullptr || !main_->in_this_process()) return absl::OkStatus();
  if (internal::IsInsideGate() || internal::HoldsGil()) {
    return internal::RuntimeError(
        "Python cannot be shut down inside a call, or while holding the GIL");
  }
  const auto main = std::exchange(main_, nullptr);
  if (!internal::CloseGate()) {
    return absl::DeadlineExceededError(
        "calls were still in flight after shutdown_limit; Python is left "
        "running");
  }
  return main->Stop()
             ? absl::OkStatus()
             : absl::DataLossError("Python could not flush its output");
}

}  // namespace ndbridge::inline v1
