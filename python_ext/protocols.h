// The protocols of ndbridge.Tensor that are more than a method. Everything
// needs the GIL.

#ifndef PYTHON_EXT_PROTOCOLS_H_
#define PYTHON_EXT_PROTOCOLS_H_

#include <Python.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::python_ext {

int GetBuffer(PyObject* self, Py_buffer* buffer, int flags);

// The `am_await` slot.
PyObject* AwaitTensor(PyObject* self);

// The dict, or an AttributeError that says why this tensor has none.
absl::StatusOr<PyRef> CudaArrayInterface(PyObject* self);

// Gives the Tensor type its `__dlpack_c_exchange_api__`.
absl::Status PublishExchangeTable();

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_PROTOCOLS_H_
