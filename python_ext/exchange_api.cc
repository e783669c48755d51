// DLPack's table, through which C code reaches an ndbridge.Tensor.

#include <string>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/cuda/allocate.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/exchange_table.h"
#include "ndbridge/python/internal/dlpack/gpu_sources.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::EnterForCode;

absl::StatusOr<DLManagedTensorVersioned*> AllocateLike(const DLTensor& like) {
  internal::DLPackLayout layout;
  NDBRIDGE_RETURN_IF_ERROR(layout.ReadPrototype(like, /*padded=*/false));
  const TensorView& view = layout.view;

  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor tensor,
      AllocateOn(view.device, view.dtype, view.shape, {.packed = view.packed}));
  return ToDLPack(std::move(tensor));
}

// The one entry that runs without the GIL.
int Allocate(DLTensor* prototype, DLManagedTensorVersioned** out, void* context,
             void (*set_error)(void*, const char*, const char*)) {
  try {
    const auto managed = AllocateLike(*prototype);
    if (managed.ok()) {
      *out = *managed;
      return 0;
    }
    set_error(context,
              absl::IsResourceExhausted(managed.status()) ? "MemoryError"
                                                          : "ValueError",
              std::string(managed.status().message()).c_str());
  } catch (const std::bad_alloc&) {
    set_error(context, "MemoryError", "out of memory");
  }
  return -1;
}

// A consumer cannot know of a ReadyEvent, so our work stream waits for it, or
// else the host.
template <class Managed>
absl::StatusOr<Managed*> Export(void* pointer) {
  auto* object = static_cast<PyObject*>(pointer);
  if (!Py_IS_TYPE(object, &tensor_type)) {
    return internal::TypeError("expected ndbridge.Tensor, got ",
                               internal::TypeName(object));
  }
  Tensor lent = TensorOf(object);
  if (!NDBRIDGE_FAULT("exchange_table_does_not_wait")) {
    NDBRIDGE_ASSIGN_OR_RETURN(lent, LendOnLegacyStream(object));
  }
  return internal::ExportInto<Managed>(nullptr, std::move(lent));
}

int FromObject(void* object, DLManagedTensorVersioned** out) {
  return EnterForCode([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(*out, Export<DLManagedTensorVersioned>(object));
    return absl::OkStatus();
  });
}

int ToObject(DLManagedTensorVersioned* managed, void** out) {
  *out = internal::Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const internal::Source source,
        internal::DefinedOn(Stream(), internal::OpenManaged(managed)));
    return NewTensorObject(internal::ConformSource(
        source.held.tensor, Require(), {}, internal::WithoutGil));
  });
  return *out == nullptr ? -1 : 0;
}

// A bare DLTensor has no flags, so it follows the legacy struct's rules. The
// object keeps the export that the shape and strides point into.
int BorrowFromObject(void* object, DLTensor* out) {
  return EnterForCode([&]() -> absl::Status {
    auto* tensor = static_cast<TensorObject*>(object);
    if (!Py_IS_TYPE(static_cast<PyObject*>(object), &tensor_type) ||
        tensor->lent == nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(DLManagedTensor * fresh,
                                Export<DLManagedTensor>(object));
      DLManagedTensor* none = nullptr;
      if (!tensor->lent.compare_exchange_strong(none, fresh)) {
        fresh->deleter(fresh);
      }
    } else if (internal::HasStreams(tensor->tensor.view().device) &&
               !NDBRIDGE_FAULT("later_borrow_does_not_wait")) {
      // It may have been written since the last borrow.
      NDBRIDGE_RETURN_IF_ERROR(LendOnLegacyStream(&tensor->header).status());
    }
    *out = tensor->lent.load()->dl_tensor;
    return absl::OkStatus();
  });
}

// Always the legacy default stream.
int CurrentWorkStream(DLDeviceType /*type*/, int32_t /*index*/, void** out) {
  *out = nullptr;
  return 0;
}

DLPackExchangeAPI exchange_api = {{internal::kDLPackVersion, nullptr},
                                  Allocate,
                                  FromObject,
                                  ToObject,
                                  BorrowFromObject,
                                  CurrentWorkStream};

}  // namespace

absl::Status PublishExchangeTable() {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef capsule,
      internal::Checked(PyCapsule_New(
          &exchange_api, internal::kExchangeCapsuleName, nullptr)));
  NDBRIDGE_RETURN_IF_ERROR(internal::CheckedCode(PyDict_SetItemString(
      tensor_type.tp_dict, "__dlpack_c_exchange_api__", capsule.get())));
  PyType_Modified(&tensor_type);
  return absl::OkStatus();
}

}  // namespace ndbridge::python_ext
