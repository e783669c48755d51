// Kernels on the plain C API, built as ndb_probe.cc is.

#include <Python.h>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "ndbridge/ndb/kernel.h"
#include "ndbridge/ndb/vector.h"

namespace {

using ndb::In, ndb::InOut, ndb::Out;
using Reals = ndb::Types<ndb::Bfloat16, float, double>;
using Bytes = ndb::Types<int8_t, uint8_t>;

ndb::Error Add(In<Reals> a, In<Reals> b, Out<Reals, ndb::kInPlace> out) {
  return ndb::ForEach([](auto x, auto y, auto& sum) { sum = x + y; }, a, b,
                      out);
}

// Returns its first input, in the dtype that the call has.
template <class Set>
ndb::Error First(In<Set> a, In<Set> /*b*/, In<Set> /*c*/, Out<Set> out) {
  return ndb::CopyInto(out.view(), a.tensor());
}
using Numbers =
    ndb::Types<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t,
               uint32_t, uint64_t, ndb::Float16, ndb::Bfloat16, float, double,
               std::complex<float>, std::complex<double>>;

// NOLINTBEGIN(google-runtime-float)
#if __SIZEOF_LONG_DOUBLE__ <= 8 || defined(_WIN32)  // NumPy's is a double.
using WideReals = ndb::Types<float, double>;
using WideNumbers = ndb::Types<double, std::complex<double>>;
#else
using WideReals = ndb::Types<float, double, long double>;
using WideNumbers = ndb::Types<double, long double, std::complex<double>,
                               std::complex<long double>>;
#endif
static_assert(ndb::kDTypeOf<long double> == NDB_LONG_DOUBLE);
static_assert(ndb::kDTypeOf<std::complex<long double>> ==
              NDB_COMPLEX_LONG_DOUBLE);
// NOLINTEND(google-runtime-float)

ndb::Error Third(In<WideReals> x, Out<WideReals> out) {
  return ndb::ForEach([](auto a, auto& b) { b = a / 3; }, x, out);
}

ndb::Error Sum(In<ndb::Floats> x, Out<ndb::Floats> out) {
  return ndb::ForEachItem(
      [](auto row, auto total) {
        total() = 0;
        for (int64_t i = 0; i < row.length(0); ++i) total() += row(i);
      },
      x, out);
}

template <class Set>
ndb::Error AddTo(InOut<Set> total, In<Set> step) {
  return ndb::ForEach(
      [](auto& sum, auto x) { sum = static_cast<decltype(x)>(sum + x); }, total,
      step);
}
using Counts = ndb::Types<uint8_t, int16_t, int64_t>;

// It gives one index, whatever the rank of the items, and drops the error.
void Misindex(InOut<double> x) {
  static_cast<void>(ndb::ForEachItem([](auto item) { item(1) = 7; }, x));
}

ndb::Error Last(In<double> x, Out<double> out) {
  return ndb::ForEachItem(
      [](auto item, ndb::Item<double> last) {
        const int64_t row = item.length(0) - 1;
        last() = item.rank() == 1 ? item(row) : item(row, item.length(1) - 1);
      },
      x, out);
}

ndb::Tensor Points(const ndb::Array<const float, ndb::Shape<-1, 3>>& points) {
  return points.tensor();
}
ndb::Tensor Matrix(const ndb::Array<const float, ndb::Rank<2>>& matrix,
                   In<float> /*vector*/) {
  return matrix.tensor();
}

ndb::Tensor Same(ndb::Tensor x) { return x; }
void TakeSet(In<Bytes> /*x*/, Out<Bytes> /*out*/) {}
void TakeBytes(const ndb::Array<const int8_t>& /*x*/, InOut<int8_t> /*y*/) {}

ndb::Error Accumulate(InOut<double> total, In<Bytes> step) {
  return ndb::ForEach([](double& sum, auto x) { sum += x; }, total, step);
}

ndb::Error Apply(In<double> matrix, In<double> vector, Out<double> out) {
  return ndb::ForEachItem(
      [](auto a, auto x, auto y) {
        for (int64_t i = 0; i < a.length(0); ++i) {
          y(i) = 0;
          for (int64_t j = 0; j < a.length(1); ++j) y(i) += a(i, j) * x(j);
        }
      },
      matrix, vector, out);
}

ndb::Error Ends(In<Reals> x, Out<Reals> first, Out<int64_t> length) {
  return ndb::ForEachItem(
      [](auto row, auto value, auto count) -> ndb::Error {
        if (row.length(-1) == 0) return {NDB_INDEX_ERROR, "the row is empty"};
        value() = row(0);
        count() = row.length(-1);
        return {};
      },
      x, first, length);
}

std::vector<int64_t> Positives(const ndb::Array<const float, ndb::Rank<1>>& x) {
  std::vector<int64_t> found;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (x(i) > 0) found.push_back(i);
  }
  return found;
}

