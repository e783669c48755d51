#include "ndbridge/python/internal/shared_state.h"

#include <dlfcn.h>

#include <atomic>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/capsules.h"
#include "ndbridge/python/internal/decref_cache.h"
#include "ndbridge/python/internal/numpy_dtypes.h"
#include "ndbridge/python/internal/objects.h"
#include "ndbridge/python/internal/owners.h"
#include "ndbridge/python/internal/reaper.h"
#include "ndbridge/python/internal/releaser.h"

namespace ndbridge::inline v1 {
namespace internal {

constinit std::atomic<SharedState*> shared_state = nullptr;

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

// Other binaries, the reaper and Python itself keep pointers into this one.
void PreventUnloading() {
  Dl_info info;
  if (dladdr(&shared_state, &info) != 0) {
    dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

absl::StatusOr<PyRef> NewCopyRequiredError() {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef bases,
      Checked(PyTuple_Pack(2, PyExc_BufferError, PyExc_ValueError)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef members,
                            Checked(Py_BuildValue("{sO}", "reason", Py_None)));
  return Checked(PyErr_NewExceptionWithDoc(
      "ndbridge.CopyRequiredError",
      "A copy was needed, but not allowed. `reason` says why it was needed.",
      bases.get(), members.get()));
}

// Makes this binary's state ready to be the shared one.
absl::StatusOr<PyRef> OfferOwnState() {
  SharedState& state = OwnState();
  if (state.copy_required_error == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef error, NewCopyRequiredError());
    NDBRIDGE_RETURN_IF_ERROR(InstallReaperHooks());
    state.copy_required_error = error.release();
  }
  state.interpreter = PyInterpreterState_Get();
  // The interpreter's dict is cleared late in finalization.
  return Checked(PyCapsule_New(&state, kSharedStateName, [](PyObject*) {
    OwnState().interpreter = nullptr;
  }));
}

absl::StatusOr<SharedState*> FindOrPublishState() {
  PyObject* dict = PyInterpreterState_GetDict(PyInterpreterState_Get());
  if (dict == nullptr) return MemoryError("the interpreter has no dict");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef key,
                            Checked(PyUnicode_FromString(kSharedStateName)));
  PyObject* capsule = PyDict_GetItem(dict, key.get());
  if (capsule == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef offer, OfferOwnState());
    capsule = PyDict_SetDefault(dict, key.get(), offer.get());
  }
  void* state = capsule == nullptr
                    ? nullptr
                    : PyCapsule_GetPointer(capsule, kSharedStateName);
  if (state == nullptr) return StatusFromPythonError();
  return static_cast<SharedState*>(state);
}

}  // namespace

absl::Status SubInterpreterError() {
  return RuntimeError(
      "ndbridge cannot run in a sub-interpreter, because NumPy cannot; use the "
      "main interpreter");
}

Stats ReadStats() {
  Stats stats = {.pending = Shared().pending};
  for (const Counters* c = Shared().counters; c != nullptr; c = c->next) {
    stats.live += c->live + c->live_under_gil;
    stats.copies += c->copies;
    stats.bytes_copied += c->bytes_copied;
  }
  return stats;
}

}  // namespace internal

absl::Status Initialize() {
  using internal::counters;
  using internal::shared_state;
  if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
    return internal::SubInterpreterError();
  }
  if (const internal::SharedState* state = shared_state) {
    if (state->interpreter != nullptr) return absl::OkStatus();
    return internal::RuntimeError(
        "Python has been finalized, and ndbridge cannot be restarted in the "
        "same process, because NumPy cannot");
  }
  // Imports wait for other threads, so they come before the lock.
  NDBRIDGE_RETURN_IF_ERROR(internal::ImportNumpy());
  internal::PreventUnloading();

  [[maybe_unused]] const internal::SetUpLock lock;
  NDBRIDGE_ASSIGN_OR_RETURN(internal::SharedState * state,
                            internal::FindOrPublishState());
  NDBRIDGE_RETURN_IF_ERROR(internal::ReadyReleaserType());
  NDBRIDGE_RETURN_IF_ERROR(internal::ReadyExporterType());
  // The calls above may have let another thread in.
  if (shared_state != nullptr) return absl::OkStatus();
  internal::Counters* first = state->counters;
  do {
    counters.next = first;
  } while (!state->counters.compare_exchange_weak(first, &counters));
  shared_state = state;
  internal::AttachOwners();
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1
