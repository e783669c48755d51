// Operators through the C table, with no Python in a call.

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/c_api.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// Computes `x * factor` for dense floats, as an operator in C would.
ndb_error* Scaled(void* /*context*/, const ndb_operator_call* call) {
  if (call->scalars[0].real < 0)
    return api.error_new(NDB_VALUE_ERROR, "a negative factor");
  int64_t count = 1;
  for (int32_t axis = 0; axis < call->views[0]->rank; ++axis)
    count *= call->views[0]->shape[axis];
  const auto* x = static_cast<const float*>(call->views[0]->data);
  auto* out = static_cast<float*>(call->views[1]->data);
  for (int64_t i = 0; i < count; ++i)
    out[i] = x[i] * static_cast<float>(call->scalars[0].real);
  return nullptr;
}

class Operators : public TableTest {
 protected:
  // `kinds` has a letter for each parameter: an array, one that is written, one
  // of bools, or a scalar that is a float, an int8 or a bool.
  std::vector<ndb_operator_parameter> ParametersOf(
      const std::string& kinds) const {
    std::vector<ndb_operator_parameter> parameters;
    for (const char kind : kinds) {
      parameters.push_back({.require = kind == 'w'   ? &written_
                                       : kind == '?' ? &bools_
                                                     : &floats_,
                            .scalar = kind == 'f'   ? NDB_FLOAT64
                                      : kind == 'i' ? NDB_INT8
                                      : kind == 'b' ? NDB_BOOL
                                                    : 0});
    }
    return parameters;
  }

  std::string Define(const char* signature, const std::string& kinds,
                     const std::string& vjp_kinds = "") {
    const std::vector<ndb_operator_parameter> own = ParametersOf(kinds);
    const std::vector<ndb_operator_parameter> gradients =
        ParametersOf(vjp_kinds);
    const ndb_operator_spec vjp = {.struct_size = sizeof vjp,
                                   .parameters = gradients.data(),
                                   .count = gradients.size(),
                                   .run = Scaled};
    const ndb_operator_spec spec = {.struct_size = sizeof spec,
                                    .module = "tests",
                                    .name = "scaled",
                                    .signature = signature,
                                    .parameters = own.data(),
                                    .count = own.size(),
                                    .run = Scaled,
                                    .vjp = gradients.empty() ? nullptr : &vjp};
    return Said(api.operator_new(&spec, &op_));
  }

  std::string Call(const ndb_view& x, const ndb_view& out,
                   const ndb_scalar* scalars = nullptr) const {
    const ndb_view* const views[] = {&x, &out};
    return Said(api.operator_run(op_, views, 2, scalars, 0));
  }

  const ndb_require floats_ = {.struct_size = sizeof floats_,
                               .dtype = NDB_FLOAT32,
                               .order = NDB_C_ORDER};
  const ndb_require written_ = {
      .struct_size = sizeof written_, .dtype = NDB_FLOAT32, .writable = 1};
  const ndb_require bools_ = {.struct_size = sizeof bools_, .dtype = NDB_BOOL};
  const ndb_operator* op_ = nullptr;
};

TEST_F(Operators, RunOnBorrowedViewsOfAnyLayout) {
  ASSERT_EQ(Define("x[... d], factor=2 -> out[... d]", "afa"), "");
  float result[6] = {};
  ndb_view out = view_;
  out.data = result;
  EXPECT_EQ(Call(view_, out), "");
  EXPECT_THAT(result, ElementsAre(0, 2, 4, 6, 8, 10));

  int16_t integers[6] = {0, 3, 1, 4, 2, 5};
  const int64_t in_columns[] = {2, 4};
  const int64_t out_columns[] = {4, 8};
  ndb_view x = view_;
  x.data = integers;
  x.dtype = NDB_INT16;
  x.byte_strides = in_columns;
  out.byte_strides = out_columns;
  const ndb_scalar ten = {.real = 10};
  EXPECT_EQ(Call(x, out, &ten), "");
  EXPECT_THAT(result, ElementsAre(0, 30, 10, 40, 20, 50));
}

