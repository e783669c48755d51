#include "ndbridge/core/dtype.h"

#include <complex>
#include <cstdint>

#include "ndbridge/core/device.h"
#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

static_assert(kDTypeOf<long long> == DType::kInt64);
static_assert(kDTypeOf<uint16_t> == DType::kUInt16);
static_assert(kDTypeOf<bool> == DType::kBool);
static_assert(kDTypeOf<std::complex<float>> == DType::kComplex64);

TEST(DType, EverySpellingLeadsBackToItsRow) {
  for (const DTypeInfo& info : AllDTypes()) {
    SCOPED_TRACE(info.name);
    const auto if_spelled = [](bool spelled, DType dtype) {
      return spelled ? std::optional(dtype) : std::nullopt;
    };
    EXPECT_EQ(DTypeFromName(info.name), info.dtype);
    EXPECT_EQ(DTypeFromDLPack(info.dlpack, info.bits),
              if_spelled(info.dlpack >= 0, info.storage));
    EXPECT_EQ(DTypeFromTensorFlow(info.tensorflow),
              if_spelled(info.tensorflow >= 0, info.dtype));
    EXPECT_EQ(DTypeFromOnnx(info.onnx),
              if_spelled(info.onnx >= 0, info.storage));
    EXPECT_EQ(DTypeFromSafetensors(info.safetensors ? info.safetensors : ""),
              if_spelled(info.safetensors != nullptr, info.storage));
  }
}

TEST(DType, UnknownSpellingsFindNothing) {
  EXPECT_EQ(DTypeFromName("float"), std::nullopt);
  EXPECT_EQ(DTypeFromDLPack(17, 8), std::nullopt);
  EXPECT_EQ(DTypeFromTensorFlow(21), std::nullopt);
}

TEST(Device, NamesRoundTrip) {
  for (const char* name : {"cpu", "cuda:0", "cuda:3", "cuda_host", "rocm:1"}) {
    EXPECT_EQ(DeviceName(Must(ParseDevice(name))), name);
  }
  EXPECT_EQ(DeviceName({static_cast<DeviceType>(99), 2}), "device99:2");
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x"}) {
    EXPECT_THAT(ParseDevice(name), FailsWith("unknown device"));
  }
}

}  // namespace
}  // namespace ndbridge::test
