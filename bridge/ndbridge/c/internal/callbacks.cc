// The entries for callbacks.

#include <Python.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/python/callback.h"
#include "ndbridge/python/internal/calls/tensor_call.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal::c {
namespace {

// What an ndb_callback is.
struct SharedCallback {
  Callback callback;
  std::atomic<int64_t> references = 1;
};

SharedCallback* CallbackOf(const ndb_callback* callback) {
  return reinterpret_cast<SharedCallback*>(const_cast<ndb_callback*>(callback));
}

ndb_error* NewCallback(PyObject* object, ndb_callback** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_ASSIGN_OR_RETURN(Callback callback, Callback::FromPython(object));
    *result = reinterpret_cast<ndb_callback*>(
        new SharedCallback{std::move(callback)});
    return absl::OkStatus();
  });
}

ndb_error* RunCallback(const ndb_callback* callback,
                       ndb_tensor* const* arguments, size_t argument_count,
                       const ndb_require* const* declared, size_t result_count,
                       const ndb_call_options* given, ndb_tensor** results) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(callback, "callback"));
    if (argument_count != 0)
      NDBRIDGE_RETURN_IF_ERROR(NotNull(arguments, "arguments"));
    if (result_count != 0)
      NDBRIDGE_RETURN_IF_ERROR(NotNull(results, "results"));
    NDBRIDGE_ASSIGN_OR_RETURN(const CallOptions options,
                              ReadCallOptions(given));
    const auto input = [&](size_t i) { return TensorOf(arguments[i]); };
    absl::InlinedVector<Require, 2> needs;
    needs.reserve(result_count);
    for (size_t i = 0; i < result_count; ++i) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          const FullRequire full,
          ReadRequire(declared != nullptr ? declared[i] : nullptr));
      if (full.same_device)
        return ValueError("a result cannot have NDB_REQUIRE_SAME_DEVICE");
      needs.push_back(full.require);
    }
    absl::InlinedVector<Tensor, 8> outputs(result_count);
    NDBRIDGE_RETURN_IF_ERROR(
        CallWithTensors(CallbackOf(callback)->callback.get(), argument_count,
                        input, needs, options, outputs.data()));
    for (size_t i = 0; i < result_count; ++i)
      results[i] = HandleOf(std::move(outputs[i]));
    return absl::OkStatus();
  });
}

}  // namespace

void AddCallbackEntries(ndb_api& api) {
  api.callback_from_python = NewCallback;
  api.callback_to_python = [](const ndb_callback* callback) {
    return Enter([&]() -> absl::StatusOr<PyRef> {
      NDBRIDGE_RETURN_IF_ERROR(NotNull(callback, "callback"));
      return PyRef::NewRef(CallbackOf(callback)->callback.get());
    });
  };
  api.callback_retain = [](ndb_callback* callback) {
    if (callback != nullptr) ++CallbackOf(callback)->references;
    return callback;
  };
  api.callback_release = [](ndb_callback* callback) {
    if (callback == nullptr || --CallbackOf(callback)->references != 0) return;
    delete CallbackOf(callback);
  };
  api.callback_call = RunCallback;
  api.callback_traverse = [](const ndb_callback* callback, visitproc visit,
                             void* argument) {
    return callback != nullptr && visit != nullptr &&
                   CallbackOf(callback)->references == 1
               ? CallbackOf(callback)->callback.Traverse(visit, argument)
               : 0;
  };
  api.in_use = [](const ndb_tensor* handle) -> int32_t {
    return InUse(BorrowedTensor(RepOf(handle)).get()) ? 1 : 0;
  };
}

}  // namespace ndbridge::inline v1::internal::c
