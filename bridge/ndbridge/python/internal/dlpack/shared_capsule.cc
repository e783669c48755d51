// Reading a DLPack capsule without using it up. A caster cannot know whether
// its overload will be called, so it must leave the capsule for the next one.
//
// DLPack has no way to do that. Merely holding the capsule is not enough, since
// a later consumer may take the tensor out and delete it under us. So the
// capsule is given a counted stand-in for its tensor.

#include <atomic>
#include <cstdint>
#include <new>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"

namespace ndbridge::inline v1::internal {
namespace {

// Stands in for a producer's struct in any number of capsules. Each of them
// ends in one call of its deleter, and the last call ends the producer's.
template <class Managed>
class SharedManaged {
 public:
  // Another capsule with the tensor of `capsule`, which has the name for
  // `Managed` and keeps it. Needs the GIL.
  static absl::StatusOr<PyRef> Share(PyObject* capsule) {
    void* pointer = PyCapsule_GetPointer(capsule, kCapsuleName<Managed>);
    if constexpr (!kIsLegacy<Managed>) {
      NDBRIDGE_RETURN_IF_ERROR(
          CheckDLPackVersion(*static_cast<Managed*>(pointer)));
    }
    if (PyCapsule_GetDestructor(capsule) != DestroySharedCapsule) {
      pointer = new (std::nothrow) SharedManaged(pointer);
      if (pointer == nullptr) return NoMemory();
      PyCapsule_SetPointer(capsule, pointer);
      PyCapsule_SetDestructor(capsule, DestroySharedCapsule);
    }
    PyObject* twin =
        PyCapsule_New(pointer, kCapsuleName<Managed>, DestroySharedCapsule);
    if (twin != nullptr) ++static_cast<SharedManaged*>(pointer)->users_;
    return Checked(twin);
  }

 private:
  explicit SharedManaged(void* original)
      : stand_in_(*static_cast<Managed*>(original)),
        original_(static_cast<Managed*>(original)) {
    stand_in_.manager_ctx = this;
    stand_in_.deleter = Release;
  }

  static void Release(Managed* stand_in) {
    auto* self = reinterpret_cast<SharedManaged*>(stand_in);
    if (--self->users_ != 0) return;
    if (const auto deleter = self->original_->deleter) deleter(self->original_);
    delete self;
  }

  static void DestroySharedCapsule(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kCapsuleName<Managed>) == 0)
      return;  // Consumed.
    // The producer's deleter may run Python code.
    const PendingErrorSaved saved;
    ParkIfEnded([capsule] {
      Release(static_cast<Managed*>(
          PyCapsule_GetPointer(capsule, kCapsuleName<Managed>)));
    });
  }

  Managed stand_in_;  // First, so that its address is this object's.
  Managed* original_;
  std::atomic<int64_t> users_ = 1;
};

}  // namespace

absl::StatusOr<PyRef> ShareCapsule(PyObject* capsule) {
  absl::StatusOr<PyRef> result = PyRef::NewRef(capsule);
#ifdef Py_GIL_DISABLED
  Py_BEGIN_CRITICAL_SECTION(capsule);
#endif
  if (PyCapsule_IsValid(capsule, kCapsuleName<DLManagedTensorVersioned>) != 0) {
    result = SharedManaged<DLManagedTensorVersioned>::Share(capsule);
  } else if (PyCapsule_IsValid(capsule, kCapsuleName<DLManagedTensor>) != 0) {
    result = SharedManaged<DLManagedTensor>::Share(capsule);
  }
#ifdef Py_GIL_DISABLED
  Py_END_CRITICAL_SECTION();
#endif
  return result;
}

}  // namespace ndbridge::inline v1::internal
