#include "ndbridge/embed/internal/host_definitions.h"

#include <Python.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/host_modules.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/values.h"

namespace ndbridge::inline v1::internal {
namespace {

class DefinedFunction {
 public:
  explicit DefinedFunction(HostDefinition definition)
      : definition_(std::move(definition)) {}

  // Returns the docstring, from whose first line Python reads the signature.
  absl::StatusOr<std::string> Prepare() {
    if (!definition_.run)
      return ValueError("host function '", definition_.name, "' is empty");
    if (!definition_.parameters.has_value()) return definition_.doc;
    std::string signature;
    for (const HostParameter& parameter : *definition_.parameters) {
      const absl::StatusOr<std::string> shown = Add(parameter);
      if (!shown.ok()) {
        return WithContext(shown.status(),
                           absl::StrCat("parameter '", parameter.name, "' of ",
                                        definition_.name, "()"));
      }
      absl::StrAppend(&signature, signature.empty() ? "" : ", ", *shown);
    }
    return absl::StrCat(definition_.name, "(", signature, ")\n--\n\n",
                        definition_.doc);
  }

  absl::StatusOr<PyRef> Call(PyObject* const* values, Py_ssize_t count,
                             PyObject* names) const {
    Arguments arguments;
    NDBRIDGE_RETURN_IF_ERROR(definition_.parameters.has_value()
                                 ? Bind(values, count, names, arguments)
                                 : TakeAll(values, count, names, arguments));
    return RunHostCode(definition_.name,
                       [&] { return definition_.run(arguments); });
  }

 private:
  using Arguments = absl::InlinedVector<ObjectLike, 4>;

  struct Slot {
    const HostParameter& parameter;
    c::FullRequire needs;
    PyRef fallback = {};
  };

  size_t Find(std::string_view name) const {
    const auto named = [&](const Slot& slot) {
      return slot.parameter.name == name;
    };
    return std::ranges::find_if(slots_, named) - slots_.begin();
  }

  // Returns the parameter as a signature shows it.
  absl::StatusOr<std::string> Add(const HostParameter& parameter) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef name, NameText(parameter.name));
    if (PyUnicode_IsIdentifier(name.get()) != 1)
      return ValueError("its name is not an identifier");
    if (Find(parameter.name) != slots_.size())
      return ValueError("it appears twice");
    NDBRIDGE_RETURN_IF_ERROR(CheckKind(parameter.kind, parameter.dtype));
    ndb_require require = parameter.require;
    if (!parameter.shape.empty()) require.shape = parameter.shape.data();
    NDBRIDGE_ASSIGN_OR_RETURN(c::FullRequire needs, c::ReadRequire(&require));
    const bool needs_default = !slots_.empty() && slots_.back().fallback;
    Slot& slot = slots_.emplace_back(Slot{parameter, std::move(needs)});
    if (!parameter.fallback.has_value()) {
      if (!needs_default) return parameter.name;
      return ValueError("it has no default, but follows one that has");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(slot.fallback,
                              ValueToPython(*parameter.fallback));
    if (const auto tried = Convert(slot, slot.fallback.get()); !tried.ok())
      return WithContext(tried.status(), "its default");
    // A signature can hold only literals.
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shown,
                              Checked(PyObject_ASCII(slot.fallback.get())));
    const bool is_literal =
        CallImported("ast", "literal_eval", PyRef::NewRef(shown.get())).ok();
    return absl::StrCat(parameter.name, "=",
                        is_literal ? Str(shown.get()) : "...");
  }

  static absl::StatusOr<ObjectLike> Convert(const Slot& slot,
                                            PyObject* object) {
    const HostParameter& parameter = slot.parameter;
    if (parameter.kind == NDB_IS_OBJECT) return ObjectOf(PyRef::NewRef(object));
    if (parameter.kind == NDB_IS_TENSOR) {
      const Require& require = slot.needs.require;
      return slot.needs.same_device
                 ? ImportOnto(require.device.value_or(Device{}), object,
                              require)
                 : ImportTensor(object, &require);
    }
    NDBRIDGE_ASSIGN_OR_RETURN(Value value, ValueFromPython(object));
    return ValueAsKind(std::move(value), parameter.kind, parameter.dtype);
  }

