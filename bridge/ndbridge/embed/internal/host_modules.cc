#include "ndbridge/embed/internal/host_modules.h"

#include <Python.h>

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/companion.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/embed/internal/scripts.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/worker/internal/host_calls.h"
#include "ndbridge/worker/internal/paths.h"

namespace ndbridge::inline v1::internal {
namespace {

// The origin in the spec of a host's module.
constexpr char kHostOrigin[] = "host";

// Owned by a capsule, which the Python function object holds.
struct HostBinding {
  static HostBinding* In(PyObject* capsule) {
    return static_cast<HostBinding*>(PyCapsule_GetPointer(capsule, nullptr));
  }
  static PyObject* Call(PyObject* capsule, PyObject* const* values,
                        Py_ssize_t count, PyObject* names) {
    return Enter([&] { return In(capsule)->body(values, count, names); });
  }

  std::string name;
  std::string doc;
  CallBody body;
  PyMethodDef definition = {
      name.c_str(),
      reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Call)),
      METH_FASTCALL | METH_KEYWORDS, doc.c_str()};
};

bool IsHostModule(PyObject* module) {
  const absl::StatusOr<PyRef> origin = FollowPath(module, "__spec__.origin");
  return origin.ok() && Str(origin->get()) == kHostOrigin;
}

}  // namespace

absl::StatusOr<PyRef> NewHostCallable(const std::string& name,
                                      const std::string& doc, CallBody body) {
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(name, "a host function's name"));
  std::unique_ptr<HostBinding> owned(
      new HostBinding{name, doc, std::move(body)});
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef capsule,
      Checked(PyCapsule_New(owned.get(), nullptr, [](PyObject* self) {
        delete HostBinding::In(self);
      })));
  return Checked(PyCFunction_New(&owned.release()->definition, capsule.get()));
}

absl::StatusOr<PyRef> RunHostCode(
    const std::string& name,
    absl::FunctionRef<absl::StatusOr<ObjectLike>()> function) {
  const auto result = [&]() -> absl::StatusOr<ObjectLike> {
    const GilReleased released;
    // A daemon thread must not call into a host that has shut down.
    const GateEntry entry(GateEntry::kService);
    NDBRIDGE_RETURN_IF_ERROR(entry.status());
    const InHostCode host;
    NDBRIDGE_RETURN_IF_ERROR(host.status());
    return CatchHostExceptions(name, function);
  }();
  if (!result.ok()) return AsInterruption(result.status());
  return ObjectToPython(*result);
}

absl::Status AddHostModule(const std::string& name,
                           const std::map<std::string, PyRef>& members,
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
  const auto fill = [&](PyObject* target) {
    for (const auto& [member_name, member] : members) {
      NDBRIDGE_RETURN_IF_ERROR(CheckedCode(
          PyModule_AddObjectRef(target, member_name.c_str(), member.get())));
    }
    return absl::OkStatus();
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

}  // namespace ndbridge::inline v1::internal
