// An RMS norm with its gradients, as one operator for every framework. train.py
// trains a model with it.

#include <ndbridge/ndb/module.h>

#include <cmath>
#include <cstdint>

namespace {

using ndb::Floats, ndb::In, ndb::Out;

// The mean of `term(0)` to `term(count - 1)`. A compiler may not reorder a sum
// of floats, so several sums run side by side, which it can vectorize.
template <class Term>
auto Mean(int64_t count, Term term) {
  using Real = decltype(term(0));  // `float` for narrow floats.
  constexpr int kWidth = 32;
  Real sums[kWidth] = {};
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    for (int k = 0; k < kWidth; ++k) sums[k] += term(i + k);
  }
  Real total = 0;
  for (; i < count; ++i) total += term(i);
  for (const Real sum : sums) total += sum;
  return total / static_cast<Real>(count);
}

template <class Row>
auto InverseRms(const Row& x, double eps) {
  const auto mean = Mean(x.length(0), [&](int64_t i) { return x(i) * x(i); });
  return static_cast<decltype(mean)>(1 / std::sqrt(mean + eps));
}

ndb::Error RmsNorm(In<Floats> xs, In<Floats> ws, double eps, Out<Floats> outs) {
  return ndb::ForEachItem(
      [eps](auto x, auto w, auto out) {
        const int64_t d = x.length(0);
        const auto scale = InverseRms(x, eps);
        for (int64_t i = 0; i < d; ++i) out(i) = x(i) * scale * w(i);
      },
      xs, ws, outs);
}

// `d_w` is the gradient from one row. The runtime sums it over the rows.
ndb::Error RmsNormVjp(In<Floats> xs, In<Floats> ws, In<Floats> d_outs,
                      double eps, Out<Floats> d_xs, Out<Floats> d_ws) {
  return ndb::ForEachItem(
      [eps](auto x, auto w, auto d_out, auto d_x, auto d_w) {
        const int64_t d = x.length(0);
        const auto scale = InverseRms(x, eps);
        const auto pull = scale * scale * Mean(d, [&](int64_t i) {
                            return d_out(i) * w(i) * x(i);
                          });
        for (int64_t i = 0; i < d; ++i) {
          const auto value = x(i);
          const auto gradient = d_out(i) * scale;
          d_x(i) = gradient * w(i) - value * (pull * scale);
          d_w(i) = gradient * value;
        }
      },
      xs, ws, d_outs, d_xs, d_ws);
}

}  // namespace

NDB_MODULE(norms, m) {
  m.Operator("rms_norm", "x[... d], w[d], eps=1e-6 -> out[... d]", RmsNorm)
      .Vjp(RmsNormVjp)
      .Doc("Scales each row to a root mean square of 1, and then by `w`.");
}
