// scaling.halve(x): half of any array, list or tensor, as float32.

#include <utility>

#include "ndbridge/ndbridge.h"

namespace {

PyObject* Halve(PyObject* /*module*/, PyObject* object) {
  auto tensor =
      ndbridge::FromPython(object, {.dtype = ndbridge::DType::kFloat32,
                                    .device = ndbridge::Device{},
                                    .order = ndbridge::Order::kC,
                                    .copy = ndbridge::Copy::kAlways});
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  auto values = ndbridge::Flat<float>(tensor->view());
  if (!values.ok()) return ndbridge::Raise(values.status());
  for (float& value : *values) value /= 2;
  return ndbridge::ReturnOrRaise(
      ndbridge::ToPythonLike(object, *std::move(tensor)));
}

PyMethodDef functions[] = {{"halve", Halve, METH_O}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "scaling", nullptr, 0,
                          functions};

}  // namespace

PyMODINIT_FUNC PyInit_scaling() { return PyModule_Create(&definition); }
