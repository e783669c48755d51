// Keeping the memory of a torch storage valid, whatever torch does with the
// storage. torch stays free to resize it or to move it to shared memory. The
// old memory is then freed when its last hold ends.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_HOLDS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_HOLDS_H_

#include <Python.h>

#include <cstdint>

#include "absl/status/statusor.h"

namespace ndbridge::inline v1::internal {

struct StorageHold;

// Two binaries must not both change one storage, so all that are in a process
// use the functions of the first, whichever releases they are of. A change to
// this struct therefore needs a way to work with the old one. Each function
// needs the GIL.
struct StorageHolds {
  enum Outcome : int32_t {
    kFailed,       // An exception is set.
    kUnsupported,  // The memory cannot be held.
    kUnowned,      // The storage never frees it, so there is no hold.
    kHeld,
  };
  struct Taken {
    StorageHold* hold;
    void* data;  // The start of the storage's memory.
    // The context and torch's own deleter, which are valid while the hold is.
    void* context;
    void (*deleter)(void* context);
  };

  // Holds the storage itself too. Sets `taken` unless the outcome is one of the
  // first two. May run Python code.
  Outcome (*take)(PyObject* storage, Taken* taken);
  // Ends a hold. May run Python code.
  void (*drop)(StorageHold* hold);
  // Ends a hold if that frees nothing, and returns whether it did.
  bool (*drop_quietly)(StorageHold* hold);
};

// Those of this process, which live for ever. Null if this torch's storages are
// laid out in an unknown way. Needs the GIL.
absl::StatusOr<const StorageHolds*> FindStorageHolds();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_HOLDS_H_
