// A host's scripts as modules. The package in scripts/ has the rules.
// Everything needs the GIL, and fails with Python's errors.

#ifndef NDBRIDGE_EMBED_INTERNAL_SCRIPTS_H_
#define NDBRIDGE_EMBED_INTERNAL_SCRIPTS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// That package, borrowed for ever.
absl::StatusOr<PyObject*> ScriptsPackage();

// `path` as a str without links. Fails with NotFound, and for a NUL. With a
// copy of the `sources`, which names the file itself, none need exist.
absl::StatusOr<PyRef> ScriptFile(const std::string& path,
                                 const std::string& sources);

// The module of the script at `path`, which runs the first time. While one
// thread runs it, only those that ask for the same script wait. `sources` is
// null, or as script_versions.h says.
absl::StatusOr<PyRef> LoadScriptOnce(const std::string& path,
                                     std::string* sources);

// Keeps scripts from taking `name`, a str, which is for a module of the host's.
absl::Status ReserveModuleName(PyObject* name);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SCRIPTS_H_
