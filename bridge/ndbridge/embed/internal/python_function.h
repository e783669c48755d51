// Function, for Python in this process.

#ifndef NDBRIDGE_EMBED_INTERNAL_PYTHON_FUNCTION_H_
#define NDBRIDGE_EMBED_INTERNAL_PYTHON_FUNCTION_H_

#include <Python.h>

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "ndbridge/python/py_ref.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {

class PythonFunction final
    : public FunctionRep,
      public std::enable_shared_from_this<PythonFunction> {
 public:
  explicit PythonFunction(PyRef callable) : callable_(std::move(callable)) {}

  absl::StatusOr<Value> Call(absl::Span<const Value> arguments,
                             const CallOptions& options) override;
  absl::Status Start(std::vector<Value> arguments,
                     std::shared_ptr<CallState> state) override;

  // The body of a call, which needs the GIL. If `coroutine` is given, one that
  // the function returns is put there instead of being awaited.
  absl::StatusOr<Value> Run(absl::Span<const Value> arguments,
                            PyRef* coroutine = nullptr) const;

  static absl::InlinedVector<Value, 4> Copy(absl::Span<const Value> arguments) {
    return {arguments.begin(), arguments.end()};
  }

 private:
  PyRef callable_;
};

// What a Function's caller gets for `result`. Needs the GIL.
absl::StatusOr<Value> FunctionResult(PyObject* result);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_PYTHON_FUNCTION_H_