ndb::Error Rectify(In<Reals> x, Out<Reals, ndb::kInPlace> out) {
  return ndb::ForEach(
      [](auto a, auto& b) {
        if (a < 1) b = a > 0 ? a : 0;
      },
      x, out);
}

template <class T>
using Dense = ndb::Array<T, ndb::AnyShape, NDB_C_ORDER>;

void DenseAdd(const Dense<const double>& a, const Dense<const double>& b,
              const Dense<double>& out) {
  for (int64_t i = 0; i < out.size(); ++i)
    out.data()[i] = a.data()[i] + b.data()[i];
}

ndb::Tensor Seen(In<Reals> x) { return x.tensor(); }

// These two keep the tensor of their output, as a runtime's cache might.
ndb::Tensor kept;
ndb::Error Keep(In<Reals> x, Out<Reals> out) {
  kept = out.tensor();
  return ndb::CopyInto(out.view(), x.tensor());
}
ndb::Tensor KeepAndReturn(In<Reals> x, Out<Reals> out) {
  return Keep(x, out).ok() ? x.tensor() : ndb::Tensor();
}
PyObject* TakeKept(PyObject* /*module*/, PyObject* /*unused*/) {
  return ndb::ToNumpy(std::exchange(kept, {}));
}

template <auto kFunction, const char* kSignature, size_t... kIndices>
PyObject* Call(PyObject* /*module*/, PyObject* arguments) {
  static const auto kernel = ndb::Kernel(kSignature, kFunction);
  const auto given = static_cast<size_t>(PyTuple_Size(arguments));
  return kernel(
      (kIndices < given ? PyTuple_GetItem(arguments, kIndices) : nullptr)...);
}

using NarrowFloats =
    ndb::Types<ndb::Float16, ndb::Bfloat16, ndb::Float8E3M4, ndb::Float8E4M3,
               ndb::Float8E4M3B11Fnuz, ndb::Float8E4M3Fn, ndb::Float8E4M3Fnuz,
               ndb::Float8E5M2, ndb::Float8E5M2Fnuz>;

ndb::Error Narrow(In<ndb::Types<float, double>> x, Out<NarrowFloats> out) {
  return ndb::ForEach([](auto a, auto& b) { b = a; }, x, out);
}
ndb::Error Widen(In<NarrowFloats> x, Out<float> out) {
  return ndb::ForEach([](auto a, float& b) { b = a; }, x, out);
}

constexpr char kAdd[] = "a[...], b[...] -> out[...]";
// Gives the limits of the dtype of `x`.
ndb::Error Limits(In<NarrowFloats> x, Out<float> out) {
  return ndb::Dispatch<NarrowFloats>(x.view().dtype, [&](auto zero) {
    using Of = std::numeric_limits<decltype(zero)>;
    auto* next = static_cast<float*>(out.view().data);
    for (const float limit : {Of::lowest(), Of::max(), Of::min(),
                              Of::denorm_min(), Of::epsilon(), Of::quiet_NaN()})
      *next++ = limit;
  });
}

constexpr char kLimits[] = "x -> out[6]";
constexpr char kRowAdd[] = "a[... n], b[...] -> out[... n]";
constexpr char kImageAdd[] = "a[... w], b[... h w] -> out[... h w]";
constexpr char kBareAdd[] = "a[...], b[...] -> out";
constexpr char kAccumulate[] = "total[...], step[...]";
constexpr char kApply[] = "matrix[... m n], vector[... n] -> out[... m]";
constexpr char kEnds[] = "x[... n] -> first[...], length[...]";
constexpr char kUnsized[] = "x[...] -> out[... n]";
constexpr char kFirst[] = "a[...], b[...], c[...] -> out[...]";
constexpr char kSum[] = "x[... n] -> out[...]";
constexpr char kMatrix[] = "matrix[m n], vector[n]";
constexpr char kTriples[] = "x[... 3]";
constexpr char kLast[] = "x -> out[]";
constexpr char kRows[] = "x[n 3]";
constexpr char kOne[] = "x";
constexpr char kTwo[] = "x, y";
constexpr char kMap[] = "x[...] -> out[...]";

