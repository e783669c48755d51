// Block tensors, on both C++ interfaces and through the table.

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/c/tensors.h"
#include "ndbridge/convert/block_tensor.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using BlocksTest = TableTest;

TEST_F(BlocksTest, PartsAreSharedAndOutliveTheirMakers) {
  ndb::BlockTensor rows;
  {
    const ndb::Tensor values = Import("np.arange(8, dtype='i1').reshape(4, 2)");
    const ndb::Tensor scales = Import("np.array([[1], [10]], 'f2')");
    const auto blocks = Must(ndb::BlockTensor::Make(
        "linear", {4, 2}, {{"scales", scales}, {"values", values}}, {2, 2}));
    EXPECT_EQ(blocks.part("values").get(), values.get());
    EXPECT_FALSE(blocks.part("zero_points"));
    const std::vector<ndb::BlockPart> parts = {{"scales", scales},
                                               {"values", values}};
    EXPECT_TRUE(ndb::BlockTensor::Make("linear", {4, 2}, parts, {2, 2}));
    rows = Must(blocks.Rows(-2, 9));
  }
  const ndb_blocks_spec spec = rows.spec();
  EXPECT_STREQ(spec.format, "linear");
  EXPECT_THAT(std::vector(spec.shape, spec.shape + spec.rank),
              ElementsAre(2, 2));
  EXPECT_STREQ(spec.parts[spec.part_count - 1].name, "scales");
  std::thread([own = std::move(rows)] {
    EXPECT_THAT(ElementsOf<float>(Must(ndb::DequantizeBlocks(own))),
                ElementsAre(40, 50, 60, 70));
  }).join();
}

TEST_F(BlocksTest, EveryEncoderWorksOnThreads) {
  ASSERT_EQ(Said(api.set_num_threads(2)), "");
  const ndb::Tensor ones = Import("np.ones((513, 1024), 'f4')");
  int encoded = 0;
  for (size_t i = 0; const char* format = api.block_format(i); ++i) {
    const auto blocks = ndb::QuantizeBlocks(
        ones, format,
        {.block_shape =
             std::string(format) == "linear" ? ndb::Dims{5, 7} : ndb::Dims()});
    if (!blocks) {
      EXPECT_THAT(blocks.error().message(), HasSubstr("not encoded"));
      continue;
    }
    ++encoded;
    const auto decoded =
        ElementsOf<float>(Must(ndb::DequantizeBlocks(*blocks)));
    EXPECT_NEAR(decoded.front(), 1, 0.001) << format;
    EXPECT_EQ(decoded.back(), decoded.front()) << format;
  }
  EXPECT_EQ(encoded, 16);
}

TEST_F(BlocksTest, OptionsKeepTheirParts) {
  const ndb::Tensor x = Import("np.array([[2, 4]], 'f4')");
  const ndb::Tensor scales = Import("np.array([[2]], 'f4')");
  ndb::BlockOptions options;
  options.block_shape = {1, 2};
  options.parts = {{"scales", Import("np.array([[2]], 'f4')")}};
  EXPECT_THAT(
      ElementsOf<int8_t>(
          Must(ndb::QuantizeBlocks(x, "linear", options)).part("values")),
      ElementsAre(1, 2));
  BlockOptions own;
  own.block_shape = {1, 2};
  own.parts = {{"scales", *FromNdb(scales)}};
  const auto blocks = QuantizeBlocks(*FromNdb(x), "linear", own);
  ASSERT_TRUE(blocks.ok()) << blocks.status();
  EXPECT_THAT(ElementsOf<int8_t>(ToNdb(blocks->parts()[0].tensor)),
              ElementsAre(1, 2));
}

