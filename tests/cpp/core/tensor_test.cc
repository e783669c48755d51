#include "ndbridge/core/tensor.h"

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

// Its elements move with it.
struct alignas(16) InlineTensor {
  std::array<float, 3> values;
  bool deleted = false;
};

}  // namespace
}  // namespace ndbridge::test

template <>
struct ndbridge::TensorTraits<ndbridge::test::InlineTensor> {
  static absl::StatusOr<TensorSpec> Describe(const test::InlineTensor& t) {
    if (t.deleted) return absl::FailedPreconditionError("buffer was deleted");
    return TensorSpec(t.values.data(), DType::kFloat32, {3});
  }
};

namespace ndbridge::test {
namespace {

static_assert(sizeof(Tensor) == sizeof(void*));

uintptr_t Address(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.view().data);
}

TEST(Tensor, AllocatesAlignedAndDense) {
  for (const DTypeInfo& info : AllDTypes()) {
    if (info.dtype == DType::kString) continue;
    const Tensor tensor = Must(Tensor::Allocate(info.dtype, {3, 5}));
    EXPECT_EQ(Address(tensor) % 64, 0);
    EXPECT_THAT(tensor.view().byte_strides,
                ElementsAre(5 * info.itemsize(), info.itemsize()));
  }
  const Tensor tensor = Must(Tensor::Allocate(
      DType::kInt16, {3, 5}, {.order = Order::kF, .alignment = 4096}));
  EXPECT_EQ(Address(tensor) % 4096, 0);
  EXPECT_THAT(tensor.view().byte_strides, ElementsAre(2, 6));
}

TEST(Tensor, PackedSizesRoundUpOnce) {
  const Tensor tensor =
      Must(Tensor::Allocate(DType::kFloat6E2M3Fn, {3, 3}, {.packed = true}));
  EXPECT_EQ(tensor.view().nbytes(), 7);
}

TEST(Tensor, AllocateRefusesBadRequests) {
  EXPECT_THAT(Tensor::Allocate(DType::kInt8, {1}, {.alignment = 48}),
              FailsWith("power of two"));
  EXPECT_THAT(Tensor::Allocate(DType::kInt8, {int64_t{1} << 62}),
              FailsWith("cannot allocate"));
  EXPECT_THAT(Tensor::Allocate(DType::kInt8, {1}, {.packed = true}),
              FailsWith("packed"));
  EXPECT_THAT(Tensor::Allocate(DType::kString, {1}), FailsWith("values"));
}

TEST(Tensor, BadSpecsNameTheCauseAndReleaseTheOwnerOnce) {
  float data[4] = {};
  const auto f32 = DType::kFloat32;
  TensorSpec scaled(data, DType::kQInt8, {4});
  scaled.quantization = std::make_shared<Quantization>(Quantization{{0.0F}});
  const std::pair<TensorSpec, const char*> cases[] = {
      {{data, f32, std::vector<int>(65, 1)}, "limit of 64"},
      {{data, f32, std::vector<int>(100000, 1)}, "limit of 64"},
      {{data, f32, {2, -1}}, "axis 1 has the negative length"},
      {{data, f32, {1, UINT64_MAX}}, "length of axis 1 does not fit"},
      {{data, f32, {0, INT64_MAX / 2}}, "overflows int64 at axis 1"},
      {{data, f32, {2, 2}, {4}}, "1 strides"},
      {{data, f32, {3}, {INT64_MAX}}, "stride of axis 0"},
      {{data, f32, {2}, {INT64_MIN / 2}}, "address space"},
      {{data, f32, {1, 1}, Dims{1, INT64_MAX}.Times(4)},
       "stride of axis 1 does not fit"},
      {{static_cast<float*>(nullptr), f32, {1}}, "null"},
      {{data, static_cast<DType>(200), {1}}, "unknown dtype"},
      {scaled, "positive, finite"},
  };
  for (const auto& [spec, message] : cases) {
    std::atomic<int> releases = 0;
    auto owner = CountingOwner(releases);
    EXPECT_THAT(Tensor::Wrap(std::move(owner), spec), FailsWith(message));
    EXPECT_EQ(releases, 1) << message;
  }
}

TEST(Tensor, TakesRankZeroRank64AndEmptyWithoutData) {
  const float value = 3;
  const Tensor scalar = Must(Tensor::Wrap(0, {&value, DType::kFloat32, {}}));
  EXPECT_EQ(scalar.view().rank(), 0);
  EXPECT_EQ(scalar.view().size(), 1);
  EXPECT_FALSE(scalar.view().writable);
  const Tensor deep = Must(
      Tensor::Wrap(0, {&value, DType::kFloat32, std::vector<uint8_t>(64, 1)}));
  EXPECT_EQ(deep.view().rank(), 64);
  const Tensor empty = Must(Tensor::Wrap(
      0, {static_cast<float*>(nullptr), DType::kFloat32, {3, 0, 2}}));
  EXPECT_THAT(empty.view().shape, ElementsAre(3, 0, 2));
}

TEST(Tensor, TheLastOfManyThreadsReleasesOnce) {
  std::atomic<int> releases = 0;
  int value = 0;
  std::vector<std::jthread> threads;
  {
    const Tensor tensor = Must(
        Tensor::Wrap(CountingOwner(releases), {&value, DType::kInt32, {}}));
    for (int i = 0; i < 8; ++i) {
      threads.emplace_back(
          [tensor] { std::vector<Tensor>(1000, tensor).clear(); });
    }
    EXPECT_EQ(releases, 0);
  }
  threads.clear();
  EXPECT_EQ(releases, 1);
}

TEST(Tensor, ALeaseKeepsTheOwner) {
  std::atomic<int> releases = 0;
  int value = 0;
  const Lease lease =
      Must(Tensor::Wrap(CountingOwner(releases), {&value, DType::kInt32, {}}))
          .Detach();
  EXPECT_EQ(releases, 0);
  lease.release(lease.context);
  EXPECT_EQ(releases, 1);
}

TEST(Tensor, FollowsElementsThatMoveWithTheirOwner) {
  const Tensor described = Must(Tensor::Wrap(InlineTensor{{1, 2, 3}}));
  EXPECT_THAT(ValuesOf<float>(described), ElementsAre(1, 2, 3));
  EXPECT_EQ(Address(described) % 16, 0);

  auto small = std::make_unique<std::string>("ab");
  const TensorSpec spec(small->data(), DType::kUInt8, {2});
  const Tensor wrapped = Must(Tensor::Wrap(std::move(*small), spec));
  small.reset();
  EXPECT_THAT(ValuesOf<uint8_t>(wrapped), ElementsAre('a', 'b'));
}

TEST(Tensor, PassesOnDescribesError) {
  EXPECT_THAT(Tensor::Wrap(InlineTensor{{}, true}), FailsWith("was deleted"));
}

TEST(Tensor, StringsAreCopiedWithTheirNuls) {
  std::string text("a\0b", 3);
  const Tensor tensor = Must(Tensor::FromStrings({text, ""}, {2}));
  text = "zzz";
  EXPECT_THAT(ValuesOf<std::string_view>(tensor),
              ElementsAre(std::string_view("a\0b", 3), ""));
  EXPECT_THAT(Tensor::FromStrings({"a"}, {2}), FailsWith("do not fill"));
}

TEST(Accessor, FollowsStrides) {
  int data[6] = {0, 1, 2, 3, 4, 5};
  const Tensor tensor =
      Must(Tensor::Wrap(0, {data + 3, DType::kQInt32, {3, 2}, {4, -12}}));
  const auto elements = Must(Accessor<int, 2>::Create(tensor.view()));
  EXPECT_EQ(elements.length(0), 3);
  EXPECT_EQ(elements(2, 0), 5);
  elements(1, 1) = 9;
  EXPECT_EQ(data[1], 9);
  EXPECT_THAT(Flat<int>(tensor.view()), FailsWith("expected C order"));
}

TEST(Accessor, RefusesWhatItCannotRead) {
  alignas(4) const char data[9] = {};
  const Tensor tensor = Must(Tensor::Wrap(0, {data, DType::kBfloat16, {2}}));
  TensorView view = tensor.view();
  const auto bf16 = DType::kBfloat16;
  EXPECT_THAT(Flat<const uint16_t>(view, bf16), IsOk());
  EXPECT_THAT(Flat<const uint16_t>(view), FailsWith("expected uint16, got bf"));
  EXPECT_THAT(Flat<const float>(view, bf16), FailsWith("4 bytes"));
  EXPECT_THAT(Flat<uint16_t>(view, bf16), FailsWith("read-only"));
  EXPECT_THAT((Accessor<const uint16_t, 2>::Create(view, bf16)),
              FailsWith("expected rank 2"));
  view.data = const_cast<char*>(data + 1);
  EXPECT_THAT(Flat<const uint16_t>(view, bf16), FailsWith("misaligned"));
  view.device = {DeviceType::kCuda, 1};
  EXPECT_THAT(Flat<const uint16_t>(view, bf16), FailsWith("cuda:1"));
}

}  // namespace
}  // namespace ndbridge::test
