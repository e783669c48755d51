// The entries for DLPack's structs.

#include "ndbridge/core/dlpack.h"

#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"

namespace ndbridge::inline v1::internal::c {
namespace {

template <class Managed>
ndb_error* TakeManaged(Managed* managed, ndb_tensor** result) {
  // First, so that it is taken over whatever else is wrong.
  absl::StatusOr<Tensor> tensor = FromDLPack(managed);
  return TensorEntry(result, [&] { return std::move(tensor); });
}

template <class Managed, absl::StatusOr<Managed*> (*kExport)(Tensor)>
ndb_error* GiveManaged(const ndb_tensor* tensor, Managed** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_ASSIGN_OR_RETURN(*result, kExport(TensorOf(tensor)));
    return absl::OkStatus();
  });
}

}  // namespace

void AddDLPackEntries(ndb_api& api) {
  api.from_dlpack = TakeManaged;
  api.from_legacy_dlpack = TakeManaged;
  api.to_dlpack = GiveManaged<DLManagedTensorVersioned, ToDLPack>;
  api.to_legacy_dlpack = GiveManaged<DLManagedTensor, ToLegacyDLPack>;
}

}  // namespace ndbridge::inline v1::internal::c
