// Making a tensor of a column or a frame that offers Arrow's C data interface.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/arrow/format.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/frameworks/tables.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/strings.h"

namespace ndbridge::inline v1::internal {
namespace {

// A column, or a frame.
struct ArrowColumn {
  // Whether the object has an `__array__`, whose result is checked first.
  bool converts_itself = false;
  std::optional<ArrowOwner<ArrowType>> schema;  // Empty if it was not read.
  std::optional<ColumnType> type;  // Empty if a tensor cannot hold it.
  std::vector<ArrowOwner<ArrowChunk>> chunks;  // None of them is empty.
  int64_t rows = 0;
};

template <class Struct>
absl::StatusOr<ArrowOwner<Struct>> TakeFromCapsule(PyObject* capsule,
                                                   const char* name) {
  auto* inside = static_cast<Struct*>(PyCapsule_GetPointer(capsule, name));
  if (inside == nullptr) return StatusFromPythonError();
  if (inside->release == nullptr)
    return ValueError("the ", name, " capsule has been used already");
  return ArrowOwner<Struct>(*inside);
}

absl::Status AddChunk(ArrowOwner<ArrowChunk> chunk, ArrowColumn& column) {
  if (chunk.length < 0 || AddOverflows(column.rows, chunk.length, &column.rows))
    return ValueError("an Arrow array has the length ", chunk.length);
  if (chunk.length != 0) column.chunks.push_back(std::move(chunk));
  return absl::OkStatus();
}

absl::Status ReadArrowArray(PyObject* pair, ArrowColumn& column) {
  PyObject* capsules[2] = {};
  if (PyArg_Parse(pair, "(OO);__arrow_c_array__ must return two capsules",
                  &capsules[0], &capsules[1]) == 0) {
    return StatusFromPythonError();
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      auto type, TakeFromCapsule<ArrowType>(capsules[0], "arrow_schema"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      auto chunk, TakeFromCapsule<ArrowChunk>(capsules[1], "arrow_array"));
  column.type = ReadColumnType(type);
  column.schema.emplace(std::move(type));
  return AddChunk(std::move(chunk), column);
}

// `rows` is what the object says that it has. A stream that can be read only
// once would be empty for an overload's second try, and one may have no end.
absl::Status ReadArrowStream(PyObject* capsule, int64_t rows,
                             ArrowColumn& column) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      auto stream, TakeFromCapsule<ArrowStream>(capsule, "arrow_array_stream"));
  const auto failure = [&stream](int code) {
    const char* text = stream.get_last_error(&stream);
    return RuntimeError("an Arrow stream failed with code ", code, ": ",
                        text != nullptr ? text : "it gives no reason");
  };
  ArrowOwner<ArrowType> type;
  if (const int code = stream.get_type(&stream, &type)) return failure(code);
  column.type = ReadColumnType(type);
  if (!column.type.has_value() && !column.converts_itself)
    return absl::OkStatus();
  column.schema.emplace(std::move(type));
  while (column.rows <= rows) {
    ArrowOwner<ArrowChunk> chunk;
    if (const int code = stream.get_next(&stream, &chunk)) return failure(code);
    if (chunk.release == nullptr) break;
    NDBRIDGE_RETURN_IF_ERROR(AddChunk(std::move(chunk), column));
  }
  if (column.rows == rows) return absl::OkStatus();
  return ValueError("an Arrow column of length ", rows, " gave ", column.rows,
                    " rows");
}

// Whether asking `object` for Arrow's form would be wasted, or would change its
// values. Only a frame's own `__array__` makes one array of it. pandas would
// convert what it keeps in NumPy's form, and turn its NaNs into nulls. polars
// exports the addresses of Python objects, and xarray a table of its labels.
absl::StatusOr<bool> IsNoArrowColumn(PyObject* object, bool converts_itself) {
  static constinit Name columns("columns");
  static constinit Name pandas("pandas");
  static constinit Name polars("polars");
  PyTypeObject* type = Py_TYPE(object);
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef frame,
      OptionalAttribute(reinterpret_cast<PyObject*>(type), columns));
  if (frame)
    return !converts_itself || IsLoadedSubtype(type, pandas, "DataFrame");
  static constinit Name xarray("xarray");
  if (IsLoadedSubtype(type, pandas, "Series") ||
      IsLoadedSubtype(type, xarray, "DataArray"))
    return true;
  if (!IsLoadedSubtype(type, polars, "Series")) return false;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef dtype, Attribute(object, "dtype"));
  return IsLoadedSubtype(Py_TYPE(dtype.get()), polars, "Object");
}

