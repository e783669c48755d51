// The host's functions, as scripts see them.

#include "ndbridge/embed/host_functions.h"

#include <Python.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/companion.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/embed/internal/scripts.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/values.h"
#include "ndbridge/worker/internal/host_calls.h"
#include "ndbridge/worker/internal/paths.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// The origin in the spec of a host's module.
constexpr char kHostOrigin[] = "host";

// Owned by a capsule, which the Python function object holds.
template <class Callable>
struct Binding {
  static Binding* In(PyObject* capsule) {
    return static_cast<Binding*>(PyCapsule_GetPointer(capsule, nullptr));
  }

  template <class Arguments>
  auto RunWithoutGil(const Arguments& arguments) const ->
      typename Callable::result_type {
    const GilReleased released;
    // A daemon thread must not call into a host that has shut down.
    const GateEntry entry(GateEntry::kService);
    NDBRIDGE_RETURN_IF_ERROR(entry.status());
    const InHostCode host;
    NDBRIDGE_RETURN_IF_ERROR(host.status());
    return CatchHostExceptions(name, [&] { return function(arguments); });
  }

  template <class Arguments>
  auto Run(const Arguments& arguments) const -> typename Callable::result_type {
    auto result = RunWithoutGil(arguments);
    if (!result.ok()) return AsInterruption(result.status());
    return result;
  }

  std::string name;
  Callable function;
  PyMethodDef definition;
};

PyObject* CallWithValues(PyObject* capsule, PyObject* arguments) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    const absl::StatusOr<Value> values = ValueFromPython(arguments);
    if (!values.ok()) {
      return WithAdvice(values.status(),
                        "this host function takes only Values; one that is "
                        "added with AddFunctions takes any Object");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Value result,
        Binding<HostFunction>::In(capsule)->Run(std::get<Tuple>(*values)));
    return ValueToPython(result);
  });
}

// `names` is null, or has the keywords of the values after the first `count`.
PyObject* CallWithObjects(PyObject* capsule, PyObject* const* values,
                          Py_ssize_t count, PyObject* names) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    HostArguments arguments;
    const Py_ssize_t keywords = names != nullptr ? PyTuple_GET_SIZE(names) : 0;
    for (Py_ssize_t i = 0; i < count + keywords; ++i) {
      NDBRIDGE_ASSIGN_OR_RETURN(Object value,
                                ObjectOf(PyRef::NewRef(values[i])));
      if (i < count) {
        arguments.positional.push_back(std::move(value));
      } else {
        NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name,
                                  Utf8(PyTuple_GET_ITEM(names, i - count)));
        arguments.keywords.emplace(name, std::move(value));
      }
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        const ObjectLike result,
        Binding<ObjectFunction>::In(capsule)->Run(arguments));
    return ObjectToPython(result);
  });
}

PyMethodDef DefinitionOf(const HostFunction& /*function*/) {
  return {nullptr, CallWithValues, METH_VARARGS, nullptr};
}
PyMethodDef DefinitionOf(const ObjectFunction& /*function*/) {
  return {
      nullptr,
      reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(CallWithObjects)),
      METH_FASTCALL | METH_KEYWORDS, nullptr};
}

template <class Callable>
absl::StatusOr<PyRef> NewFunction(const std::string& name, Callable function) {
  using Bound = Binding<Callable>;
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(name, "a host function's name"));
  if (!function) return ValueError("host function '", name, "' is empty");
  const PyMethodDef definition = DefinitionOf(function);
  auto owned =
      std::make_unique<Bound>(Bound{name, std::move(function), definition});
  owned->definition.ml_name = owned->name.c_str();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef capsule,
      Checked(PyCapsule_New(owned.get(), nullptr,
                            [](PyObject* self) { delete Bound::In(self); })));
  return Checked(PyCFunction_New(&owned.release()->definition, capsule.get()));
}

bool IsHostModule(PyObject* module) {
  const absl::StatusOr<PyRef> origin = FollowPath(module, "__spec__.origin");
  return origin.ok() && Str(origin->get()) == kHostOrigin;
}

// With `may_join`, the functions go into the host's module of that name, if
// there is one.
template <class Callable>
absl::Status NewModule(const std::string& name,
                       std::map<std::string, Callable>& functions,
                       bool may_join) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef key,
      Checked(PyUnicode_FromStringAndSize(name.data(), name.size())));
  if (PyUnicode_IsIdentifier(key.get()) != 1) {
    return ValueError("'", name, "' cannot be the name of a module");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                            Checked(PyModule_NewObject(key.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef machinery,
                            ImportModule("importlib.machinery"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef spec,
      CallMethod(machinery.get(), "ModuleSpec", "OO", key.get(), Py_None));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef origin, NameText(kHostOrigin));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyObject_SetAttrString(spec.get(), "origin", origin.get())));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyModule_AddObjectRef(module.get(), "__spec__", spec.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef members, Checked(PyDict_New()));
  for (auto& [function_name, function] : functions) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef callable,
                              NewFunction(function_name, std::move(function)));
    NDBRIDGE_RETURN_IF_ERROR(CheckedCode(PyDict_SetItemString(
        members.get(), function_name.c_str(), callable.get())));
  }
  const auto fill = [&](PyObject* target) {
    return CheckedCode(PyDict_Update(PyModule_GetDict(target), members.get()));
  };
  NDBRIDGE_RETURN_IF_ERROR(fill(module.get()));
  NDBRIDGE_RETURN_IF_ERROR(ReserveModuleName(key.get()));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef winner,
      Checked(Py_XNewRef(PyDict_SetDefault(PyImport_GetModuleDict(), key.get(),
                                           module.get()))));
  if (winner.get() == module.get()) return absl::OkStatus();
  if (may_join && PyModule_Check(winner.get()) && IsHostModule(winner.get()))
    return fill(winner.get());
  return absl::AlreadyExistsError(
      absl::StrCat("module '", name, "' exists already"));
}

}  // namespace
}  // namespace internal

absl::Status Interpreter::AddModule(
    const std::string& name,
    std::map<std::string, HostFunction> functions) const {
  return internal::CallPython(internal::kNoLimits, [&] {
    return internal::NewModule(name, functions, /*may_join=*/false);
  });
}

absl::Status AddFunctions(const std::string& module,
                          std::map<std::string, ObjectFunction> functions) {
  return internal::CallPython(internal::kNoLimits, [&] {
    return internal::NewModule(module, functions, /*may_join=*/true);
  });
}

absl::StatusOr<Object> MakeFunction(const std::string& name,
                                    ObjectFunction function) {
  return internal::CallPython(internal::kNoLimits, [&] {
    return internal::ObjectOf(internal::NewFunction(name, std::move(function)));
  });
}

}  // namespace ndbridge::inline v1
