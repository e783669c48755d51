// What Function, Object and Script share in this process. Everything needs the
// GIL, and fails with Python's errors.

#ifndef NDBRIDGE_EMBED_INTERNAL_OBJECTS_H_
#define NDBRIDGE_EMBED_INTERNAL_OBJECTS_H_

#include <Python.h>

#include <string>

#include "absl/status/statusor.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// These three pass on the error that they are given.
absl::StatusOr<Object> ObjectOf(absl::StatusOr<PyRef> object);
absl::StatusOr<Function> FunctionOf(absl::StatusOr<PyRef> callable);
absl::StatusOr<Function> FindCallable(const absl::StatusOr<PyRef>& module,
                                      const std::string& name);

absl::StatusOr<PyRef> ObjectToPython(const ObjectLike& value);

// `status`, with which an object failed to become a Value, and `advice` if that
// is because no Value can hold the object.
absl::Status WithAdvice(const absl::Status& status, const char* advice);

absl::StatusOr<PyRef> ImportModule(const std::string& name);

// The attribute of `object` at a dotted `path`.
absl::StatusOr<PyRef> FollowPath(PyObject* object, const std::string& path);

// A name, or a file's, as a str.
absl::StatusOr<PyRef> NameText(absl::string_view name);

// Hands `awaitable` to the event loop, and returns a concurrent.futures.Future.
absl::StatusOr<PyRef> ScheduleAwaitable(PyObject* awaitable);

// The result of an awaitable, or of such a future. It waits without the GIL.
// When one of this thread's watches reaches a limit, it cancels that and fails.
absl::StatusOr<PyRef> AwaitResult(PyObject* awaitable);

// The same for the next item of an asynchronous iterator, or null at its end.
absl::StatusOr<PyRef> AwaitNextItem(PyObject* iterator);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_OBJECTS_H_
