// CUDA without Python, for the sanitizers.

#include <atomic>
#include <cstdint>
#include <memory>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/copy.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/cuda/allocate.h"
#include "ndbridge/cuda/event.h"
#include "ndbridge/platform/internal/libraries.h"
#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

constexpr Device kGpu = {DeviceType::kCuda, 0};
constexpr Device kPinned = {DeviceType::kCudaHost, 0};
constexpr Stream kPerThread = {2};

class GpuTest : public testing::Test {
  void TearDown() override {
    DrainCudaReleases();
    EXPECT_EQ(internal::counters.live, 0);
  }
};

TEST_F(GpuTest, AllocatesAlignedMemoryOfEachKind) {
  for (const Device device : {Device{}, kPinned, kGpu}) {
    const Tensor tensor = Must(AllocateOn(device, DType::kInt32, {2, 2},
                                          {Order::kF, 1 << 16}, kPerThread));
    const TensorView& view = tensor.view();
    EXPECT_EQ(view.device, device);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(view.data) % (1 << 16), 0);
    const Tensor source = TensorOf<int16_t>({1, 2, 3, 4}, {2, 2});
    ASSERT_THAT(CopyInto(view, source.view(), {.stream = kPerThread}), IsOk());
    EXPECT_THAT(ValuesOf<int32_t>(Must(
                    Conform(tensor, {.device = Device{}, .order = Order::kC}))),
                ElementsAre(1, 2, 3, 4));
  }
}

TEST_F(GpuTest, RefusalsNameTheCause) {
  EXPECT_THAT(AllocateOn({DeviceType::kCuda, -1}, DType::kInt8, {1}),
              FailsWith("no device cuda:-1"));
  EXPECT_THAT(AllocateOn({DeviceType::kCudaManaged}, DType::kInt8, {1}),
              FailsWith("cannot allocate on cuda_managed"));
  EXPECT_THAT(AllocateOn(kGpu, DType::kString, {1}), FailsWith("not string"));
  EXPECT_THAT(AllocateOn(kGpu, DType::kInt8, {-1}), FailsWith("negative"));
  EXPECT_THAT(AllocateOn(kPinned, DType::kInt8, {INT64_MAX}),
              FailsWith("OUT_OF_MEMORY"));
  EXPECT_THAT(RecordCudaEvent({}, {}), FailsWith("cpu has no CUDA streams"));
}

TEST_F(GpuTest, AnEventOfTheHostIsWaitedForBeforeAnUpload) {
  struct Failing : ReadyEvent {
    absl::Status Wait() const override { return absl::AbortedError("lost"); }
  };
  const float value = 0;
  TensorSpec spec(&value, DType::kFloat32, {});
  spec.ready = std::make_shared<Failing>();
  std::atomic<int> releases = 0;
  EXPECT_THAT(Conform(Must(Tensor::Wrap(CountingOwner(releases), spec)),
                      {.device = kGpu}),
              FailsWith("lost"));
  EXPECT_EQ(releases, 1);
}

// torch's C functions are found in this way, in a library that its own links.
TEST(LibrariesTest, ASymbolIsFoundInALinkedLibrary) {
  const void* in_driver = Must(
      internal::LoadSymbol(internal::kCudaDriverFile, "cuGetProcAddress_v2"));
  EXPECT_NE(internal::SymbolSeenFrom(in_driver, "malloc"), nullptr);
  EXPECT_EQ(internal::SymbolSeenFrom(in_driver, "no_such_symbol"), nullptr);
}

TEST_F(GpuTest, AnOwnerMayDrainWhileItIsReleased) {
  const Tensor memory = Must(AllocateOn(kGpu, DType::kInt8, {1}));
  TensorSpec spec(memory.view().data, DType::kInt8, {1});
  spec.device = kGpu;
  spec.ready = Must(RecordCudaEvent(kGpu, Stream::Current()));
  std::atomic<bool> released = false;
  std::shared_ptr<void> owner(nullptr, [&](void*) {
    DrainCudaReleases();
    released = true;
  });
  Must(Conform(Must(Tensor::Wrap(std::move(owner), spec)), {}));
  DrainCudaReleases();
  EXPECT_TRUE(released);
}

// Each download wants two staging buffers, and there are not enough.
TEST_F(GpuTest, ThreadsShareTheStagingBuffers) {
  std::vector<std::jthread> threads;
  threads.reserve(10);
  for (int seed = 0; seed < 10; ++seed) {
    threads.emplace_back([seed] {
      std::vector<int64_t> values(1'100'000);
      std::iota(values.begin(), values.end(), seed);
      const Tensor there =
          Must(Conform(TensorOf(values, {values.size()}),
                       {.device = kGpu, .stream = kPerThread}));
      const Tensor back =
          Must(Conform(there, {.device = seed % 4 == 0 ? kPinned : Device{},
                               .stream = kPerThread}));
      EXPECT_TRUE(ValuesOf<int64_t>(back) == values);
    });
  }
}

}  // namespace
}  // namespace ndbridge::test
