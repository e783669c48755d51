#include "ndbridge/python/internal/calls/call.h"

#include <string>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/calls/tracebacks.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

// An empty payload, which says that the message has the traceback.
constexpr char kFinishedKey[] = "ndbridge/has_traceback";

// Makes `first`, and the exceptions that it refers to, let go of the frames and
// objects that Python attached to them.
void DropFrames(PyObject* first) {
  for (const PyRef& each : RelatedExceptions(first)) {
    PyException_SetTraceback(each.get(), Py_None);
    if (PyErr_GivenExceptionMatches(each.get(), PyExc_AttributeError) != 0) {
      CheckedCode(PyObject_SetAttrString(each.get(), "obj", Py_None))
          .IgnoreError();
    }
  }
}

}  // namespace

absl::Status FinishCall(const absl::Status& status, Frames frames) {
  const absl::Status limit = CheckWatches();
  PyObject* exception = KeptException(status);
  if (exception == nullptr)
    return limit.ok() || limit.code() == status.code() ? status : limit;
  const Uninterrupted formatting;
  // A call inside this one may have done the work already.
  const bool finished = status.GetPayload(kFinishedKey).has_value();
  const std::string text =
      finished ? std::string(status.message()) : TracebackText(status);
  if (!limit.ok())
    return {limit.code(), absl::StrCat(limit.message(), "\n", text)};
  if (finished) return status;
  absl::Status result = WithMessage(status, text);
  result.SetPayload(kFinishedKey, absl::Cord());
  if (frames != Frames::kKeep && PyEval_GetFrame() == nullptr)
    DropFrames(exception);
  return result;
}

}  // namespace ndbridge::inline v1::internal
