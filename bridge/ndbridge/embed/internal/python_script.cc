// Script, for Python in this process.

#include <Python.h>

#include <atomic>
#include <memory>
#include <string>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/companion.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/embed/internal/script_versions.h"
#include "ndbridge/embed/internal/scripts.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/release.h"
#include "ndbridge/worker/internal/paths.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::StatusOr<Object> CallPackage(const char* function, PyObject* argument) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * package, ScriptsPackage());
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef callable, Attribute(package, function));
  return ObjectOf(
      Checked(PyObject_CallFunctionObjArgs(callable.get(), argument, nullptr)));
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
    return ObjectOf(Checked(PyObject_CallMethod(
        state_.get(), "prepare", "ON", file.get(),
        PyBytes_FromStringAndSize(sources.data(), std::ssize(sources)))));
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
      return FunctionOf(Checked(
          PyObject_CallMethod(state_.get(), "function", "O", text.get())));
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
                                return CallPackage("Script", nullptr);
                              }));
    auto script =
        std::make_shared<PythonScript>(AbsolutePath(path), std::move(state));
    NDBRIDGE_ASSIGN_OR_RETURN(const Object prepared,
                              script->Prepare(path, sources, options));
    NDBRIDGE_RETURN_IF_ERROR(CommitReload(prepared));
    return RepAccess::MakeScript(std::move(script));
  });
}

absl::StatusOr<std::string> CopySources(const std::string& path) {
  return CallPython(kNoLimits, [&]() -> absl::StatusOr<std::string> {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef file, ScriptFile(path, ""));
    NDBRIDGE_ASSIGN_OR_RETURN(const Object copy,
                              CallPackage("copy_sources", file.get()));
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
    absl::Status committed =
        Checked(PyObject_CallMethod(prepared.get(), "commit", nullptr))
            .status();
    serves = committed.ok();
    return committed;
  });
  // The limit of a call around this one must not make the change look undone.
  return serves ? absl::OkStatus() : status;
}

}  // namespace internal

absl::StatusOr<Script> Script::Load(const std::string& path,
                                    const CallOptions& options) {
  return internal::LoadScriptFrom(path, nullptr, options);
}

}  // namespace ndbridge::inline v1
