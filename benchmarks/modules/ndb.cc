// The crossings of ndbridge.cc, through the package's C table.

#include "ndbridge/ndb.h"

#include "benchmarks/modules/common.h"

template <>
struct ndb::Traits<bench::RuntimeTensor> {
  static Spec Describe(const bench::RuntimeTensor& t) {
    return {t.buffer.get(), t.shape};
  }
};

namespace {

PyObject* Export(PyObject* /*module*/, PyObject* /*unused*/) {
  return ndb::ToNumpy(bench::kTensor);
}

PyObject* Own(PyObject* /*module*/, PyObject* object) {
  const auto tensor = ndb::FromPython(object);
  if (!tensor) return tensor.error().Raise();
  bench::Use(*tensor);
  Py_RETURN_NONE;
}

// `view()` is a second call through the table.
PyObject* OwnAndView(PyObject* /*module*/, PyObject* object) {
  const auto tensor = ndb::FromPython(object);
  if (!tensor) return tensor.error().Raise();
  bench::Use(tensor->view());
  Py_RETURN_NONE;
}

PyObject* OwnChecked(PyObject* /*module*/, PyObject* object) {
  const auto array =
      ndb::FromPython<ndb::Array<const float, ndb::AnyShape, NDB_C_ORDER>>(
          object);
  if (!array) return array.error().Raise();
  bench::Use(array->view());
  Py_RETURN_NONE;
}

PyObject* Borrow(PyObject* /*module*/, PyObject* object) {
  const ndb::Borrowed borrowed(object);
  if (!borrowed) return borrowed.error().Raise();
  bench::Use(borrowed.view());
  Py_RETURN_NONE;
}

PyMethodDef functions[] = {{"export", Export, METH_NOARGS, nullptr},
                           {"own", Own, METH_O, nullptr},
                           {"own_and_view", OwnAndView, METH_O, nullptr},
                           {"own_checked", OwnChecked, METH_O, nullptr},
                           {"borrow", Borrow, METH_O, nullptr},
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "bench_ndb", nullptr, 0,
                          functions};

}  // namespace

PyMODINIT_FUNC PyInit_bench_ndb() {
  return ndb::Import() ? PyModule_Create(&definition) : nullptr;
}
