// The adapters on the plain C API. Most functions import their argument as a
// class, and export that object again.

#include <Python.h>

#include <cstdint>
#include <string_view>
#include <thread>
#include <utility>

#include "ndbridge/ndb/kernel.h"
#include "tests/peers/modules/adapters.h"

namespace adapters {
namespace {

static_assert(ndb::kDTypeOf<Eigen::half> == NDB_FLOAT16);
static_assert(ndb::kDTypeOf<c10::BFloat16> == NDB_BFLOAT16);

template <class T>
PyObject* RoundTrip(PyObject* /*module*/, PyObject* object) {
  auto value = ndb::FromPython<ndb::As<T>>(object);
  return value ? ndb::ToNumpy(*std::move(value)) : value.error().Raise();
}

struct RoundTrips {
  template <class T>
  void Add(const char* name) {
    methods.push_back({name, RoundTrip<T>, METH_O, nullptr});
  }

  std::vector<PyMethodDef>& methods;
};

// The copy of a handle outlives the As, and ends on another thread.
template <class T>
PyObject* Outlive(PyObject* /*module*/, PyObject* object) {
  static T kept;
  if (object == Py_None) {
    PyObject* result = ndb::ToNumpy(ndb::As(T(kept.clone())));
    std::thread([] { kept = T(); }).join();
    return result;
  }
  const auto value = ndb::FromPython<ndb::As<const T>>(object);
  if (!value) return value.error().Raise();
  kept = **value;
  Py_RETURN_NONE;
}

at::Tensor MakeTensor(std::string_view kind) {
  at::Tensor ones = at::from_blob(nullptr, {0}).new_ones({2, 3});
  if (kind == "gradient") return ones.requires_grad_();
  if (kind == "conjugate") return ones.to(at::kComplexFloat).conj();
  if (kind == "sparse") return ones.to_sparse();
  if (kind == "meta") return ones.to(at::kMeta);
  return kind == "undefined" ? at::Tensor() : ones.t();
}

// Exports a tensor, and then tries to take its memory away.
PyObject* ExportAten(PyObject* /*module*/, PyObject* kind) {
  const at::Tensor tensor = MakeTensor(PyUnicode_AsUTF8AndSize(kind, nullptr));
  PyObject* result = ndb::ToNumpy(ndb::As(tensor));
  if (result == nullptr) return nullptr;
  try {
    tensor.resize_({1 << 20});
    Py_DECREF(result);
    return PyErr_Format(PyExc_AssertionError, "it was resized");
  } catch (const c10::Error&) {
    tensor.set_(tensor.new_zeros({6}));
  }
  return result;
}

PyObject* Halves(PyObject* /*module*/, PyObject* object) {
  using Vector = Eigen::Matrix<Eigen::half, Eigen::Dynamic, 1>;
  const auto halves =
      ndb::FromPython<ndb::As<Eigen::Ref<const Vector>>>(object);
  if (!halves) return halves.error().Raise();
  const ndb::Float16 ours = (**halves)(0);
  const ndb::Bfloat16 other = ours;
  return ndb::ToNumpy(
      ndb::As(std::vector{static_cast<float>(ours.as<c10::Half>()),
                          static_cast<float>(other.as<Eigen::bfloat16>())}));
}

PyObject* Negate(PyObject* /*module*/, PyObject* arguments) {
  static const auto kernel = ndb::Kernel(
      "x -> out",
      [](const cv::Mat& x, cv::Mat& out) { x.convertTo(out, CV_32F, -1); });
  PyObject* x = nullptr;
  PyObject* out = nullptr;
  if (PyArg_ParseTuple(arguments, "O|O", &x, &out) == 0) return nullptr;
  return kernel(x, out);
}

PyObject* Gram(PyObject* /*module*/, PyObject* object) {
  static const auto kernel =
      ndb::Kernel("x[n d]", [](const Eigen::Ref<const RowMajor>& x) {
        return Eigen::MatrixXd(x.lazyProduct(x.transpose()));
      });
  return kernel(object);
}

template <class T>
PyObject* Same(PyObject* /*module*/, PyObject* object) {
  static const auto kernel = ndb::Kernel("x", [](const T& x) { return x; });
  return kernel(object);
}

// Exports what `make` gives for the object, once the import is gone.
template <class T, auto kMake>
PyObject* Derived(PyObject* /*module*/, PyObject* object) {
  const auto derive =
      [&]() -> ndb::Result<decltype(kMake(std::declval<ndb::As<T>>()))> {
    const auto value = ndb::FromPython<ndb::As<T>>(object);
    if (!value) return value.error();
    return kMake(*value);
  };
  auto result = derive();
  return result ? ndb::ToNumpy(*std::move(result)) : result.error().Raise();
}

using MatrixRef = Eigen::Ref<const Eigen::MatrixXd>;
using InMatrix = ndb::As<MatrixRef>;

auto Transposed(const InMatrix& a) {
  return InMatrix(a->transpose(), a.tensor());
}
auto FirstRow(const InMatrix& a) {
  return ndb::As<Eigen::Ref<const Eigen::RowVectorXd>>(a->row(0), a.tensor());
}
auto Doubled(const InMatrix& a) { return InMatrix(*a * 2); }
auto FirstColumn(const InMatrix& a) {
  return InMatrix(a->leftCols(1), a.tensor());
}
auto OfALocal(const InMatrix& a) {
  Eigen::MatrixXd local = *a * 2;
  return ndb::As(
      Eigen::Map<Eigen::MatrixXd>(local.data(), local.rows(), local.cols()),
      a.tensor());
}
auto AtenRow(const ndb::As<const at::Tensor>& a) { return ndb::As((*a)[0]); }

cv::Mat Pointing(const cv::Mat& x) {
  return {x.rows, x.cols, x.type(), x.data};
}
at::Tensor Pointing(const at::Tensor& x) {
  return at::from_blob(x.data_ptr(), x.sizes(), x.options());
}

template <class T>
PyObject* PointingByKernel(PyObject* /*module*/, PyObject* object) {
  static const auto kernel =
      ndb::Kernel("x", [](const T& x) { return Pointing(x); });
  return kernel(object);
}

template <class T>
PyObject* PointingByHand(PyObject* /*module*/, PyObject* object) {
  const auto x = ndb::FromPython<ndb::As<const T>>(object);
  return x ? ndb::ToNumpy(ndb::As(Pointing(**x))) : x.error().Raise();
}

PyObject* ToFloatsInPlace(PyObject* /*module*/, PyObject* object) {
  auto x = ndb::FromPython<ndb::As<cv::Mat>>(object);
  if (!x) return x.error().Raise();
  (*x)->convertTo(**x, CV_32F, 2);
  Py_RETURN_NONE;
}

PyObject* LostWrites(PyObject* /*module*/, PyObject* object) {
  static const auto kernel =
      ndb::Kernel("-> out[n]", [](const std::vector<double>& /*out*/) {});
  return kernel(object);
}

std::vector<PyMethodDef> Methods() {
  std::vector<PyMethodDef> methods = {
      {"outlive_mat", Outlive<cv::Mat>, METH_O},
      {"outlive_aten", Outlive<at::Tensor>, METH_O},
      {"export_aten", ExportAten, METH_O},
      {"same_mat", Same<cv::Mat>, METH_O},
      {"same_aten", Same<at::Tensor>, METH_O},
      {"transposed", Derived<MatrixRef, Transposed>, METH_O},
      {"first_row", Derived<MatrixRef, FirstRow>, METH_O},
      {"doubled", Derived<MatrixRef, Doubled>, METH_O},
      {"first_column", Derived<MatrixRef, FirstColumn>, METH_O},
      {"of_a_local", Derived<MatrixRef, OfALocal>, METH_O},
      {"aten_row", Derived<const at::Tensor, AtenRow>, METH_O},
      {"mat_by_kernel", PointingByKernel<cv::Mat>, METH_O},
      {"aten_by_kernel", PointingByKernel<at::Tensor>, METH_O},
      {"mat_by_hand", PointingByHand<cv::Mat>, METH_O},
      {"aten_by_hand", PointingByHand<at::Tensor>, METH_O},
      {"to_floats_in_place", ToFloatsInPlace, METH_O},
      {"halves", Halves, METH_O},
      {"negate", Negate, METH_VARARGS},
      {"gram", Gram, METH_O},
      {"lost_writes", LostWrites, METH_O}};
  RoundTrips more = {methods};
  OneOfEach(more);
  more.Add<std::span<double, 3>>("triple");
  more.Add<Eigen::Matrix<double, 2, 3>>("fixed");
  more.Add<Eigen::ArrayXXd>("array");
  more.Add<Eigen::Matrix<double, Eigen::Dynamic, 1, 0, 4, 1>>("bounded");
  more.Add<Eigen::Ref<const Eigen::MatrixXd, 0, AnyStride>>("strided_ref");
  more.Add<Eigen::Map<const RowMajor, 0, AnyStride>>("strided_map");
  more.Add<Eigen::Ref<const Eigen::VectorXd>>("column");
  more.Add<Eigen::Ref<const Eigen::RowVectorXd, 0, Eigen::InnerStride<>>>(
      "row");
  more.Add<Eigen::Map<const Eigen::MatrixXd, Eigen::Aligned64>>("aligned_map");
  more.Add<Eigen::Ref<const Eigen::MatrixXcd>>("complex_ref");
  more.Add<Eigen::Tensor<double, 3, Eigen::RowMajor, int>>("tensor");
  more.Add<const cv::Mat_<cv::Vec3b>>("colour");
  more.Add<at::Tensor>("mutable_aten");
  methods.push_back({});
  return methods;
}

}  // namespace
}  // namespace adapters

PyMODINIT_FUNC PyInit_probe_adapters_plain() {
  static std::vector<PyMethodDef> methods = adapters::Methods();
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                   "probe_adapters_plain", nullptr, 0,
                                   methods.data()};
  return ndb::Import() ? PyModuleDef_Init(&definition) : nullptr;
}
