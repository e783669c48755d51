// ndbridge.Quantization. Everything needs the GIL.

#ifndef PYTHON_EXT_QUANTIZATION_TYPE_H_
#define PYTHON_EXT_QUANTIZATION_TYPE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::python_ext {

// Adds Quantization to `module`.
absl::Status AddQuantization(PyObject* module);

// The tensor's scale, or None. It remembers the tensor's dtype, as a default.
absl::StatusOr<PyRef> QuantizationOf(const Tensor& tensor);

// For a result of QuantizationFromRange. It is refused for any other dtype.
absl::StatusOr<PyRef> RangeObject(const Quantization& range);

// The `dtype` of quantize. None gives the one that `scale` remembers, or qint8.
absl::StatusOr<DType> ParseQuantizedDType(PyObject* dtype, PyObject* scale);

// The result is checked against the dtype and shape of `view`. With an axis, a
// single scale or zero point serves every index.
absl::StatusOr<Quantization> ParseQuantization(PyObject* scale,
                                               PyObject* zero_point,
                                               PyObject* axis_object,
                                               const TensorView& view);

// Import, with `scale`, an ndbridge.Quantization, attached to the result.
absl::StatusOr<Tensor> ImportWithScale(PyObject* object, const Require& require,
                                       PyObject* scale);

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_QUANTIZATION_TYPE_H_