absl::Status ReadArrowColumn(PyObject* object, ArrowColumn& column) {
  static constinit Name one_chunk("__arrow_c_array__");
  static constinit Name chunks("__arrow_c_stream__");
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef method, OptionalAttribute(object, one_chunk));
  const bool is_stream = !method;
  if (is_stream) {
    NDBRIDGE_ASSIGN_OR_RETURN(method, OptionalAttribute(object, chunks));
    if (!method) return absl::OkStatus();
  }
  static constinit Name dunder_array("__array__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef converter,
                            OptionalAttribute(object, dunder_array));
  column.converts_itself = static_cast<bool>(converter);
  NDBRIDGE_ASSIGN_OR_RETURN(const bool unsuited,
                            IsNoArrowColumn(object, column.converts_itself));
  if (unsuited) return absl::OkStatus();
  const Py_ssize_t rows = is_stream ? PyObject_Size(object) : 0;
  const absl::StatusOr<PyRef> exported =
      Checked(rows < 0 ? nullptr : PyObject_CallNoArgs(method.get()));
  // It may be on a device, say, and offer DLPack too.
  if (IsOrdinaryError(exported.status())) return absl::OkStatus();
  if (!exported.ok()) return exported.status();
  return is_stream ? ReadArrowStream(exported->get(), rows, column)
                   : ReadArrowArray(exported->get(), column);
}

const char* ValueAt(const ArrowChunk& leaf, int64_t position, DType dtype) {
  return static_cast<const char*>(leaf.buffers[1]) +
         position * Info(dtype).itemsize();
}

absl::StatusOr<Source> ShareChunk(ArrowOwner<ArrowChunk>& chunk,
                                  const ChunkValues& values, TensorView view) {
  view.data =
      const_cast<char*>(ValueAt(*values.leaf, values.first, view.dtype));
  NDBRIDGE_RETURN_IF_ERROR(CheckMemory(view));
  Source source = {LocalTensor(WrapPythonOwner(chunk, view))};
  if (!source.held.tensor) return NoMemory();
  return source;
}

absl::StatusOr<Source> JoinStrings(absl::Span<const ChunkValues> chunks,
                                   const ColumnType& type,
                                   const TensorView& layout) {
  std::vector<std::string_view> strings;
  strings.reserve(layout.size());
  for (const ChunkValues& values : chunks) {
    for (int64_t i = 0; i < values.count; ++i) {
      NDBRIDGE_ASSIGN_OR_RETURN(const int64_t position,
                                PositionOf(values, type, i));
      NDBRIDGE_ASSIGN_OR_RETURN(strings.emplace_back(),
                                StringAt(*values.leaf, type.text, position));
    }
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            Tensor::FromStrings(strings, layout.shape));
  return Source{LocalTensor(std::move(tensor)),
                {.copied = CopyReason::kStrings, .private_copy = true}};
}

absl::Status CopyNumbers(const ChunkValues& values, const ColumnType& type,
                         char* out) {
  const ArrowChunk& leaf = *values.leaf;
  const int64_t itemsize = Info(type.dtype).itemsize();
  if (type.encoding.has_value()) {
    for (int64_t i = 0; i < values.count; ++i, out += itemsize) {
      NDBRIDGE_ASSIGN_OR_RETURN(const int64_t position,
                                PositionOf(values, type, i));
      if (type.bits) {
        *out = BitAt(leaf.buffers[1], position) ? 1 : 0;
      } else {
        std::memcpy(out, ValueAt(leaf, position, type.dtype), itemsize);
      }
    }
    return absl::OkStatus();
  }
  if (type.bits) {
    ActiveLoops().unpack(1, static_cast<const char*>(leaf.buffers[1]), out,
                         values.first, values.count);
    return absl::OkStatus();
  }
  const auto row = [&](const char* data) {
    return TensorView{.data = const_cast<char*>(data),
                      .dtype = type.dtype,
                      .shape = {&values.count, 1},
                      .byte_strides = {&itemsize, 1}};
  };
  return RunCopy(row(out), row(ValueAt(leaf, values.first, type.dtype)), {},
                 WithoutGil);
}