  // What Convert gives for a number that needs no conversion, made in place.
  static bool AddPlainNumber(const HostParameter& parameter, PyObject* object,
                             Arguments& arguments) {
    if (parameter.kind == NDB_IS_REAL && PyFloat_CheckExact(object)) {
      arguments.emplace_back(PyFloat_AS_DOUBLE(object));
      return true;
    }
    if (parameter.kind != NDB_IS_INTEGER || !PyLong_CheckExact(object))
      return false;
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow != 0 || !FitsIn(number, parameter.dtype)) return false;
    arguments.emplace_back(number);
    return true;
  }

  template <class... Pieces>
  absl::Status Refuse(const Pieces&... pieces) const {
    return TypeError(definition_.name, "() ", pieces...);
  }

  absl::Status Bind(PyObject* const* values, size_t count, PyObject* names,
                    Arguments& arguments) const {
    if (count > slots_.size())
      return Refuse("takes at most ", slots_.size(), " arguments, not ", count);
    absl::InlinedVector<PyObject*, 8> given(slots_.size());
    std::copy_n(values, count, given.begin());
    const Py_ssize_t keywords = names != nullptr ? PyTuple_GET_SIZE(names) : 0;
    for (Py_ssize_t k = 0; k < keywords; ++k) {
      PyObject* keyword = PyTuple_GET_ITEM(names, k);
      NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name, Utf8(keyword));
      const size_t index = Find(name);
      if (index == slots_.size())
        return Refuse("has no parameter '", Str(keyword), "'");
      if (given[index] != nullptr)
        return Refuse("got two values for argument '", Str(keyword), "'");
      given[index] = values[count + k];
    }
    for (size_t i = 0; i < slots_.size(); ++i) {
      const std::string& name = slots_[i].parameter.name;
      if (given[i] == nullptr) given[i] = slots_[i].fallback.get();
      if (given[i] == nullptr) return Refuse("lacks argument '", name, "'");
      if (AddPlainNumber(slots_[i].parameter, given[i], arguments)) continue;
      absl::StatusOr<ObjectLike> argument = Convert(slots_[i], given[i]);
      if (argument.ok()) {
        arguments.push_back(*std::move(argument));
        continue;
      }
      const absl::Status& status = argument.status();
      if (IsInterrupt(status) || absl::IsResourceExhausted(status))
        return status;
      return Refuse("argument '", name, "': ", status.message());
    }
    return absl::OkStatus();
  }

  absl::Status TakeAll(PyObject* const* values, Py_ssize_t count,
                       PyObject* names, Arguments& arguments) const {
    if (names != nullptr && PyTuple_GET_SIZE(names) != 0)
      return Refuse("takes no keyword arguments");
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef tuple, Checked(PyTuple_New(count)));
    for (Py_ssize_t i = 0; i < count; ++i)
      PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(values[i]));
    absl::StatusOr<Value> all = ValueFromPython(tuple.get());
    if (!all.ok()) {
      return WithAdvice(all.status(),
                        "this host function takes only Values; one that is "
                        "added with AddFunctions takes any Object");
    }
    for (Value& value : std::get<Tuple>(*all))
      arguments.emplace_back(std::move(value));
    return absl::OkStatus();
  }

  const HostDefinition definition_;
  std::vector<Slot> slots_;
};

absl::StatusOr<PyRef> CallableFor(HostDefinition definition) {
  const std::string name = definition.name;
  const auto function =
      std::make_shared<DefinedFunction>(std::move(definition));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string doc, function->Prepare());
  return NewHostCallable(name, doc, [function](auto... arguments) {
    return function->Call(arguments...);
  });
}

}  // namespace

absl::Status DefineInPython(const std::string& module,
                            std::vector<HostDefinition> definitions,
                            bool may_join) {
  return CallPython(kNoLimits, [&]() -> absl::Status {
    std::map<std::string, PyRef> members;
    for (HostDefinition& definition : definitions) {
      PyRef& member = members[definition.name];
      NDBRIDGE_ASSIGN_OR_RETURN(member, CallableFor(std::move(definition)));
    }
    return AddHostModule(module, members, may_join);
  });
}

absl::StatusOr<Object> MakeDefinedFunction(HostDefinition definition) {
  return CallPython(
      kNoLimits, [&] { return ObjectOf(CallableFor(std::move(definition))); });
}

}  // namespace ndbridge::inline v1::internal
