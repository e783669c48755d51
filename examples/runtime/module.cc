// Binds the example runtime to Python.

#include <Python.h>

#include <algorithm>
#include <climits>
#include <future>
#include <memory>
#include <utility>

#include "examples/runtime/runtime.h"
#include "ndbridge/ndbridge.h"

namespace {

// In the order of example::Type.
constexpr ndbridge::DType kDTypes[] = {ndbridge::DType::kFloat32,
                                       ndbridge::DType::kBfloat16,
                                       ndbridge::DType::kQInt8};

}  // namespace

// All that the runtime's tensor class needs in order to cross, both ways.
template <>
struct ndbridge::TensorTraits<example::Tensor> {
  static TensorSpec Describe(const example::Tensor& t) {
    return {t.data.get(), kDTypes[static_cast<int>(t.type)], t.shape};
  }
  static void Constrain(Require& require) { require.order = Order::kC; }
  static absl::StatusOr<example::Tensor> Adopt(Tensor tensor) {
    const TensorView& view = tensor.view();
    const auto* type = std::ranges::find(kDTypes, view.dtype);
    if (type == std::end(kDTypes) || !view.device.host_readable() ||
        std::ranges::any_of(view.shape, [](auto n) { return n > INT_MAX; })) {
      return absl::InvalidArgumentError(
          "the runtime takes float32, bfloat16 or qint8 on the host, with "
          "axes shorter than 2^31");
    }
    return example::Tensor{
        static_cast<example::Type>(type - kDTypes),
        {view.shape.begin(), view.shape.end()},
        {std::make_shared<Tensor>(std::move(tensor)), view.data}};
  }
};

namespace {

PyObject* RootMeanSquare(PyObject* /*module*/, PyObject* array) {
  static example::Runtime runtime(2);
  auto input = ndbridge::FromPython<example::Tensor>(array);
  if (!input.ok()) return ndbridge::Raise(input.status());
  std::future<example::Tensor> result =
      runtime.RootMeanSquare(*std::move(input));
  PyThreadState* thread = PyEval_SaveThread();
  result.wait();
  PyEval_RestoreThread(thread);
  return ndbridge::ReturnOrRaise(ndbridge::ToNumpy(result.get()));
}

PyMethodDef functions[] = {
    {"root_mean_square", RootMeanSquare, METH_O,
     "The root mean square along the last axis, computed on a worker."},
    {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "example_runtime", nullptr, 0,
                          functions};

}  // namespace

PyMODINIT_FUNC PyInit_example_runtime() {
  PyObject* module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
  if (module != nullptr) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
