#include "ndbridge/embed/internal/python_function.h"

#include <Python.h>

#include <memory>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/companion.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/embed/internal/serving/serve.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/values.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace internal {

absl::StatusOr<Value> PythonFunction::Call(absl::Span<const Value> arguments,
                                           const CallOptions& options) {
  return CallWithinLimits(*this, arguments, options);
}

absl::StatusOr<Value> PythonFunction::Run(absl::Span<const Value> arguments,
                                          PyRef* coroutine) const {
  absl::InlinedVector<PyRef, 8> owned;
  absl::InlinedVector<PyObject*, 8> borrowed;
  for (const Value& argument : arguments) {
    absl::StatusOr<PyRef> object = ValueToPython(argument);
    if (!object.ok()) {
      return WithContext(object.status(),
                         absl::StrCat("argument ", owned.size()));
    }
    borrowed.push_back(owned.emplace_back(*std::move(object)).get());
  }
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef result, Checked(PyObject_Vectorcall(
                                              callable_.get(), borrowed.data(),
                                              borrowed.size(), nullptr)));
  if (PyCoro_CheckExact(result.get())) [[unlikely]] {
    if (coroutine != nullptr) {
      *coroutine = std::move(result);
      return Value();
    }
    NDBRIDGE_ASSIGN_OR_RETURN(result, AwaitResult(result.get()));
  }
  return FunctionResult(result.get());
}

absl::StatusOr<Value> FunctionResult(PyObject* result) {
  if (results_are_replies.load(std::memory_order_relaxed))
    NDBRIDGE_RETURN_IF_ERROR(CheckReplySize(ObjectOp::kToValue, result));
  static const Require kAny = {};
  absl::StatusOr<Value> value = ValueFromPython(result, kAny);
  if (!value.ok()) [[unlikely]] {
    return WithAdvice(WithContext(value.status(), "the result"),
                      "a Function returns only Values; to get any result, call "
                      "it as an Object");
  }
  return value;
}

absl::StatusOr<Function> FunctionOf(absl::StatusOr<PyRef> callable) {
  if (!callable.ok()) return callable.status();
  return RepAccess::MakeFunction(
      std::make_shared<PythonFunction>(*std::move(callable)));
}

absl::StatusOr<Function> FindCallable(const absl::StatusOr<PyRef>& module,
                                      const std::string& name) {
  if (!module.ok()) return module.status();
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef found, FollowPath(module->get(), name));
  if (PyCallable_Check(found.get()) == 0) {
    return TypeError("'", name, "' is of type ", TypeName(found.get()),
                     ", not a callable");
  }
  return FunctionOf(std::move(found));
}

}  // namespace internal

absl::StatusOr<Function> Function::FromModule(const std::string& module,
                                              const std::string& name) {
  return internal::CallPython(internal::kNoLimits, [&] {
    return internal::FindCallable(internal::ImportModule(module), name);
  });
}

}  // namespace ndbridge::inline v1
