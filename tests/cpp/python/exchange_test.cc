#include <utility>

#include "tests/cpp/python/support.h"

namespace ndbridge::test {
namespace {

// A runtime's slot that holds one float32 buffer, unless it was donated.
struct Slot {
  Tensor buffer;
};

}  // namespace
}  // namespace ndbridge::test

template <>
struct ndbridge::TensorTraits<ndbridge::test::Slot> {
  static absl::StatusOr<TensorSpec> Describe(const test::Slot& slot) {
    if (!slot.buffer) return absl::FailedPreconditionError("it was donated");
    const TensorView& view = slot.buffer.view();
    TensorSpec spec(view.data, view.dtype, view.shape);
    spec.device = view.device;
    return spec;
  }
  static absl::StatusOr<test::Slot> Adopt(Tensor tensor) {
    if (tensor.view().dtype == DType::kFloat32)
      return test::Slot{std::move(tensor)};
    return absl::InvalidArgumentError("unsupported dtype");
  }
};

namespace ndbridge::test {
namespace {

using ExchangeTest = PythonTest;

Tensor OnRocm(int index) {
  TensorSpec spec(reinterpret_cast<float*>(0x1000), DType::kFloat32, {2});
  spec.device = {static_cast<DeviceType>(10), index};
  return Must(Tensor::Wrap(0, spec));
}

TEST_F(ExchangeTest, AFailedAssignmentLeavesTheDestination) {
  Slot slot = {TensorOf<float>({1, 2}, {2})};
  EXPECT_THAT(AssignFromPython(slot, Must(ToCapsule(OnRocm(0))).get()),
              FailsWith("on rocm:0 to one on cpu"));
  EXPECT_THAT(AssignFromPython(slot, Eval("np.ones(2).__dlpack__()").get()),
              FailsWith("unsupported dtype"));
  EXPECT_THAT(ValuesOf<float>(slot.buffer), ElementsAre(1, 2));
  EXPECT_THAT(
      AssignFromPython(slot, Eval("np.ones(1, 'f').__dlpack__()").get()),
      IsOk());
  EXPECT_THAT(ValuesOf<float>(slot.buffer), ElementsAre(1));

  Slot donated;
  EXPECT_THAT(AssignFromPython(donated, Eval("[1.0]").get()),
              FailsWith("donated"));
}

TEST_F(ExchangeTest, AssignmentChecksTheDeviceIndex) {
  Tensor tensor = OnRocm(0);
  EXPECT_THAT(AssignFromPython(tensor, Must(ToCapsule(OnRocm(1))).get()),
              FailsWith("on rocm:1 to one on rocm:0"));
  EXPECT_THAT(AssignFromPython(tensor, Must(ToCapsule(OnRocm(0))).get()),
              IsOk());
}

TEST_F(ExchangeTest, NestedValuesCrossInOneCall) {
  Set("v", ValueToPython(Tuple{1, "é", List{2.5, nullptr},
                               Dict{{"x", TensorOf<int>({7}, {1})}}}));
  EXPECT_TRUE(Holds("v[:3] == (1, 'é', [2.5, None]) and v[3]['x'][0] == 7"));
  const Value back = Must(ValueFromPython(Eval("v").get()));
  const Value leaf = Must(Must(back.As<Tuple>())[3].As<Dict>())[0].second;
  EXPECT_THAT(ValuesOf<int>(Must(leaf.As<Tensor>())), ElementsAre(7));
  EXPECT_THAT(back.As<Tensor>(), FailsWith("expected a tensor, got a tuple"));
  EXPECT_THAT(ValueFromPython(Eval("v").get(), {.shape = Dims{2}}),
              FailsWith("value[3]['x']: got int32 of shape (1,)"));
  EXPECT_THAT(ValueToPython(List{1, Dict{{"k", Tensor()}}}),
              FailsWith("value[1]['k']: the Tensor is null"));
  EXPECT_THAT(ValueToPython(Dict{{"k", 1}, {"k", 2}}), FailsWith("twice"));
}

}  // namespace
}  // namespace ndbridge::test
