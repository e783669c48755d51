// Views, runs and kernels, through the table and ndb.h.

#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/ndb/kernel.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {

// Its elements are defined only once it has been waited for.
struct Late {
  std::unique_ptr<std::vector<int8_t>> values =
      std::make_unique<std::vector<int8_t>>(4);
};

}  // namespace ndbridge::test

template <>
struct ndb::Traits<ndbridge::test::Late> {
  static Spec Describe(const ndbridge::test::Late& late) {
    return {late.values->data(), {4}};
  }
  static Error Wait(const ndbridge::test::Late& late) {
    for (int8_t i = 0; i < 4; ++i) (*late.values)[i] = i;
    return {};
  }
};

namespace ndbridge::test {
namespace {

using ::testing::ElementsAre;
using KernelsTest = TableTest;

TEST_F(KernelsTest, EveryViewHasAWrapper) {
  using ndb::Index;
  const ndb::Tensor six = Import("np.arange(6, dtype='u1')");
  const ndb::Tensor rows = Must(ndb::Reshape(six, {2, -1}));
  const auto bytes = ElementsOf<uint8_t>;
  EXPECT_THAT(bytes(Must(ndb::Transpose(rows))), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(bytes(Must(ndb::Transpose(rows, {0, -1}))), bytes(six));
  const ndb::Tensor last = Must(
      ndb::Slice(rows, {Index::Range(Index::kOpen, Index::kOpen, -1),
                        Index::Ellipsis(), Index::At(-1), Index::NewAxis()}));
  EXPECT_THAT(bytes(Must(ndb::BroadcastTo(last, {2, 2}))),
              ElementsAre(5, 5, 2, 2));
  EXPECT_THAT(ElementsOf<int16_t>(Must(ndb::Piece(six, 1, NDB_INT16, {1}))),
              ElementsAre(0x0201));
  const ndb::Tensor nibbles =
      Must(ndb::BitCast(six, NDB_UINT4, /*packed=*/true));
  EXPECT_EQ(nibbles.view().size(), 12);
  const ndb::Tensor padded =
      Must(ndb::BitCast(six, NDB_UINT4, /*packed=*/false));
  EXPECT_EQ(padded.view().size(), 6);
  const std::vector<Index> all = {
      Index::Range(Index::kOpen, Index::kOpen, Index::kOpen)};
  EXPECT_THAT(bytes(Must(ndb::Slice(six, all))), bytes(six));
  const float half = 0.5;
  const ndb_quantization scale = {sizeof scale, 1, &half};
  const ndb::Tensor scaled = Must(ndb::WithQuantization(last, scale));
  EXPECT_THAT(ElementsOf<float>(Must(ndb::Dequantize(scaled))),
              ElementsAre(2.5, 1));
  EXPECT_EQ(
      Must(ndb::WithQuantization(scaled, std::nullopt)).quantization().count,
      0);
  EXPECT_EQ(Must(ndb::WithQuantization(scaled, six.quantization()))
                .quantization()
                .count,
            0);
  EXPECT_EQ(ndb::Slice(six, {Index::At(6)}).error().kind(), NDB_INDEX_ERROR);
  EXPECT_FALSE(ndb::Transpose(ndb::Tensor()));
  EXPECT_THAT(ndb::Slice(six, {Index{{9}}}).error().message(),
              HasSubstr("kind"));
}

TEST_F(KernelsTest, AViewWaitsForItsParentsElements) {
  const ndb::Tensor tail =
      Must(ndb::Slice(Must(ndb::Tensor::Wrap(Late())), {ndb::Index::Range(2)}));
  EXPECT_THAT(ElementsOf<int8_t>(tail), ElementsAre(2, 3));
}

TEST_F(KernelsTest, ASetARangeAndAPitchCanBeRequired) {
  const auto require = ndb::Require()
                           .dtypes(ndb::Floats::kDTypes)
                           .ranks(2, 3)
                           .any_pitch(NDB_C_ORDER);
  EXPECT_EQ(Import("np.ones((4, 4), 'f2')[1:, 1:]", require).copy_reason(),
            NDB_REASON_NONE);
  EXPECT_EQ(Import("np.ones((4, 4))[:, ::2]", require).copy_reason(),
            NDB_REASON_ORDER);
  const ndb::Tensor cast = Import("np.ones((1, 1, 1), 'i2')", require);
  EXPECT_EQ(cast.view().dtype, NDB_FLOAT32);
  for (const char* narrow : {"np.ones((1, 1), 'u1')", "[[True]]"}) {
    const ndb::Tensor widened = Import(narrow, require);
    EXPECT_EQ(widened.view().dtype, NDB_FLOAT32) << narrow;
  }
  const ndb::Tensor none =
      Import("[]", ndb::Require().dtypes(ndb::Integers::kDTypes).ranks(2, 3));
  EXPECT_EQ(none.view().dtype, NDB_INT64);
  EXPECT_EQ(none.view().rank, 2);
  EXPECT_THAT(
      ndb::FromPython(Eval("np.ones(1)").get(), require).error().message(),
      HasSubstr("rank"));
  EXPECT_THAT(ndb::Dispatch<ndb::Floats>(NDB_INT8, [](auto) {}).message(),
              HasSubstr("is int8, but must be one of float16, float32"));
}

TEST_F(KernelsTest, ArraysAreWalkedOnAnyThread) {
  const auto column = Must(
      ndb::Array<const int32_t>::From(Import("np.array([[10], [20]], 'i4')")));
  const auto sums = Must(ndb::Array<float>::From(
      Import("np.arange(12, dtype='f4').reshape(6, 2)[::-2].T")));
  std::thread([&] {
    EXPECT_TRUE(ndb::ForEach(
                    [](int32_t x, float& sum) { sum += static_cast<float>(x); },
                    column, sums)
                    .ok());
  }).join();
  EXPECT_THAT(ElementsOf<float>(sums.tensor()),
              ElementsAre(20, 16, 12, 31, 27, 23));
  const auto nothing = [](int64_t /*count*/, auto... /*runs*/) {};
  EXPECT_THAT(ndb::ForEachRun(nothing, sums, sums).message(),
              HasSubstr("overlaps"));
  const auto four = Must(ndb::Array<const double>::From(Import("np.ones(4)")));
  EXPECT_THAT(ndb::ForEachRun(nothing, sums, four).message(),
              HasSubstr("lengths 3 and 4"));
}

TEST_F(KernelsTest, AFaultySignatureSaysWhere) {
  ndb_kernel* kernel = nullptr;
  for (const char* text : {"", "x[", "x[a ...]", "x, x", "x ->", "x[a? b]",
                           "x[99999999999999999999]", "x y", "x[3?]"}) {
    EXPECT_THAT(Said(api.kernel_new(text, nullptr, nullptr, 1, &kernel)),
                HasSubstr("characters"))
        << text;
  }
  std::string many = "x";
  for (int i = 0; i < NDB_MAX_OPERANDS; ++i) many += ", x" + std::to_string(i);
  EXPECT_THAT(Said(api.kernel_new(many.c_str(), nullptr, nullptr, 17, &kernel)),
              HasSubstr("at most 16"));
  EXPECT_EQ(kernel, nullptr);
}

TEST_F(KernelsTest, AKernelCanBeCheckedBeforeItsFirstCall) {
  const auto function = [](const ndb::Array<const float, ndb::Rank<2>>&) {};
  EXPECT_TRUE(ndb::Kernel("x[... n]", function).Check().ok());
  EXPECT_THAT(ndb::Kernel("x[n]", function).Check().message(),
              HasSubstr("its type has rank 2"));
  EXPECT_THAT(ndb::Kernel("x, y", function).Check().message(),
              HasSubstr("has 2 arrays"));
}

TEST_F(KernelsTest, ACallFromC) {
  ndb_kernel* kernel = nullptr;
  ASSERT_EQ(
      Said(api.kernel_new("x[... n] -> y[n 2]", nullptr, nullptr, 2, &kernel)),
      "");
  const PyRef x = Eval("np.ones((4, 3), 'i2')");
  ndb_operand operands[2] = {{x.get()}};
  ASSERT_EQ(Said(api.begin_call(kernel, operands)), "");
  EXPECT_EQ(operands[0].batch_rank, 1);
  PyObject* result = nullptr;
  ASSERT_EQ(Said(api.end_call(kernel, operands, nullptr, &result)), "");
  Bind("y", result);
  EXPECT_EQ(Eval("y.shape == (3, 2) and y.dtype == 'i2'").get(), Py_True);
  EXPECT_THAT(Said(api.end_call(kernel, operands, nullptr, nullptr)),
              HasSubstr("has ended"));
  api.kernel_free(kernel);
}

TEST_F(KernelsTest, AKernelThatThrowsKeepsNothing) {
  const auto kernel = ndb::Kernel(
      "x -> y", [](ndb::In<float> /*x*/, ndb::Out<float> /*y*/) { throw 1; });
  const PyRef x = Eval("np.ones(2, 'f4')");
  const Py_ssize_t references = Py_REFCNT(x.get());
  EXPECT_THROW(static_cast<void>(kernel(x.get(), nullptr)), int);
  api.drain();
  EXPECT_EQ(Py_REFCNT(x.get()), references);
}

TEST_F(KernelsTest, NarrowFloatsActAsNumbers) {
  ndb::Bfloat16 x = 3;
  x *= x;
  x -= 0.5;
  EXPECT_EQ(x, 8.5);
  EXPECT_EQ(ndb::Float8E5M2(x), 8);
  EXPECT_EQ(ndb::Float16::FromBits(0x3C00), 1);
  EXPECT_EQ(ndb::Float16(-2).bits(), 0xC000);
}

}  // namespace
}  // namespace ndbridge::test
