#include "ndbridge/core/dlpack.h"

#include <dlpack/dlpack.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

struct Grid {
  std::vector<float> values;
  std::vector<uint64_t> shape;
  std::vector<int16_t> element_strides;
  std::shared_ptr<void> owner;
};

struct FailedEvent : ReadyEvent {
  absl::Status Wait() const override {
    return absl::AbortedError("kernel died");
  }
};

}  // namespace
}  // namespace ndbridge::test

template <>
struct ndbridge::TensorTraits<ndbridge::test::Grid> {
  static TensorSpec Describe(const test::Grid& g) {
    return {g.values.data(), DType::kFloat32, g.shape,
            Dims(g.element_strides).Times(sizeof(float))};
  }
};

namespace ndbridge::test {
namespace {

class DLPackTest : public ::testing::Test {
 protected:
  // A foreign 2 x 3 float32 tensor.
  DLManagedTensorVersioned Foreign() {
    return {{1, 99},
            &releases_,
            [](DLManagedTensorVersioned* self) {
              ++*static_cast<std::atomic<int>*>(self->manager_ctx);
            },
            0,
            {data_, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape_, nullptr, 0}};
  }

  std::atomic<int> releases_ = 0;
  float data_[13] = {0, 1, 2, 3, 4, 5, 6};
  int64_t shape_[2] = {2, 3};
};

TEST_F(DLPackTest, AddsTheOffsetAndTakesNullStridesAndANullDeleter) {
  DLManagedTensor legacy = {Foreign().dl_tensor, nullptr, nullptr};
  legacy.dl_tensor.byte_offset = 4;
  const Tensor tensor = Must(FromDLPack(&legacy));
  shape_[0] = 0;
  EXPECT_THAT(ValuesOf<float>(tensor), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_FALSE(tensor.view().writable);
}

TEST_F(DLPackTest, EveryBadFieldIsNamedAndTheDeleterRunsOnce) {
  int64_t negative[] = {2, -3};
  int64_t huge[] = {INT64_MAX, 3};
  using M = DLManagedTensorVersioned;
  const std::pair<std::function<void(M&)>, const char*> cases[] = {
      {[](M& m) { m.version.major = 2; }, "major version 2"},
      {[](M& m) { m.dl_tensor.ndim = 65; }, "ndim is 65"},
      {[](M& m) { m.dl_tensor.ndim = -1; }, "ndim is -1"},
      {[](M& m) { m.dl_tensor.shape = nullptr; }, "shape is null"},
      {[&](M& m) { m.dl_tensor.shape = negative; }, "axis 1"},
      {[&](M& m) { m.dl_tensor.shape = huge; }, "overflows"},
      {[&](M& m) { m.dl_tensor.strides = huge; }, "stride of axis 0"},
      {[](M& m) { m.dl_tensor.data = nullptr; }, "null"},
      {[](M& m) { m.dl_tensor.byte_offset = UINT64_MAX; }, "byte_offset"},
      {[](M& m) { m.dl_tensor.device.device_id = -1; }, "device"},
      {[](M& m) { m.dl_tensor.dtype.lanes = 0; }, "0 lanes"},
      {[](M& m) { m.dl_tensor.dtype = {kDLBool, 1, 1}; }, "1 bits"},
      {[](M& m) { m.dl_tensor.dtype = {kDLFloat4_e2m1fn, 8, 1}; }, "code 17"},
  };
  for (const auto& [spoil, message] : cases) {
    releases_ = 0;
    M managed = Foreign();
    spoil(managed);
    EXPECT_THAT(FromDLPack(&managed), FailsWith(message));
    EXPECT_EQ(releases_, 1) << message;
  }
}

TEST_F(DLPackTest, LanesBecomeElements) {
  auto vectors = Foreign();
  vectors.dl_tensor.dtype.lanes = 2;
  const Tensor wide = Must(FromDLPack(&vectors));
  EXPECT_THAT(wide.view().shape, ElementsAre(2, 3, 2));

  auto pairs = Foreign();
  int64_t strides[] = {3, 1};
  pairs.dl_tensor.strides = strides;
  pairs.dl_tensor.dtype = {kDLFloat4_e2m1fn, 4, 2};
  const Tensor packed = Must(FromDLPack(&pairs));
  EXPECT_THAT(packed.view().shape, ElementsAre(2, 6));
  EXPECT_EQ(packed.view().nbytes(), 6);
}

TEST_F(DLPackTest, AnUnreadableDevicePassesThrough) {
  auto managed = Foreign();
  managed.dl_tensor.device = {kDLOpenCL, 3};
  managed.dl_tensor.data = reinterpret_cast<void*>(0x11);
  managed.dl_tensor.byte_offset = 256;
  Tensor tensor = Must(FromDLPack(&managed));
  EXPECT_THAT(Conform(tensor, {.order = Order::kF}), FailsWith("opencl:3"));
  DLManagedTensorVersioned* out = Must(ToDLPack(std::move(tensor)));
  EXPECT_EQ(out->dl_tensor.data, managed.dl_tensor.data);
  EXPECT_EQ(out->dl_tensor.byte_offset, 256);
  EXPECT_EQ(out->dl_tensor.device.device_type, kDLOpenCL);
  EXPECT_EQ(releases_, 0);
  out->deleter(out);
  EXPECT_EQ(releases_, 1);
}

TEST_F(DLPackTest, ExportsAnyOwnerWithAnyIntegers) {
  DLManagedTensorVersioned* out = Must(
      ToDLPack(Grid{{1, 2, 3, 4}, {2, 2}, {1, 2}, CountingOwner(releases_)}));
  EXPECT_EQ(out->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  EXPECT_THAT(absl::MakeSpan(out->dl_tensor.strides, 2), ElementsAre(1, 2));
  EXPECT_THAT(ValuesOf<float>(
                  Must(Conform(Must(FromDLPack(out)), {.order = Order::kC}))),
              ElementsAre(1, 3, 2, 4));
  EXPECT_EQ(releases_, 1);
  EXPECT_THAT(
      ToDLPack(Grid{{1}, {1, UINT64_MAX}, {}, CountingOwner(releases_)}),
      FailsWith("axis 1"));
  EXPECT_THAT(ToLegacyDLPack(Grid{{1}, {1}, {}, CountingOwner(releases_)}),
              FailsWith("read-only"));
  EXPECT_EQ(releases_, 3);
}

TEST_F(DLPackTest, RefusesWhatItCannotExpress) {
  EXPECT_THAT(ToDLPack(Must(Tensor::FromStrings({"a"}, {}))),
              FailsWith("string"));
  const Tensor odd =
      Must(Tensor::Wrap(0, {data_, DType::kComplex64, {2}, {12}}));
  EXPECT_EQ(RequiredCopyReason(ToDLPack(odd).status()), CopyReason::kOrder);
  TensorSpec spec(data_, DType::kFloat32, {2});
  spec.ready = std::make_shared<FailedEvent>();
  EXPECT_THAT(ToDLPack(Must(Tensor::Wrap(0, spec))), FailsWith("kernel died"));
  EXPECT_THAT(ToDLPack(Tensor()), FailsWith("null"));
}

}  // namespace
}  // namespace ndbridge::test
