#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

#include "ndbridge/core/dlpack.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

template <class Managed>
Tensor TakeReference(Managed* managed) {
  return TensorAccess::Adopt(static_cast<TensorRep*>(managed->manager_ctx));
}

template <class Managed>
void DeleteSeparate(Managed* managed) {
  const Tensor dropped = TakeReference(managed);
  std::free(managed);
}

// The struct ends with the allocation that it lies in.
template <class Managed>
void DeleteEmbedded(Managed* managed) {
  TakeReference(managed);
}

DLTensor Describe(const TensorRep& rep, int64_t* dims) {
  const TensorView& view = rep.view;
  const DTypeInfo& info = Info(view.dtype);
  const size_t rank = view.rank();
  int64_t* strides = dims + rank;
  for (size_t axis = 0; axis < rank; ++axis) dims[axis] = view.shape[axis];
  const bool pairs = view.packed && DetailsOf(view.dtype).dlpack_pairs &&
                     rank > 0 && dims[rank - 1] % 2 == 0;
  if (pairs) dims[rank - 1] /= 2;
  // Some consumers check even the strides that mean nothing.
  FillDenseStrides({dims, rank}, 1, Order::kC, strides);
  const bool empty = view.size() == 0;
  for (size_t axis = 0; axis < rank && !empty && !view.packed; ++axis) {
    if (dims[axis] > 1)
      strides[axis] = view.byte_strides[axis] / info.itemsize();
  }
  const uintptr_t address =
      reinterpret_cast<uintptr_t>(view.data) - rep.handle_offset;
  return {.data = empty ? nullptr : reinterpret_cast<void*>(address),
          .device = {static_cast<DLDeviceType>(view.device.type),
                     view.device.index},
          .ndim = static_cast<int32_t>(rank),
          .dtype = {static_cast<uint8_t>(info.dlpack),
                    static_cast<uint8_t>(info.bits),
                    static_cast<uint16_t>(pairs ? 2 : 1)},
          .shape = dims,
          .strides = strides,
          .byte_offset = empty ? 0 : rep.handle_offset};
}

bool IsPadded(const TensorView& view) {
  return Info(view.dtype).sub_byte() && !view.packed;
}

template <class Managed>
absl::StatusOr<Managed*> WaitThenExport(Tensor tensor) {
  return CatchNoMemory([&]() -> absl::StatusOr<Managed*> {
    NDBRIDGE_RETURN_IF_ERROR(tensor.Wait());
    return ExportInto<Managed>(nullptr, std::move(tensor));
  });
}

}  // namespace

size_t ExportBytes(size_t rank) {
  return sizeof(DLManagedTensorVersioned) + 2 * rank * sizeof(int64_t);
}

CopyReason ExportObstacle(const TensorView& view, bool legacy) {
  if (legacy && IsPadded(view)) return CopyReason::kPacking;
  if (legacy && !view.writable) return CopyReason::kReadOnly;
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 &&
        (view.byte_strides[axis] & (Info(view.dtype).itemsize() - 1)) != 0 &&
        view.size() != 0) {
      return CopyReason::kOrder;
    }
  }
  return CopyReason::kNone;
}

absl::Status CheckExportable(const TensorView& view) {
  if (Info(view.dtype).dlpack < 0)
    return BufferError("DLPack has no type for ", Info(view.dtype).name);
  return CheckUnscaled(view, "DLPack", ErrorKind::kBuffer);
}

template <class Managed>
absl::StatusOr<Managed*> ExportInto(void* room, Tensor tensor) {
  const TensorView& view = tensor.view();
  NDBRIDGE_RETURN_IF_ERROR(CheckExportable(view));
  if (const CopyReason reason = ExportObstacle(view, kIsLegacy<Managed>);
      reason != CopyReason::kNone) {
    return CopyRequiredError(
        reason,
        absl::StrCat(Summary(view), " needs a copy: ",
                     reason == CopyReason::kOrder
                         ? "DLPack strides must be whole elements"
                     : reason == CopyReason::kPacking
                         ? "legacy DLPack cannot mark data as padded"
                         : "legacy DLPack cannot mark data as read-only"));
  }
  void* memory = room != nullptr ? room : std::malloc(ExportBytes(view.rank()));
  if (memory == nullptr) return NoMemory();
  auto* managed = new (memory) Managed;
  TensorRep* rep = TensorAccess::Take(tensor);
  managed->dl_tensor = Describe(*rep, reinterpret_cast<int64_t*>(managed + 1));
  managed->manager_ctx = rep;
  managed->deleter =
      room != nullptr ? DeleteEmbedded<Managed> : DeleteSeparate<Managed>;
  if constexpr (!kIsLegacy<Managed>) {
    managed->version = {kDLPackVersion.major,
                        DetailsOf(view.dtype).dlpack_minor};
    managed->flags =
        (view.writable ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY) |
        (IsPadded(view) ? DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED : 0);
  }
  return managed;
}

template <class Managed>
TensorRep* ExportedRep(const Managed* managed) {
  return managed->deleter == DeleteSeparate<Managed>
             ? static_cast<TensorRep*>(managed->manager_ctx)
             : nullptr;
}

template <class Managed>
Tensor ReclaimExport(OwnedDLPack<Managed>& managed) {
  if (ExportedRep(managed.get()) == nullptr) return {};
  Tensor tensor = TakeReference(managed.get());
  std::free(managed.release());
  return tensor;
}

template absl::StatusOr<DLManagedTensor*> ExportInto(void*, Tensor);
template absl::StatusOr<DLManagedTensorVersioned*> ExportInto(void*, Tensor);
template TensorRep* ExportedRep(const DLManagedTensor*);
template TensorRep* ExportedRep(const DLManagedTensorVersioned*);
template Tensor ReclaimExport(OwnedDLPack<DLManagedTensor>&);
template Tensor ReclaimExport(OwnedDLPack<DLManagedTensorVersioned>&);

}  // namespace internal

absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(Tensor tensor) {
  return internal::WaitThenExport<DLManagedTensorVersioned>(std::move(tensor));
}

absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(Tensor tensor) {
  return internal::WaitThenExport<DLManagedTensor>(std::move(tensor));
}

}  // namespace ndbridge::inline v1
