// What a wrapped tensor keeps of its description, and which owners it takes.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ndbridge/core/tensor.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

TEST_F(TableTest, TakesTheStructsOfVersion1) {
  ndb_view first = view_;
  first.struct_size = offsetof(ndb_view, flags);
  first.flags = ~uint64_t{0};  // It stands for whatever follows the struct.
  ndb_wrap_options options = {offsetof(ndb_wrap_options, handle_offset)};
  options.handle_offset = 9;
  ASSERT_EQ(Said(api.wrap(&first, nullptr, nullptr, &options, &out_)), "");
  const ndb::Tensor tensor = Out();
  EXPECT_EQ(api.handle_offset(tensor.get()), 0);
  EXPECT_EQ(Said(api.array_from_memory(&first, nullptr, nullptr)), "");
  EXPECT_EQ(Said(api.view(tensor.get(), &first)), "");
  EXPECT_EQ(
      Said(api.from_python(Eval("np.ones(5)").get(), nullptr, &out_, &first)),
      "");
  EXPECT_EQ(first.shape[0], 5);
  Out();
  EXPECT_EQ(first.flags, ~uint64_t{0});
}

TEST_F(TableTest, WrapKeepsAHandlesOffsetAndACopysReason) {
  view_.device = {4, 0};  // OpenCL.
  const ndb_wrap_options options = {.struct_size = sizeof options,
                                    .handle_offset = 8,
                                    .copy_reason = NDB_REASON_DEVICE};
  ASSERT_EQ(Said(api.wrap(&view_, nullptr, nullptr, &options, &out_)), "");
  const ndb::Tensor tensor = Out();
  EXPECT_EQ(api.handle_offset(tensor.get()), 8);
  EXPECT_EQ(tensor.copy_reason(), NDB_REASON_DEVICE);
}

TEST_F(TableTest, ACopyOfTheBufferIsNoOwner) {
  const std::vector<float> values = {1, 2};
  EXPECT_THAT(
      Tensor::Wrap(std::vector(values), {values.data(), DType::kFloat32, {2}}),
      FailsWith("outside its owner"));
  EXPECT_THAT(ndb::Tensor::Wrap(std::vector(values), {values.data(), {2}})
                  .error()
                  .message(),
              HasSubstr("outside its owner"));
}

}  // namespace
}  // namespace ndbridge::test
