// Initialize, which readies every layer and joins the process's other binaries.

#include <optional>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/torch_streams.h"
#include "ndbridge/python/internal/frameworks/torch/memory.h"
#include "ndbridge/python/internal/numpy/dtypes.h"
#include "ndbridge/python/internal/numpy/keepers.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/internal/release/releaser.h"
#include "ndbridge/python/internal/release/releases.h"
#include "ndbridge/python/internal/release/shared_state.h"
#include "ndbridge/python/internal/release/tracing.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// Only free-threaded builds need this: the GIL does the same elsewhere.
class SetUpLock {
#ifdef Py_GIL_DISABLED
 public:
  SetUpLock() { PyMutex_Lock(&mutex_); }
  ~SetUpLock() { PyMutex_Unlock(&mutex_); }

 private:
  static inline PyMutex mutex_ = {};
#endif
};

// Runs when the interpreter's dict is cleared, which is late in finalization.
void OnStateEnded(PyObject* /*capsule*/) {
  EndBlockingThreads();
  if (!NDBRIDGE_FAULT("interpreter_never_ends"))
    OwnState().ready_interpreter = OwnState().interpreter = nullptr;
}

absl::StatusOr<PyRef> OfferOwnState() {
  if (OwnState().interpreter == nullptr) {
    NDBRIDGE_RETURN_IF_ERROR(InstallReleaseHooks());
    OwnState().ready_interpreter = OwnState().interpreter =
        PyInterpreterState_Get();
  }
  return Checked(PyCapsule_New(&OwnState(), kSharedStateName, nullptr));
}

absl::StatusOr<SharedState*> FindSharedState() {
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * capsule,
                            InterpreterItem(kSharedStateName, OfferOwnState));
  void* found = PyCapsule_GetPointer(capsule, kSharedStateName);
  if (found == nullptr) return StatusFromPythonError();
  if (found == &OwnState()) PyCapsule_SetDestructor(capsule, OnStateEnded);
  return static_cast<SharedState*>(found);
}

void DrainOwnDevices() {
  if (!HasReleasesPending()) return;
  std::optional<GilReleased> released;
  if (HoldsGil()) released.emplace();
  DrainReleaseTasks();
}

constinit Member own_member = {
    nullptr,           &counters,         DrainOwnDevices, CountReleases,
    KeeperOfOwnObject, KeeperOfOwnExport, FindOwnShared};

bool FindOthersShared(Extent extent, FoundShared* found) {
  for (const Member* member = Shared().members.top(); member != nullptr;
       member = member->next) {
    if (member != &own_member && member->find_shared(extent, found))
      return true;
  }
  return false;
}

// Any thread. It sends the next crossing of any binary through Initialize, so
// that no crossing pays for a check of its own.
void NoteNewSharedMemory() { Shared().ready_interpreter = nullptr; }

// Has `multiprocessing` send what is in shared memory by handle.
absl::Status PrepareForSharing() {
  const PendingErrorSaved saved;
  if (!PyRef::Steal(PyImport_ImportModule("ndbridge._sharing"))) {
    // These pass, so the next crossing tries again. Any other error means that
    // there is no package or no `multiprocessing` to send a handle with.
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0 ||
        PyErr_ExceptionMatches(PyExc_MemoryError) != 0 ||
        PyErr_ExceptionMatches(PyExc_OSError) != 0) {
      return StatusFromPythonError();
    }
    PyErr_Clear();
  }
  Shared().ready_interpreter = Shared().interpreter.load();
  return absl::OkStatus();
}

absl::Status JoinOtherBinaries() {
  // Imports wait for other threads, so they come before the lock.
  NDBRIDGE_RETURN_IF_ERROR(ImportNumpy());
#if PY_VERSION_HEX < 0x030D0000
  // It takes its first importer for the main thread, and PrepareForSharing may
  // import it on any.
  NDBRIDGE_RETURN_IF_ERROR(
      Checked(PyImport_ImportModule("threading")).status());
#endif
  KeepLoaded();  // Other binaries, and Python, keep pointers into this one.
  NoteReservedSignals();

  [[maybe_unused]] const SetUpLock lock;
  NDBRIDGE_ASSIGN_OR_RETURN(SharedState * state, FindSharedState());
  NDBRIDGE_RETURN_IF_ERROR(CheckedCode(PyType_Ready(&releaser_type)));
  NDBRIDGE_RETURN_IF_ERROR(ReadyExporterType());
  // The calls above may have let another thread in.
  if (shared_state != nullptr) return absl::OkStatus();
  state->members.Push(&own_member);
  SetStreamFinder(TorchStream);
  StartTracingAllocations();
  shared_state = state;
  SetSharingHooks(FindOthersShared, NoteNewSharedMemory);
  SetSharedDrain([] { Releases().drain(DrainScope::kAll); });
  AttachBaseHolder(HoldTorchBase);
  AttachOwners(QuietExporter);
  return absl::OkStatus();
}

}  // namespace

absl::Status SubInterpreterError() {
  return RuntimeError(
      "ndbridge cannot run in a sub-interpreter, because NumPy cannot; use the "
      "main interpreter");
}

}  // namespace internal

absl::Status Initialize() {
  return internal::CatchNoMemory([]() -> absl::Status {
    if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
      return internal::SubInterpreterError();
    }
    if (internal::shared_state == nullptr)
      NDBRIDGE_RETURN_IF_ERROR(internal::JoinOtherBinaries());
    const internal::SharedState& state = internal::Shared();
    if (state.ready_interpreter != nullptr) return absl::OkStatus();
    if (state.interpreter != nullptr) return internal::PrepareForSharing();
    return internal::RuntimeError(
        "Python has been finalized, and ndbridge cannot be restarted in the "
        "same process, because NumPy cannot");
  });
}

}  // namespace ndbridge::inline v1
