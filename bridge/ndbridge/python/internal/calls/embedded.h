// The Python files that are compiled into the library. All of
// it needs the GIL, and fails with Python's errors.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_EMBEDDED_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_EMBEDDED_H_

#include <Python.h>

#include <atomic>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/calls/watch.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {

// One such file. It runs on first use, in a namespace of its own. Threads that
// race may each run it, and all but one of those namespaces are dropped, so its
// top level must change nothing else.
class EmbeddedFile {
 public:
  explicit constexpr EmbeddedFile(const char* source) : source_(source) {}

  // Calls one of its functions, as PyObject_CallFunction would. No deadline
  // interrupts that.
  template <class... Arguments>
  absl::StatusOr<PyRef> Call(const char* function, const char* format,
                             Arguments... arguments) {
    const Uninterrupted ours;
    const absl::StatusOr<PyObject*> names = Namespace();
    if (!names.ok()) return names.status();
    return Checked(PyObject_CallFunction(PyDict_GetItemString(*names, function),
                                         format, arguments...));
  }

 private:
  absl::StatusOr<PyObject*> Namespace() {
    if (namespace_ != nullptr) return namespace_.load();
    // Python's warnings skip the frames of a file with these words in its name,
    // so an import that passes through ours is still blamed on the importer.
    constexpr char kFile[] = "<ndbridge importlib._bootstrap>";
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef code,
        Checked(Py_CompileString(source_, kFile, Py_file_input)));
    NDBRIDGE_ASSIGN_OR_RETURN(
        PyRef names,
        Checked(Py_BuildValue("{sssO}", "__name__", "ndbridge scripts",
                              "__builtins__", PyEval_GetBuiltins())));
    NDBRIDGE_RETURN_IF_ERROR(
        Checked(PyEval_EvalCode(code.get(), names.get(), names.get()))
            .status());
    return Publish(namespace_, std::move(names));
  }

  const char* source_;
  std::atomic<PyObject*> namespace_ = nullptr;  // Never freed.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_EMBEDDED_H_
