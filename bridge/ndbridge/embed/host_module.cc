// Interpreter::AddModule: the host's functions, as scripts see them.

#include <Python.h>

#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/embed/internal/gate.h"
#include "ndbridge/embed/internal/scripts.h"
#include "ndbridge/embed/internal/startup.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/release/gil.h"
#include "ndbridge/python/internal/release/objects.h"
#include "ndbridge/python/values.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// Owned by a capsule, which the Python function object holds.
struct Binding {
  std::string name;
  HostFunction function;
  PyMethodDef definition;
};

Binding* BindingIn(PyObject* capsule) {
  return static_cast<Binding*>(PyCapsule_GetPointer(capsule, nullptr));
}

absl::StatusOr<Value> RunWithoutGil(const Binding& binding,
                                    const Tuple& arguments) {
  const GilReleased released;
  // A daemon thread must not call into a host that has shut down.
  const GateEntry entry(GateEntry::kToHost);
  NDBRIDGE_RETURN_IF_ERROR(entry.status());
  try {
    return binding.function(arguments);
  } catch (const std::exception& error) {
    return absl::InternalError(
        absl::StrCat(binding.name, " threw: ", error.what()));
  } catch (...) {
    if (CaughtThreadEnding()) throw;
    return absl::InternalError(
        absl::StrCat(binding.name, " threw an exception"));
  }
}

PyObject* CallHost(PyObject* capsule, PyObject* arguments) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_ASSIGN_OR_RETURN(const Value values, ValueFromPython(arguments));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Value result,
        RunWithoutGil(*BindingIn(capsule), std::get<Tuple>(values)));
    return ValueToPython(result);
  });
}

absl::Status AddFunction(PyObject* module, const std::string& name,
                         HostFunction function) {
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(name, "a host function's name"));
  if (!function) return ValueError("host function '", name, "' is empty");
  auto owned =
      std::make_unique<Binding>(Binding{name, std::move(function), {}});
  owned->definition = {owned->name.c_str(), CallHost, METH_VARARGS, nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef capsule,
      Checked(PyCapsule_New(owned.get(), nullptr,
                            [](PyObject* self) { delete BindingIn(self); })));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef callable,
      Checked(PyCFunction_New(&owned.release()->definition, capsule.get())));
  return CheckedCode(
      PyModule_AddObjectRef(module, name.c_str(), callable.get()));
}

absl::Status NewModule(const std::string& name,
                       std::map<std::string, HostFunction>& functions) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef key,
      Checked(PyUnicode_FromStringAndSize(name.data(), name.size())));
  if (PyUnicode_IsIdentifier(key.get()) != 1) {
    return ValueError("'", name, "' cannot be the name of a module");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                            Checked(PyModule_NewObject(key.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef spec_type,
      ImportAttribute("importlib.machinery", "ModuleSpec"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef spec,
                            Checked(PyObject_CallFunctionObjArgs(
                                spec_type.get(), key.get(), Py_None, nullptr)));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyModule_AddObjectRef(module.get(), "__spec__", spec.get())));
  for (auto& [function_name, function] : functions) {
    NDBRIDGE_RETURN_IF_ERROR(
        AddFunction(module.get(), function_name, std::move(function)));
  }
  NDBRIDGE_RETURN_IF_ERROR(ReserveModuleName(key.get()));
  PyObject* winner =
      PyDict_SetDefault(PyImport_GetModuleDict(), key.get(), module.get());
  if (winner == nullptr) return StatusFromPythonError();
  if (winner == module.get()) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat("module '", name, "' exists already"));
}

}  // namespace
}  // namespace internal

absl::Status Interpreter::AddModule(
    const std::string& name,
    std::map<std::string, HostFunction> functions) const {
  return internal::CatchNoMemory([&]() -> absl::Status {
    const internal::InPython scope;
    NDBRIDGE_RETURN_IF_ERROR(scope.status());
    return internal::WithTraceback(internal::NewModule(name, functions));
  });
}

}  // namespace ndbridge::inline v1
