// Operators of every form, for the tests of each framework.

#include <cmath>
#include <complex>
#include <cstdint>
#include <stdexcept>

#include "ndbridge/ndb/module.h"

namespace {

using ndb::Error, ndb::Floats, ndb::In, ndb::Out;
using Reals = ndb::Types<float, double>;
using Unsigned = ndb::Types<uint8_t, uint16_t>;
using Complex = std::complex<double>;

template <class Row>
double InverseRms(const Row& x, double eps) {
  double squares = 0;
  for (int64_t i = 0; i < x.length(0); ++i) squares += double{x(i)} * x(i);
  return 1 / std::sqrt(squares / static_cast<double>(x.length(0)) + eps);
}

Error RmsNorm(In<Floats> xs, In<Floats> ws, double eps,
              Out<Floats, ndb::kInPlace> outs) {
  return ndb::ForEachItem(
      [eps](auto x, auto w, auto out) {
        const double scale = InverseRms(x, eps);
        for (int64_t i = 0; i < x.length(0); ++i) out(i) = x(i) * scale * w(i);
      },
      xs, ws, outs);
}

Error RmsNormVjp(In<Floats> xs, In<Floats> ws, In<Floats> gs, double eps,
                 Out<Floats> dxs, Out<Floats> dws) {
  return ndb::ForEachItem(
      [eps](auto x, auto w, auto g, auto dx, auto dw) {
        const double scale = InverseRms(x, eps);
        double dot = 0;
        for (int64_t i = 0; i < x.length(0); ++i)
          dot += double{x(i)} * w(i) * g(i);
        const double pull =
            dot * scale * scale / static_cast<double>(x.length(0));
        for (int64_t i = 0; i < x.length(0); ++i) {
          dx(i) = scale * (double{g(i)} * w(i) - x(i) * pull);
          dw(i) = scale * x(i) * g(i);
        }
      },
      xs, ws, gs, dxs, dws);
}

template <class Set>
Error Multiply(In<Set> as, In<Set> bs, Out<Set> outs) {
  return ndb::ForEach([](auto a, auto b, auto& out) { out = a * b; }, as, bs,
                      outs);
}

Error MultiplyVjp(In<Floats> as, In<Floats> bs, In<Floats> gs, Out<Floats> das,
                  Out<Floats> dbs) {
  return ndb::ForEach(
      [](auto a, auto b, auto g, auto& da, auto& db) {
        da = g * b;
        db = g * a;
      },
      as, bs, gs, das, dbs);
}

Error ComplexMultiplyVjp(In<Complex> as, In<Complex> bs, In<Complex> gs,
                         Out<Complex> das, Out<Complex> dbs) {
  return ndb::ForEach(
      [](auto a, auto b, auto g, auto& da, auto& db) {
        da = g * std::conj(b);
        db = g * std::conj(a);
      },
      as, bs, gs, das, dbs);
}

// The largest element of each row, where it is, and the row's sum.
Error Summarize(In<Reals> xs, Out<Reals> tops, Out<int32_t> places,
                Out<Reals> sums) {
  if (xs.length(-1) == 0) return {NDB_VALUE_ERROR, "an empty row has no top"};
  return ndb::ForEachItem(
      [](auto x, auto top, auto place, auto sum) {
        place() = 0;
        sum() = 0;
        for (int32_t i = 0; i < x.length(0); ++i) {
          if (x(i) > x(place())) place() = i;
          sum() += x(i);
        }
        top() = x(place());
      },
      xs, tops, places, sums);
}

Error SummarizeVjp(In<Reals> xs, In<Reals> d_tops, In<Reals> d_sums,
                   Out<Reals> dxs) {
  return ndb::ForEachItem(
      [](auto x, auto d_top, auto d_sum, auto dx) {
        int64_t place = 0;
        for (int64_t i = 0; i < x.length(0); ++i) {
          if (x(i) > x(place)) place = i;
          dx(i) = d_sum();
        }
        dx(place) += d_top();
      },
      xs, d_tops, d_sums, dxs);
}

// It has no "...", and an input without a gradient.
Error Take(In<Reals> tables, In<int32_t> idss, Out<Reals> outs) {
  return ndb::ForEachItem(
      [](auto table, auto ids, auto out) -> Error {
        for (int64_t i = 0; i < ids.length(0); ++i) {
          if (ids(i) < 0 || ids(i) >= table.length(0))
            return {NDB_INDEX_ERROR, "an id is outside the table"};
          out(i) = table(ids(i));
        }
        return {};
      },
      tables, idss, outs);
}

Error TakeVjp(In<Reals> /*tables*/, In<int32_t> idss, In<Reals> gs,
              Out<Reals> d_tables) {
  return ndb::ForEachItem(
      [](auto ids, auto g, auto d_table) {
        for (int64_t i = 0; i < d_table.length(0); ++i) d_table(i) = 0;
        for (int64_t i = 0; i < ids.length(0); ++i) d_table(ids(i)) += g(i);
      },
      idss, gs, d_tables);
}

template <class Set>
Error Copy(In<Set> xs, Out<Set> outs) {
  return ndb::ForEach([](auto x, auto& out) { out = x; }, xs, outs);
}

Error TotalVjp(In<Floats> /*xs*/, In<Floats> gs, Out<Floats> dxs) {
  return Copy<Floats>(gs, dxs);
}

Error Histogram(In<int32_t> xs, int64_t bins, Out<int32_t> counts) {
  return ndb::ForEachItem(
      [bins](auto x, auto count) {
        for (int64_t i = 0; i < bins; ++i) count(i) = x() == i ? 1 : 0;
      },
      xs, counts);
}

Error Affine(float scale, In<Reals> xs, int8_t shift, bool negate,
             Out<Reals> outs) {
  const float factor = negate ? -scale : scale;
  return ndb::ForEach([=](auto x, auto& out) { out = x * factor + shift; }, xs,
                      outs);
}

// It fails at a negative element, in the way that `throws` chooses.
Error Root(In<Reals> xs, bool throws, Out<Reals> outs) {
  return ndb::ForEach(
      [throws](auto x, auto& out) -> Error {
        if (x < 0 && throws)
          throw std::runtime_error("thrown at a negative number");
        if (x < 0) return {NDB_VALUE_ERROR, "a negative number has no root"};
        out = std::sqrt(x);
        return {};
      },
      xs, outs);
}

// Its types fix the rank, and ask for another order than frameworks have.
void AddColumns(const ndb::Array<const float, ndb::Rank<2>, NDB_F_ORDER>& a,
                const ndb::Array<const float, ndb::Rank<2>, NDB_F_ORDER>& b,
                const ndb::Array<float, ndb::Rank<2>, NDB_F_ORDER>& out) {
  for (int64_t i = 0; i < out.view().size(); ++i)
    out.data()[i] = a.data()[i] + b.data()[i];
}

// One output has no "...", so the items are not independent.
Error ScaleAndCount(In<float> xs, In<float> ws, Out<float> outs,
                    Out<int32_t> count) {
  *static_cast<int32_t*>(count.view().data) =
      static_cast<int32_t>(xs.view().size());
  return Multiply<float>(xs, ws, outs);
}

Error ScaleVjp(In<float> xs, In<float> ws, In<float> gs, Out<float> dxs,
               Out<float> dws) {
  if (Error error = Multiply<float>(gs, ws, dxs); !error.ok()) return error;
  return Multiply<float>(gs, xs, dws);
}

// Its terms must be a matrix.
void CopyRows(const ndb::Array<const float, ndb::AnyShape, NDB_C_ORDER>& x,
              const ndb::Array<float, ndb::Rank<2>, NDB_C_ORDER>& terms) {
  for (int64_t i = 0; i < x.size(); ++i) terms.data()[i] = x.data()[i];
}

Error AddWide(In<float> xs, In<int64_t> ns, Out<float> outs) {
  return ndb::ForEach(
      [](float x, int64_t n, float& out) { out = x + static_cast<float>(n); },
      xs, ns, outs);
}

// Each output element says how many items the call that wrote it was given.
Error PieceSize(In<float> xs, Out<float> outs) {
  const auto size = static_cast<float>(xs.view().size());
  return ndb::ForEach([size](auto& out) { out = size; }, outs);
}

// Its inputs have dtypes that JAX's numbers lack by default.
Error ShiftRight(In<Unsigned> xs, In<int64_t> bitss, Out<Unsigned> outs) {
  return ndb::ForEach(
      [](auto x, auto bits, auto& out) { out = x >> (bits & 7); }, xs, bitss,
      outs);
}

}  // namespace

