#include "ndbridge/python/internal/dlpack/exchange_table.h"

#include <atomic>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"

namespace ndbridge::inline v1::internal {
namespace {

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

void DeleteHandover(DLManagedTensorVersioned* outer) {
  auto* self = static_cast<Handover*>(outer->manager_ctx);
  self->EndExport();
  self->Leave();
}

}  // namespace

absl::StatusOr<const DLPackExchangeAPI*> FindExchangeApi(PyTypeObject* type) {
  static constinit Name attribute("__dlpack_c_exchange_api__");
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef capsule,
      OptionalAttribute(reinterpret_cast<PyObject*>(type), attribute));
  return capsule ? UsableTable(capsule.get()) : nullptr;
}

absl::StatusOr<Source> OpenThroughTable(PyObject* object,
                                        const DLPackExchangeAPI& api) {
  DLManagedTensorVersioned* managed = nullptr;
  if (api.managed_tensor_from_py_object_no_sync(object, &managed) != 0) {
    return StatusFromPythonError();
  }
  return OpenManaged(managed);
}

absl::StatusOr<Stream> WorkStream(const DLPackExchangeAPI& api, Device device) {
  void* stream = nullptr;
  if (api.current_work_stream(static_cast<DLDeviceType>(device.type),
                              device.index, &stream) != 0) {
    return StatusFromPythonError();
  }
  return Stream{reinterpret_cast<uintptr_t>(stream)};
}

absl::StatusOr<PyRef> GiveThroughTable(Tensor tensor,
                                       const DLPackExchangeAPI& api) {
  auto owned = std::make_unique<Handover>();
  NDBRIDGE_ASSIGN_OR_RETURN(owned->inner, ExportInto<DLManagedTensorVersioned>(
                                              nullptr, std::move(tensor)));
  Handover* handover = owned.release();
  handover->outer = *handover->inner;
  handover->outer.manager_ctx = handover;
  handover->outer.deleter = DeleteHandover;
  void* result = nullptr;
  if (api.managed_tensor_to_py_object_no_sync(&handover->outer, &result) == 0) {
    handover->Leave();
    return PyRef::Steal(static_cast<PyObject*>(result));
  }
  absl::Status status = StatusFromPythonError();
  // The deleter may still come, so the struct stays until then, or for ever.
  handover->EndExport();
  handover->Leave();
  return status;
}

TensorRep* HandedOverRep(const DLManagedTensorVersioned* managed) {
  if (managed->deleter != DeleteHandover) return nullptr;
  const DLManagedTensorVersioned* inner =
      static_cast<const Handover*>(managed->manager_ctx)->inner;
  return inner != nullptr ? ExportedRep(inner) : nullptr;
}

}  // namespace ndbridge::inline v1::internal
