// pybind11's type casters for ndb::Tensor, ndb::Array, any class with
// ndb::Traits, and an ndb::Result of one. Include it in every file that binds
// them. docs/bindings.md has the rules.

#ifndef NDBRIDGE_NDB_PYBIND11_H_
#define NDBRIDGE_NDB_PYBIND11_H_

#include <pybind11/pybind11.h>

#include <utility>

#include "ndbridge/ndb.h"
#include "ndbridge/ndb/internal/pybind11_caster.h"
#include "ndbridge/ndb/internal/rules.h"

NDB_BEGIN_NAMESPACE

// Name this namespace only in a file that also includes nanobind's casters.
inline namespace for_pybind11 {

// Unless `error` is OK, throws pybind11::error_already_set with its exception.
// It then takes the GIL, if this thread has released it.
inline void ThrowIfError(const Error& error) {
  if (error.ok()) return;
  const pybind11::gil_scoped_acquire gil;
  error.Raise();
  throw pybind11::error_already_set();
}

// The value of `result`. Throws as ThrowIfError does.
template <class T>
T ValueOrThrow(Result<T> result) {
  for_pybind11::ThrowIfError(result.error());
  return *std::move(result);
}

}  // namespace for_pybind11

NDB_END_NAMESPACE

namespace PYBIND11_NAMESPACE {
namespace detail {

template <class T>
class type_caster<T, enable_if_t<::ndb::internal::kHasCaster<T>>>
    : public ndb_caster<T, ::ndb::internal::Rules<T>> {};

}  // namespace detail
}  // namespace PYBIND11_NAMESPACE

#endif  // NDBRIDGE_NDB_PYBIND11_H_
