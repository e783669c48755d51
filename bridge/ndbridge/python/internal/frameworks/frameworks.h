// What tensorflow.cc, jax.cc and array_api.cc offer. The exporters of the first
// two abort or hide a copy unless they are first asked what a tensor is.
// Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_FRAMEWORKS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_FRAMEWORKS_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/python/internal/frameworks/sources.h"

namespace ndbridge::inline v1::internal {

// A tf.Tensor or a tf.Variable.
bool IsTensorFlowType(PyTypeObject* type);
inline bool IsTensorFlowObject(PyObject* object) {
  return IsTensorFlowType(Py_TYPE(object));
}
absl::StatusOr<Source> OpenTensorFlowObject(PyObject* object,
                                            const Require& require);
absl::StatusOr<PyRef> GiveToTensorFlow(const Tensor& tensor);

bool IsJaxType(PyTypeObject* type);
inline bool IsJaxArray(PyObject* object) { return IsJaxType(Py_TYPE(object)); }

// For a JAX array that DLPack could not export, with the error `refusal`.
absl::StatusOr<Source> OpenJaxArrayOnHost(PyObject* object,
                                          const Require& require,
                                          const absl::Status& refusal);

// A JAX array. If it and `like` are on the host, it is placed as `like` is.
// `like` may be null.
absl::StatusOr<PyRef> GiveToJax(const Tensor& tensor, PyObject* like);

// An array of `module`, a namespace of the array API standard. Fails if the
// library narrows the dtype.
absl::StatusOr<PyRef> GiveToNamespace(const Tensor& tensor, PyObject* module);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_FRAMEWORKS_H_
