// A module on ndb.h with the least that it needs: C++17, and no exceptions or
// RTTI. It is built over the package with the limited API, and over a linked
// runtime.

#include <cstdint>
#include <thread>
#include <utility>

#include "ndbridge/ndb.h"

namespace {

// A runtime's class.
struct Floats {
  ndb::Tensor tensor;
};

}  // namespace

template <>
struct ndb::Traits<Floats> {
  static Spec Describe(const Floats& floats) {
    const View view = floats.tensor.view();
    return {static_cast<const float*>(view.data),
            Dims::Of(view.shape, view.rank)};
  }
  static void Constrain(Require& require) {
    require.dtype(NDB_FLOAT32).order(NDB_C_ORDER);
  }
  static Floats Adopt(Tensor tensor) { return {std::move(tensor)}; }
};

namespace {

template <class T>
PyObject* RoundTrip(PyObject* /*module*/, PyObject* object) {
  ndb::Result<T> value = ndb::FromPython<T>(object);
  return value ? ndb::ToNumpy(*std::move(value)) : value.error().Raise();
}

PyObject* AsTensor(PyObject* /*module*/, PyObject* object) {
  const auto tensor = ndb::FromPython(object);
  return tensor ? ndb::ToPython(*tensor) : tensor.error().Raise();
}

PyObject* Like(PyObject* /*module*/, PyObject* object) {
  const auto tensor = ndb::FromPython(object);
  return tensor ? ndb::ToPythonLike(object, *tensor) : tensor.error().Raise();
}

PyObject* Sum(PyObject* /*module*/, PyObject* object) {
  const ndb::Borrowed borrowed(
      object, ndb::Require().dtype(NDB_FLOAT64).order(NDB_C_ORDER));
  if (!borrowed) return borrowed.error().Raise();
  const ndb::View& view = borrowed.view();
  double sum = 0;
  for (int64_t i = 0; i < view.size(); ++i)
    sum += static_cast<double*>(view.data)[i];
  return PyFloat_FromDouble(sum);
}

ndb::Tensor held;

PyObject* Hold(PyObject* /*module*/, PyObject* object) {
  auto tensor = ndb::FromPython(object);
  if (!tensor) return tensor.error().Raise();
  held = *std::move(tensor);
  Py_RETURN_NONE;
}

// This thread keeps the GIL meanwhile.
PyObject* DropOnAWorker(PyObject* /*module*/, PyObject* /*unused*/) {
  std::thread([] { held = {}; }).join();
  Py_RETURN_NONE;
}

PyObject* AllocateOnAWorker(PyObject* /*module*/, PyObject* size) {
  const int64_t bytes = PyLong_AsLongLong(size);
  ndb::Tensor tensor;
  std::thread([&] {
    if (auto made = ndb::Tensor::Allocate(NDB_UINT8, {bytes}))
      tensor = *std::move(made);
  }).join();
  return ndb::ToNumpy(tensor);
}

int scheduled = 0;

// Installs an executor that runs each task at once, and returns their number so
// far.
PyObject* CountTasks(PyObject* /*module*/, PyObject* /*unused*/) {
  const ndb_executor executor = {
      sizeof executor, nullptr,
      [](void* /*context*/, void (*task)(void*), void* argument) {
        ++scheduled;
        task(argument);
      }};
  const ndb::Error error(ndb::Api(), ndb::Api()->set_executor(&executor));
  return error.ok() ? PyLong_FromLong(scheduled) : error.Raise();
}

PyMethodDef methods[] = {{"round_trip", RoundTrip<ndb::Tensor>, METH_O},
                         {"floats", RoundTrip<Floats>, METH_O},
                         {"as_tensor", AsTensor, METH_O},
                         {"like", Like, METH_O},
                         {"sum", Sum, METH_O},
                         {"hold", Hold, METH_O},
                         {"drop_on_a_worker", DropOnAWorker, METH_NOARGS},
                         {"allocate_on_a_worker", AllocateOnAWorker, METH_O},
                         {"count_tasks", CountTasks, METH_NOARGS},
                         {}};

PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "ndb_probe", nullptr, 0, methods, slots};

}  // namespace

PyMODINIT_FUNC PROBE_INIT() {
  return ndb::Import() ? PyModuleDef_Init(&definition) : nullptr;
}
