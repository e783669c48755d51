#include "ndbridge/python/internal/exchange_table.h"

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/capsules.h"
#include "ndbridge/python/internal/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

// The first few types that had a table. Each is kept alive.
struct KnownType {
  std::atomic<PyTypeObject*> type;
  ExchangeTable table;
};
constinit KnownType known_types[16] = {};
constinit std::atomic<size_t> slots_taken = 0;

const DLPackExchangeAPI* UsableTable(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kExchangeCapsuleName) == 0) return nullptr;
  auto* header = static_cast<const DLPackExchangeAPIHeader*>(
      PyCapsule_GetPointer(capsule, kExchangeCapsuleName));
  for (int hops = 0; header != nullptr && hops < 64; ++hops) {
    if (header->version.major == kDLPackVersion.major) {
      const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
      const bool whole =
          api->managed_tensor_from_py_object_no_sync != nullptr &&
          api->managed_tensor_to_py_object_no_sync != nullptr;
      return whole ? api : nullptr;
    }
    header = header->prev_api;
  }
  return nullptr;
}

// An export whose deleter may be called by the consumer or not: the protocol
// does not say who owns it after a failure.
struct Handover {
  void EndExport() {
    if (auto* managed = inner.exchange(nullptr)) managed->deleter(managed);
  }
  void Leave() {
    if (--parties == 0) delete this;
  }

  DLManagedTensorVersioned outer;
  std::atomic<DLManagedTensorVersioned*> inner;
  std::atomic<int> parties = 2;
};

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
  auto* type_object = reinterpret_cast<PyObject*>(type);
  static constinit Name attribute("__dlpack_c_exchange_api__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef capsule,
                            OptionalAttribute(type_object, attribute));
  table.api = capsule ? UsableTable(capsule.get()) : nullptr;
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
    Py_INCREF(type_object);
    known_types[slot].table = table;
    known_types[slot].type.store(type, std::memory_order_release);
  }
  return table;
}

absl::StatusOr<Source> OpenThroughTable(PyObject* object,
                                        const ExchangeTable& table) {
  if (table.torch != nullptr) {
    return OpenTorchTensor(object, *table.api, *table.torch);
  }
  DLManagedTensorVersioned* managed = nullptr;
  if (table.api->managed_tensor_from_py_object_no_sync(object, &managed) != 0) {
    return StatusFromPythonError();
  }
  return OpenManaged(managed);
}

absl::StatusOr<Stream> WorkStream(ExchangeTable table, Device device) {
  void* stream = nullptr;
  if (table.api->current_work_stream(static_cast<DLDeviceType>(device.type),
                                     device.index, &stream) != 0) {
    return StatusFromPythonError();
  }
  return Stream{reinterpret_cast<uintptr_t>(stream)};
}

absl::StatusOr<PyRef> GiveThroughTable(Tensor tensor, ExchangeTable table) {
  auto owned = std::make_unique<Handover>();
  NDBRIDGE_ASSIGN_OR_RETURN(owned->inner, ExportInto<DLManagedTensorVersioned>(
                                              nullptr, std::move(tensor)));
  Handover* handover = owned.release();
  handover->outer = *handover->inner;
  handover->outer.manager_ctx = handover;
  handover->outer.deleter = [](DLManagedTensorVersioned* outer) {
    auto* self = static_cast<Handover*>(outer->manager_ctx);
    self->EndExport();
    self->Leave();
  };
  void* result = nullptr;
  if (table.api->managed_tensor_to_py_object_no_sync(&handover->outer,
                                                     &result) == 0) {
    handover->Leave();
    return PyRef::Steal(static_cast<PyObject*>(result));
  }
  absl::Status status = StatusFromPythonError();
  // The deleter may still come, so the struct stays until then, or for ever.
  handover->EndExport();
  handover->Leave();
  return status;
}

}  // namespace ndbridge::inline v1::internal
