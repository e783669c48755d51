// Lets a function that is bound with pybind11 take and return ndb::Tensor,
// ndb::Array and any class with ndb::Traits, and return an ndb::Result of one
// of those. It also lets you bind an ndb::Kernel. Include this header in every
// file that binds such a function. docs/bindings.md explains the conversions.

#ifndef NDBRIDGE_NDB_PYBIND11_H_
#define NDBRIDGE_NDB_PYBIND11_H_

#include <pybind11/pybind11.h>

#include <utility>

#include "ndbridge/ndb.h"
#include "ndbridge/ndb/internal/kernel_binding.h"
#include "ndbridge/ndb/internal/marshallers.h"
#include "ndbridge/ndb/internal/pybind11_caster.h"
#include "ndbridge/ndb/kernel.h"

NDBRIDGE_BEGIN_NAMESPACE

// You need to write `for_pybind11::` only in a file that also includes
// ndb/nanobind.h, which has functions of the same names.
inline namespace for_pybind11 {

// Does nothing if `error` is OK. Otherwise throws a pybind11::error_already_set
// that holds the error's Python exception. It takes the GIL for that, so you
// may call it while this thread has released the GIL.
inline void ThrowIfError(const Error& error) {
  if (error.ok()) return;
  const pybind11::gil_scoped_acquire gil;
  error.Raise();
  throw pybind11::error_already_set();
}

// Returns the value of `result`, or throws its error as ThrowIfError does.
template <class T>
T ValueOrThrow(Result<T> result) {
  for_pybind11::ThrowIfError(result.error());
  return *std::move(result);
}

// Takes over the new reference that a function such as ToPythonLike returns. If
// `result` is null, throws the current Python exception. It needs the GIL.
inline pybind11::object ValueOrThrow(PyObject* result) {
  if (result == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

// Pass the result to `class_`, for a class with these Callback members:
//
//   pybind11::class_<Hook>(m, "Hook", ndb::HoldsCallbacks<&Hook::callback>())
//
// Python can then collect a cycle through a callable that refers to the object,
// and sets the members to null when it does. The Python object must be the only
// owner of the C++ one. Assign to the members only while you hold the GIL.
template <auto kMember, auto... kOthers>
pybind11::custom_type_setup HoldsCallbacks() {
  return internal::SlotsForPybind11<kMember, kOthers...>();
}

}  // namespace for_pybind11

NDBRIDGE_END_NAMESPACE

namespace PYBIND11_NAMESPACE {
namespace detail {

template <class T>
class type_caster<T, enable_if_t<::ndb::internal::kHasCaster<T>>>
    : public ndb_caster<T, ::ndb::internal::RulesOf<T>> {};

// This caster accepts any object, because a kernel checks its own arguments and
// can then say what is wrong with them.
template <>
class type_caster<::ndb::internal::ArrayArgument> {
  PYBIND11_TYPE_CASTER(::ndb::internal::ArrayArgument,
                       const_name("numpy.typing.ArrayLike"));

  bool load(handle source, bool /*convert*/) {
    if (!::ndb::Import()) throw error_already_set();
    value = source.ptr();
    return value.object != nullptr;
  }
};

template <>
class type_caster<::ndb::internal::Outputs> {
 public:
  static constexpr auto name = const_name("typing.Any");

  static handle cast(::ndb::internal::Outputs&& outputs,
                     return_value_policy /*policy*/, handle /*parent*/) {
    PyObject* result = std::move(outputs);
    if (result == nullptr) throw error_already_set();
    return result;
  }
};

}  // namespace detail
}  // namespace PYBIND11_NAMESPACE

#endif  // NDBRIDGE_NDB_PYBIND11_H_
