// Using another framework's DLPack C exchange table. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_EXCHANGE_TABLE_H_
#define NDBRIDGE_PYTHON_INTERNAL_EXCHANGE_TABLE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/sources.h"
#include "ndbridge/python/internal/torch_source.h"

namespace ndbridge::inline v1::internal {

inline constexpr char kExchangeCapsuleName[] = "dlpack_exchange_api";

struct ExchangeTable {
  const DLPackExchangeAPI* api = nullptr;  // Null if the type has none.
  const TorchMethods* torch = nullptr;     // Null for other frameworks.
  bool own_protocol = false;               // See HasOwnProtocol.
};

// The table of a type that FindExchangeTable has seen. A few loads.
ExchangeTable KnownExchangeTable(PyTypeObject* type);

absl::StatusOr<ExchangeTable> FindExchangeTable(PyTypeObject* type);

// The table does not synchronize: a result on a GPU is defined on WorkStream.
absl::StatusOr<Source> OpenThroughTable(PyObject* object,
                                        const ExchangeTable& table);

// The stream on which the table's framework now works on that GPU.
absl::StatusOr<Stream> WorkStream(ExchangeTable table, Device device);

// The table's own kind of object, for a tensor that is ready for its work.
absl::StatusOr<PyRef> GiveThroughTable(Tensor tensor, ExchangeTable table);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_EXCHANGE_TABLE_H_
