// A part of ndb.h: calling Python functions from your own threads, as
// docs/callbacks.md explains. Each function fails as the corresponding entry in
// c_api.h does, and may be called on any thread unless its comment says
// otherwise.

#ifndef NDBRIDGE_NDB_CALLBACK_H_
#define NDBRIDGE_NDB_CALLBACK_H_

#include <Python.h>  // Python must come before the standard headers.

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>

#include "ndbridge/ndb/call_options.h"
#include "ndbridge/ndb/internal/handle.h"
#include "ndbridge/ndb/internal/with_python.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// Room for `count` plain values. Its `data` is null if memory ran out.
template <class T>
struct Scratch {
  static constexpr size_t kOnStack = 8;

  explicit Scratch(size_t count)
      : data(count <= kOnStack ? few : new (std::nothrow) T[count]) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    if (data != few) delete[] data;
  }

  T few[kOnStack];
  T* data;
};

// An argument in braces. It borrows a Tensor, to spare its count.
struct TensorRef {
  // NOLINTBEGIN(google-explicit-constructor)
  TensorRef(const Tensor& given) : tensor(given) {}
  operator const Tensor&() const { return tensor; }
  // NOLINTEND(google-explicit-constructor)

  const Tensor& tensor;
};

}  // namespace internal

// A counted reference to a Python callable, which you call with tensors and
// which returns tensors. It may be copied, called and destroyed with or without
// the GIL, and even after Python has exited. A call fails if the Callback is
// null, or once Python is exiting.
class Callback
    : private internal::Handle<ndb_callback, &ndb_api::callback_retain,
                               &ndb_api::callback_release> {
 public:
  // Makes a Callback that holds its own reference to `callable`. It needs the
  // GIL, and fails if the object is not callable.
  static Result<Callback> FromPython(PyObject* callable) {
    return internal::MakeBy<Callback>(Api(), &ndb_api::callback_from_python,
                                      callable);
  }

  // Makes a null Callback.
  Callback() = default;
  // Takes over the reference `handle`, which came from `api` and may be null.
  Callback(const ndb_api* api, ndb_callback* handle) : Handle(api, handle) {}

  // True unless this Callback is null.
  using Handle::operator bool;

  // For calling the C table directly. `api()` returns the table, and `get()`
  // returns the handle as a borrowed reference. `release()` gives the reference
  // to the caller, and leaves this object null.
  using Handle::api;
  using Handle::get;
  using Handle::release;

  // For the `tp_traverse` of an object that holds this Callback. It visits the
  // callable while no other copy of the Callback exists, and returns what
  // `visit` does, or 0. It needs the GIL. In `tp_clear`, assign a null
  // Callback.
  int Traverse(visitproc visit, void* argument) const {
    return *this ? api_->callback_traverse(handle_, visit, argument) : 0;
  }

  // Takes the GIL, and calls the callable with arrays that share the memory of
  // `arguments`. `declared` has one requirement for each value that the
  // callable returns:
  //
  //   callback.Call({x, y}, {ndb::Require().dtype(NDB_FLOAT32).shape({n})})
  //
  // If the callable returns an array whose dtype is not the declared one, the
  // call fails instead of casting it. If the callable raises an exception, the
  // Error holds it, and Error::Raise raises the same object again.
  template <size_t kCount>
  Result<std::array<Tensor, kCount>> Call(
      std::initializer_list<internal::TensorRef> arguments,
      const Require (&declared)[kCount],
      const CallOptions& options = {}) const {
    std::array<Tensor, kCount> results;
    Error error = CallOn(arguments.begin(), arguments.size(), declared, kCount,
                         results.data(), options);
    if (!error.ok()) return error;
    return results;
  }

  // Like Call, but ignores whatever the callable returns.
  Error Run(std::initializer_list<internal::TensorRef> arguments,
            const CallOptions& options = {}) const {
    return CallOn(arguments.begin(), arguments.size(), nullptr, 0, nullptr,
                  options);
  }

  // Like Call, for when the numbers of arguments and results are known only at
  // run time. `declared` and `results` each have `result_count` items. A
  // failure leaves `results` unchanged.
  Error Call(const Tensor* arguments, size_t argument_count,
             const Require* declared, size_t result_count, Tensor* results,
             const CallOptions& options = {}) const {
    return CallOn(arguments, argument_count, declared, result_count, results,
                  options);
  }

 private:
  template <class Argument>
  Error CallOn(const Argument* arguments, size_t argument_count,
               const Require* declared, size_t result_count, Tensor* results,
               const CallOptions& options) const;
};

// Implementation details follow.

template <class Argument>
Error Callback::CallOn(const Argument* arguments, size_t argument_count,
                       const Require* declared, size_t result_count,
                       Tensor* results, const CallOptions& options) const {
  const ndb_api* table = api();
  if (table == nullptr) return internal::NotImported();
  const internal::Scratch<ndb_tensor*> inputs(argument_count);
  const internal::Scratch<ndb_tensor*> outputs(result_count);
  const internal::Scratch<ndb_require> needs(result_count);
  const internal::Scratch<const ndb_require*> pointers(result_count);
  if (inputs.data == nullptr || outputs.data == nullptr ||
      needs.data == nullptr || pointers.data == nullptr) {
    return {NDB_MEMORY_ERROR, "out of memory"};
  }
  for (size_t i = 0; i < argument_count; ++i) {
    const Tensor& argument = arguments[i];
    if (argument && argument.api() != table)
      return {NDB_VALUE_ERROR, "an argument belongs to another runtime"};
    inputs.data[i] = argument.get();
  }
  for (size_t i = 0; i < result_count; ++i) {
    needs.data[i] = declared[i].get();
    pointers.data[i] = &needs.data[i];
  }
  const ndb_call_options limits = internal::ForTable(options);
  if (ndb_error* error = table->callback_call(
          handle_, inputs.data, argument_count, pointers.data, result_count,
          &limits, outputs.data)) {
    return {table, error};
  }
  for (size_t i = 0; i < result_count; ++i)
    results[i] = Tensor(table, outputs.data[i]);
  return {};
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_CALLBACK_H_
