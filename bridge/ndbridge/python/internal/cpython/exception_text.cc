#include "ndbridge/python/internal/cpython/exception_text.h"

#include <Python.h>

#include <cstddef>
#include <string>
#include <unordered_set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr Py_ssize_t kLongestMessage = 1 << 24;  // In characters.

// `str` returns an exception's one string argument itself, without a copy.
bool HasLongText(PyObject* first) {
  static constinit Name notes("__notes__");
  std::vector<PyRef> found;
  found.push_back(PyRef::NewRef(first));
  std::unordered_set<PyObject*> seen;
  Py_ssize_t length = 0;
  for (size_t i = 0; i < found.size() && length <= kLongestMessage; ++i) {
    PyObject* each = found[i].get();
    if (each == nullptr || !seen.insert(each).second) continue;
    if (PyList_Check(each) || PyTuple_Check(each)) {
      const PyRef items = PyRef::Steal(PySequence_Tuple(each));
      for (Py_ssize_t j = 0; items && j < PyTuple_GET_SIZE(items.get()); ++j)
        found.push_back(PyRef::NewRef(PyTuple_GET_ITEM(items.get(), j)));
    } else if (const PyRef text = PyRef::Steal(PyObject_Str(each))) {
      length += PyUnicode_GET_LENGTH(text.get());
    }
    DropError();
    if (PyExceptionInstance_Check(each) == 0) continue;
    found.push_back(PyRef::Steal(PyException_GetCause(each)));
    found.push_back(PyRef::Steal(PyException_GetContext(each)));
    found.push_back(OptionalAttribute(each, notes).value_or(PyRef()));
    if (PyErr_GivenExceptionMatches(each, PyExc_BaseExceptionGroup) != 0)
      found.push_back(Attribute(each, "exceptions").value_or(PyRef()));
  }
  return length > kLongestMessage;
}

}  // namespace

std::string ExceptionLine(PyObject* exception) {
  PyRef text = PyRef::Steal(PyObject_Str(exception));
  const Py_ssize_t more =
      text ? PyUnicode_GET_LENGTH(text.get()) - kLongestMessage : 0;
  if (more > 0)
    text = PyRef::Steal(PyUnicode_Substring(text.get(), 0, kLongestMessage));
  if (!text) DropError();
  return absl::StrCat(
      TypeName(exception), ": ", text ? Str(text.get()) : "(unprintable)",
      more > 0 ? absl::StrCat("... (", more, " more characters)") : "");
}

absl::StatusOr<PyRef> FormatException(PyObject* exception) {
  if (!HasLongText(exception)) {
    return CallImported("traceback", "format_exception",
                        PyRef::NewRef(exception));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef frames, CallImported("traceback", "format_tb",
                                       Attribute(exception, "__traceback__")));
  const std::string line = ExceptionLine(exception);
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef pieces,
      Checked(Py_BuildValue(
          "[sNs]", "Traceback (most recent call last):\n",
          PyUnicode_FromStringAndSize(line.data(), std::ssize(line)),
          "\n(The rest of this error is too long to show.)\n")));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyList_SetSlice(pieces.get(), 1, 1, frames.get())));
  return pieces;
}

}  // namespace ndbridge::inline v1::internal