absl::StatusOr<Source> JoinNumbers(absl::Span<const ChunkValues> chunks,
                                   const ColumnType& type,
                                   const TensorView& layout,
                                   CopyReason reason) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            Tensor::Allocate(layout.dtype, layout.shape));
  char* next = static_cast<char*>(tensor.view().data);
  for (const ChunkValues& values : chunks) {
    NDBRIDGE_RETURN_IF_ERROR(CopyNumbers(values, type, next));
    next += values.count * Info(layout.dtype).itemsize();
  }
  return Source{
      LocalTensor(std::move(tensor)),
      {.copied = reason, .private_copy = reason != CopyReason::kNone}};
}

// The values of `chunks`, which have `rows` rows in all, and of which none is
// empty or has a null. There is one axis for each level of lists. If the tensor
// shares a chunk, it takes that over.
absl::StatusOr<Source> GatherValues(absl::Span<ArrowOwner<ArrowChunk>> chunks,
                                    int64_t rows, const ColumnType& type,
                                    const Require& require) {
  std::vector<ChunkValues> values;
  for (const ArrowChunk& chunk : chunks) {
    NDBRIDGE_ASSIGN_OR_RETURN(values.emplace_back(), FindValues(chunk, type));
  }
  std::vector<int64_t> lengths = type.list_sizes;
  lengths.insert(lengths.begin(), rows);
  const Dims shape = lengths;
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      const TensorView layout,
      DenseView(type.dtype, shape, Order::kC, /*packed=*/false, strides));
  if (type.dtype == DType::kString) {
    NDBRIDGE_RETURN_IF_ERROR(CheckStringsAllowed(require));
    return JoinStrings(values, type, layout);
  }
  if (layout.size() == 0)
    return JoinNumbers({}, type, layout, CopyReason::kNone);
  const bool encoded = type.encoding.has_value();
  if (!type.bits && !encoded && chunks.size() == 1)
    return ShareChunk(chunks[0], values[0], layout);
  const CopyReason reason =
      type.bits ? CopyReason::kPacking : CopyReason::kSequence;
  if (AllowsCopy(require)) return JoinNumbers(values, type, layout, reason);
  return RefuseCopy(
      reason,
      type.bits ? "Arrow keeps eight booleans in a byte"
      : encoded
          ? "the Arrow column is encoded as a dictionary or as runs"
          : absl::StrCat("the Arrow column has ", chunks.size(), " chunks"),
      require);
}

// The list under `key` in `parameters`, each number raised by `add`, after
// `first`. It is empty if there is no such list.
absl::StatusOr<std::vector<int64_t>> AxesOfColumn(PyObject* parameters,
                                                  const char* key,
                                                  int64_t first, int64_t add) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef list,
                            CallMethod(parameters, "get", "s", key));
  if (list.get() == Py_None) return std::vector<int64_t>();
  npy_intp numbers[kMaxRank];
  const int count = PyArray_IntpFromSequence(list.get(), numbers, kMaxRank);
  if (count < 0) return StatusFromPythonError();
  if (std::cmp_greater_equal(count, kMaxRank)) {
    return ValueError("its ", key, " is above the limit of ", kMaxRank,
                      " axes");
  }
  std::vector<int64_t> result = {first};
  for (const int64_t number : absl::MakeSpan(numbers, count)) {
    if (number < 0 || number > INT32_MAX)
      return ValueError("its ", key, " holds ", number);
    result.push_back(number + add);
  }
  return result;
}

// Each row has a shape in memory, and perhaps another order for its axes.
absl::StatusOr<Tensor> ShapeAsTensors(const Tensor& rows,
                                      const std::string& json) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef parameters,
                            CallImported("json", "loads",
                                         Checked(PyBytes_FromStringAndSize(
                                             json.data(), std::ssize(json)))));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const auto shape,
      AxesOfColumn(parameters.get(), "shape", rows.view().shape[0], 0));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const auto axes, AxesOfColumn(parameters.get(), "permutation", 0, 1));
  if (shape.empty()) return ValueError("it names no shape");
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor stored, Reshape(rows, shape));
  return axes.size() <= 1 ? stored : Transpose(stored, axes);
}

// Whether a library's `__array__` makes NaN of a null of that type.
bool HasPlainNumbers(const ArrowType& arrow) {
  const std::optional<ColumnType> type = ReadColumnType(arrow);
  return type.has_value() && !type->encoding.has_value() &&
         type->list_sizes.empty() && type->dtype != DType::kBool &&
         type->dtype != DType::kString;
}

