// No entry, and no function of the runtime, takes stored values for real ones.

#include <cstdint>
#include <string>

#include "ndbridge/ndbridge.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

class Scales : public TableTest {
 protected:
  // Stands for [10, 20].
  ndb::Tensor Scaled(int32_t dtype) {
    const float half = 0.5F;
    return Must(ndb::Quantize(Import("np.float32([10, 20])"), dtype,
                              {sizeof(ndb_quantization), 1, &half}));
  }
  static auto Refusal() {
    return testing::AllOf(HasSubstr("dequantize"), HasSubstr("stored()"));
  }
};

TEST_F(Scales, AViewOfStoredValuesIsRefused) {
  const ndb::Tensor tensor = Scaled(NDB_INT8);
  const ndb::View view = tensor.view();
  ASSERT_EQ(view.flags, NDB_VIEW_SCALED);
  const ndb::Tensor floats = Import("np.zeros(2, 'f4')");
  const ndb::View plain = floats.view();
  const ndb_view* const views[] = {&view};
  const uint32_t access = NDB_READ;
  ndb_runs* runs = nullptr;
  DLManagedTensorVersioned* managed = nullptr;
  for (const std::string& said : {
           Said(api.copy_into(&plain, &view, nullptr)),
           Said(api.copy_into(&view, &view, nullptr)),
           Said(api.begin_runs(views, &access, 1, &runs)),
           Said(api.wrap(&view, Count, &releases_, nullptr, &out_)),
           Said(api.array_from_memory(&view, Count, &releases_)),
           Said(api.to_dlpack(tensor.get(), &managed)),
           Said(api.to_capsule(tensor.get(), nullptr)),
           Said(api.to_python_like(Eval("np").get(), tensor.get())),
           Said(api.to_numpy(Scaled(NDB_FLOAT8_E4M3FN).get(), nullptr)),
       }) {
    EXPECT_THAT(said, Refusal());
  }
  EXPECT_EQ(releases_, 2);
  EXPECT_THAT(ElementsOf<float>(floats), ElementsAre(0, 0));
}

TEST_F(Scales, ARequirementMustKnowOfTheScale) {
  const ndb::Tensor tensor = Scaled(NDB_INT8);
  const auto conform = [&](ndb_require require) {
    require.struct_size = sizeof require;
    const std::string said = Said(api.conform(tensor.get(), &require, &out_));
    return said.empty() && Out().quantization().count != 1 ? "lost" : said;
  };
  EXPECT_THAT(conform({.dtype = NDB_INT8}), Refusal());
  EXPECT_THAT(conform({.dtype = NDB_INT16}), Refusal());
  EXPECT_THAT(conform({.dtypes = NDB_DTYPE_BIT(NDB_INT8)}), Refusal());
  EXPECT_THAT(
      conform({.dtype = NDB_FLOAT32, .flags = NDB_REQUIRE_ACCEPT_SCALE}),
      Refusal());
  EXPECT_EQ(conform({}), "");
  EXPECT_EQ(conform({.dtype = NDB_QINT8}), "");
  EXPECT_EQ(conform({.dtype = NDB_INT16, .flags = NDB_REQUIRE_ACCEPT_SCALE}),
            "");
}

TEST_F(Scales, TheRuntimesOwnFunctionsAgree) {
  const Tensor floats = FromPython(Eval("np.float32([10, 20])").get()).value();
  const Tensor tensor = Quantize(floats, DType::kQInt8, {{0.5F}}).value();
  for (const absl::Status& status : {
           Flat<const int8_t>(tensor.view()).status(),
           Accessor<const int8_t, 1>::Create(tensor.view()).status(),
           CopyInto(floats.view(), tensor.view()),
           Conform(tensor, {.dtype = DType::kInt8}).status(),
           ToDLPack(tensor).status(),
           ToLegacyDLPack(tensor).status(),
       }) {
    EXPECT_THAT(std::string(status.message()), Refusal());
  }
  const Tensor stored = Stored(tensor).value();
  EXPECT_THAT(Flat<const int8_t>(stored.view()).value(), ElementsAre(20, 40));
  EXPECT_FALSE(Value(Slice(tensor, {Index::At(0)}).value()).As<double>().ok());
}

}  // namespace
}  // namespace ndbridge::test
