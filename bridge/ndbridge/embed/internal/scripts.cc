#include "ndbridge/embed/internal/scripts.h"

#include <Python.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/companion.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/release.h"
#include "ndbridge/worker/internal/paths.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

constexpr char kScriptsSource[] = {
#include "scripts_py.inc"
    0};
constinit EmbeddedFile scripts_py(kScriptsSource);

// The name and the text of each file in scripts/, all followed by a NUL.
constexpr char kScriptsPackage[] = {
#include "scripts_package.inc"
};

// The package, borrowed for ever.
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

// `path` as a str without links. With a copy of the `sources`, which names the
// file itself, none need exist.
absl::StatusOr<PyRef> ScriptFile(const std::string& path,
                                 const std::string& sources) {
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(path, "a script's path"));
  std::error_code error;
  const auto real = std::filesystem::canonical(PathOf(path), error);
  if (!error || !sources.empty()) return NameText(TextOf(real));
  return absl::NotFoundError(
      absl::StrCat("script '", path, "': ", error.message()));
}

// The module of the script at `path`, which runs the first time.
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

template <class... Arguments>
absl::StatusOr<Object> CallPackage(const char* function,
                                   Arguments... arguments) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * package, ScriptsPackage());
  return ObjectOf(CallMethod(package, function, arguments...));
}

constinit std::atomic<bool> script_was_dropped = false;

class PythonScript final : public ScriptRep,
                           public std::enable_shared_from_this<PythonScript> {
 public:
  struct Request {
    std::string path;
    std::string sources;
  };

  // `state` is the `Script` of scripts/loading.py.
  PythonScript(std::string path, Object state)
      : path_(std::move(path)), state_(std::move(state)) {}
  ~PythonScript() override {
    state_ = Object();
    script_was_dropped = true;
  }

  // Gives a `Prepared`. One that comes too late is dropped, and so never
  // serves.
  absl::StatusOr<Object> Prepare(const std::string& path, std::string* sources,
                                 const CallOptions& options) const {
    const Request request = {path, sources != nullptr ? *sources : ""};
    NDBRIDGE_ASSIGN_OR_RETURN(Object prepared,
                              CallWithinLimits(*this, request, options));
    if (sources != nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(const Object copy,
                                prepared.CallMethod("sources"));
      NDBRIDGE_ASSIGN_OR_RETURN(*sources, copy.ToBytes());
    }
    return prepared;
  }

  // The part of Prepare that runs the script.
  absl::StatusOr<Object> Run(const Request& request) const {
    const std::string& sources = request.sources;
    // A script that has been dropped must not keep its names from this one.
    if (script_was_dropped.exchange(false)) DrainDecrefCache();
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef file,
                              ScriptFile(request.path, sources));
    return ObjectOf(CallMethod(
        state_.get(), "prepare", "ON", file.get(),
        PyBytes_FromStringAndSize(sources.data(), std::ssize(sources))));
  }
  static Request Copy(const Request& request) { return request; }

  absl::Status Reload(const CallOptions& options) override {
    NDBRIDGE_ASSIGN_OR_RETURN(const Object prepared,
                              Prepare(path_, nullptr, options));
    return CommitReload(prepared);
  }

  absl::StatusOr<Object> Module() override {
    return state_.Attribute("module");
  }

  absl::StatusOr<Function> GetFunction(const std::string& name) override {
    return CallPython(kNoLimits, [&]() -> absl::StatusOr<Function> {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text, NameText(name));
      return FunctionOf(CallMethod(state_.get(), "function", "O", text.get()));
    });
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;  // Absolute. Its links are followed at each load.
  Object state_;
};

}  // namespace

absl::StatusOr<Script> LoadScriptFrom(const std::string& path,
                                      std::string* sources,
                                      const CallOptions& options) {
  return CatchNoMemory([&]() -> absl::StatusOr<Script> {
    NDBRIDGE_ASSIGN_OR_RETURN(Object state, CallPython(kNoLimits, [] {
                                return CallPackage("Script");
                              }));
    auto script =
        std::make_shared<PythonScript>(AbsolutePath(path), std::move(state));
    NDBRIDGE_ASSIGN_OR_RETURN(const Object prepared,
                              script->Prepare(path, sources, options));
    NDBRIDGE_RETURN_IF_ERROR(CommitReload(prepared));
    return RepAccess::MakeScript(std::move(script));
  });
}

absl::StatusOr<Function> ScriptFunctionFrom(const std::string& path,
                                            const std::string& name,
                                            std::string* sources,
                                            const CallOptions& options) {
  return CallPython(options, [&] {
    return FindCallable(LoadScriptOnce(path, sources), name);
  });
}

absl::StatusOr<std::string> CopySources(const std::string& path) {
  return CallPython(kNoLimits, [&]() -> absl::StatusOr<std::string> {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef file, ScriptFile(path, ""));
    NDBRIDGE_ASSIGN_OR_RETURN(const Object copy,
                              CallPackage("copy_sources", "O", file.get()));
    return copy.ToBytes();
  });
}

absl::StatusOr<Object> PrepareReload(const Script& script, std::string* sources,
                                     const CallOptions& options) {
  const auto& rep = static_cast<const PythonScript&>(*RepAccess::RepOf(script));
  return CatchNoMemory(
      [&] { return rep.Prepare(rep.path(), sources, options); });
}

absl::Status CommitReload(const Object& prepared) {
  bool serves = false;
  const absl::Status status = CallPython(kNoLimits, [&] {
    const Uninterrupted ours;
    absl::Status committed = CallMethod(prepared.get(), "commit").status();
    serves = committed.ok();
    return committed;
  });
  // The limit of a call around this one must not make the change look undone.
  return serves ? absl::OkStatus() : status;
}

absl::Status ReserveModuleName(PyObject* name) {
  return CallPackage("reserve", "O", name).status();
}

}  // namespace internal

absl::StatusOr<Function> Function::FromScript(const std::string& path,
                                              const std::string& name) {
  return internal::ScriptFunctionFrom(path, name, nullptr, internal::kNoLimits);
}

absl::StatusOr<Script> Script::Load(const std::string& path,
                                    const CallOptions& options) {
  return internal::LoadScriptFrom(path, nullptr, options);
}

}  // namespace ndbridge::inline v1
