// Importing and exporting DLPack structs, without Python. Every function may be
// called on any thread. To read the structs, include your own copy of
// <dlpack/dlpack.h>, of version 1.0 or later.

#ifndef NDBRIDGE_CORE_DLPACK_H_
#define NDBRIDGE_CORE_DLPACK_H_

#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace ndbridge::inline v1 {

// Imports `managed` as a tensor, and takes ownership of it even on failure. Its
// deleter, which may be null, is called once, on the thread that drops the last
// reference. The lanes of a vector dtype become an extra last axis.
//
// Fails with InvalidArgument, naming the field that is wrong.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed);

// Imports DLPack's legacy struct in the same way. That struct has no flag to
// say whether writing is allowed, so the result is read-only.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed);

// Exports `tensor` without copying its elements, after waiting for its
// ReadyEvent. The result is a single allocation that has its own shape and
// strides, and keeps the memory alive. The caller must call its deleter exactly
// once. The deleter may run on any thread, and never takes the GIL.
//
// Fails with InvalidArgument for strings, resources and a tensor that has a
// scale (see Stored), and with the event's error. Strides that are not a whole
// number of elements would need a copy, so they fail with FailedPrecondition
// (see RequiredCopyReason).
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(Tensor tensor);

// Like ToDLPack, but returns the legacy struct. That struct has no flags, so
// this also fails for a read-only tensor, and for sub-byte elements that are
// not packed.
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(Tensor tensor);

// These overloads export an object of a class with TensorTraits, which is moved
// into the export's allocation. They can also fail as Tensor::Wrap does.
template <internal::Describable T>
absl::StatusOr<DLManagedTensorVersioned*> ToDLPack(T tensor);
template <internal::Describable T>
absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(T tensor);

// Implementation details follow.

namespace internal {

// The bytes of an export, with its shape and strides.
size_t ExportBytes(size_t rank);

// Builds the export in `room`, inside the tensor's own allocation, or if that
// is null, in a new allocation. Does not wait.
template <class Managed>
absl::StatusOr<Managed*> ExportInto(void* room, Tensor tensor);

template <class Managed, class T>
absl::StatusOr<Managed*> ExportOwner(T& owner) {
  return CatchNoMemory([&]() -> absl::StatusOr<Managed*> {
    absl::StatusOr<Tensor> tensor = WrapDescribed(owner, ExportBytes);
    if (!tensor.ok()) return tensor.status();
    if (absl::Status ready = tensor->Wait(); !ready.ok()) return ready;
    void* room = tensor->copy_reason() == CopyReason::kNone
                     ? RoomAfterOwner<T>(TensorAccess::Get(*tensor))
                     : nullptr;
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
