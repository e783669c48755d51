#include "ndbridge/embed/function.h"

#include <Python.h>

#include <memory>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_split.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/embed/internal/gate.h"
#include "ndbridge/embed/internal/scripts.h"
#include "ndbridge/embed/internal/startup.h"
#include "ndbridge/python/internal/release/objects.h"
#include "ndbridge/python/values.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::StatusOr<PyRef> Text(absl::string_view text) {
  return Checked(PyUnicode_DecodeFSDefaultAndSize(text.data(), text.size()));
}

absl::StatusOr<PyRef> ImportModule(const std::string& name) {
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(name, "a module's name"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text, Text(name));
  return Checked(PyImport_Import(text.get()));
}

absl::StatusOr<PyRef> FindCallable(absl::StatusOr<PyRef> object,
                                   const std::string& name) {
  for (const absl::string_view part : absl::StrSplit(name, '.')) {
    if (!object.ok()) break;
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef key, Text(part));
    object = Checked(PyObject_GetAttr(object->get(), key.get()));
  }
  if (!object.ok() || PyCallable_Check(object->get()) != 0) return object;
  return TypeError("'", name, "' is a ", TypeName(object->get()),
                   ", not a callable");
}

absl::StatusOr<Value> Invoke(PyObject* callable,
                             absl::Span<const Value> arguments) {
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
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef result, Checked(PyObject_Vectorcall(
                                                    callable, borrowed.data(),
                                                    borrowed.size(), nullptr)));
  static const Require kAny = {};
  absl::StatusOr<Value> value = ValueFromPython(result.get(), kAny);
  if (!value.ok()) return WithContext(value.status(), "the result");
  return value;
}

}  // namespace
}  // namespace internal

absl::StatusOr<Function> Function::Find(absl::StatusOr<PyRef> module,
                                        const std::string& name) {
  absl::StatusOr<PyRef> callable =
      internal::FindCallable(std::move(module), name);
  if (!callable.ok()) return internal::WithTraceback(callable.status());
  return Function(std::make_shared<PyRef>(*std::move(callable)));
}

absl::StatusOr<Function> Function::FromModule(const std::string& module,
                                              const std::string& name) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Function> {
    const internal::InPython scope;
    NDBRIDGE_RETURN_IF_ERROR(scope.status());
    return Find(internal::ImportModule(module), name);
  });
}

absl::StatusOr<Function> Function::FromScript(const std::string& path,
                                              const std::string& name) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Function> {
    const internal::InPython scope;
    NDBRIDGE_RETURN_IF_ERROR(scope.status());
    return Find(internal::LoadScript(path), name);
  });
}

absl::StatusOr<Value> Function::Call(absl::Span<const Value> arguments) const {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Value> {
    if (callable_ == nullptr)
      return internal::ValueError("the Function was moved from");
    const internal::InPython scope;
    NDBRIDGE_RETURN_IF_ERROR(scope.status());
    absl::StatusOr<Value> result =
        internal::Invoke(callable_->get(), arguments);
    if (!result.ok()) result = internal::WithTraceback(result.status());
    return result;
  });
}

}  // namespace ndbridge::inline v1
