// Lets functions that are bound with pybind11 take and return Tensor,
// TypedTensor, any class with TensorTraits, and an absl::StatusOr of any of
// those. Include this header in every file that binds such a function.
// docs/bindings.md has the rules of conversion.

#ifndef NDBRIDGE_ADAPTERS_PYBIND11_H_
#define NDBRIDGE_ADAPTERS_PYBIND11_H_

#include <pybind11/pybind11.h>

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/adapters/internal/marshallers.h"
#include "ndbridge/adapters/typed_tensor.h"  // IWYU pragma: export
#include "ndbridge/ndb/internal/pybind11_caster.h"
#include "ndbridge/python/errors.h"

namespace ndbridge::inline v1 {
// You need to name this namespace only in a file that also includes nanobind's
// adapter, which has functions of the same names.
inline namespace for_pybind11 {

// If `status` is an error, throws pybind11::error_already_set with the
// exception that Raise sets for it. To do so it takes the GIL, so you may call
// it while the GIL is released.
inline void ThrowIfError(const absl::Status& status) {
  if (status.ok()) return;
  const pybind11::gil_scoped_acquire gil;
  Raise(status);
  throw pybind11::error_already_set();
}

// Returns the value in `result`, or throws its error as ThrowIfError does.
template <class T>
T ValueOrThrow(absl::StatusOr<T> result) {
  for_pybind11::ThrowIfError(result.status());
  return *std::move(result);
}

// Pass the result to `class_`, for a class with these Callback members:
//
//   pybind11::class_<Hook>(m, "Hook", HoldsCallbacks<&Hook::callback>())
//
// Python can then collect a cycle through a callable that refers to the object,
// and sets the members to null when it does. The Python object must be the only
// owner of the C++ one. Assign to the members only while you hold the GIL.
template <auto kMember, auto... kOthers>
pybind11::custom_type_setup HoldsCallbacks() {
  return ::ndb::internal::SlotsForPybind11<kMember, kOthers...>();
}

}  // namespace for_pybind11
}  // namespace ndbridge::inline v1

namespace PYBIND11_NAMESPACE {
namespace detail {

template <ndbridge::internal::TensorLike T>
class type_caster<T>
    : public ndb_caster<
          T, ::ndb::internal::Rules<T, ndbridge::internal::Marshaller<T>>> {};

// Constrained, so that it wins over a project's caster for every StatusOr.
template <ndbridge::internal::TensorLike T>
class type_caster<absl::StatusOr<T>>
    : public ndb_caster<
          absl::StatusOr<T>,
          ::ndb::internal::Rules<absl::StatusOr<T>,
                                 ndbridge::internal::Marshaller<T>>> {};

}  // namespace detail
}  // namespace PYBIND11_NAMESPACE

#endif  // NDBRIDGE_ADAPTERS_PYBIND11_H_
