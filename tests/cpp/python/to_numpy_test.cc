#include <array>
#include <atomic>
#include <memory>
#include <string_view>

#include "tests/cpp/python/support.h"

namespace ndbridge::test {
namespace {

struct RuntimeTensor {
  std::array<int16_t, 4> values;  // Moves with the object.
  DType dtype;
  std::shared_ptr<void> owner;
  bool donated = false;
};

}  // namespace
}  // namespace ndbridge::test

template <>
struct ndbridge::TensorTraits<ndbridge::test::RuntimeTensor> {
  static absl::StatusOr<TensorSpec> Describe(const test::RuntimeTensor& t) {
    if (t.donated) return absl::FailedPreconditionError("buffer was donated");
    return TensorSpec(t.values.data(), t.dtype, {2, 2}, {2, 4});
  }
};

namespace ndbridge::test {
namespace {

class ToNumpyTest : public PythonTest {
 protected:
  absl::StatusOr<PyRef> View(const TensorSpec& spec) {
    return ArrayFromMemory(spec, [this] { ++releases_; });
  }
  RuntimeTensor Runtime(DType dtype, bool donated = false) {
    return {{1, 2, 3, 4}, dtype, CountingOwner(releases_), donated};
  }

  std::atomic<int> releases_ = 0;
  float data_[4] = {1, 2, 3, 4};
};

TEST_F(ToNumpyTest, TheOwnerLivesUnderEveryView) {
  Set("a", ToNumpy(Runtime(DType::kInt16)));
  EXPECT_TRUE(Holds("a.tolist() == [[1, 3], [2, 4]] and a.strides == (2, 4)"));
  EXPECT_TRUE(Holds("type(a.base).__name__ == 'Releaser'"));
  Exec("b = a.T[1]; m = memoryview(a); del a, m");
  EXPECT_EQ(releases_, 0);
  EXPECT_TRUE(Holds("b.tolist() == [3, 4]"));
  Exec("del b");
  EXPECT_EQ(releases_, 1);
}

TEST_F(ToNumpyTest, ACopyReleasesTheOwnerAtOnce) {
  Set("a", ToNumpy(Runtime(DType::kQInt16),
                   {.copy = Copy::kAlways, .tagged = true}));
  EXPECT_EQ(releases_, 1);
  EXPECT_TRUE(Holds("a['qint16'].tolist() == [[1, 3], [2, 4]]"));
}

TEST_F(ToNumpyTest, ConstMemoryCannotBeMadeWritable) {
  static const float kConstants[4] = {1, 2, 3, 4};
  Set("a", View({kConstants, DType::kFloat32, {4}}));
  EXPECT_THAT(Try("a[0] = 0"), FailsWith("ValueError"));
  EXPECT_THAT(Try("a.flags.writeable = True"), FailsWith("ValueError"));
  EXPECT_THAT(Try("a[1:].flags.writeable = True"), FailsWith("ValueError"));
}

TEST_F(ToNumpyTest, TheWritableFlagCanBeSetAgain) {
  Set("a", View({data_ + 3, DType::kFloat32, {2}, {-8}}));
  Exec("a.flags.writeable = False; a.flags.writeable = True; a[:] = 7, 8");
  EXPECT_THAT(data_, ElementsAre(1, 8, 3, 7));
}

TEST_F(ToNumpyTest, AnEmptyTensorNeedsNoData) {
  Set("a", View({static_cast<float*>(nullptr), DType::kBfloat16, {3, 0, 2}}));
  EXPECT_TRUE(Holds("a.shape == (3, 0, 2) and a.dtype == md.bfloat16"));
  EXPECT_FALSE(Holds("a.flags.owndata"));
  Exec("del a");
  EXPECT_EQ(releases_, 1);
}

TEST_F(ToNumpyTest, EveryRefusalReleasesOnce) {
  const std::string_view text = "x";
  const auto f32 = DType::kFloat32;
  TensorSpec packed(data_, DType::kInt4, {4});
  packed.packed = true;
  TensorSpec remote(data_, f32, {4});
  remote.device = {DeviceType::kCuda, 0};
  const std::pair<TensorSpec, const char*> cases[] = {
      {{data_, f32, std::vector<int>(65, 1)}, "limit of 64"},
      {{data_, f32, {-4}}, "negative"},
      {{data_, f32, {UINT64_MAX}}, "axis 0"},
      {{data_, f32, {INT64_MAX, 2}}, "overflows"},
      {{data_, f32, {3}, {INT64_MAX}}, "stride of axis 0"},
      {{data_, f32, {2, 2}, {4}}, "1 strides"},
      {{static_cast<float*>(nullptr), f32, {1}}, "null"},
      {{data_, static_cast<DType>(99), {1}}, "unknown dtype"},
      {{&text, DType::kString, {}}, "no zero-copy view"},
      {{data_, DType::kResource, {4}}, "no zero-copy view"},
      {packed, "packed int4"},
      {remote, "cuda:0"},
  };
  for (const auto& [spec, message] : cases) {
    releases_ = 0;
    EXPECT_THAT(View(spec), FailsWith(message));
    EXPECT_EQ(releases_, 1) << message;
  }
  releases_ = 0;
  EXPECT_THAT(ToNumpy(Runtime(DType::kInt16, true)), FailsWith("was donated"));
  EXPECT_EQ(releases_, 1);
  EXPECT_THAT(ToNumpy(Tensor()), FailsWith("null"));
}

// Fails Python's allocations once `budget` of them have succeeded.
class FailingAllocator {
 public:
  explicit FailingAllocator(int budget) : budget_(budget) {
    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &real_);
    PyMemAllocatorEx failing = real_;
    failing.malloc = [](void* context, size_t size) {
      return active_->budget_-- == 0 ? nullptr
                                     : active_->real_.malloc(context, size);
    };
    active_ = this;
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &failing);
  }
  ~FailingAllocator() { PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &real_); }

 private:
  static inline FailingAllocator* active_ = nullptr;
  int budget_;
  PyMemAllocatorEx real_;
};

