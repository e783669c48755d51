// Reading a DLPack capsule without using it up. A caster cannot know whether
// its overload will be called, so it must leave the capsule for the next one.

#ifndef NDBRIDGE_ADAPTERS_INTERNAL_SHARED_CAPSULE_H_
#define NDBRIDGE_ADAPTERS_INTERNAL_SHARED_CAPSULE_H_

#include <Python.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/release/gil.h"
#include "ndbridge/python/internal/release/objects.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// The frozen layouts of DLPack's two structs. Headers that a user compiles
// cannot include dlpack.h, because the user may have another version of it.
struct LegacyLayout {
  static constexpr char kName[] = "dltensor";
  uint64_t tensor[6];
  void* context;
  void (*deleter)(LegacyLayout*);
};

struct VersionedLayout {
  static constexpr char kName[] = "dltensor_versioned";
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(VersionedLayout*);
  uint64_t flags;
  uint64_t tensor[6];
};

// Stands in for a producer's struct in any number of capsules. Each of them
// ends in one call of its deleter, and the last call ends the producer's.
template <class Layout>
class SharedManaged {
 public:
  // Another capsule with the tensor of `capsule`, which has Layout's name and
  // keeps it. Needs the GIL.
  static absl::StatusOr<PyRef> Share(PyObject* capsule) {
    void* pointer = PyCapsule_GetPointer(capsule, Layout::kName);
    if constexpr (std::is_same_v<Layout, VersionedLayout>) {
      uint32_t major = 0;
      std::memcpy(&major, pointer, sizeof major);
      if (major != 1) {
        return BufferError("DLPack major version ", major,
                           " is unknown; ndbridge reads 1");
      }
    }
    if (PyCapsule_GetDestructor(capsule) != DestroyCapsule) {
      pointer = new (std::nothrow) SharedManaged(pointer);
      if (pointer == nullptr) return NoMemory();
      PyCapsule_SetPointer(capsule, pointer);
      PyCapsule_SetDestructor(capsule, DestroyCapsule);
    }
    PyObject* twin = PyCapsule_New(pointer, Layout::kName, DestroyCapsule);
    if (twin != nullptr) ++static_cast<SharedManaged*>(pointer)->users_;
    return Checked(twin);
  }

 private:
  explicit SharedManaged(void* original)
      : original_(static_cast<Layout*>(original)) {
    std::memcpy(&stand_in_, original, sizeof stand_in_);
    original_deleter_ = stand_in_.deleter;
    stand_in_.context = this;
    stand_in_.deleter = Release;
  }

  static void Release(Layout* stand_in) {
    auto* self = reinterpret_cast<SharedManaged*>(stand_in);
    if (--self->users_ != 0) return;
    if (self->original_deleter_ != nullptr) {
      self->original_deleter_(self->original_);
    }
    delete self;
  }

  static void DestroyCapsule(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Layout::kName) == 0) return;  // Consumed.
    // The producer's deleter may run Python code.
    const PendingErrorSaved saved;
    ParkIfEnded([capsule] {
      Release(
          static_cast<Layout*>(PyCapsule_GetPointer(capsule, Layout::kName)));
    });
  }

  Layout stand_in_;  // First, so that its address is this object's.
  Layout* original_;
  void (*original_deleter_)(Layout*);
  std::atomic<int64_t> users_ = 1;
};

// A capsule that FromPython may consume in place of `capsule`, or `capsule`
// itself if it holds no tensor. Needs the GIL.
inline absl::StatusOr<PyRef> ShareCapsule(PyObject* capsule) {
  absl::StatusOr<PyRef> result = PyRef::NewRef(capsule);
#ifdef Py_GIL_DISABLED
  Py_BEGIN_CRITICAL_SECTION(capsule);
#endif
  if (PyCapsule_IsValid(capsule, VersionedLayout::kName) != 0) {
    result = SharedManaged<VersionedLayout>::Share(capsule);
  } else if (PyCapsule_IsValid(capsule, LegacyLayout::kName) != 0) {
    result = SharedManaged<LegacyLayout>::Share(capsule);
  }
#ifdef Py_GIL_DISABLED
  Py_END_CRITICAL_SECTION();
#endif
  return result;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_ADAPTERS_INTERNAL_SHARED_CAPSULE_H_
