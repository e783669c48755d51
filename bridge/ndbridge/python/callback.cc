#include "ndbridge/python/callback.h"

#include <memory>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/calls/in_use.h"
#include "ndbridge/python/internal/calls/tensor_call.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/release/shared_state.h"

namespace ndbridge::inline v1 {

absl::StatusOr<Callback> Callback::FromPython(PyObject* callable) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Callback> {
    if (callable == nullptr) {
      return PyErr_Occurred() != nullptr
                 ? StatusFromPythonError()
                 : internal::ValueError("the callable is null");
    }
    if (PyCallable_Check(callable) == 0) {
      return internal::TypeError("expected a callable, got ",
                                 internal::TypeName(callable));
    }
    NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
    NDBRIDGE_RETURN_IF_ERROR(internal::OpenGate());
    Callback callback;
    callback.callable_ = std::make_shared<PyRef>(PyRef::NewRef(callable));
    return callback;
  });
}

absl::StatusOr<std::vector<Tensor>> Callback::Call(
    absl::Span<const Tensor> arguments, absl::Span<const Require> results,
    const CallOptions& options) const {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<std::vector<Tensor>> {
    std::vector<Tensor> tensors(results.size());
    NDBRIDGE_RETURN_IF_ERROR(internal::CallWithTensors(
        get(), arguments.size(), [&](size_t i) { return arguments[i]; },
        results, options, tensors.data()));
    return tensors;
  });
}

bool InUse(const Tensor& tensor) { return internal::MayBeInUse(tensor); }

}  // namespace ndbridge::inline v1
