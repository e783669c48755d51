// Lets a function that is bound with nanobind take and return ndb::Tensor,
// ndb::Array and any class with ndb::Traits, and return an ndb::Result of one
// of those. It also lets you bind an ndb::Kernel. Include this header in every
// file that binds such a function. docs/bindings.md explains the conversions.

#ifndef NDBRIDGE_NDB_NANOBIND_H_
#define NDBRIDGE_NDB_NANOBIND_H_

#include <nanobind/nanobind.h>

#include <utility>

#include "ndbridge/ndb.h"
#include "ndbridge/ndb/internal/kernel_binding.h"
#include "ndbridge/ndb/internal/marshallers.h"
#include "ndbridge/ndb/internal/nanobind_caster.h"
#include "ndbridge/ndb/kernel.h"

NDBRIDGE_BEGIN_NAMESPACE

// You need to write `for_nanobind::` only in a file that also includes
// ndb/pybind11.h, which has functions of the same names.
inline namespace for_nanobind {

// Does nothing if `error` is OK. Otherwise throws a nanobind::python_error that
// holds the error's Python exception. It takes the GIL for that, so you may
// call it while this thread has released the GIL.
inline void ThrowIfError(const Error& error) {
  if (error.ok()) return;
  const nanobind::gil_scoped_acquire gil;
  error.Raise();
  throw nanobind::python_error();
}

// Returns the value of `result`, or throws its error as ThrowIfError does.
template <class T>
T ValueOrThrow(Result<T> result) {
  for_nanobind::ThrowIfError(result.error());
  return *std::move(result);
}

// Takes over the new reference that a function such as ToPythonLike returns. If
// `result` is null, throws the current Python exception. It needs the GIL.
inline nanobind::object ValueOrThrow(PyObject* result) {
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

// Pass the result to `class_`, for a class with these Callback members:
//
//   nanobind::class_<Hook>(m, "Hook", ndb::HoldsCallbacks<&Hook::callback>())
//
// Python can then collect a cycle through a callable that refers to the object,
// and sets the members to null when it does. The Python object must be the only
// owner of the C++ one. Assign to the members only while you hold the GIL.
template <auto kMember, auto... kOthers>
nanobind::type_slots HoldsCallbacks() {
  return internal::SlotsForNanobind<kMember, kOthers...>();
}

}  // namespace for_nanobind

NDBRIDGE_END_NAMESPACE

namespace NB_NAMESPACE {
namespace detail {

template <class T>
struct type_caster<T, enable_if_t<::ndb::internal::kHasCaster<T>>>
    : ndb_caster<T, ::ndb::internal::RulesOf<T>> {};

// This caster accepts any object, because a kernel checks its own arguments and
// can then say what is wrong with them.
template <>
struct type_caster<::ndb::internal::ArrayArgument> {
  NB_TYPE_CASTER(::ndb::internal::ArrayArgument,
                 const_name("numpy.typing.ArrayLike"))

  bool from_python(handle source, uint32_t /*flags*/,
                   cleanup_list* /*cleanup*/) noexcept {
    value = source.ptr();
    if (!::ndb::Import()) PyErr_Clear();  // The kernel's error raises it again.
    return true;
  }
};

template <>
struct type_caster<::ndb::internal::Outputs> {
  static constexpr auto Name = const_name("typing.Any");

  static handle from_cpp(::ndb::internal::Outputs&& outputs,
                         rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return static_cast<PyObject*>(std::move(outputs));
  }
};

}  // namespace detail
}  // namespace NB_NAMESPACE

#endif  // NDBRIDGE_NDB_NANOBIND_H_