// Refuses a null in the column, or in its field `field` if that is not -1. A
// caller who names a float dtype gets NaN instead, where the library's
// `__array__` gives that. Returns whether there is such a null.
absl::StatusOr<bool> CheckNulls(PyObject* object, const ArrowType& schema,
                                const ArrowColumn& column, int64_t field,
                                const Require& require) {
  const ArrowType* type = field < 0 ? &schema : ChildOf(schema, field);
  int64_t row = 0;
  for (const ArrowChunk& chunk : column.chunks) {
    const ArrowChunk* part = field < 0 ? &chunk : ChildOf(chunk, field);
    if (type == nullptr || part == nullptr)
      return MalformedChunk("a field is missing");
    NDBRIDGE_RETURN_IF_ERROR(CheckRows(chunk, 0, 0));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const std::optional<int64_t> null,
        FindNullRow(*type, *part, field < 0 ? 0 : chunk.offset, chunk.length));
    if (null.has_value()) {
      static constinit Name dunder_dlpack("__dlpack__");
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef dlpack,
                                OptionalAttribute(object, dunder_dlpack));
      if (AsksForFloats(require) && HasPlainNumbers(*type) &&
          column.converts_itself && !dlpack) {
        return true;
      }
      return NullError(object, row + *null, field < 0 ? nullptr : type->name);
    }
    row += chunk.length;
  }
  return false;
}

// Checks what the `__array__` of a frame would lose. That then makes the
// tensor, and this gives a null one, unless it would misread a column.
absl::StatusOr<Source> OpenArrowFrame(PyObject* frame, const ArrowType& schema,
                                      const ArrowColumn& table,
                                      const Require& require) {
  bool has_nan = false;
  bool has_bool8 = false;
  for (int64_t i = 0; i < schema.child_count; ++i) {
    const ArrowType* field = ChildOf(schema, i);
    if (field == nullptr || field->format == nullptr)
      return MalformedChunk("a field is missing");
    // Beside numbers, polars makes numbers of them, without their unit.
    if (field->format[0] == 't') {
      return TypeError("column '", field->name != nullptr ? field->name : "",
                       "' of a ", TypeName(frame),
                       " holds dates or times; cast it to integers first");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const bool nan,
                              CheckNulls(frame, schema, table, i, require));
    has_nan |= nan;
    const std::optional<ColumnType> type = ReadColumnType(*field);
    has_bool8 |= type.has_value() && type->dtype == DType::kBool && !type->bits;
  }
  // A whole row of a column of structs can be null too.
  if (!has_nan) {
    NDBRIDGE_RETURN_IF_ERROR(
        CheckNulls(frame, schema, table, -1, require).status());
  }
  static constinit Name name("column_names");
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef names, has_bool8 ? OptionalAttribute(frame, name) : PyRef());
  if (!names) return Source();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef columns, Attribute(frame, "columns"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef zip,
                            ImportAttribute("builtins", "zip"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef items, Checked(PyObject_CallFunctionObjArgs(
                             zip.get(), names.get(), columns.get(), nullptr)));
  return StackColumns(frame, items.get(), require);
}

}  // namespace

absl::StatusOr<Source> OpenArrowColumn(PyObject* object,
                                       const Require& require) {
  // What describes itself as an array is not a column. Pillow, for one, gives
  // Arrow its pixels in one row, with their padding.
  static constinit Name array_interface("__array_interface__");
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef described,
      OptionalAttribute(reinterpret_cast<PyObject*>(Py_TYPE(object)),
                        array_interface));
  if (described || PyObject_CheckBuffer(object) != 0) return Source();
  ArrowColumn column;
  NDBRIDGE_RETURN_IF_ERROR(ReadArrowColumn(object, column));
  if (!column.schema.has_value()) return Source();
  const ArrowType& schema = *column.schema;
  if (IsStruct(schema)) return OpenArrowFrame(object, schema, column, require);
  NDBRIDGE_ASSIGN_OR_RETURN(const bool has_nan,
                            CheckNulls(object, schema, column, -1, require));
  if (has_nan || !column.type.has_value()) return Source();
  const ColumnType& type = *column.type;
  NDBRIDGE_ASSIGN_OR_RETURN(
      Source source,
      GatherValues(absl::MakeSpan(column.chunks), column.rows, type, require));
  if (!type.tensor_json.has_value()) return source;
  absl::StatusOr<Tensor> shaped =
      ShapeAsTensors(source.held.tensor, *type.tensor_json);
  if (!shaped.ok())
    return WithContext(shaped.status(), "a column of Arrow tensors");
  source.held.tensor = *std::move(shaped);
  return source;
}

}  // namespace ndbridge::inline v1::internal
