// Kernels are functions on arrays for which you write only the arithmetic,
// while ndbridge checks the arguments and allocates the results.
// docs/kernels.md introduces them.
//
// Like ndb.h, this header links no library, and works without exceptions and
// RTTI. ndb/nanobind.h and ndb/pybind11.h include it.

#ifndef NDBRIDGE_NDB_KERNEL_H_
#define NDBRIDGE_NDB_KERNEL_H_

#include <Python.h>  // Python must come before the standard headers.

#include <utility>

// IWYU pragma: begin_exports
#include "ndbridge/ndb.h"
#include "ndbridge/ndb/as.h"
#include "ndbridge/ndb/dispatch.h"
#include "ndbridge/ndb/loops.h"
#include "ndbridge/ndb/operands.h"
// IWYU pragma: end_exports
#include "ndbridge/ndb/internal/kernel_call.h"

NDBRIDGE_BEGIN_NAMESPACE

// Wraps `function` in a callable object that takes Python objects in place of
// the function's arrays. Each call checks those objects against `signature`,
// converts the inputs, and allocates every output that is passed as None or
// null:
//
//   ndb::Error Add(In<Floats> a, In<Floats> b, Out<Floats> out) {
//     return ForEach([](auto x, auto y, auto& z) { z = x + y; }, a, b, out);
//   }
//
//   m.def("add", ndb::Kernel("a[...], b[...] -> out[...]", Add),
//         "a"_a, "b"_a, "out"_a = nanobind::none());
//
// The function takes its arrays in the order of the signature. Each array is an
// In, an Out, an InOut, an Array, a class with Traits, or a class that has an
// adapter. An array that the function takes by non-const reference counts as
// written. Parameters of any other type are passed through unchanged.
//
// The function returns nothing, an Error, or one extra result. That result may
// be a Tensor, an Array, a class with Traits or an adapter, or a Result of any
// of those.
//
// Give the object to pybind11 or nanobind as you would a lambda. Without a
// binding library, call the object with the GIL held, and convert what it
// returns to PyObject*. That gives a new reference, or null with an exception
// set.
//
// Threads may share the object, which keeps its own copy of `signature`. If the
// signature is malformed or does not fit the function, the module fails to
// import: a binding library fails as it binds the object, and otherwise Import
// fails, for any kernel that exists by then, such as one at namespace scope.
// For a kernel that is made later, the object's `Error Check() const` gives the
// error with which every call would fail.
template <class Function>
auto Kernel(const char* signature, Function function) {
  return internal::BoundKernel<Function,
                               typename internal::SignatureOf<Function>::Type>(
      signature, std::move(function));
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_KERNEL_H_
