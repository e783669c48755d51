#include "ndbridge/python/internal/calls/embedded.h"

#include <utility>

#include "ndbridge/core/internal/status_macros.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<PyObject*> EmbeddedFile::Namespace() {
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
      Checked(PyEval_EvalCode(code.get(), names.get(), names.get())).status());
  return Publish(namespace_, std::move(names));
}

}  // namespace ndbridge::inline v1::internal
