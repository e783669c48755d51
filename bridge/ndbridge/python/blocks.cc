#include "ndbridge/python/blocks.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/convert/conform.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/block_fields.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

constexpr char kBlocksModule[] = "ndbridge._blocks";

// Python's own floats are taken as float32, since no part is of float64.
absl::StatusOr<Tensor> ImportPart(PyObject* object) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor part, FromPython(object));
  if (part.view().dtype != DType::kFloat64 ||
      part.copy_reason() != CopyReason::kSequence) {
    return part;
  }
  return Conform(part, {.dtype = DType::kFloat32});
}

}  // namespace

absl::StatusOr<Dims> DimsOfTuple(PyObject* tuple) {
  if (tuple == Py_None) return Dims();
  if (!PyTuple_Check(tuple))
    return TypeError("expected a tuple, not ", TypeName(tuple));
  std::vector<int64_t> lengths(PyTuple_GET_SIZE(tuple));
  for (Py_ssize_t i = 0; i < std::ssize(lengths); ++i) {
    lengths[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    if (lengths[i] == -1 && PyErr_Occurred() != nullptr)
      return StatusFromPythonError();
  }
  return Dims(lengths);
}

absl::StatusOr<std::vector<BlockPart>> ImportParts(PyObject* dict) {
  if (!PyDict_Check(dict))
    return TypeError("expected a dict, not ", TypeName(dict));
  std::vector<BlockPart> parts;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t next = 0; PyDict_Next(dict, &next, &key, &value) != 0;) {
    if (value == Py_None) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name, Utf8(key));
    absl::StatusOr<Tensor> part = ImportPart(value);
    if (!part.ok()) {
      const std::string context = "part '" + std::string(name) + "'";
      AddNote(part.status(), "in " + context);
      return WithContext(part.status(), context);
    }
    parts.push_back({name, *std::move(part)});
  }
  return parts;
}

absl::StatusOr<BlockTensor> BlocksOfFields(PyObject* fields) {
  const char* format = nullptr;
  PyObject* objects[3] = {};
  if (PyArg_Parse(fields, "(sOOO):BlockTensor", &format, &objects[0],
                  &objects[1], &objects[2]) == 0) {
    return StatusFromPythonError();
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape, DimsOfTuple(objects[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(const Dims block_shape, DimsOfTuple(objects[1]));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto parts, ImportParts(objects[2]));
  return MakeBlocks(format, shape, parts, block_shape, WithoutGil);
}

absl::StatusOr<PyRef> FieldsOfBlocks(const BlockTensor& blocks) {
  if (!blocks) return NullBlocksError();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef parts, Checked(PyDict_New()));
  for (const auto& [name, tensor] : blocks.parts()) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef part, ToPython(tensor));
    NDBRIDGE_RETURN_IF_ERROR(CheckedCode(PyDict_SetItemString(
        parts.get(), std::string(name).c_str(), part.get())));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shape, TupleOf(blocks.shape()));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef block, TupleOf(blocks.block_shape()));
  return Checked(Py_BuildValue(
      "(sOOO)", BlockAccess::Get(blocks)->format->name, shape.get(),
      blocks.block_shape().empty() ? Py_None : block.get(), parts.get()));
}

}  // namespace internal

absl::StatusOr<BlockTensor> BlocksFromPython(PyObject* object) {
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  if (object == nullptr) return internal::ValueError("`object` is null");
  return internal::CatchNoMemory([&]() -> absl::StatusOr<BlockTensor> {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef fields,
        internal::CallImported(internal::kBlocksModule, "fields_of",
                               PyRef::NewRef(object)));
    return internal::BlocksOfFields(fields.get());
  });
}

absl::StatusOr<PyRef> BlocksToPython(const BlockTensor& blocks) {
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  return internal::CatchNoMemory([&] {
    return internal::CallImported(internal::kBlocksModule, "from_fields",
                                  internal::FieldsOfBlocks(blocks));
  });
}

}  // namespace ndbridge::inline v1
