// Taking CUDA memory from Python objects. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_DLPACK_GPU_SOURCES_H_
#define NDBRIDGE_PYTHON_INTERNAL_DLPACK_GPU_SOURCES_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

// If a source that was just opened has streams, gives it a guard, and says that
// its producer has made it ready on `defining`. If `producers`, that is also
// the stream on which the producer works, and its rule applies. Otherwise the
// fence does. `table` is the producer's, if it has one. Where there is no GPU,
// it passes through.
absl::StatusOr<Source> DefinedOn(Stream defining, absl::StatusOr<Source> source,
                                 bool producers = false,
                                 const DLPackExchangeAPI* table = nullptr);

// Reads `interface`, the `__cuda_array_interface__` of `object`. `ordered` asks
// for stream order.
absl::StatusOr<Source> OpenCudaArray(PyObject* object, PyObject* interface,
                                     bool ordered);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_DLPACK_GPU_SOURCES_H_
