// Results and thread counts under the settings that a host may have chosen.

#include <algorithm>
#include <cfenv>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/copy.h"
#include "ndbridge/convert/quantize.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "tests/cpp/support.h"
#include "tests/platform/system.h"

namespace ndbridge::test {
namespace {

class FloatMode : public ::testing::Test {
 protected:
  void TearDown() override { std::fesetenv(FE_DFL_ENV); }
};

TEST_F(FloatMode, RoundingIsAlwaysToNearest) {
  const Tensor values = TensorOf<double>({1.01, 1.99, -1.01, 1 + 1e-12}, {4});
  const auto bytes = [](const Tensor& tensor) {
    return std::string(static_cast<const char*>(tensor.view().data),
                       tensor.view().nbytes());
  };
  const auto convert = [&] {
    std::vector<std::string> results;
    for (const DType dtype : {DType::kFloat8E4M3Fn, DType::kBfloat16,
                              DType::kFloat16, DType::kFloat32}) {
      results.push_back(bytes(Must(Conform(values, {.dtype = dtype}))));
    }
    const Tensor q = Must(Quantize(values, DType::kQInt8, {.scales = {0.3}}));
    results.push_back(bytes(q));
    results.push_back(bytes(Must(Dequantize(q))));
    return results;
  };
  const std::vector<std::string> nearest = convert();
  EXPECT_EQ(nearest[0][0], 0x38);  // 1.
  for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    std::fesetround(mode);
    EXPECT_EQ(convert(), nearest) << mode;
    EXPECT_EQ(std::fegetround(), mode);
  }
}

TEST_F(FloatMode, SubnormalsSurviveOnEveryThread) {
  constexpr int64_t kCount = 1 << 21;
  ASSERT_THAT(SetNumThreads(4), IsOk());
  const Tensor tiny = TensorOf(std::vector<double>(kCount, 1e-40), {kCount});
  for (const bool flush : {true, false}) {
    if (flush) FlushSubnormals();
    const Tensor cast = Must(Conform(tiny, {.dtype = DType::kFloat32}));
    std::fesetenv(FE_DFL_ENV);
    EXPECT_EQ(std::ranges::count(ValuesOf<float>(cast), 1e-40F), kCount);
  }
}

class Quota : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!NDBRIDGE_LINUX) GTEST_SKIP() << "only Linux has control groups";
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& file, const char* text) {
    const std::filesystem::path path = root_ + file;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  int Read() { return internal::CoreQuota(root_.c_str()); }
  size_t Memory() { return internal::AvailableMemory(root_.c_str()); }

 private:
  std::string root_ =
      ::testing::TempDir() + "quota" + std::to_string(ThisProcess());
};

TEST_F(Quota, IsTheLeastOfAGroupAndItsParents) {
  EXPECT_EQ(Read(), internal::kNoCoreLimit);
  Write("/proc/self/cgroup", "0::/pod/app\n");
  Write("/sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(Read(), internal::kNoCoreLimit);
  Write("/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(Read(), 3);
  Write("/sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(Read(), 1);
}

TEST_F(Quota, OfMemoryIsWhatTheMachineAndEachGroupHaveLeft) {
  Write("/proc/meminfo",
        "MemFree: 1 kB\nMemAvailable:  90 kB\nSwapFree: 10 kB\n");
  Write("/proc/self/cgroup", "0::/pod/app\n");
  Write("/sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(Memory(), 102400);
  Write("/sys/fs/cgroup/pod/memory.max", "9000\n");
  Write("/sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 7000\nshmem 500\n");
  EXPECT_EQ(Memory(), 7500);
  Write("/proc/self/cgroup", "4:memory:/docker/f00\n");
  Write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "800\n");
  Write("/sys/fs/cgroup/memory/memory.stat", "total_rss 900\n");
  EXPECT_EQ(Memory(), 0);
}

TEST_F(Quota, IsReadFromTheFirstVersionOfControlGroups) {
  Write("/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/f00\n");
  Write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(Read(), internal::kNoCoreLimit);
  Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(Read(), 2);
}

}  // namespace
}  // namespace ndbridge::test
