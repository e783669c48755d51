// Python's side of a host's functions: their callables and their modules.
// Everything needs the GIL, and may throw std::bad_alloc.

#ifndef NDBRIDGE_EMBED_INTERNAL_HOST_MODULES_H_
#define NDBRIDGE_EMBED_INTERNAL_HOST_MODULES_H_

#include <Python.h>

#include <functional>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// `names` is null, or has the keywords of the values after the first `count`.
using CallBody = std::function<absl::StatusOr<PyRef>(
    PyObject* const* values, Py_ssize_t count, PyObject* names)>;

// A built-in function that owns `body`.
absl::StatusOr<PyRef> NewHostCallable(const std::string& name,
                                      const std::string& doc, CallBody body);

// Calls the host's function `name`, without the GIL, and converts its result.
absl::StatusOr<PyRef> RunHostCode(
    const std::string& name,
    absl::FunctionRef<absl::StatusOr<ObjectLike>()> function);

// Makes a module of these members. With `may_join`, they go into the host's
// module of that name instead, if there is one.
absl::Status AddHostModule(const std::string& name,
                           const std::map<std::string, PyRef>& members,
                           bool may_join);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_HOST_MODULES_H_