TEST_F(ToNumpyTest, AFailedAllocationReleasesOnce) {
  int failures = 0;
  for (int budget = 0; budget < 4; ++budget) {
    releases_ = 0;
    {
      const FailingAllocator allocator(budget);
      const auto array = View({data_, DType::kFloat32, {4}});
      failures += absl::IsResourceExhausted(array.status()) ? 1 : 0;
    }
    EXPECT_EQ(releases_, 1) << budget;
  }
  EXPECT_GE(failures, 1);
}

TEST_F(ToNumpyTest, StringsAndResourcesAreCopied) {
  const std::string_view words[] = {std::string_view("a\0", 2), "b"};
  Set("s",
      ToNumpy(Must(Tensor::Wrap(0, {words + 1,
                                    DType::kString,
                                    {2},
                                    {-Info(DType::kString).itemsize()}}))));
  EXPECT_TRUE(Holds("s.dtype == object and s.tolist() == [b'b', b'a\\0']"));
  const Tensor handle = TensorOf<uint8_t>({7, 8}, {2}, DType::kResource);
  Set("r", ToNumpy(handle));
  EXPECT_TRUE(Holds("not r.flags.writeable and not s.flags.writeable"));
  Set("r", ToNumpy(handle, {.copy = Copy::kAlways}));
  Exec("r['resource'] += 1");
  EXPECT_TRUE(Holds("r.tobytes() == bytes([8, 9])"));
  EXPECT_THAT(ValuesOf<uint8_t>(handle), ElementsAre(7, 8));
}

TEST_F(ToNumpyTest, TwoExportsOutliveTheirTensor) {
  Tensor tensor = TensorOf<int>({1, 2}, {2});
  Set("a", ToNumpy(tensor));
  Set("b", ToNumpy(tensor));
  tensor = TensorOf<int>({5, 6, 7}, {3});
  EXPECT_TRUE(Holds("a.tolist() == b.tolist() == [1, 2]"));
}

}  // namespace
}  // namespace ndbridge::test