TEST_F(BlocksTest, TheRuntimesOwnClass) {
  const Tensor x = *FromNdb(Import("np.full((2, 32), 3, 'f2')"));
  const absl::StatusOr<BlockTensor> blocks = QuantizeBlocks(x, "mxfp4");
  ASSERT_TRUE(blocks.ok()) << blocks.status();
  EXPECT_EQ(blocks->nbytes(), 34);
  EXPECT_TRUE(blocks->parts()[0].tensor.view().packed);
  const auto again =
      BlockTensor::Make(blocks->format(), blocks->shape(), blocks->parts());
  EXPECT_THAT(
      ElementsOf<double>(ToNdb(*DequantizeBlocks(*again, DType::kFloat64))),
      Each(3));
  EXPECT_FALSE(DequantizeBlocks(BlockTensor()).ok());
  EXPECT_FALSE(BlockTensor().Rows(0, 0).ok());
}

TEST_F(BlocksTest, ALayerIsReadByItsSettings) {
  const ndb::Tensor codes = Import("np.full((1, 1, 8), 0x53, 'u1')");
  const ndb::Tensor scales = Import("np.array([2], 'f4')");
  const ndb::Tensor zeros = Import("np.array([0.5], 'f4')");
  const char* settings = R"({"K": 3, "N": 1, "bits": 4, "block_size": 16})";
  const ndb::BlockTensor blocks = Must(ndb::LayerBlocks(
      {{"B", codes}, {"scales", scales}, {"zero_points", zeros}}, settings));
  EXPECT_THAT(ElementsOf<float>(Must(ndb::DequantizeBlocks(blocks))),
              ElementsAre(5, 9, 5));

  const BlockPart tensors[] = {{"B", *FromNdb(codes)},
                               {"scales", *FromNdb(scales)}};
  const absl::StatusOr<BlockTensor> own = LayerBlocks(tensors, settings);
  ASSERT_TRUE(own.ok()) << own.status();
  EXPECT_THAT(ElementsOf<float>(ToNdb(*DequantizeBlocks(*own))),
              ElementsAre(-10, -6, -10));

  ndb_blocks* result = nullptr;
  EXPECT_THAT(Said(api.layer_blocks(nullptr, 0, nullptr, &result)),
              HasSubstr("`settings`"));
  EXPECT_THAT(
      Said(api.layer_blocks(nullptr, 0, R"({"K": 3, "x": 1})", &result)),
      HasSubstr("'x' is unknown"));
  const ndb_block_part twice[] = {{"B", codes.get()}, {"B", codes.get()}};
  EXPECT_THAT(Said(api.layer_blocks(twice, 2, settings, &result)),
              HasSubstr("given twice"));
  EXPECT_EQ(result, nullptr);
}

TEST_F(BlocksTest, MalformedArgumentsAreNamed) {
  ndb_blocks* blocks = nullptr;
  ndb_blocks_spec spec = {.struct_size = sizeof spec};
  EXPECT_THAT(Said(api.blocks_new(nullptr, &blocks)), HasSubstr("`spec`"));
  EXPECT_THAT(Said(api.blocks_new(&spec, &blocks)), HasSubstr("`format`"));
  spec = {sizeof spec, "nf4", shape_, nullptr, nullptr, 2, 0, 1};
  EXPECT_THAT(Said(api.blocks_new(&spec, &blocks)), HasSubstr("`parts`"));
  const ndb_block_part twice[] = {{"values"}, {"values"}};
  spec.parts = twice;
  EXPECT_THAT(Said(api.blocks_new(&spec, &blocks)),
              HasSubstr("'values' is missing"));
  spec.part_count = 2;
  EXPECT_THAT(Said(api.blocks_new(&spec, &blocks)), HasSubstr("given twice"));
  EXPECT_THAT(Said(api.quantize_blocks(nullptr, &spec, &blocks)),
              HasSubstr("null"));
  EXPECT_THAT(Said(api.dequantize_blocks_into(&view_, nullptr)),
              HasSubstr("null"));
  EXPECT_THAT(Said(api.blocks_spec(nullptr, &spec)), HasSubstr("`blocks`"));
  EXPECT_EQ(blocks, nullptr);
}

}  // namespace
}  // namespace ndbridge::test
