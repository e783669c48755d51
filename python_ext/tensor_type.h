// ndbridge.Tensor. Everything needs the GIL.

#ifndef PYTHON_EXT_TENSOR_TYPE_H_
#define PYTHON_EXT_TENSOR_TYPE_H_

#include <Python.h>

#include <atomic>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/dlpack.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/py_ref.h"
#include "python_ext/arguments.h"

namespace ndbridge::python_ext {

struct TensorObject {
  PyObject header;
  Tensor tensor;                       // Up to here, an internal::TensorHolder.
  std::atomic<DLManagedTensor*> lent;  // Backs the DLTensors that it lends.
  std::atomic<internal::TensorRep*> fence;  // See LendOnLegacyStream.
  bool tracked;                             // By the garbage collector.
};

extern PyTypeObject tensor_type;

// Adds Tensor to `module`.
absl::Status AddTensorType(PyObject* module);

// `object` must be an ndbridge.Tensor.
inline const Tensor& TensorOf(PyObject* object) {
  return reinterpret_cast<TensorObject*>(object)->tensor;
}

// A new ndbridge.Tensor, or the error that `tensor` holds.
absl::StatusOr<PyRef> NewTensorObject(absl::StatusOr<Tensor> tensor);

// For the protocols that name the legacy stream, which this makes wait. Their
// consumers may use any stream, and may hold only `self`, so that goes behind
// the fence from now on.
absl::StatusOr<Tensor> LendOnLegacyStream(PyObject* self);

// FromPython, for a caller that keeps or applies the scale.
absl::StatusOr<Tensor> Import(PyObject* object, Require require);

// The object as it is, perhaps byte-swapped or misaligned, once it is defined.
absl::StatusOr<internal::Source> OpenAsItIs(PyObject* object,
                                            const Require& require);

// The slots and methods that make views.
PyObject* GetItem(PyObject* self, PyObject* key);
Py_ssize_t Length(PyObject* self);
PyObject* Iterate(PyObject* self);
absl::StatusOr<PyRef> ReshapeMethod(const Call& call);
absl::StatusOr<PyRef> TransposeMethod(const Call& call);
absl::StatusOr<PyRef> BroadcastMethod(const Call& call);
absl::StatusOr<PyRef> ViewMethod(const Call& call);
absl::StatusOr<PyRef> PieceMethod(const Call& call);

// The `bf_getbuffer` slot.
int GetBuffer(PyObject* self, Py_buffer* buffer, int flags);

// The `am_await` slot.
PyObject* AwaitTensor(PyObject* self);

// The dict, or an AttributeError that says why this tensor has none.
absl::StatusOr<PyRef> CudaArrayInterface(PyObject* self);

// Gives the Tensor type its `__dlpack_c_exchange_api__`.
absl::Status PublishExchangeTable();

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_TENSOR_TYPE_H_
