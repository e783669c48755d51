// The types that have an exchange table, and what else is known of each.
// Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_EXCHANGE_TYPES_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_EXCHANGE_TYPES_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/frameworks/torch/import.h"

namespace ndbridge::inline v1::internal {

struct ExchangeTable {
  const DLPackExchangeAPI* api = nullptr;  // Null if the type has none.
  const TorchMethods* torch = nullptr;     // Null for other frameworks.
  bool own_protocol = false;               // See HasOwnProtocol.
};

// The table of a type that FindExchangeTable has seen. A few loads.
ExchangeTable KnownExchangeTable(PyTypeObject* type);

absl::StatusOr<ExchangeTable> FindExchangeTable(PyTypeObject* type);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_EXCHANGE_TYPES_H_
