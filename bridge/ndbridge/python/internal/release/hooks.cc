// InstallReleaseHooks: what deferred release does when Python forks or exits.

#include <atomic>
#include <chrono>
#include <cstdint>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/cpython/spare_thread_state.h"
#include "ndbridge/python/internal/release/releases.h"

namespace ndbridge::inline v1::internal {
namespace {

// How long a stuck `__del__` can delay the exit.
constexpr std::chrono::seconds kExitLimit{2};
constexpr std::chrono::hours kNoLimit{1};  // For fault points.

constinit std::atomic<int64_t> registering_process = 0;

void CloseReaper() {
  // The last batch is the reaper's too: here, a stuck `__del__` would hang.
  if (!Reaper().Close()) return;
  if (NDBRIDGE_FAULT("exit_drains_by_itself")) {
    OwnState().releases.drain(DrainScope::kObjects);
  }
  if (NDBRIDGE_FAULT("exit_does_not_join")) return Reaper().Abandon();
  const GilReleased released;
  if (!Reaper().Join(NDBRIDGE_FAULT("unbounded_exit") ? kNoLimit
                                                      : kExitLimit)) {
    Reaper().Abandon();
  }
}

// Each kind of release can drop the other.
void Close() {
  AwaitBlockingAtExit();
  CloseReaper();
  AwaitBlockingAtExit();
}

PyObject* AtExit(PyObject* /*token*/, PyObject* /*unused*/) {
  Close();
  Py_RETURN_NONE;
}

// A hook that is registered while the exit hooks run is dropped uncalled.
// multiprocessing also drops the hooks in its children, which live on.
void OnExitHookDropped(PyObject* /*token*/) {
  if (NDBRIDGE_FAULT("dropped_hook_is_ignored")) return;
  if (ProcessId() == registering_process ||
      NDBRIDGE_FAULT("dropped_hook_closes_a_child")) {
    Close();
  }
}

// Python warns of a fork beside other threads, so ours stop first.
PyObject* BeforeFork(PyObject* /*self*/, PyObject* /*unused*/) {
  if (NDBRIDGE_FAULT("fork_does_not_join")) Py_RETURN_NONE;
  Reaper().Suspend();
  BlockingThreads().Suspend();
  const auto limit = NDBRIDGE_FAULT("unbounded_fork") ? kNoLimit : kForkLimit;
  if (Reaper().has_threads() || BlockingThreads().has_threads()) {
    const GilReleased released;
    Reaper().Join(limit);
    BlockingThreads().Join(limit);
  }
  Py_RETURN_NONE;
}

PyObject* AfterFork(PyObject* /*self*/, PyObject* /*unused*/) {
  ReserveSpareThreadState();
  OwnState().releases.wants_reaper = 1;
  Reaper().Resume();
  BlockingThreads().Resume();
  Py_RETURN_NONE;
}

absl::Status RegisterExitHook() {
  static PyMethodDef hook = {"ndbridge_close", AtExit, METH_NOARGS, nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef token,
      Checked(PyCapsule_New(&registering_process, nullptr, nullptr)));
  NDBRIDGE_RETURN_IF_ERROR(
      CallImported("atexit", "register",
                   Checked(PyCFunction_New(&hook, token.get())))
          .status());
  registering_process = ProcessId();
  return CheckedCode(PyCapsule_SetDestructor(token.get(), OnExitHookDropped));
}

absl::Status RegisterForkHooks() {
  static PyMethodDef before = {"ndbridge_before_fork", BeforeFork, METH_NOARGS,
                               nullptr};
  static PyMethodDef after = {"ndbridge_after_fork", AfterFork, METH_NOARGS,
                              nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef os,
                            Checked(PyImport_ImportModule("os")));
  static constinit Name name("register_at_fork");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef add, OptionalAttribute(os.get(), name));
  if (!add) return absl::OkStatus();  // This system has no fork.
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

absl::Status InstallReleaseHooks() {
  // For every fork, Python's or not.
  static constexpr ForkHandlers kHandlers = {.in_child = [] {
    ForgetSpareThreadState();
    ResetReleasesInChild();
  }};
  OnFork(ForkStage::kReleases, kHandlers);
  ReserveSpareThreadState();
  if (IsFinalizing()) {
    Close();
    return absl::OkStatus();
  }
  if (NDBRIDGE_FAULT("exit_hook_is_too_late")) {
    Py_AtExit(Close);
  } else {
    NDBRIDGE_RETURN_IF_ERROR(RegisterExitHook());
  }
  if (NDBRIDGE_FAULT("no_fork_hooks")) return absl::OkStatus();
  return RegisterForkHooks();
}

}  // namespace ndbridge::inline v1::internal
