// The entries for block tensors.

#include "ndbridge/python/blocks.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/convert/block_tensor.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal::c {
namespace {

// What an ndb_blocks is.
struct SharedBlocks {
  BlockTensor blocks;
  std::vector<ndb_block_part> parts = {};
  std::atomic<int64_t> references = 1;
};

SharedBlocks* SharedOf(const ndb_blocks* blocks) {
  return reinterpret_cast<SharedBlocks*>(const_cast<ndb_blocks*>(blocks));
}

// Null gives a null BlockTensor, which every function refuses.
BlockTensor BlocksOf(const ndb_blocks* blocks) {
  return blocks != nullptr ? SharedOf(blocks)->blocks : BlockTensor();
}

// The body of an entry, from a function that returns a StatusOr<BlockTensor>.
template <class Function>
ndb_error* BlocksEntry(ndb_blocks** result, Function function) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    auto shared = std::make_unique<SharedBlocks>();
    NDBRIDGE_ASSIGN_OR_RETURN(shared->blocks, function());
    for (const auto& [name, tensor] : shared->blocks.parts()) {
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a literal.
      const char* text = name.data();
      shared->parts.push_back(
          {text, reinterpret_cast<ndb_tensor*>(TensorAccess::Get(tensor))});
    }
    *result = reinterpret_cast<ndb_blocks*>(shared.release());
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<BlockPart>> ReadParts(const ndb_block_part* given,
                                                 size_t count) {
  if (count != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "parts"));
  std::vector<BlockPart> parts;
  for (const ndb_block_part& part : absl::MakeSpan(given, count)) {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(part.name, "name"));
    parts.push_back({part.name, TensorOf(part.tensor)});
  }
  return parts;
}

struct BlockRecipe {
  ndb_blocks_spec spec;
  Dims block_shape = {};
  std::vector<BlockPart> parts = {};
};

absl::StatusOr<BlockRecipe> ReadRecipe(const ndb_blocks_spec* given) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "spec"));
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_blocks_spec spec,
                            ReadStruct(given, "spec"));
  NDBRIDGE_RETURN_IF_ERROR(NotNull(spec.format, "format"));
  BlockRecipe recipe = {spec};
  NDBRIDGE_ASSIGN_OR_RETURN(recipe.block_shape,
                            ReadShape(spec.block_rank, spec.block_shape));
  if (spec.part_count < 0 || spec.part_count > NDB_MAX_OPERANDS)
    return ValueError("no format has ", spec.part_count, " parts");
  NDBRIDGE_ASSIGN_OR_RETURN(recipe.parts,
                            ReadParts(spec.parts, spec.part_count));
  return recipe;
}

ndb_error* NewBlocks(const ndb_blocks_spec* spec, ndb_blocks** result) {
  return BlocksEntry(result, [&]() -> absl::StatusOr<BlockTensor> {
    NDBRIDGE_ASSIGN_OR_RETURN(const BlockRecipe recipe, ReadRecipe(spec));
    NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape,
                              ReadShape(recipe.spec.rank, recipe.spec.shape));
    return BlockTensor::Make(recipe.spec.format, shape, recipe.parts,
                             recipe.block_shape);
  });
}

ndb_error* BlocksOfLayer(const ndb_block_part* tensors, size_t count,
                         const char* settings, ndb_blocks** result) {
  return BlocksEntry(result, [&]() -> absl::StatusOr<BlockTensor> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(settings, "settings"));
    NDBRIDGE_ASSIGN_OR_RETURN(const auto parts, ReadParts(tensors, count));
    return LayerBlocks(parts, settings);
  });
}

ndb_error* EncodeAsBlocks(const ndb_tensor* tensor, const ndb_blocks_spec* spec,
                          ndb_blocks** result) {
  return BlocksEntry(result, [&]() -> absl::StatusOr<BlockTensor> {
    NDBRIDGE_ASSIGN_OR_RETURN(const BlockRecipe recipe, ReadRecipe(spec));
    BlockOptions options = {.block_shape = recipe.block_shape,
                            .parts = recipe.parts};
    if (recipe.spec.dtype != NDB_ANY_DTYPE) {
      NDBRIDGE_ASSIGN_OR_RETURN(options.dtype, ReadDType(recipe.spec.dtype));
    }
    return QuantizeBlocks(TensorOf(tensor), recipe.spec.format, options);
  });
}

ndb_error* SpecOfBlocks(const ndb_blocks* handle, ndb_blocks_spec* spec) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(handle, "blocks"));
    NDBRIDGE_RETURN_IF_ERROR(CheckOutput(spec, "spec"));
    const auto& [blocks, parts, references] = *SharedOf(handle);
    const ndb_blocks_spec ours = {
        .struct_size = sizeof ours,
        .format = BlockAccess::Get(blocks)->format->name,
        .shape = blocks.shape().data(),
        .block_shape = blocks.block_shape().data(),
        .parts = parts.data(),
        .rank = static_cast<int32_t>(blocks.shape().size()),
        .block_rank = static_cast<int32_t>(blocks.block_shape().size()),
        .part_count = static_cast<int32_t>(parts.size())};
    WriteStruct(spec, &ours, sizeof ours);
    return absl::OkStatus();
  });
}

ndb_error* DecodeToView(const ndb_view* destination, const ndb_blocks* blocks) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorSpec to,
                              ReadView(destination, "destination"));
    NDBRIDGE_RETURN_IF_ERROR(CheckSpec(to));
    int64_t strides[kMaxRank];
    return DequantizeBlocksInto(ViewOf(to, strides), BlocksOf(blocks));
  });
}

}  // namespace

void AddBlockEntries(ndb_api& api) {
  api.block_format = [](size_t index) {
    return index < BlockFormats().size() ? BlockFormats()[index] : nullptr;
  };
  api.blocks_new = NewBlocks;
  api.layer_blocks = BlocksOfLayer;
  api.blocks_retain = [](ndb_blocks* blocks) {
    if (blocks != nullptr) ++SharedOf(blocks)->references;
    return blocks;
  };
  api.blocks_release = [](ndb_blocks* blocks) {
    if (blocks != nullptr && --SharedOf(blocks)->references == 0)
      delete SharedOf(blocks);
  };
  api.blocks_spec = SpecOfBlocks;
  api.blocks_rows = [](const ndb_blocks* blocks, int64_t start, int64_t stop,
                       ndb_blocks** result) {
    return BlocksEntry(result,
                       [&] { return BlocksOf(blocks).Rows(start, stop); });
  };
  api.quantize_blocks = EncodeAsBlocks;
  api.dequantize_blocks_into = DecodeToView;
  api.blocks_from_python = [](PyObject* object, ndb_blocks** result) {
    return BlocksEntry(result, [&] { return BlocksFromPython(object); });
  };
  api.blocks_to_python = [](const ndb_blocks* blocks) {
    return Enter([&] { return BlocksToPython(BlocksOf(blocks)); });
  };
}

}  // namespace ndbridge::inline v1::internal::c
