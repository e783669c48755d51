// A runtime that keeps a model's weights as they lie in their file, and decodes
// one when it needs it. decode_model.py drives it.

#include <ndbridge/ndb.h>

#include <cstddef>
#include <vector>

namespace {

// Each weight is one or the other.
struct Weight {
  ndb::BlockTensor blocks;
  ndb::Tensor plain;
};

std::vector<Weight> weights;

// Takes a weight without a copy, and returns the address of its bytes.
PyObject* Add(PyObject* /*module*/, PyObject* object) {
  Weight weight;
  if (const auto blocks = ndb::BlocksFromPython(object)) {
    weight.blocks = *blocks;
  } else if (blocks.error().kind() != NDB_TYPE_ERROR) {
    return blocks.error().Raise();
  } else if (const auto plain = ndb::FromPython(object)) {
    weight.plain = *plain;
  } else {
    return plain.error().Raise();
  }
  ndb::Tensor bytes = weight.plain;
  if (weight.blocks)
    bytes = weight.blocks.part(weight.blocks.spec().parts[0].name);
  weights.push_back(weight);
  return PyLong_FromVoidPtr(bytes.view().data);
}

// Writes the values of weight number `index` into an array of floats.
PyObject* Decode(PyObject* /*module*/, PyObject* arguments) {
  Py_ssize_t index = 0;
  PyObject* object = nullptr;
  if (PyArg_ParseTuple(arguments, "nO", &index, &object) == 0) return nullptr;
  if (static_cast<size_t>(index) >= weights.size())
    return ndb::Error(NDB_INDEX_ERROR, "there is no such weight").Raise();
  const auto out = ndb::FromPython<ndb::Array<float>>(object);
  if (!out) return out.error().Raise();
  // A copy, because another thread may add a weight meanwhile.
  const auto [blocks, plain] = weights[static_cast<size_t>(index)];
  PyThreadState* thread = PyEval_SaveThread();
  const ndb::Error error = blocks
                               ? ndb::DequantizeBlocksInto(out->view(), blocks)
                               : ndb::CopyInto(out->view(), plain);
  PyEval_RestoreThread(thread);
  return error.ok() ? Py_NewRef(Py_None) : error.Raise();
}

PyMethodDef methods[] = {
    {"add", Add, METH_O}, {"decode", Decode, METH_VARARGS}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "example_weights", "", 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit_example_weights() {
  return ndb::Import() ? PyModuleDef_Init(&module) : nullptr;
}
