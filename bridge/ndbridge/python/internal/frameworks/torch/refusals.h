// The errors for torch tensors that cannot be shared. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_REFUSALS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_REFUSALS_H_

#include <Python.h>

#include <string>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

// For a tensor of which `what` is true, and which the method `cure` would make
// plain. If `answer` is negative, asking failed, and this takes the exception.
NDBRIDGE_COLD absl::Status Unshareable(int answer, const char* what,
                                       const char* cure);

NDBRIDGE_COLD absl::Status NoMemoryOfItsOwn(PyObject* object);

// For memory that cannot be held, where `require` forbids a copy.
NDBRIDGE_COLD absl::Status CannotHold(const Require& require);

// `str(object.name)`, or nothing if torch will not say.
absl::StatusOr<std::string> TorchAttributeText(PyObject* object,
                                               const char* name);

// One line for a tensor that torch could not describe. Its own error may name
// an internal detail, and end in a page of C++ frames.
NDBRIDGE_COLD absl::Status ExplainRefusal(PyObject* object,
                                          const absl::Status& refusal);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_REFUSALS_H_
