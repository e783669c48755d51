#include "ndbridge/embed/host_functions.h"

#include <Python.h>

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/host_definitions.h"
#include "ndbridge/embed/internal/host_modules.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1 {

namespace internal {
namespace {

absl::StatusOr<PyRef> NewObjectFunction(const std::string& name,
                                        ObjectFunction function) {
  if (!function) return ValueError("host function '", name, "' is empty");
  auto body = [name, function = std::move(function)](
                  PyObject* const* values, Py_ssize_t count,
                  PyObject* names) -> absl::StatusOr<PyRef> {
    HostArguments arguments;
    const Py_ssize_t keywords = names != nullptr ? PyTuple_GET_SIZE(names) : 0;
    for (Py_ssize_t i = 0; i < count + keywords; ++i) {
      NDBRIDGE_ASSIGN_OR_RETURN(Object value,
                                ObjectOf(PyRef::NewRef(values[i])));
      if (i < count) {
        arguments.positional.push_back(std::move(value));
      } else {
        NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view keyword,
                                  Utf8(PyTuple_GET_ITEM(names, i - count)));
        arguments.keywords.emplace(keyword, std::move(value));
      }
    }
    return RunHostCode(name, [&] { return function(arguments); });
  };
  return NewHostCallable(name, "", std::move(body));
}

}  // namespace
}  // namespace internal

absl::Status Interpreter::AddModule(
    const std::string& name,
    std::map<std::string, HostFunction> functions) const {
  return internal::CatchNoMemory([&] {
    return internal::DefineInPython(
        name, internal::DefinitionsOf(std::move(functions)),
        /*may_join=*/false);
  });
}

absl::Status AddFunctions(const std::string& module,
                          std::map<std::string, ObjectFunction> functions) {
  return internal::CallPython(internal::kNoLimits, [&]() -> absl::Status {
    std::map<std::string, PyRef> members;
    for (auto& [name, function] : functions) {
      NDBRIDGE_ASSIGN_OR_RETURN(members[name], internal::NewObjectFunction(
                                                   name, std::move(function)));
    }
    return internal::AddHostModule(module, members, /*may_join=*/true);
  });
}

absl::StatusOr<Object> MakeFunction(const std::string& name,
                                    ObjectFunction function) {
  return internal::CallPython(internal::kNoLimits, [&] {
    return internal::ObjectOf(
        internal::NewObjectFunction(name, std::move(function)));
  });
}

}  // namespace ndbridge::inline v1
