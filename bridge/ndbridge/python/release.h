// Dropping Python objects from threads that do not hold the GIL.

#ifndef NDBRIDGE_PYTHON_RELEASE_H_
#define NDBRIDGE_PYTHON_RELEASE_H_

#include <Python.h>

#include <cstddef>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

// Imports NumPy, and connects this binary to the interpreter's decref cache:
// the queue of references that were dropped without the GIL. Every ndbridge
// function that needs the GIL does this by itself. Call Initialize only to get
// its errors early, or before DelayedDecref in a binary that calls nothing
// else.
//
// Needs the GIL, and is cheap to repeat. Fails if NumPy 2 cannot be imported,
// in a sub-interpreter, and after Python has been finalized once.
absl::Status Initialize();

// Takes over one reference to `object`, which may be null, and releases it
// later under the GIL. It never waits and runs no Python code, so you may call
// it on any thread and under any lock. The reference leaks if Python is
// exiting, or if the 24 bytes of a queue entry cannot be allocated.
void DelayedDecref(PyObject* object);

// Waits until everything that any module dropped before this call has been
// released, including owners whose destructors block, and GPU tensors, which
// first wait for their device. Returns the number of releases that it ran or
// waited for. Called from inside a release, it returns 0 at once.
//
// Releases run by themselves, so call this only if you must know that they have
// happened. It needs the GIL, and gives the GIL up while it waits. It may run
// any `__del__` method, so do not hold a lock.
size_t DrainDecrefCache();

namespace internal {

// For Tensor::Wrap, whose own header does not know Python.
template <class Object>
struct PythonOwner {
  static absl::StatusOr<PyRef> Hold(const Object& object) {
    static_assert(sizeof(Object) == sizeof(PyObject*),
                  "only the Python object of this owner would be kept; pass "
                  "that object alone, or an owner that has no ptr()");
    PyObject* owner = nullptr;
    if constexpr (std::is_pointer_v<Object>) {
      owner = object;
    } else {
      owner = object.ptr();
    }
    if (owner == nullptr)
      return absl::InvalidArgumentError("the owner is null");
    // Until then, nothing empties the decref cache.
    if (absl::Status status = Initialize(); !status.ok()) return status;
    return PyRef::NewRef(owner);
  }
};

}  // namespace internal

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_RELEASE_H_
