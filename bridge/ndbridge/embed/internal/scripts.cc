#include "ndbridge/embed/internal/scripts.h"

#include <atomic>
#include <filesystem>
#include <functional>
#include <string>
#include <system_error>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/worker/internal/paths.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kScriptsSource[] = {
#include "scripts_py.inc"
    0};
constinit EmbeddedFile scripts_py(kScriptsSource);

// The name and the text of each file in scripts/, all followed by a NUL.
constexpr char kScriptsPackage[] = {
#include "scripts_package.inc"
};

}  // namespace

absl::StatusOr<PyObject*> ScriptsPackage() {
  static constinit std::atomic<PyObject*> known = nullptr;
  if (known != nullptr) return known.load();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef files,
                            Checked(PyUnicode_FromStringAndSize(
                                kScriptsPackage, std::ssize(kScriptsPackage))));
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef package,
                            scripts_py.Call("install", "O", files.get()));
  return Publish(known, std::move(package));
}

absl::StatusOr<PyRef> ScriptFile(const std::string& path,
                                 const std::string& sources) {
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(path, "a script's path"));
  std::error_code error;
  const auto real = std::filesystem::canonical(PathOf(path), error);
  if (!error || !sources.empty()) return NameText(TextOf(real));
  return absl::NotFoundError(
      absl::StrCat("script '", path, "': ", error.message()));
}

absl::StatusOr<PyRef> LoadScriptOnce(const std::string& path,
                                     std::string* sources) {
  const std::string none;
  const std::string& given = sources != nullptr ? *sources : none;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef file, ScriptFile(path, given));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef packed,
      Checked(sources != nullptr
                  ? PyBytes_FromStringAndSize(given.data(), std::ssize(given))
                  : Py_NewRef(Py_None)));
  // Pickles that a script wrote under release 0.1 know it by this name.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef encoded,
                            Checked(PyUnicode_EncodeFSDefault(file.get())));
  const std::string real = PyBytes_AS_STRING(encoded.get());
  const std::string alias = absl::StrCat(
      "ndbridge_script_", absl::Hex(std::hash<std::string>()(real)));
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * package, ScriptsPackage());
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef loaded,
                            CallMethod(package, "load_once", "OOs", file.get(),
                                       packed.get(), alias.c_str()));
  PyObject* copy = PyTuple_GET_ITEM(loaded.get(), 1);
  if (sources != nullptr)
    sources->assign(PyBytes_AS_STRING(copy), PyBytes_GET_SIZE(copy));
  return PyRef::NewRef(PyTuple_GET_ITEM(loaded.get(), 0));
}

absl::Status ReserveModuleName(PyObject* name) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * package, ScriptsPackage());
  return CallMethod(package, "reserve", "O", name).status();
}

}  // namespace ndbridge::inline v1::internal
