#include <Python.h>

#include <ndbridge/c_api.h>

static const ndb_api* ndb;

// Doubles a float32 array in place, and returns a view of it.
static PyObject* twice(PyObject* self, PyObject* object) {
  (void)self;
  const ndb_require require = {sizeof require, .dtype = NDB_FLOAT32,
                               .order = NDB_C_ORDER, .writable = 1,
                               .device = {NDB_CPU}};
  ndb_view view = {sizeof view};
  ndb_tensor* tensor = NULL;
  ndb_error* error = ndb->from_python(object, &require, &tensor, &view);
  if (error != NULL) return ndb->error_raise(error);

  int64_t count = 1;
  for (int axis = 0; axis < view.rank; ++axis) count *= view.shape[axis];
  float* values = view.data;
  for (int64_t i = 0; i < count; ++i) values[i] *= 2;

  PyObject* array = ndb->to_numpy(tensor, NULL);
  ndb->release(tensor);
  return array;
}

static PyMethodDef methods[] = {{"twice", twice, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "twice", "", 0, methods};

PyMODINIT_FUNC PyInit_twice(void) {
  ndb = ndb_import();
  return ndb != NULL ? PyModuleDef_Init(&module) : NULL;
}
