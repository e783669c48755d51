#include <ndbridge/ndb.h>

// Doubles a float32 array in place, and returns a view of it.
static PyObject* Twice(PyObject* /*module*/, PyObject* object) {
  using Floats = ndb::Array<float, ndb::AnyShape, NDB_C_ORDER>;
  const auto array = ndb::FromPython<Floats>(object);  // No copy.
  if (!array) return array.error().Raise();
  for (float& value : *array) value *= 2;
  return ndb::ToNumpy(*array);  // No copy.
}

static PyMethodDef methods[] = {{"twice", Twice, METH_O}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice", "", 0, methods};

PyMODINIT_FUNC PyInit_twice() {
  return ndb::Import() ? PyModuleDef_Init(&module) : nullptr;
}
