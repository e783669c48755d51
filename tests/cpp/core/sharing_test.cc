#include "ndbridge/sharing/internal/sharing.h"

#include <cstdint>
#include <cstring>
#include <future>
#include <random>
#include <string_view>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/core/views.h"
#include "ndbridge/cuda/allocate.h"
#include "tests/cpp/support.h"
#include "tests/platform/system.h"

namespace ndbridge::test {
namespace {

Tensor SharedBytes(int64_t count, size_t alignment = 0) {
  return Must(Tensor::Allocate(DType::kUInt8, {count},
                               {.alignment = alignment, .shared = true}));
}

TEST(Sharing, IsARequirementLikeAnyOther) {
  const Tensor plain = TensorOf<float>({1, 2, 3}, {3});
  EXPECT_FALSE(plain.shared());
  EXPECT_FALSE(Tensor().shared());
  const Tensor copy = Must(Conform(plain, {.shared = true}));
  EXPECT_EQ(copy.copy_reason(), CopyReason::kShared);
  EXPECT_THAT(ValuesOf<float>(copy), ElementsAre(1, 2, 3));
  const Tensor tail = Must(Slice(copy, {Index::Range(1)}));
  const Tensor same =
      Must(Conform(tail, {.copy = Copy::kNever, .shared = true}));
  EXPECT_EQ(same.view().data, tail.view().data);
  EXPECT_FALSE(Must(Conform(copy, {.copy = Copy::kAlways})).shared());

  EXPECT_EQ(RequiredCopyReason(
                Conform(plain, {.writable = true, .shared = true}).status()),
            CopyReason::kShared);
  const std::string_view cell = "x";
  EXPECT_THAT(
      Conform(Must(Tensor::FromStrings({&cell, 1}, {})), {.shared = true}),
      FailsWith("strings cannot"));
  EXPECT_THAT(
      AllocateOn({DeviceType::kCudaHost}, DType::kBool, {1}, {.shared = true}),
      FailsWith("on the CPU"));
  EXPECT_THAT(
      Tensor::Allocate(DType::kUInt8, {int64_t{1} << 50}, {.shared = true}),
      FailsWith("bytes of shared memory"));
}

TEST(Sharing, BlocksNeverOverlap) {
  const auto churn = [](unsigned seed) {
    std::minstd_rand random(seed);
    std::vector<std::pair<Tensor, uint8_t>> live(64);
    for (int step = 0; step < 2000; ++step) {
      auto& [tensor, byte] = live[random() % live.size()];
      if (tensor) {
        const auto bytes = Must(Flat<const uint8_t>(tensor.view()));
        ASSERT_EQ(std::string_view(reinterpret_cast<const char*>(bytes.data()),
                                   bytes.size())
                      .find_first_not_of(static_cast<char>(byte)),
                  std::string_view::npos);
      }
      const size_t alignment = size_t{1} << random() % 14;
      tensor = SharedBytes(random() % (1 << random() % 17), alignment);
      ASSERT_TRUE(tensor.shared());
      ASSERT_EQ(reinterpret_cast<uintptr_t>(tensor.view().data) % alignment, 0);
      byte = static_cast<uint8_t>(1 + step % 255);
      std::memset(tensor.view().data, byte, tensor.view().nbytes());
      if (step % 100 == 0) internal::TidySharedMemory();
    }
  };
  auto other = std::async(std::launch::async, churn, 1);
  churn(2);
  other.get();
  internal::TidySharedMemory();
  EXPECT_EQ(SharedFileBytes(), 0);
}

TEST(Sharing, AnOfferKeepsItsBlockAndAStaleHandleIsRefused) {
  const Tensor neighbour = SharedBytes(1);  // It keeps the arena open.
  const auto offer = [] {
    const Tensor tensor = SharedBytes(1);
    *static_cast<char*>(tensor.view().data) = 7;
    return Must(internal::LendShared(tensor.view(),
                                     internal::Lending::kUntilClaimed))
        .handle;
  };
  const internal::SharedHandle handle = offer();
  internal::TidySharedMemory();
  EXPECT_EQ(internal::UnclaimedOffers().size(), 1);
  EXPECT_EQ(*Must(internal::ClaimShared(handle))->data(), 7);
  internal::TidySharedMemory();
  const Tensor successor = SharedBytes(1);
  EXPECT_THAT(internal::ClaimShared(handle), FailsWith("no process holds it"));
}

}  // namespace
}  // namespace ndbridge::test
