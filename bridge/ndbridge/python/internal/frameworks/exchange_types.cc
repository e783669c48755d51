#include "ndbridge/python/internal/frameworks/exchange_types.h"

#include <atomic>
#include <cstddef>
#include <iterator>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/exchange_table.h"

namespace ndbridge::inline v1::internal {
namespace {

// The first few types that had a table. Each is kept alive.
struct KnownType {
  std::atomic<PyTypeObject*> type;
  ExchangeTable table;
};
constinit KnownType known_types[16] = {};
constinit std::atomic<size_t> slots_taken = 0;

}  // namespace

ExchangeTable KnownExchangeTable(PyTypeObject* type) {
  for (const KnownType& known : known_types) {
    const PyTypeObject* candidate = known.type.load(std::memory_order_acquire);
    if (candidate == type) return known.table;
    if (candidate == nullptr) break;
  }
  return {};
}

absl::StatusOr<ExchangeTable> FindExchangeTable(PyTypeObject* type) {
  ExchangeTable table = KnownExchangeTable(type);
  if (table.api != nullptr) return table;
  NDBRIDGE_ASSIGN_OR_RETURN(table.api, FindExchangeApi(type));
  if (table.api == nullptr) return table;
  static constinit Name torch("torch");
  if (IsLoadedSubtype(type, torch, "Tensor")) {
    if (table.api->dltensor_from_py_object_no_sync == nullptr) {
      return BufferError(
          "this torch's exchange table cannot describe a tensor");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(table.torch, FindTorchMethods());
    NDBRIDGE_ASSIGN_OR_RETURN(table.own_protocol, HasOwnProtocol(type));
  }
  if (const size_t slot = slots_taken++; slot < std::size(known_types)) {
    Py_INCREF(type);
    known_types[slot].table = table;
    known_types[slot].type.store(type, std::memory_order_release);
  }
  return table;
}

}  // namespace ndbridge::inline v1::internal
