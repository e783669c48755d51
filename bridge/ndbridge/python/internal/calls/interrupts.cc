#include "ndbridge/python/internal/calls/interrupts.h"

#include <Python.h>

#include <cstdint>
#include <new>

#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

struct PostponedInterrupt {
  absl::Status status;
  uint64_t thread;
};

// Python calls this on its main thread, where alone handlers run.
int RaisePostponed(void* argument) {
  const auto* interrupt = static_cast<PostponedInterrupt*>(argument);
  const bool same_thread = interrupt->thread == PyThread_get_thread_ident();
  Raise(interrupt->status);
  delete interrupt;
  if (same_thread) return -1;
  PyErr_WriteUnraisable(nullptr);
  return 0;
}

}  // namespace

void PassOnInterrupt(const absl::Status& status) {
  if (status.ok() || absl::IsResourceExhausted(status)) return;
  if (IsInterrupt(status)) {
    auto* interrupt = new (std::nothrow)
        PostponedInterrupt{status, PyThread_get_thread_ident()};
    if (interrupt != nullptr &&
        Py_AddPendingCall(RaisePostponed, interrupt) == 0) {
      return;
    }
    delete interrupt;
  }
  Raise(status);
  PyErr_WriteUnraisable(nullptr);
}

}  // namespace ndbridge::inline v1::internal
