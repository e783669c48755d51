// DLPack, without Python. Every function may be called on any thread. Include
// your own <dlpack/dlpack.h>, of any version from 1.0, to read the structs.

#ifndef NDBRIDGE_CORE_DLPACK_H_
#define NDBRIDGE_CORE_DLPACK_H_

#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace ndbridge::inline v1 {

// Takes ownership, even on failure: the deleter, which may be null, is called
// once, on the thread that drops the last reference. Vector lanes become a
// last axis. Fails with InvalidArgument, naming the field that is wrong.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed);

// The same for the legacy struct. It has no flags, so the result is read-only.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed);

// One allocation, with its own metadata and a reference to the memory. The
// caller must call its deleter once, on any thread; that never takes the GIL.
// Waits for the tensor's ReadyEvent, and never copies.
//
// Fails with InvalidArgument for strings and resources, with the event's error,
// and with FailedPrecondition (see RequiredCopyReason) for strides that are not
// whole elements.
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(Tensor tensor);

// The same for the legacy struct, which also cannot be read-only or padded.
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(Tensor tensor);

// The same for a class with TensorTraits, which moves into that allocation.
// They also fail as Tensor::Wrap does.
template <internal::Describable T>
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(T tensor);
template <internal::Describable T>
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(T tensor);

// Implementation details follow.

namespace internal {

// The bytes of an export, with its shape and strides.
size_t ExportBytes(size_t rank);

// Builds the export in `room`, inside the tensor's own block, or if that is
// null, in a new allocation. Does not wait.
template <class Managed>
absl::StatusOr<Managed*> ExportInto(void* room, Tensor tensor);

template <class Managed, class T>
absl::StatusOr<Managed*> ExportOwner(T& owner) {
  return CatchNoMemory([&]() -> absl::StatusOr<Managed*> {
    absl::StatusOr<Tensor> tensor = WrapDescribed(owner, ExportBytes);
    if (!tensor.ok()) return tensor.status();
    if (absl::Status ready = tensor->Wait(); !ready.ok()) return ready;
    void* room = RoomAfterOwner<T>(TensorAccess::Get(*tensor));
    return ExportInto<Managed>(room, *std::move(tensor));
  });
}

}  // namespace internal

template <internal::Describable T>
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(T tensor) {
  return internal::ExportOwner<DLManagedTensorVersioned>(tensor);
}

template <internal::Describable T>
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(T tensor) {
  return internal::ExportOwner<DLManagedTensor>(tensor);
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_DLPACK_H_