PyMethodDef methods[] = {
    {"add", Call<Add, kAdd, 0, 1, 2>, METH_VARARGS},
    {"row_add", Call<Add, kRowAdd, 0, 1, 2>, METH_VARARGS},
    {"image_add", Call<Add, kImageAdd, 0, 1, 2>, METH_VARARGS},
    {"first", Call<First<Numbers>, kFirst, 0, 1, 2, 3>, METH_VARARGS},
    {"first_float", Call<First<ndb::Floats>, kFirst, 0, 1, 2, 3>, METH_VARARGS},
    {"first_integer", Call<First<ndb::Integers>, kFirst, 0, 1, 2, 3>,
     METH_VARARGS},
    {"first_wide", Call<First<WideNumbers>, kFirst, 0, 1, 2, 3>, METH_VARARGS},
    {"third", Call<Third, kMap, 0, 1>, METH_VARARGS},
    {"sum", Call<Sum, kSum, 0, 1>, METH_VARARGS},
    {"add_to", Call<AddTo<Reals>, kAccumulate, 0, 1>, METH_VARARGS},
    {"count_up", Call<AddTo<Counts>, kAccumulate, 0, 1>, METH_VARARGS},
    {"misindex", Call<Misindex, kOne, 0>, METH_VARARGS},
    {"last", Call<Last, kLast, 0, 1>, METH_VARARGS},
    {"points", Call<Points, kOne, 0>, METH_VARARGS},
    {"matrix", Call<Matrix, kMatrix, 0, 1>, METH_VARARGS},
    {"triples", Call<Seen, kTriples, 0>, METH_VARARGS},
    {"rows", Call<Seen, kRows, 0>, METH_VARARGS},
    {"same", Call<Same, kOne, 0>, METH_VARARGS},
    {"take_set", Call<TakeSet, kMap, 0, 1>, METH_VARARGS},
    {"take_bytes", Call<TakeBytes, kTwo, 0, 1>, METH_VARARGS},
    {"accumulate", Call<Accumulate, kAccumulate, 0, 1>, METH_VARARGS},
    {"apply", Call<Apply, kApply, 0, 1, 2>, METH_VARARGS},
    {"ends", Call<Ends, kEnds, 0, 1, 2>, METH_VARARGS},
    {"positives", Call<Positives, kOne, 0>, METH_VARARGS},
    {"rectify", Call<Rectify, kMap, 0, 1>, METH_VARARGS},
    {"dense_add", Call<DenseAdd, kAdd, 0, 1, 2>, METH_VARARGS},
    {"bare_add", Call<DenseAdd, kBareAdd, 0, 1, 2>, METH_VARARGS},
    {"limits", Call<Limits, kLimits, 0, 1>, METH_VARARGS},
    {"seen", Call<Seen, kOne, 0>, METH_VARARGS},
    {"keep", Call<Keep, kMap, 0, 1>, METH_VARARGS},
    {"keep_and_return", Call<KeepAndReturn, kMap, 0, 1>, METH_VARARGS},
    {"take_kept", TakeKept, METH_NOARGS},
    {"narrow", Call<Narrow, kMap, 0, 1>, METH_VARARGS},
    {"widen", Call<Widen, kMap, 0, 1>, METH_VARARGS},
    {"unsized", Call<Rectify, kUnsized, 0, 1>, METH_VARARGS},
    {"miscounted", Call<Widen, kAdd, 0, 1>, METH_VARARGS},
    {}};

PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "kernel_probe", nullptr, 0, methods, slots};

}  // namespace

PyMODINIT_FUNC PyInit_kernel_probe() {
  return ndb::Import() ? PyModuleDef_Init(&definition) : nullptr;
}

// A second module, whose kernel exists before Import, as one at namespace scope
// does.
PyMODINIT_FUNC PyInit_malformed() {
  static const auto kernel = ndb::Kernel("x[n -> out", Widen);
  return PyInit_kernel_probe();
}
