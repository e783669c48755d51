#include <ndbridge/ndb/module.h>

#include <cmath>

namespace {

using ndb::Floats, ndb::In, ndb::Out;

ndb::Error Softsign(In<Floats> xs, float width, Out<Floats> outs) {
  return ndb::ForEach(
      [width](auto x, auto& out) { out = x / (width + std::abs(x)); }, xs,
      outs);
}

ndb::Error SoftsignVjp(In<Floats> xs, In<Floats> d_outs, float width,
                       Out<Floats> d_xs) {
  return ndb::ForEach(
      [width](auto x, auto d_out, auto& d_x) {
        const auto divisor = width + std::abs(x);
        d_x = d_out * width / (divisor * divisor);
      },
      xs, d_outs, d_xs);
}

}  // namespace

NDB_MODULE(native, m) {
  m.Operator("softsign", "x[...], width=1.0 -> out[...]", Softsign)
      .Vjp(SoftsignVjp)
      .Doc("Squeezes each element into (-1, 1), as x / (width + |x|).");
}
