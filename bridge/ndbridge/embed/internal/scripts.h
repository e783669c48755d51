// A host's scripts as modules. The package in scripts/ has the rules. Beyond
// the public classes, a worker needs to load the very code that was accepted
// earlier, and to reload in two steps.
//
// `sources` is an opaque copy of a version's Python files. Files are read from
// it, whatever the disk has, and from the disk only if it lacks them. It may be
// empty, or null for no copy. On success it gains the files that it lacked. Any
// thread may call these, and they fail as Script::Load does.

#ifndef NDBRIDGE_EMBED_INTERNAL_SCRIPTS_H_
#define NDBRIDGE_EMBED_INTERNAL_SCRIPTS_H_

#include <Python.h>

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/embed/script.h"

namespace ndbridge::inline v1::internal {

// Copies the script at `path` and the files that it seems to import, and runs
// nothing.
absl::StatusOr<std::string> CopySources(const std::string& path);

// Script::Load and Function::FromScript. A late call of the second is never
// left behind.
absl::StatusOr<Script> LoadScriptFrom(const std::string& path,
                                      std::string* sources,
                                      const CallOptions& options);
absl::StatusOr<Function> ScriptFunctionFrom(const std::string& path,
                                            const std::string& name,
                                            std::string* sources,
                                            const CallOptions& options);

// Loads and checks a new version of `script`, which must be of this process,
// while the old one goes on serving. To discard it, drop the result.
absl::StatusOr<Object> PrepareReload(const Script& script, std::string* sources,
                                     const CallOptions& options);

// Makes a result of PrepareReload serve. It runs none of the script's code.
absl::Status CommitReload(const Object& prepared);

// Keeps scripts from taking `name`, a str, which is for a module of the host's.
// Needs the GIL, and fails with Python's errors.
absl::Status ReserveModuleName(PyObject* name);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SCRIPTS_H_
