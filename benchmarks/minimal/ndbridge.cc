// examples/minimal/twice.cc on ndbridge.h, which compiles the runtime in.

#include "ndbridge/ndbridge.h"

static PyObject* Twice(PyObject* /*module*/, PyObject* array) {
  const auto tensor = ndbridge::FromPython(array, {.writable = true});
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  const auto values = ndbridge::Flat<float>(tensor->view());
  if (!values.ok()) return ndbridge::Raise(values.status());
  for (float& value : *values) value *= 2;
  return ndbridge::ReturnOrRaise(ndbridge::ToNumpy(*tensor));
}

static PyMethodDef methods[] = {{"twice", Twice, METH_O}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice", "", 0, methods};

PyMODINIT_FUNC PyInit_twice() { return PyModuleDef_Init(&module); }
