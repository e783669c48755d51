#include "ndbridge/python/internal/frameworks/torch/memory.h"

#include <atomic>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/exceptions.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/release/owners.h"

namespace ndbridge::inline v1::internal {
namespace {

constinit std::atomic<const StorageHolds*> storage_holds = nullptr;

void DestroyHeldMemory(TensorRep* rep) {
  StorageHold* hold = *rep->owner<StorageHold*>();
  FreePythonRep<StorageHold*>(rep);
  storage_holds.load()->drop(hold);
}

void ReleaseHeldMemory(TensorRep* rep) {
  if (HoldsGil() &&
      storage_holds.load()->drop_quietly(*rep->owner<StorageHold*>())) {
    FreePythonRep<StorageHold*>(rep);
  } else {
    ReleaseThroughCache(rep);
  }
}

// For a tensor whose owner is one word.
void SetHold(TensorRep* rep, StorageHold* hold) {
  *rep->owner<StorageHold*>() = hold;
  rep->release = ReleaseHeldMemory;
  rep->destroy = DestroyHeldMemory;
}

// Under its own name, so that nothing takes the object for what keeps the
// memory valid.
void ReleaseNewTorchTensor(TensorRep* rep) {
  if (HoldsGil() && HasOtherReferences(*rep->owner<PyObject*>())) {
    DestroyObjectRep(rep);
  } else {
    ReleaseThroughCache(rep);
  }
}

}  // namespace

absl::StatusOr<bool> PrepareTorchMemory() {
  NDBRIDGE_ASSIGN_OR_RETURN(storage_holds, FindStorageHolds());
  return storage_holds != nullptr;
}

StorageHolds::Outcome WrapStorage(PyObject* storage, const TensorView& view,
                                  Tensor& tensor, StorageHolds::Taken& taken) {
  const StorageHolds* holds = storage_holds;
  const StorageHolds::Outcome outcome = holds != nullptr
                                            ? holds->take(storage, &taken)
                                            : StorageHolds::kUnsupported;
  if (outcome == StorageHolds::kFailed) return outcome;
  if (outcome != StorageHolds::kHeld) [[unlikely]] {
    tensor = WrapObject(storage, view);
  } else if (tensor = WrapPythonOwner(taken.hold, view); tensor) {
    SetHold(TensorAccess::Get(tensor), taken.hold);
  } else {
    holds->drop(taken.hold);
  }
  if (tensor) return outcome;
  PyErr_NoMemory();
  return StorageHolds::kFailed;
}

Tensor WrapNewTorchTensor(PyObject* object, const TensorView& view) {
  Tensor tensor = WrapObject(object, view);
  if (tensor) TensorAccess::Get(tensor)->release = ReleaseNewTorchTensor;
  return tensor;
}

void HoldStorageInstead(TensorRep* rep, PyObject* object) {
  rep = RootOf(rep);
  if (rep->release != ReleaseNewTorchTensor ||
      *rep->owner<PyObject*>() != object)
    return;
  const PendingErrorSaved saved;
  ParkIfEnded([&] {
    PyObject* storage = PyObject_CallMethod(object, "untyped_storage", nullptr);
    StorageHolds::Taken taken;
    const StorageHolds::Outcome outcome =
        storage != nullptr ? storage_holds.load()->take(storage, &taken)
                           : StorageHolds::kFailed;
    if (outcome == StorageHolds::kHeld) {
      SetHold(rep, taken.hold);
      Py_DECREF(object);
    } else if (outcome != StorageHolds::kUnowned) {
      if (outcome == StorageHolds::kUnsupported)
        PyErr_SetString(PyExc_BufferError, "cannot hold this torch storage");
      PyErr_WriteUnraisable(nullptr);
    }
    Py_XDECREF(storage);
  });
}

}  // namespace ndbridge::inline v1::internal
