// Booleans whose byte is neither 0 nor 1, by each way into C++.

#include <cstdint>

#include "ndbridge/core/access.h"
#include "ndbridge/ndb/kernel.h"
#include "ndbridge/python/from_python.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

using BooleansTest = TableTest;

constexpr char kStrayBooleans[] = "np.uint8([255, 0, 2, 1]).view(bool)";

// As bytes, so that a failure is no undefined behaviour.
int SumOfBytes(const void* data) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  return bytes[0] + bytes[1] + bytes[2] + bytes[3];
}

TEST_F(BooleansTest, ARequirementThatNamesBoolGetsZerosAndOnes) {
  const PyRef array = Eval(kStrayBooleans);
  for (const Require& require :
       {Require{.dtype = DType::kBool},
        Require{.dtypes = {DType::kBool, DType::kFloat32}}}) {
    const Tensor tensor = Must(FromPython(array.get(), require));
    EXPECT_EQ(SumOfBytes(tensor.view().data), 3);
    const Borrowed borrowed = Must(Borrow(array.get(), require));
    EXPECT_EQ(SumOfBytes(borrowed.view().data), 3);
  }
}

TEST_F(BooleansTest, SoDoesATypedArray) {
  using Mask = ndb::Array<const bool>;
  const PyRef array = Eval(kStrayBooleans);
  EXPECT_EQ(SumOfBytes(Must(ndb::FromPython<Mask>(array.get())).data()), 3);
  EXPECT_EQ(SumOfBytes(Must(Mask::From(Import(kStrayBooleans))).data()), 3);
  const auto in_place = Must(ndb::FromPython<ndb::Array<bool>>(array.get()));
  EXPECT_EQ(SumOfBytes(in_place.data()), 3);
}

TEST_F(BooleansTest, SoDoesAKernel) {
  static int sum = 0;
  const auto kernel = ndb::Kernel(
      "x -> y", [](ndb::In<ndb::Types<bool, float>> x, ndb::Out<float> /*y*/) {
        sum = SumOfBytes(x.view().data);
      });
  Bind("y", kernel(Eval(kStrayBooleans).get(), nullptr));
  EXPECT_EQ(sum, 3);
}

TEST_F(BooleansTest, TypedAccessRefusesThem) {
  const Tensor tensor = Must(FromPython(Eval(kStrayBooleans).get()));
  EXPECT_THAT(Flat<const bool>(tensor.view()), FailsWith("other than 1"));
  EXPECT_THAT((Accessor<const bool, 1>::Create(tensor.view())),
              FailsWith("other than 1"));
  EXPECT_THAT(Flat<const uint8_t>(tensor.view(), DType::kBool), IsOk());
}

}  // namespace
}  // namespace ndbridge::test
