// The base of every array that ndbridge makes: a Python object with the
// memory's owner inside it. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_RELEASER_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_RELEASER_H_

#include <Python.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

struct Releaser {
  template <class Owner>
  Owner* owner() {
    char* end = reinterpret_cast<char*>(this + 1);
    if (alignof(Owner) <= alignof(Releaser))
      return reinterpret_cast<Owner*>(end);
    return reinterpret_cast<Owner*>(
        end + ((0 - reinterpret_cast<uintptr_t>(end)) & (alignof(Owner) - 1)));
  }

  PyObject header;
  void (*destroy)(Releaser*);  // Destroys the owner. Null if it is a Tensor.
  bool writable;
  bool is_small;
};

NDBRIDGE_HIDDEN extern PyTypeObject releaser_type;  // Initialize readies it.

// A releaser that holds `tensor`, and so keeps its memory valid.
absl::StatusOr<PyRef> ReleaserOf(Tensor tensor);

// The Tensor inside `object`, if that is a releaser of ours with one.
inline const Tensor* TensorInReleaser(PyObject* object) {
  if (object == nullptr || !Py_IS_TYPE(object, &releaser_type)) return nullptr;
  auto* releaser = reinterpret_cast<Releaser*>(object);
  return releaser->destroy == nullptr ? releaser->owner<Tensor>() : nullptr;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_RELEASER_H_
