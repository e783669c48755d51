// The addresses here lead nowhere, and no driver is loaded: a plan needs
// neither.

#include "ndbridge/convert/internal/plan.h"

#include <cstdint>

#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

using internal::MakePlan;
using internal::Plan;

TensorView Unreadable(DType dtype, Device device = {}) {
  static constexpr int64_t kShape[] = {4};
  static constexpr int64_t kStrides[] = {8};
  return {.data = reinterpret_cast<void*>(4096),
          .dtype = dtype,
          .device = device,
          .shape = kShape,
          .byte_strides = kStrides};
}

TEST(PlanTest, ACopyNamesItsReasonAndItsPlace) {
  const Device gpu = {DeviceType::kCuda, 3};
  const Plan download = Must(
      MakePlan(Unreadable(DType::kInt8, gpu), nullptr, {.device = Device{}}));
  EXPECT_TRUE(download.copies);
  EXPECT_EQ(download.reason, CopyReason::kDevice);
  EXPECT_EQ(download.device, Device{});

  const Plan reorder = Must(
      MakePlan(Unreadable(DType::kInt8, gpu), nullptr, {.order = Order::kC}));
  EXPECT_EQ(reorder.reason, CopyReason::kOrder);
  EXPECT_EQ(reorder.device, gpu);

  const Plan pack =
      Must(MakePlan(Unreadable(DType::kInt4), nullptr, {.packed = true}));
  EXPECT_EQ(pack.reason, CopyReason::kPacking);
  EXPECT_TRUE(pack.packed);
  EXPECT_EQ(RequiredCopyReason(
                MakePlan(Unreadable(DType::kInt8), nullptr, {.writable = true})
                    .status()),
            CopyReason::kReadOnly);
}

TEST(PlanTest, APrivateCopyIsNotCopiedAgain) {
  const Plan plan =
      Must(MakePlan(Unreadable(DType::kInt8), nullptr, {.copy = Copy::kAlways},
                    {.copied = CopyReason::kSequence, .private_copy = true}));
  EXPECT_FALSE(plan.copies);
  EXPECT_EQ(plan.reason, CopyReason::kRequested);
}

TEST(PlanTest, OnlyARequirementThatKnowsOfTheScaleGetsIt) {
  const Quantization scale = {.scales = {2}, .zero_points = {100}};
  const TensorView labelled = Unreadable(DType::kQInt8);
  EXPECT_THAT(MakePlan(labelled, &scale, {.dtype = DType::kInt8}),
              FailsWith("stored()"));
  EXPECT_TRUE(
      Must(MakePlan(labelled, &scale, {.dtype = DType::kQInt16})).copies);
  EXPECT_THAT(MakePlan(Unreadable(DType::kInt8), &scale,
                       {.dtype = DType::kInt4, .accept_scale = true}),
              FailsWith("zero point 100 does not fit"));
}

TEST(PlanTest, ManagedMemoryIsHeldOnlyForANamedGpu) {
  const TensorView view = Unreadable(DType::kInt8, {DeviceType::kCudaManaged});
  EXPECT_FALSE(
      Must(MakePlan(view, nullptr, {.device = Device{}})).holds_for_gpu);
  const Plan plan =
      Must(MakePlan(view, nullptr, {.device = Device{DeviceType::kCuda, 1}}));
  EXPECT_TRUE(plan.holds_for_gpu);
  EXPECT_FALSE(plan.copies);
}

}  // namespace
}  // namespace ndbridge::test
