// A script that can be reloaded while other threads are calling it.

#ifndef NDBRIDGE_EMBED_SCRIPT_H_
#define NDBRIDGE_EMBED_SCRIPT_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/object.h"

namespace ndbridge::inline v1 {
namespace internal {
class ScriptRep;
}  // namespace internal

// A shared reference to a loaded Python file, which has its own copy of the
// modules in its folder. Any thread may copy, use or destroy a Script, before
// or after Python exits. Every method can fail as calling a Function does.
class Script {
 public:
  // Runs the file at `path`. Each Load runs it again, and shares no globals
  // with another Script or with Function::FromScript. Also fails with NotFound
  // if there is no such file, and if `path` contains a NUL.
  static absl::StatusOr<Script> Load(const std::string& path,
                                     const CallOptions& options = {});

  // Runs the file and the modules in its folder again, as they now are on disk,
  // and sends later calls to the new version. Calls in progress and existing
  // Objects keep the version that they came from.
  //
  // If Reload fails, the old version stays in use. It also fails if the new
  // version lacks a function that GetFunction has returned.
  absl::Status Reload(const CallOptions& options = {}) const;

  // Returns the module object of the current version.
  absl::StatusOr<Object> Module() const;

  // Returns a Function that always calls `name` in the current version, and
  // that keeps the script loaded. `name` may be a dotted path.
  absl::StatusOr<Function> GetFunction(const std::string& name) const;

 private:
  friend struct internal::RepAccess;

  explicit Script(std::shared_ptr<internal::ScriptRep> rep)
      : rep_(std::move(rep)) {}

  std::shared_ptr<internal::ScriptRep> rep_;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_SCRIPT_H_
