#include "ndbridge/ndbridge.h"

#include <Python.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "benchmarks/modules/common.h"

namespace {

template <ndbridge::DType kDType>
struct Typed : bench::RuntimeTensor {};

// A tensor whose destructor may block. It notes the time of its end.
struct Blocking {
  struct NoteTime {
    void operator()(int64_t* end) const { *end = bench::Now(); }
  };
  std::unique_ptr<int64_t, NoteTime> end;
};

}  // namespace

template <ndbridge::DType kDType>
struct ndbridge::TensorTraits<Typed<kDType>> {
  static TensorSpec Describe(const Typed<kDType>& t) {
    return {t.buffer.get(), kDType, t.shape};
  }
};

template <>
struct ndbridge::TensorTraits<Blocking> {
  static constexpr bool kDestructorMayBlock = true;
  static TensorSpec Describe(const Blocking& t) {
    return {t.end.get(), DType::kInt64, {}};
  }
};

namespace {

using ndbridge::DType;

template <DType kDType>
PyObject* Export(PyObject* /*module*/, PyObject* /*unused*/) {
  return ndbridge::ReturnOrRaise(
      ndbridge::ToNumpy(Typed<kDType>{bench::kTensor}));
}

PyObject* Own(PyObject* /*module*/, PyObject* object) {
  const auto tensor = ndbridge::FromPython(object);
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  bench::Use(tensor->view());
  Py_RETURN_NONE;
}

PyObject* OwnChecked(PyObject* /*module*/, PyObject* object) {
  const auto tensor =
      ndbridge::FromPython(object, {.dtype = DType::kFloat32,
                                    .shape = ndbridge::Dims{-1, -1},
                                    .order = ndbridge::Order::kC});
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  bench::Use(tensor->view());
  Py_RETURN_NONE;
}

PyObject* Borrow(PyObject* /*module*/, PyObject* object) {
  const auto borrowed = ndbridge::Borrow(object);
  if (!borrowed.ok()) return ndbridge::Raise(borrowed.status());
  bench::Use(borrowed->view());
  Py_RETURN_NONE;
}

bench::Dropper<ndbridge::Tensor> dropper;

PyObject* Hold(PyObject* /*module*/, PyObject* object) {
  auto tensor = ndbridge::FromPython(object);
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  dropper.Add(*std::move(tensor));
  Py_RETURN_NONE;
}

// One tensor for each element of an int64 array, which must outlive them.
PyObject* HoldBlocking(PyObject* /*module*/, PyObject* array) {
  const ndbridge::Borrowed ends = ndbridge::Borrow(array).value();
  const auto slots = ndbridge::Flat<int64_t>(ends.view()).value();
  for (int64_t& end : slots) {
    dropper.Add(ndbridge::Tensor::Wrap(Blocking{{&end, {}}}).value());
  }
  Py_RETURN_NONE;
}

PyObject* Start(PyObject* /*module*/, PyObject* arguments) {
  int batch = 0;
  int gap_us = 0;
  if (PyArg_ParseTuple(arguments, "ii", &batch, &gap_us) == 0) return nullptr;
  dropper.Start(batch, gap_us);
  Py_RETURN_NONE;
}

PyMethodDef functions[] = {
    {"export", Export<DType::kFloat32>, METH_NOARGS, nullptr},
    {"export_bfloat16", Export<DType::kBfloat16>, METH_NOARGS, nullptr},
    {"own", Own, METH_O, nullptr},
    {"own_checked", OwnChecked, METH_O, nullptr},
    {"borrow", Borrow, METH_O, nullptr},
    {"hold", Hold, METH_O, nullptr},
    {"hold_blocking", HoldBlocking, METH_O, nullptr},
    {"start", Start, METH_VARARGS, nullptr},
    {"done",
     [](PyObject*, PyObject*) { return PyBool_FromLong(dropper.done()); },
     METH_NOARGS, nullptr},
    {"finish", [](PyObject*, PyObject*) { return dropper.Finish(); },
     METH_NOARGS, nullptr},
    {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "bench_ndbridge", nullptr, 0,
                          functions};

}  // namespace

PyMODINIT_FUNC PyInit_bench_ndbridge() { return PyModule_Create(&definition); }
