#include "ndbridge/embed/internal/output.h"

#include <Python.h>

#include <cstdio>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

PyObject* FlushThenWrite(PyObject* write, PyObject* bytes) {
  {
    const GilReleased released;
    std::fflush(stdout);
    std::fflush(stderr);
  }
  return PyObject_CallOneArg(write, bytes);
}

}  // namespace

absl::Status OrderOutputAfterHosts() {
  static PyMethodDef definition = {"write", FlushThenWrite, METH_O, nullptr};
  for (const char* name : {"stdout", "stderr"}) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef stream, ImportAttribute("sys", name));
    // It is None if the descriptor is closed, or may be a site's own object.
    static constinit Name buffer("buffer");
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef file,
                              OptionalAttribute(stream.get(), buffer));
    if (!file) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef write,
                              Attribute(file.get(), "write"));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef ordered,
        Checked(PyCFunction_New(&definition, write.get())));
    NDBRIDGE_RETURN_IF_ERROR(CheckedCode(
        PyObject_SetAttrString(file.get(), "write", ordered.get())));
  }
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
