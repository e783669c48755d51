// What ndbridge/_blocks.py needs of the runtime. Each function takes or returns
// the tuple that block_fields.h describes.

#include <cstdint>
#include <string_view>

#include "ndbridge/blocks/internal/codec.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/convert/block_tensor.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/block_fields.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "python_ext/arguments.h"
#include "python_ext/functions.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::BlocksOfFields;
using internal::FieldsOfBlocks;

absl::StatusOr<PyRef> CheckBlocks(PyObject* fields) {
  NDBRIDGE_ASSIGN_OR_RETURN(const BlockTensor blocks, BlocksOfFields(fields));
  NDBRIDGE_RETURN_IF_ERROR(internal::CheckGroups(blocks));
  return FieldsOfBlocks(blocks);
}

absl::StatusOr<PyRef> BlockRows(const Call& call) {
  static constinit Name names[] = {"fields", "start", "stop"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_block_rows", call, names, {3, 3, 3}));
  NDBRIDGE_ASSIGN_OR_RETURN(const BlockTensor blocks,
                            BlocksOfFields(values[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t start, ParseInteger(values[1]));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t stop, ParseInteger(values[2]));
  NDBRIDGE_ASSIGN_OR_RETURN(const BlockTensor rows, blocks.Rows(start, stop));
  return FieldsOfBlocks(rows);
}

absl::StatusOr<PyRef> QuantizeToFields(const Call& call) {
  static constinit Name names[] = {"x", "format", "dtype", "block_shape",
                                   "parts"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_quantize_blocks", call, names, {5, 5, 5}));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view format,
                            internal::Utf8(values[1]));
  BlockOptions options;
  NDBRIDGE_ASSIGN_OR_RETURN(options.dtype, ParseOptionalDType(values[2]));
  NDBRIDGE_ASSIGN_OR_RETURN(options.block_shape,
                            internal::DimsOfTuple(values[3]));
  NDBRIDGE_ASSIGN_OR_RETURN(options.parts, internal::ImportParts(values[4]));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor x, Import(values[0], Require()));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const BlockTensor blocks,
      internal::EncodeBlocks(x, format, options, internal::WithoutGil));
  return FieldsOfBlocks(blocks);
}

absl::StatusOr<PyRef> LayerToFields(const Call& call) {
  static constinit Name names[] = {"tensors", "settings"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_layer_blocks", call, names, {2, 2, 2}));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto tensors,
                            internal::ImportParts(values[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view settings,
                            internal::Utf8(values[1]));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const BlockTensor blocks,
      internal::ReadLayer(tensors, settings, internal::WithoutGil));
  return FieldsOfBlocks(blocks);
}

absl::StatusOr<PyRef> FormatNames(PyObject* /*module*/) {
  const auto names = BlockFormats();
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef tuple,
                            Checked(PyTuple_New(std::ssize(names))));
  for (Py_ssize_t i = 0; i < std::ssize(names); ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef name,
                              Checked(PyUnicode_FromString(names[i])));
    PyTuple_SET_ITEM(tuple.get(), i, name.release());
  }
  return tuple;
}

}  // namespace

PyMethodDef block_functions[] = {
    Unary<CheckBlocks>("_check_blocks"),
    Method<BlockRows>("_block_rows", nullptr),
    Method<QuantizeToFields>("_quantize_blocks", nullptr),
    Method<LayerToFields>("_layer_blocks", nullptr),
    Method<FormatNames>("block_formats", R"(block_formats()
--

The names of the formats that a BlockTensor can have.)"),
    {}};

}  // namespace ndbridge::python_ext
