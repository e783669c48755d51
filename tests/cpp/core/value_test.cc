#include "ndbridge/core/value.h"

#include <complex>
#include <cstdint>
#include <limits>
#include <string>

#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

template <class T>
Value Scalar(T value, DType dtype = kDTypeOf<T>) {
  return TensorOf<T>({value}, {}, dtype);
}

TEST(Value, ConvertsWhereNothingIsLost) {
  EXPECT_EQ(Must(Value(1).As<double>()), 1);
  EXPECT_EQ(Must(Value(-2.0).As<int64_t>()), -2);
  EXPECT_EQ(Must(Value(true).As<int64_t>()), 1);
  EXPECT_EQ(Must(Value(-2.0).As<int>()), -2);
  EXPECT_EQ(Must(Value(255).As<uint8_t>()), 255);
  EXPECT_THAT(Value(256).As<uint8_t>(), FailsWith("from 0 to 255, got 256"));
  EXPECT_THAT(Value(-1).As<size_t>(), FailsWith("got -1"));
  EXPECT_FALSE(Must(Value(0).As<bool>()));
  EXPECT_EQ(Must(Scalar(0.1F).As<double>()), double{0.1F});
  EXPECT_EQ(Must(Scalar(uint64_t{1} << 63).As<double>()), 0x1p63);
  EXPECT_EQ(Must(Scalar<uint16_t>(0xBFC0, DType::kBfloat16).As<double>()),
            -1.5);
  EXPECT_EQ(Must(Scalar<uint8_t>(0x0F, DType::kInt4).As<int64_t>()), -1);
  EXPECT_EQ(Must(Scalar(std::complex<float>(3, 0)).As<int64_t>()), 3);
  EXPECT_THAT(ValuesOf<double>(Must(Value(2.5).As<Tensor>())),
              ElementsAre(2.5));
  EXPECT_EQ(Must(Value(List{1, 2}).As<Tuple>()).size(), 2);
}

// NOLINTBEGIN(google-runtime-float)
TEST(Value, ReadsALongDoubleWhereThatIsExact) {
  EXPECT_EQ(Must(Scalar(-2.5L).As<double>()), -2.5);
  EXPECT_EQ(Must(Scalar(std::complex<long double>(3, 0)).As<int64_t>()), 3);
  if (sizeof(long double) == sizeof(double)) return;
  EXPECT_EQ(Must(Scalar(1 - 0x1p63L).As<int64_t>()), -INT64_MAX);
  EXPECT_THAT(Scalar(0x1p62L + 0.5L).As<int64_t>(), FailsWith("cannot hold"));
  EXPECT_THAT(Scalar(0.1L).As<double>(), FailsWith("cannot hold"));
}
// NOLINTEND(google-runtime-float)

TEST(Value, RefusesToLoseAnything) {
  for (const Value& value :
       {Value(0.5), Value(0x1p63), Scalar(uint64_t{1} << 63),
        Value(std::numeric_limits<double>::quiet_NaN()),
        Scalar(std::complex<float>(3, 1))}) {
    EXPECT_THAT(value.As<int64_t>(), FailsWith("cannot hold"));
  }
  EXPECT_THAT(Value((int64_t{1} << 53) + 1).As<double>(),
              FailsWith("cannot hold"));
  EXPECT_THAT(Value(INT64_MAX).As<double>(), FailsWith("cannot hold"));
  EXPECT_THAT(Value(2).As<bool>(), FailsWith("cannot hold"));
  EXPECT_THAT(Value(TensorOf<float>({1}, {1})).As<double>(),
              FailsWith("got a tensor"));
  EXPECT_THAT(Scalar<int8_t>(1, DType::kQInt8).As<double>(),
              FailsWith("quantized"));
  EXPECT_THAT(Value(1).As<std::string>(), FailsWith("got an int"));
  EXPECT_THAT(Value().As<bool>(), FailsWith("got None"));
}

TEST(DictTest, LooksUpAKey) {
  Dict dict = {{"steps", 3}, {"name", "x"}};
  EXPECT_EQ(Must(dict.Get<double>("steps")), 3);
  EXPECT_THAT(dict.Get<double>("name"), FailsWith("key 'name': expected"));
  EXPECT_TRUE(absl::IsNotFound(dict.Get<double>("step").status()));
  EXPECT_EQ(dict.Find("step"), nullptr);
  EXPECT_EQ(dict.Find("name"), &dict[1].second);
}

}  // namespace
}  // namespace ndbridge::test
