// The ways in and out for the libraries that need their own, but for NumPy and
// torch. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_FRAMEWORKS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_FRAMEWORKS_H_

#include <Python.h>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

// Whether `type` is ndbridge.Tensor.
bool IsPackageTensor(const PyTypeObject* type);

// For an object of that type. `require` names the stream for a GPU's tensor.
absl::StatusOr<Source> OpenPackageTensor(PyObject* object,
                                         const Require& require);

// ToPython, for a tensor that is not null.
absl::StatusOr<PyRef> GiveToPackage(Tensor tensor);

// An Arrow column of numbers, booleans, times or strings, or of lists or
// tensors of those. For any other object the tensor is null, and the other
// protocols may be tried. A null is refused in a column of any type but
// times, and in a frame.
absl::StatusOr<Source> OpenArrowColumn(PyObject* object,
                                       const Require& require);

// A tf.Tensor or a tf.Variable. TensorFlow's exporter, like JAX's, aborts or
// hides a copy unless it is first asked what a tensor is.
bool IsTensorFlowType(PyTypeObject* type);
absl::StatusOr<Source> OpenTensorFlowObject(PyObject* object,
                                            const Require& require);
absl::StatusOr<PyRef> GiveToTensorFlow(const Tensor& tensor);

bool IsJaxType(PyTypeObject* type);

// For a JAX array that DLPack could not export, with the error `refusal`.
absl::StatusOr<Source> OpenJaxArrayOnHost(PyObject* object,
                                          const Require& require,
                                          const absl::Status& refusal);

// A JAX array. If it and `like` are on the host, it is placed as `like` is.
// `like` may be null.
absl::StatusOr<PyRef> GiveToJax(const Tensor& tensor, PyObject* like);

// Returns the immutable array that `give` makes of the elements of `tensor`.
// round_trips.cc says why.
absl::StatusOr<PyRef> GiveAndRemember(
    Tensor tensor, absl::FunctionRef<absl::StatusOr<PyRef>(Tensor)> give);

// If `array` is from that function and shares the tensor's memory, makes
// `imported`, its import, hold that tensor's owner and not the array.
void HoldGivenInstead(PyObject* array, LocalTensor& imported);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_FRAMEWORKS_H_
