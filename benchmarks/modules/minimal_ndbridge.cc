// The same job as minimal_pybind11.cc, for the comparison of compile times.

#include <utility>

#include "ndbridge/ndbridge.h"

static PyObject* Identity(PyObject* /*module*/, PyObject* object) {
  auto tensor =
      ndbridge::FromPython(object, {.dtype = ndbridge::DType::kFloat32});
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  return ndbridge::ReturnOrRaise(ndbridge::ToNumpy(*std::move(tensor)));
}

PyMODINIT_FUNC PyInit_minimal_ndbridge() {
  static PyMethodDef functions[] = {{"identity", Identity, METH_O}, {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "minimal_ndbridge",
                                   nullptr, 0, functions};
  return PyModule_Create(&definition);
}
