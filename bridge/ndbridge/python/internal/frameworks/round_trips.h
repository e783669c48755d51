// Keeping a loop of round trips through JAX or Arrow from building a chain of
// owners, in which each import holds the export of the one before it.
//
// Neither says whose memory an array has, and an address proves nothing, since
// many owners may lend out one buffer. So only the arrays that ndbridge itself
// made are recognized. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUND_TRIPS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUND_TRIPS_H_

#include <Python.h>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// Returns the immutable array that `give` makes of the elements of `tensor`.
absl::StatusOr<PyRef> GiveAndRemember(
    Tensor tensor, absl::FunctionRef<absl::StatusOr<PyRef>(Tensor)> give);

// If `array` is from that function and shares the tensor's memory, makes
// `imported`, its import, hold that tensor's owner and not the array.
void HoldGivenInstead(PyObject* array, LocalTensor& imported);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUND_TRIPS_H_
