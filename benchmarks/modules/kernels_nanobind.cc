// The kernel kit and the Eigen adapter, beside nanobind's own means.

#include <nanobind/eigen/dense.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>

#include "benchmarks/modules/eigen.h"
#include "benchmarks/modules/scale.h"
#include "ndbridge/ndb/nanobind.h"

namespace nb = nanobind;

namespace {

using ndb::In, ndb::Out;

template <size_t kRank>
using Input =
    nb::ndarray<const float, nb::ndim<kRank>, nb::c_contig, nb::device::cpu>;

template <class Framework>
nb::ndarray<Framework, float> OwnScale(const Input<2>& x,
                                       const Input<1>& gain) {
  const size_t n = x.shape(0);
  const size_t d = x.shape(1);
  if (gain.shape(0) != d) throw nb::value_error("the lengths differ");
  auto* out = new float[n * d];
  const nb::capsule owner(
      out, [](void* p) noexcept { delete[] static_cast<float*>(p); });
  for (size_t i = 0; i < n; ++i) {
    for (size_t j = 0; j < d; ++j)
      out[i * d + j] = x.data()[i * d + j] * gain.data()[j];
  }
  return {out, {n, d}, owner};
}

ndb::Error Add(In<float> a, In<float> b, Out<float> out) {
  return ndb::ForEach([](float x, float y, float& sum) { sum = x + y; }, a, b,
                      out);
}

template <class T>
using Dense = ndb::Array<T, ndb::AnyShape, NDB_C_ORDER>;

// It checks no length and no overlap.
void RawAdd(const Dense<const float>& a, const Dense<const float>& b,
            const Dense<float>& out) {
  const float* x = a.data();
  const float* y = b.data();
  float* sum = out.data();
  for (int64_t i = 0, count = out.size(); i < count; ++i) sum[i] = x[i] + y[i];
}

}  // namespace

NB_MODULE(bench_kernels_nanobind, m) {
  using nb::arg;
  m.def("scale", ndb::Kernel(bench::kScaleSignature, bench::Scale), arg("x"),
        arg("gain"), arg("out") = nb::none());
  m.def("own_scale", OwnScale<nb::numpy>, arg("x"), arg("gain"));
  m.def("own_scale_torch", OwnScale<nb::pytorch>, arg("x"), arg("gain"));
  m.def("add", ndb::Kernel("a[...], b[...] -> out[...]", Add));
  m.def("raw_add", RawAdd);
  bench::DefineEigenFunctions(m);
}
