// Making a tensor of a column or a frame that offers Arrow's C data interface.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/arrow/format.h"
#include "ndbridge/python/internal/frameworks/arrow/values.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/frameworks/tables.h"
#include "ndbridge/python/internal/frameworks/times.h"

namespace ndbridge::inline v1::internal {
namespace {

// A column, or a frame.
struct ArrowColumn {
  // Whether the object has an `__array__`, whose result is checked first.
  bool converts_itself = false;
  std::optional<ArrowOwner<ArrowType>> schema;  // Empty if it was not read.
  std::optional<ColumnType> type;  // Empty if a tensor cannot hold it.
  // None of them is empty.
  ArrowChunks chunks = std::make_shared<ArrowChunks::element_type>();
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
  if (chunk.length != 0) column.chunks->push_back(std::move(chunk));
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

// Whether a library's `__array__` makes NaN of a null of that type.
bool HasPlainNumbers(const ArrowType& arrow) {
  const std::optional<ColumnType> type = ReadColumnType(arrow);
  return type.has_value() && !type->encoding.has_value() &&
         type->lists.empty() && type->dtype != DType::kBool &&
         type->dtype != DType::kString;
}

// An error for the times that a tensor cannot hold, at any depth of `type`.
absl::Status CheckArrowTimes(PyObject* object, const ArrowType* type,
                             size_t depth = 0) {
  if (type == nullptr || type->format == nullptr || depth > 2 * kMaxRank)
    return MalformedChunk("its type is missing or has no end");
  const std::string_view format = type->format;
  const std::optional<std::string_view> extension = ExtensionOf(*type);
  if (format.starts_with("ts") && format.size() > 4)
    return TimeZoneError(object, type->format + 4);
  if (format.starts_with("tt"))
    return UnheldTimesError(object, UnheldTimes::kOfDay);
  if (extension == "pandas.period")
    return UnheldTimesError(object, UnheldTimes::kPeriods);
  if (format.starts_with("ti") || extension == "pandas.interval")
    return UnheldTimesError(object, UnheldTimes::kIntervals);
  if (type->dictionary != nullptr)
    return CheckArrowTimes(object, type->dictionary, depth + 1);
  for (int64_t i = 0; i < type->child_count; ++i) {
    NDBRIDGE_RETURN_IF_ERROR(
        CheckArrowTimes(object, ChildOf(*type, i), depth + 1));
  }
  return absl::OkStatus();
}

// Whether there is a time or a struct at any depth of `type`, which has passed
// CheckArrowTimes. In a struct, polars' `__array__` makes floats of times and
// of integers alike.
bool HasTimesOrStructs(const ArrowType& type) {
  if (type.format[0] == 't' || IsStruct(type)) return true;
  if (type.dictionary != nullptr) return HasTimesOrStructs(*type.dictionary);
  for (int64_t i = 0; i < type.child_count; ++i) {
    if (HasTimesOrStructs(*type.children[i])) return true;
  }
  return false;
}

// The rows of a column, or of one of its fields.
struct ArrowPart {
  const ArrowType* type;
  std::vector<RowRange> rows;
  const char* name = nullptr;  // Of a field.
};

ArrowPart WholeOf(const ArrowType& schema, const ArrowColumn& column) {
  ArrowPart whole = {&schema};
  for (const ArrowChunk& chunk : *column.chunks)
    whole.rows.push_back({&chunk, 0, chunk.length});
  return whole;
}

absl::StatusOr<ArrowPart> FieldOf(const ArrowPart& structs, int64_t index) {
  ArrowPart field = {ChildOf(*structs.type, index)};
  if (field.type == nullptr || field.type->format == nullptr)
    return MalformedChunk("a field is missing");
  field.name = field.type->name != nullptr ? field.type->name : "";
  for (const auto& [chunk, first, count] : structs.rows) {
    const ArrowChunk* child = ChildOf(*chunk, index);
    if (child == nullptr) return MalformedChunk("a field is missing");
    NDBRIDGE_RETURN_IF_ERROR(CheckRows(*chunk, first, count));
    field.rows.push_back({child, chunk->offset + first, count});
  }
  return field;
}

// Refuses a null in `part`. A caller who names a float dtype gets NaN
// instead, where the library's `__array__` gives that. Returns whether there is
// such a null.
absl::StatusOr<bool> CheckNulls(PyObject* object, const ArrowColumn& column,
                                const ArrowPart& part, const Require& require) {
  int64_t row = 0;
  for (const auto& [chunk, first, count] : part.rows) {
    NDBRIDGE_ASSIGN_OR_RETURN(const std::optional<int64_t> null,
                              FindNullRow(*part.type, *chunk, first, count));
    if (null.has_value()) {
      static constinit Name dunder_dlpack("__dlpack__");
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef dlpack,
                                OptionalAttribute(object, dunder_dlpack));
      if (AsksForFloats(require) && HasPlainNumbers(*part.type) &&
          column.converts_itself && !dlpack) {
        return true;
      }
      return NullError(object, row + *null, part.name);
    }
    row += count;
  }
  return false;
}

// Reads `part` without the `__array__` of `frame`, field by field if it has
// structs.
absl::StatusOr<Source> ReadPart(PyObject* frame, const ArrowColumn& table,
                                ArrowPart part, const Require& require) {
  const ArrowType& arrow = *part.type;
  const bool is_frame = part.name == nullptr;
  if (!IsStruct(arrow) || ExtensionOf(arrow).has_value() ||
      !(is_frame || AsksForRecords(require))) {
    NDBRIDGE_RETURN_IF_ERROR(CheckArrowTimes(frame, &arrow));
    std::optional<ColumnType> type = ReadColumnType(arrow);
    if (!type.has_value()) {
      return TypeError("no tensor dtype matches Arrow's format '", arrow.format,
                       "'",
                       IsStruct(arrow)         ? ", unless you ask for records"
                       : arrow.child_count > 0 ? " with such items"
                                               : "");
    }
    NDBRIDGE_RETURN_IF_ERROR(
        CheckNulls(frame, table, part, Require()).status());
    return GatherValues(table.chunks, std::move(part.rows), *std::move(type),
                        require);
  }
  // A whole struct can be null. Only the fields that are read must have no
  // nulls.
  const ArrowType no_fields = {.format = arrow.format};
  NDBRIDGE_RETURN_IF_ERROR(
      CheckNulls(frame, table, {&no_fields, part.rows, part.name}, Require())
          .status());
  std::vector<ArrowPart> fields;
  std::vector<std::string> names;
  for (int64_t i = 0; i < arrow.child_count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(fields.emplace_back(), FieldOf(part, i));
    names.emplace_back(fields.back().name);
  }
  return JoinColumns(
      frame, names,
      [&](int64_t i, const Require& each) {
        return ReadPart(frame, table, fields[i], each);
      },
      require);
}

// Checks what the `__array__` of a frame would lose. That then makes the
// tensor, and this gives a null one, unless it would misread a column.
absl::StatusOr<Source> OpenArrowFrame(PyObject* frame, const ArrowColumn& table,
                                      const ArrowPart& whole,
                                      const Require& require) {
  const ArrowType& schema = *whole.type;
  // It would make objects of lists, and beside numbers, numbers of times.
  bool reads_fields = AsksForRecords(require);
  bool has_bool8 = false;
  for (int64_t i = 0; i < schema.child_count; ++i) {
    const ArrowType* field = ChildOf(schema, i);
    if (field == nullptr) return MalformedChunk("a field is missing");
    reads_fields |=
        !CheckArrowTimes(frame, field).ok() || HasTimesOrStructs(*field);
    const std::optional<ColumnType> type = ReadColumnType(*field);
    if (!type.has_value()) continue;
    reads_fields |= !type->lists.empty();
    has_bool8 |= type->dtype == DType::kBool && !type->bits;
  }
  if (reads_fields) return ReadPart(frame, table, whole, require);
  bool has_nan = false;
  for (int64_t i = 0; i < schema.child_count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const ArrowPart field, FieldOf(whole, i));
    NDBRIDGE_ASSIGN_OR_RETURN(const bool nan,
                              CheckNulls(frame, table, field, require));
    has_nan |= nan;
  }
  // A whole row of a column of structs can be null too.
  if (!has_nan) {
    NDBRIDGE_RETURN_IF_ERROR(CheckNulls(frame, table, whole, require).status());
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
  return JoinColumns(frame, items.get(), require);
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
  const bool is_frame = IsStruct(schema);
  if (!is_frame || ExtensionOf(schema).has_value())
    NDBRIDGE_RETURN_IF_ERROR(CheckArrowTimes(object, &schema));
  ArrowPart whole = WholeOf(schema, column);
  if (is_frame) return OpenArrowFrame(object, column, whole, require);
  NDBRIDGE_ASSIGN_OR_RETURN(const bool has_nan,
                            CheckNulls(object, column, whole, require));
  if (!column.type.has_value() && HasTimesOrStructs(schema))
    return ReadPart(object, column, std::move(whole), require);
  if (has_nan || !column.type.has_value()) return Source();
  return GatherValues(column.chunks, std::move(whole.rows),
                      *std::move(column.type), require);
}

}  // namespace ndbridge::inline v1::internal