TEST_F(Operators, AWrongCallIsRefused) {
  ASSERT_EQ(Define("x[... d], factor -> out[... d]", "afa"), "");
  float result[6] = {};
  ndb_view out = view_;
  out.data = result;
  ndb_scalar factor = {.real = 1};
  const auto with = [&](auto change) {
    ndb_view changed = out;
    change(changed);
    return Call(view_, changed, &factor);
  };
  EXPECT_THAT(Call(view_, out), HasSubstr("'factor' has no default"));
  EXPECT_THAT(Call(view_, view_, &factor), HasSubstr("shares memory"));
  EXPECT_THAT(with([](ndb_view& v) { v.rank = 1; }),
              HasSubstr("the inputs make that (2, 3)"));
  EXPECT_THAT(with([](ndb_view& v) { v.writable = 0; }), HasSubstr("writable"));
  EXPECT_THAT(with([](ndb_view& v) { v.dtype = NDB_INT32; }),
              HasSubstr("of float32"));
  EXPECT_THAT(with([](ndb_view& v) { v.device = {NDB_CUDA, 0}; }),
              HasSubstr("runs only on the CPU"));
  EXPECT_THAT(with([](ndb_view& v) { v.data = nullptr; }), ::testing::Ne(""));
  EXPECT_THAT(Said(api.operator_run(op_, nullptr, 2, &factor, 0)),
              HasSubstr("NULL"));
  const ndb_view* const one[] = {&view_};
  EXPECT_THAT(Said(api.operator_run(op_, one, 1, &factor, 0)),
              HasSubstr("has 2 arrays, not 1"));
  factor.real = -1;
  EXPECT_EQ(Call(view_, out, &factor), "a negative factor");
  EXPECT_THAT(result, Each(0));
  EXPECT_THAT(Said(api.operator_to_python(op_)),
              HasSubstr("ndb_import_package"));
}

TEST_F(Operators, ThreadsShareOneThatSums) {
  ASSERT_EQ(Define("x[... d], factor=2 -> total[+ d]", "afa"), "");
  const int64_t shape[] = {3, 20011, 7};
  std::vector<float> ones(3 * 20011 * 7, 1);
  const auto sum = [&] {
    float total[7] = {};
    const ndb_view x = {.struct_size = sizeof x,
                        .data = ones.data(),
                        .shape = shape,
                        .rank = 3,
                        .dtype = NDB_FLOAT32};
    const ndb_view out = {.struct_size = sizeof out,
                          .data = total,
                          .shape = shape + 2,
                          .rank = 1,
                          .dtype = NDB_FLOAT32,
                          .writable = 1};
    EXPECT_EQ(Call(x, out), "");
    EXPECT_THAT(total, Each(2 * 3 * 20011));
  };
  std::thread other(sum);
  sum();
  other.join();
}

TEST_F(Operators, AWrongDefinitionSaysWhy) {
  const struct {
    const char* signature;
    const char* kinds;
    const char* message;
  } cases[] = {
      {"x -> out", "afa", "no array, since the function takes a number"},
      {"x -> out", "aaa", "has 2 parameters, but the function has 3"},
      {"x, n[3] -> out", "afa", "no array, since the function takes a number"},
      {"x=1 -> out", "aa", "no default, since the function takes an array"},
      {"x, n=one -> out", "afa", "needs a number"},
      {"x, n=300 -> out", "aia", "an integer that fits int8"},
      {"x, n=1 -> out", "aba", "True or False"},
      {"x, x=1 -> out", "afa", "the name of a new"},
      {"(n)->(n)", "aa", "a name, as in \"x[... n]"},
      {"n=1, x -> out", "faa", "the inputs after it need one too"},
      {"n -> out[3]", "fa", "an array before '->'"},
      {"x, y", "aa", "and one after"},
      {"x -> out", "wa", "writes to its input 'x'"},
      {"x[n] -> out[m]", "aa", "no input gives the length of 'm'"},
      {"x[n], m=1.5 -> out[m]", "afa", "no input gives the length of 'm'"},
      {"x[n] -> out[... n]", "aa", "no input has the '...'"},
      {"x[+ n] -> out", "aa", "only an operator's output"},
      {"x[...] -> out[+]", "a?", "must hold numbers"},
  };
  for (const auto& [signature, kinds, message] : cases)
    EXPECT_THAT(Define(signature, kinds), HasSubstr(message)) << signature;
  const char* scaled = "x[... d], factor=-1e-3 -> out[... d]";
  EXPECT_EQ(Define(scaled, "afa", "aafa"), "");
  for (const char* wrong : {"afa", "aaa", "aaia"}) {
    EXPECT_THAT(Define(scaled, "afa", wrong),
                HasSubstr("must be \"x[... d], d_out[... d], factor -> d_x\""));
  }
}

}  // namespace
}  // namespace ndbridge::test