NDB_MODULE(operator_probe, m) {
  const char* elementwise = "a[...], b[...] -> out[...]";
  m.Operator("rms_norm", "x[... d], w[d], eps=1e-6 -> out[... d]", RmsNorm)
      .Vjp(RmsNormVjp)
      .Doc("Scales each row to a root mean square of 1, and then by `w`.");
  m.Operator("multiply", elementwise, Multiply<Floats>).Vjp(MultiplyVjp);
  m.Operator("multiply_no_vjp", elementwise, Multiply<Floats>);
  m.Operator("multiply_integers", elementwise,
             Multiply<ndb::Types<int8_t, int32_t>>);
  m.Operator("multiply_complex", elementwise, Multiply<Complex>)
      .Vjp(ComplexMultiplyVjp);
  m.Operator("summarize", "x[... d] -> top[...], place[...], sum[...]",
             Summarize)
      .Vjp(SummarizeVjp);
  m.Operator("take", "table[v], ids[n] -> out[n]", Take).Vjp(TakeVjp);
  m.Operator("total", "x[... d] -> total[+ d]", Copy<Floats>).Vjp(TotalVjp);
  m.Operator("histogram", "x[...], bins=4 -> counts[+ bins]", Histogram);
  m.Operator("affine", "scale, x[...], shift=0, negate=False -> out[...]",
             Affine);
  m.Operator("root", "x[...], throws=False -> out[...]", Root);
  m.Operator("add_columns", "a[... d], b[... d] -> out[... d]", AddColumns);
  m.Operator("shift_right", elementwise, ShiftRight);
  m.Operator("scale_and_count", "x[... d], w[d] -> out[... d], count[]",
             ScaleAndCount)
      .Vjp(ScaleVjp);
  m.Operator("total_of_rows", "x[... d] -> total[+ d]", CopyRows);
  m.Operator("total_of_integers", "x[...] -> total[+]",
             Copy<ndb::Types<int64_t, uint64_t>>);
  m.Operator("total_of_long_doubles", "x[...] -> total[+]",
             Copy<ndb::Types<long double>>);  // NOLINT(google-runtime-float)
  m.Operator("add_wide", "x[...], n[] -> out[...]", AddWide);
  m.Operator("piece_size", "x[...] -> out[...]", PieceSize);
}
