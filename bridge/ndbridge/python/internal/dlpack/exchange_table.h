// Using another framework's DLPack C exchange table. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_DLPACK_EXCHANGE_TABLE_H_
#define NDBRIDGE_PYTHON_INTERNAL_DLPACK_EXCHANGE_TABLE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

inline constexpr char kExchangeCapsuleName[] = "dlpack_exchange_api";

// The table of `type`, which lives as long as the process, or null if it has
// none.
absl::StatusOr<const DLPackExchangeAPI*> FindExchangeApi(PyTypeObject* type);

// The table does not synchronize: a result on a GPU is defined on WorkStream.
absl::StatusOr<Source> OpenThroughTable(PyObject* object,
                                        const DLPackExchangeAPI& api);

// The stream on which the table's framework now works on that GPU.
absl::StatusOr<Stream> WorkStream(const DLPackExchangeAPI& api, Device device);

// The table's own kind of object, for a tensor that is ready for its work.
absl::StatusOr<PyRef> GiveThroughTable(Tensor tensor,
                                       const DLPackExchangeAPI& api);

// If `managed` is from that function in this binary, the tensor that it holds.
// Otherwise null.
TensorRep* HandedOverRep(const DLManagedTensorVersioned* managed);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_DLPACK_EXCHANGE_TABLE_H_
