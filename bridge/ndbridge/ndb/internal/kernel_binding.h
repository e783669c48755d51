// Makes a malformed kernel fail the import of a module that binds it.
//
// pybind11 and nanobind run only one piece of a function object's code as they
// bind it: they copy it. So the copy checks the kernel, and throws. Both
// libraries turn that exception into an ImportError.

#ifndef NDBRIDGE_NDB_INTERNAL_KERNEL_BINDING_H_
#define NDBRIDGE_NDB_INTERNAL_KERNEL_BINDING_H_

#include <stdexcept>
#include <string>

#include "ndbridge/ndb/internal/compiled_kernel.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// Clears the current Python exception, and returns its text.
inline std::string TakeExceptionText() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyObject* text = PyObject_Str(value != nullptr ? value : type);
  const char* utf8 = text ? PyUnicode_AsUTF8AndSize(text, nullptr) : nullptr;
  std::string result = utf8 != nullptr ? utf8 : "ndbridge could not be loaded";
  for (PyObject* each : {type, value, traceback, text}) Py_XDECREF(each);
  return result;
}

NDBRIDGE_HIDDEN inline void ThrowIfMalformed(const CompiledKernel& kernel) {
  if (Api() == nullptr) {
    // A thread without the GIL is binding nothing.
    if (PyThreadState_GetDict() == nullptr) return;
    if (!Import()) throw std::runtime_error(TakeExceptionText());
  }
  if (const Error error = kernel.Compile(); !error.ok())
    throw std::invalid_argument(error.message());
}

NDBRIDGE_HIDDEN inline const bool kChecksCopiedKernels =
    (check_copied_kernel = ThrowIfMalformed, true);

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_KERNEL_BINDING_H_
