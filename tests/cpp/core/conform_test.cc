#include "ndbridge/convert/conform.h"

#include <cstdint>
#include <utility>

#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

class ConformTest : public ::testing::Test {
 protected:
  alignas(64) const float data_[7] = {0, 1, 2, 3, 4, 5, 6};
  // [[1, 4], [2, 5], [3, 6]]
  const Tensor transposed_ =
      Must(Tensor::Wrap(0, {data_ + 1, DType::kFloat32, {3, 2}, {4, 12}}));
};

TEST_F(ConformTest, SharesWhatMatches) {
  const Tensor same = Must(Conform(transposed_, {.dtype = DType::kFloat32,
                                                 .shape = Dims{-1, 2},
                                                 .order = Order::kF,
                                                 .copy = Copy::kNever}));
  EXPECT_EQ(same.view().data, data_ + 1);
  EXPECT_EQ(same.copy_reason(), CopyReason::kNone);
}

TEST_F(ConformTest, EveryCopyAndEveryRefusalHasItsReason) {
  const std::pair<Require, CopyReason> cases[] = {
      {{.dtype = DType::kFloat64}, CopyReason::kDType},
      {{.order = Order::kC}, CopyReason::kOrder},
      {{.alignment = 64}, CopyReason::kAlignment},
  };
  for (auto [require, reason] : cases) {
    EXPECT_EQ(Must(Conform(transposed_, require)).copy_reason(), reason);
    require.copy = Copy::kNever;
    EXPECT_EQ(RequiredCopyReason(Conform(transposed_, require).status()),
              reason);
  }
  EXPECT_EQ(
      RequiredCopyReason(Conform(transposed_, {.writable = true}).status()),
      CopyReason::kReadOnly);
  EXPECT_EQ(
      Must(Conform(transposed_, {.writable = true, .copy = Copy::kAlways}))
          .copy_reason(),
      CopyReason::kRequested);
}

TEST_F(ConformTest, CastsAndReordersAtOnce) {
  const Tensor copy = Must(
      Conform(transposed_, {.dtype = DType::kFloat64, .order = Order::kC}));
  EXPECT_THAT(ValuesOf<double>(copy), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_EQ(Must(Conform(copy, {})).copy_reason(), CopyReason::kNone);
}

TEST_F(ConformTest, NamesWhatArrivedAndWhatWasRequired) {
  EXPECT_THAT(Conform(transposed_, {.shape = Dims{-1, 3}}),
              FailsWith("float32 of shape (3, 2) where shape (-1, 3)"));
  EXPECT_THAT(Conform(transposed_, {.dtype = DType::kInt8}),
              FailsWith("cannot cast float32 to int8"));
  EXPECT_THAT(Conform(Tensor(), {}), FailsWith("null"));
}

TEST(Conform, PacksTheFirstElementInTheLowBits) {
  const Tensor padded = TensorOf<uint8_t>({0x1, 0xF, 0x7}, {3}, DType::kInt4);
  const Tensor packed = Must(Conform(padded, {.packed = true}));
  EXPECT_EQ(packed.copy_reason(), CopyReason::kPacking);
  EXPECT_THAT(absl::MakeSpan(static_cast<uint8_t*>(packed.view().data), 2),
              ElementsAre(0xF1, 0x07));
  EXPECT_THAT(ValuesOf<int8_t>(Must(Conform(packed, {.dtype = DType::kInt8}))),
              ElementsAre(1, -1, 7));
}

}  // namespace
}  // namespace ndbridge::test
