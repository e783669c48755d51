// What Quantize refuses, and the dtype that a range remembers.

#include "ndbridge/convert/quantize.h"

#include <cmath>
#include <cstdint>
#include <memory>

#include "ndbridge/convert/conform.h"
#include "ndbridge/core/views.h"
#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

TEST(Quantize, ARangeFitsOnlyItsOwnDType) {
  const Quantization levels =
      Must(QuantizationFromRange(0, 25.5, DType::kQUInt8));
  const Tensor x = TensorOf<float>({25}, {1});
  EXPECT_THAT(Quantize(x, DType::kQInt8, levels), FailsWith("range of quint8"));
  EXPECT_THAT(WithQuantization(TensorOf<int8_t>({1}, {1}), levels),
              FailsWith("range of quint8"));

  uint8_t stored = 250;
  TensorSpec spec = {&stored, DType::kQInt8, {1}};
  spec.quantization = std::make_shared<Quantization>(levels);
  EXPECT_THAT(Tensor::Wrap(0, spec), FailsWith("range of quint8"));
  spec.dtype = DType::kQUInt8;
  for (const Tensor& tensor :
       {Must(Quantize(x, DType::kUInt8, levels)), Must(Tensor::Wrap(0, spec)),
        Must(WithQuantization(TensorOf<uint8_t>({250}, {1}), levels))}) {
    EXPECT_EQ(*tensor.quantization(), levels);
    const Tensor wide = Must(Conform(tensor, {.dtype = DType::kQInt16}));
    EXPECT_THAT(ValuesOf<float>(Must(Dequantize(wide))), ElementsAre(25));
  }
}

TEST(Quantize, RefusesANan) {
  EXPECT_THAT(Quantize(TensorOf<float>({1, NAN}, {2}), DType::kQInt8,
                       {.scales = {0.5}}),
              FailsWith("NaN"));
}

}  // namespace
}  // namespace ndbridge::test
