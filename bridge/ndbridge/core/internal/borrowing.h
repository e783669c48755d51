// What becomes of a user's tensor class that owns no memory, on its way out and
// on its way in. ownership.h tells which classes those are. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_BORROWING_H_
#define NDBRIDGE_CORE_INTERNAL_BORROWING_H_

#include <concepts>
#include <cstddef>
#include <memory>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/internal/ownership.h"
#include "ndbridge/core/tensor_spec.h"

namespace ndbridge::inline v1 {

class Tensor;

namespace internal {

// The two kinds of owner that Tensor::Wrap takes.
template <class T>
concept IsPythonObject = kIsBindersObject<T> || std::is_same_v<T, _object*>;
template <class T>
concept MovedOwner =
    !std::is_lvalue_reference_v<T> && !std::is_const_v<T> && !IsPythonObject<T>;

// python/release.h defines it.
template <class Object>
struct PythonOwner;

// Whether `address` lies in the memory that `tensor` spans.
bool Contains(const Tensor& tensor, const void* address);

// Replaces a tensor whose owner does not keep its memory valid. The copy is
// read-only, because writes to it would not reach that memory. Fails unless
// `may_copy`, and for elements that cannot be read here and now.
absl::StatusOr<Tensor> CopyOfBorrowed(Tensor tensor, bool may_copy = true);

// The same for a tensor whose elements lie in `lender`: a view of that, so that
// round trips build no chain of owners.
absl::StatusOr<Tensor> ViewOfLender(Tensor tensor, const Tensor& lender);

// Checks what a class's Adopt made of another reference to `tensor`. Fails if
// it lost the tensor's scale, or if the caller has the only reference left and
// the `size` bytes at `pointers` point to its elements.
absl::Status CheckAdopted(const Tensor& tensor, const void* pointers,
                          size_t size, bool keeps_scale);

// The address of an object's elements, or null if Describe fails.
template <class T>
const void* DataOf(const T& object) {
  const absl::StatusOr<TensorSpec> spec = TensorTraits<T>::Describe(object);
  return spec.ok() ? spec->data : nullptr;
}

template <class T>
bool IsBorrower(const T& object) {
  return Borrows<TensorTraits<T>>(object,
                                  [&] { return internal::DataOf(object); });
}

// Makes a `T` of `tensor`, and checks it. If `lent`, the caller keeps the
// memory valid for as long as the object lives.
template <class T, std::same_as<Tensor> Handle>
absl::StatusOr<T> AdoptClass(const Handle& tensor, bool accept_scale,
                             bool lent) {
  absl::StatusOr<T> value = TensorTraits<T>::Adopt(Handle(tensor));
  if (!value.ok()) return value;
  const void* data = nullptr;
  const void* pointers = std::addressof(*value);
  size_t size = sizeof(T);
  if constexpr (Describable<T>) {
    if (const absl::StatusOr<TensorSpec> spec =
            TensorTraits<T>::Describe(*value);
        spec.ok()) {
      accept_scale = accept_scale || spec->quantization != nullptr;
      data = spec->data;
      pointers = &data;
      size = sizeof data;
    }
  }
  absl::Status status =
      CheckAdopted(tensor, pointers, lent ? 0 : size, accept_scale);
  if (!status.ok()) return status;
  return value;
}

}  // namespace internal
}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_INTERNAL_BORROWING_H_
