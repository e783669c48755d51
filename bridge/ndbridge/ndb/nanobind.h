// nanobind's type casters for ndb::Tensor, ndb::Array, any class with
// ndb::Traits, and an ndb::Result of one. Include it in every file that binds
// them. docs/bindings.md has the rules.

#ifndef NDBRIDGE_NDB_NANOBIND_H_
#define NDBRIDGE_NDB_NANOBIND_H_

#include <nanobind/nanobind.h>

#include <utility>

#include "ndbridge/ndb.h"
#include "ndbridge/ndb/internal/nanobind_caster.h"
#include "ndbridge/ndb/internal/rules.h"

NDB_BEGIN_NAMESPACE

// Name this namespace only in a file that also includes pybind11's casters.
inline namespace for_nanobind {

// Unless `error` is OK, throws nanobind::python_error with its exception. It
// then takes the GIL, if this thread has released it.
inline void ThrowIfError(const Error& error) {
  if (error.ok()) return;
  const nanobind::gil_scoped_acquire gil;
  error.Raise();
  throw nanobind::python_error();
}

// The value of `result`. Throws as ThrowIfError does.
template <class T>
T ValueOrThrow(Result<T> result) {
  for_nanobind::ThrowIfError(result.error());
  return *std::move(result);
}

}  // namespace for_nanobind

NDB_END_NAMESPACE

namespace NB_NAMESPACE {
namespace detail {

template <class T>
struct type_caster<T, enable_if_t<::ndb::internal::kHasCaster<T>>>
    : ndb_caster<T, ::ndb::internal::Rules<T>> {};

}  // namespace detail
}  // namespace NB_NAMESPACE

#endif  // NDBRIDGE_NDB_NANOBIND_H_
