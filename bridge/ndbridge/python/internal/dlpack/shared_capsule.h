// Reading a DLPack capsule without using it up. A caster cannot know whether
// its overload will be called, so it must leave the capsule for the next one.
//
// DLPack has no way to do that. Merely holding the capsule is not enough, since
// a later consumer may take the tensor out and delete it under us. So the
// capsule is given a counted stand-in for its tensor.

#ifndef NDBRIDGE_PYTHON_INTERNAL_DLPACK_SHARED_CAPSULE_H_
#define NDBRIDGE_PYTHON_INTERNAL_DLPACK_SHARED_CAPSULE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// A capsule that FromPython may consume in place of `capsule`, or `capsule`
// itself if it holds no tensor. Needs the GIL.
absl::StatusOr<PyRef> ShareCapsule(PyObject* capsule);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_DLPACK_SHARED_CAPSULE_H_
