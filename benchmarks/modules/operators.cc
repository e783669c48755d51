// The kernel of kernels_nanobind.cc, as an operator.

#include <cstdint>

#include "benchmarks/modules/scale.h"
#include "ndbridge/ndb/module.h"

namespace {

using ndb::In, ndb::Out;

ndb::Error ScaleVjp(In<float> xs, In<float> gains, In<float> d_outs,
                    Out<float> d_xs, Out<float> d_gains) {
  return ndb::ForEachItem(
      [](auto x, auto gain, auto d_out, auto d_x, auto d_gain) {
        for (int64_t j = 0; j < x.length(1); ++j) d_gain(j) = 0;
        for (int64_t i = 0; i < x.length(0); ++i) {
          for (int64_t j = 0; j < x.length(1); ++j) {
            d_x(i, j) = d_out(i, j) * gain(j);
            d_gain(j) += d_out(i, j) * x(i, j);
          }
        }
      },
      xs, gains, d_outs, d_xs, d_gains);
}

}  // namespace

NDB_MODULE(bench_operators, m) {
  m.Operator("scale", bench::kScaleSignature, bench::Scale).Vjp(ScaleVjp);
}
