// Scalars, and nested sequences of scalars, arrays and tensors. NumPy builds
// the array, but only after a survey has refused what it would get wrong, or
// spend minutes and gigabytes on before refusing.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/convert/internal/promotion.h"
#include "ndbridge/core/described.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/rounding.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/tables.h"
#include "ndbridge/python/internal/frameworks/times.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/dtypes.h"
#include "ndbridge/python/internal/numpy/strings.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::Status TooDeep() {
  return ValueError("lists are nested deeper than ", kMaxRank, " levels");
}

bool HasTextDType(PyArrayObject* array) {
  return PyArray_ISSTRING(array) || PyArray_TYPE(array) == NPY_VSTRING;
}

// A list of the items, which stops soon after `length` even if they never do.
absl::StatusOr<PyRef> ItemsOf(PyObject* sequence, int64_t length) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef all,
                            Checked(PyObject_GetIter(sequence)));
  // A length that cannot be allocated fails here, as it does for list().
  NDBRIDGE_RETURN_IF_ERROR(Checked(PyList_New(length)).status());
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef items, Checked(PyList_New(0)));
  while (PyList_GET_SIZE(items.get()) <= length) {
    const PyRef item = PyRef::Steal(PyIter_Next(all.get()));
    if (!item) break;
    if (PyList_Append(items.get(), item.get()) != 0) break;
  }
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  return items;
}

// Visits each item once, and stops at the first that is out of place. So it
// takes no longer than filling the result would, whatever refers to itself.
class Survey {
 public:
  explicit Survey(const Require& require)
      : has_text_(require.dtype == DType::kString) {}

  // What NumPy should read in place of `item`: the same, or a copy of a
  // sequence in which other frameworks' tensors have become arrays.
  absl::StatusOr<PyRef> Visit(PyObject* item) {
    if (PyArray_Check(item)) {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef list, ListOfObjects(item));
      return list ? Visit(list.get()) : VisitLeaf(item);
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const bool sequence, IsPlainSequence(item));
    if (!sequence) return VisitLeaf(item);
    NDBRIDGE_RETURN_IF_ERROR(EnterSequence(item));
    // NumPy reads the items again, and another sequence might make new ones.
    const bool built_in = IsListOrTuple(item);
    NDBRIDGE_ASSIGN_OR_RETURN(
        PyRef items,
        built_in ? PyRef::NewRef(item) : ItemsOf(item, shape_[index_.size()]));
    const Py_ssize_t length = PySequence_Size(items.get());
    if (length != shape_[index_.size()]) return Irregular();
    index_.push_back(0);
    for (Py_ssize_t i = 0; (i = SkipMoreOfTheSame(items.get(), i)) < length;
         ++i) {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef inner,
                                Checked(PySequence_GetItem(items.get(), i)));
      index_.back() = i;
      NDBRIDGE_ASSIGN_OR_RETURN(PyRef visited, Visit(inner.get()));
      if (visited.get() == inner.get()) continue;
      if (items.get() == item) {
        NDBRIDGE_ASSIGN_OR_RETURN(items, Checked(PySequence_List(item)));
      }
      NDBRIDGE_RETURN_IF_ERROR(
          CheckedCode(PyList_SetItem(items.get(), i, visited.release())));
    }
    index_.pop_back();
    return items;
  }

  bool has_text() const { return has_text_; }
  bool has_items() const { return has_items_; }

  // The tensor, if the items are times. Otherwise null, and NumPy makes it.
  absl::StatusOr<Tensor> Times(const Require& require) const {
    if (times_.has_times() || (!first_none_.ok() && AsksForTimes(require))) {
      return times_.Finish(shape_, require);
    }
    NDBRIDGE_RETURN_IF_ERROR(first_none_);
    return Tensor();
  }

  // Gives `tensor`, which holds the items, the scale that they all had.
  absl::Status RestoreScale(Tensor& tensor) const {
    if (scale_ == nullptr) return absl::OkStatus();
    TensorView view = tensor.view();
    view.dtype = scaled_dtype_;
    NDBRIDGE_ASSIGN_OR_RETURN(tensor, Alias(tensor, view));
    TensorAccess::Get(tensor)->SetScale(scale_);
    return absl::OkStatus();
  }

 private:
  // Most items are plain numbers or strings, like the one before them. Returns
  // the first index from `i` in a list or tuple at which that is not so.
  Py_ssize_t SkipMoreOfTheSame(PyObject* items, Py_ssize_t i) const {
    if (index_.size() != shape_.size()) return i;
#ifdef Py_GIL_DISABLED
    Py_BEGIN_CRITICAL_SECTION(items);
#endif
    PyObject* const* all = PySequence_Fast_ITEMS(items);
    const Py_ssize_t length = Py_SIZE(items);
    while (i < length && Py_TYPE(all[i]) == last_scalar_type_) ++i;
#ifdef Py_GIL_DISABLED
    Py_END_CRITICAL_SECTION();
#endif
    return i;
  }

  NDBRIDGE_NOINLINE absl::Status Irregular() const {
    if (!times_.has_times()) NDBRIDGE_RETURN_IF_ERROR(first_none_);
    return ValueError("the sequence has an inhomogeneous shape: it begins as ",
                      FormatDims(shape_), ", which the item at index ",
                      FormatDims(index_), " does not fit");
  }

  NDBRIDGE_NOINLINE absl::Status EnterSequence(PyObject* sequence) {
    const Py_ssize_t length = PySequence_Size(sequence);
    if (length < 0) return StatusFromPythonError();
    const size_t depth = index_.size();
    if (settled_) {
      return depth < shape_.size() && shape_[depth] == length ? absl::OkStatus()
                                                              : Irregular();
    }
    if (depth == kMaxRank) return TooDeep();
    shape_.push_back(length);
    return length == 0 ? Settle({}) : absl::OkStatus();
  }

  // The first leaf fixes the shape. A few lists that repeat each other can
  // stand for more elements than memory holds.
  absl::Status Settle(absl::Span<const int64_t> leaf_shape) {
    shape_.insert(shape_.end(), leaf_shape.begin(), leaf_shape.end());
    settled_ = true;
    NDBRIDGE_RETURN_IF_ERROR(CheckShape(DType::kUInt8, shape_));
    size_t count = 1;
    for (int64_t length : shape_) count *= std::max<int64_t>(length, 1);
    void* volatile room = std::malloc(count);
    const bool fits = room != nullptr;
    std::free(room);
    if (fits) return absl::OkStatus();
    return MemoryError("cannot allocate a tensor of shape ",
                       FormatDims(shape_));
  }

  NDBRIDGE_NOINLINE absl::StatusOr<PyRef> VisitLeaf(PyObject* item) {
    PyRef leaf = PyRef::NewRef(item);
    Tensor tensor;
    const bool time = IsTimeScalar(item) || item == Py_None;
    const bool scalar = time || PyArray_IsAnyScalar(item);
    if (item == Py_None && first_none_.ok())
      first_none_ = AtThisIndex(OpenOnHost(item).status());
    if (PyArray_Check(item)) {
      NDBRIDGE_RETURN_IF_ERROR(RefuseMaskOrUnit(item));
    } else if (!scalar) {
      absl::StatusOr<Tensor> opened = OpenOnHost(item);
      if (!opened.ok()) return AtThisIndex(opened.status());
      tensor = *std::move(opened);
      // NoteScale keeps the scale.
      NDBRIDGE_ASSIGN_OR_RETURN(const Tensor stored,
                                tensor.view().scaled ? Stored(tensor) : tensor);
      NDBRIDGE_ASSIGN_OR_RETURN(leaf, ToNumpy(stored));
    }
    PyArrayObject* array = scalar ? nullptr : AsArray(leaf.get());
    const absl::Span<const int64_t> shape =
        scalar ? absl::Span<const int64_t>() : ShapeOf(array);
    if (!settled_) NDBRIDGE_RETURN_IF_ERROR(Settle(shape));
    if (absl::MakeConstSpan(shape_).subspan(index_.size()) != shape) {
      return Irregular();
    }
    if (time || (!scalar && PyArray_ISDATETIME(array))) {
      NDBRIDGE_RETURN_IF_ERROR(NoteTimes(leaf.get()));
      return leaf;
    }
    if (times_.has_times()) return TimesBesideOthers();
    NDBRIDGE_RETURN_IF_ERROR(first_none_);
    NDBRIDGE_RETURN_IF_ERROR(NoteScale(tensor));
    if (records_.has_value() || (scalar ? PyArray_IsScalar(item, Void)
                                        : PyArray_TYPE(array) == NPY_VOID)) {
      NDBRIDGE_RETURN_IF_ERROR(NoteRecords(leaf.get()));
    }
    if (scalar || PyArray_TYPE(array) != NPY_OBJECT) {
      NDBRIDGE_RETURN_IF_ERROR(
          NoteKind(item, scalar ? IsText(item) : HasTextDType(array)));
    }
    has_items_ = true;
    // Into an array of objects, NumPy would put one of rank 0 whole.
    if (!scalar && shape.empty() &&
        (has_text_ || PyArray_TYPE(array) == NPY_OBJECT)) {
      return Checked(PyArray_GETITEM(array, PyArray_BYTES(array)));
    }
    // Only a static type's address cannot come to stand for another type.
    if (scalar && !records_.has_value() &&
        !PyType_HasFeature(Py_TYPE(item), Py_TPFLAGS_HEAPTYPE)) {
      last_scalar_type_ = Py_TYPE(item);
    }
    return leaf;
  }

  static absl::StatusOr<Tensor> OpenOnHost(PyObject* item) {
    static const Require kOnHost = {.device = Device{}, .packed = false};
    // A column of objects may hold itself.
    static constinit thread_local int depth = 0;
    if (depth == 4)
      return ValueError("columns of objects are nested too deeply");
    ++depth;
    const absl::StatusOr<Source> opened =
        CatchNoMemory([item] { return OpenSource(item, kOnHost); });
    --depth;
    if (!opened.ok()) return opened.status();
    const Source& source = *opened;
    // The stacking is the copy.
    const SourceFacts facts = {.byte_swapped = source.facts.byte_swapped,
                               .producer_stream = source.facts.producer_stream};
    return ConformSource(source.held.tensor, kOnHost, facts, WithoutGil);
  }

  absl::Status AtThisIndex(const absl::Status& status) const {
    if (index_.empty()) return status;
    return WithContext(status, "the item at index " + FormatDims(index_));
  }

  absl::Status TimesBesideOthers() const {
    return AtThisIndex(
        TypeError("times have no dtype in common with numbers or strings"));
  }

  absl::Status NoteTimes(PyObject* leaf) {
    if (has_items_ || has_text_)
      return leaf == Py_None ? first_none_ : TimesBesideOthers();
    const absl::Status added = times_.Add(leaf);
    return added.ok() ? added : AtThisIndex(added);
  }

  // NumPy would find each field a common type, which may round it, or make
  // objects of the records.
  absl::Status NoteRecords(PyObject* leaf) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, AnyToArray(leaf));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const NumpyDType type,
        Classify(AsObject(PyArray_DESCR(AsArray(array.get())))));
    if (!has_items_) records_ = type.dtype;
    if (records_ == type.dtype) return absl::OkStatus();
    return AtThisIndex(TypeError(
        "records stack only with their own dtype, and ", Info(type.dtype).name,
        " is not that of the items before it"));
  }

  absl::Status NoteKind(PyObject* item, bool text) {
    if (text) {
      has_text_ = true;
    } else if (first_other_.empty()) {
      first_other_ = TypeName(item);
      first_other_index_ = index_;
    }
    if (!has_text_ || first_other_.empty()) return absl::OkStatus();
    return NotTextError(first_other_index_, first_other_);
  }

  // `tensor` is null for a leaf that is none.
  absl::Status NoteScale(const Tensor& tensor) {
    const Quantization* own = tensor ? tensor.quantization() : nullptr;
    if (own == nullptr && scale_ == nullptr) return absl::OkStatus();
    if (own != nullptr) {
      Quantization stacked = *own;
      if (stacked.axis.has_value()) *stacked.axis += std::ssize(index_);
      stacked.zero_points.resize(stacked.scales.size());
      if (!has_items_) {
        scale_ = std::make_shared<Quantization>(stacked);
        scaled_dtype_ = tensor.view().dtype;
      }
      if (scale_ != nullptr && *scale_ == stacked &&
          scaled_dtype_ == tensor.view().dtype) {
        return absl::OkStatus();
      }
    }
    return ValueError("the item at index ", FormatDims(index_),
                      " differs from the first in its scale, zero point or "
                      "quantized type, and a tensor has only one of each; "
                      "dequantize the items first");
  }

  std::vector<int64_t> shape_;
  std::vector<int64_t> index_;  // Of the item in hand.
  bool settled_ = false;        // Whether `shape_` is whole.
  bool has_items_ = false;      // Other than times.
  TimeList times_;
  std::optional<DType> records_;  // Their dtype, if the items are records.
  absl::Status first_none_;  // Its error, which stands unless there are times.
  bool has_text_;
  std::string first_other_;  // The type of the first leaf that is not text.
  std::vector<int64_t> first_other_index_;
  const PyTypeObject* last_scalar_type_ = nullptr;
  std::shared_ptr<const Quantization> scale_;
  DType scaled_dtype_ = DType::kInt8;
};

// The error for `values` where no copy may be made, from its first item alone.
absl::Status RefuseValues(PyObject* values, const Require& require) {
  PyRef first = PyRef::NewRef(values);
  for (size_t depth = 0;; ++depth) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool sequence,
                              IsPlainSequence(first.get()));
    if (!sequence) break;
    if (depth == kMaxRank) return TooDeep();
    const Py_ssize_t length = PySequence_Size(first.get());
    if (length < 0) return StatusFromPythonError();
    if (length == 0) break;
    NDBRIDGE_ASSIGN_OR_RETURN(first,
                              Checked(PySequence_GetItem(first.get(), 0)));
  }
  PyArrayObject* array =
      PyArray_Check(first.get()) ? AsArray(first.get()) : nullptr;
  if (array != nullptr ? HasTextDType(array) || PyArray_ISOBJECT(array)
                       : IsText(first.get())) {
    return CheckStringsAllowed(require);
  }
  return RefuseCopy(CopyReason::kSequence,
                    absl::StrCat("the source, a ", TypeName(values),
                                 ", has no memory to share"),
                    require);
}

// NumPy's array of numbers for surveyed values.
absl::StatusOr<PyRef> BuildNumbers(PyObject* values, const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef array, AnyToArray(values));
  const int guess = PyArray_TYPE(AsArray(array.get()));
  const DTypeKind kind = Info(require.dtype.value_or(DType::kBool)).kind;
  const bool integers =
      kind == DTypeKind::kSigned || kind == DTypeKind::kUnsigned;
  // A long double holds integers that a double would round.
  const bool wide = require.dtype.has_value() && IsWideFloat(*require.dtype) &&
                    !IsForeignFloat(*require.dtype);
  if (!(guess == NPY_DOUBLE && (integers || wide)) &&
      !(guess == NPY_OBJECT && kind == DTypeKind::kFloat)) {
    NDBRIDGE_RETURN_IF_ERROR(CheckValuesAreExact(values, array.get(), require));
    return array;
  }
  // These are also NumPy's guesses for integers beyond int64.
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef boxed, AnyToArray(values, NPY_ARRAY_CARRAY, DType::kString));
  const auto items = absl::MakeSpan(
      static_cast<PyObject**>(PyArray_DATA(AsArray(boxed.get()))),
      PyArray_SIZE(AsArray(boxed.get())));
  if (!std::ranges::all_of(items, [integers](PyObject* item) {
        return PyLong_Check(item) || (!integers && PyFloat_Check(item));
      })) {
    return array;
  }
  return AnyToArray(values, 0,
                    wide                         ? *require.dtype
                    : !integers                  ? DType::kFloat64
                    : kind == DTypeKind::kSigned ? DType::kInt64
                                                 : DType::kUInt64);
}

// The dtype of a sequence without items: NumPy's float64, unless that cannot be
// cast to what is required. Bool can be cast to every number.
DType DTypeOfNothing(const Require& require) {
  if (require.dtype.has_value()) {
    const DTypeInfo& wanted = Info(*require.dtype);
    return !IsInTable(wanted.dtype) ||
                   (wanted.buffer != nullptr && !wanted.quantized())
               ? wanted.dtype
               : DType::kBool;
  }
  if (require.dtypes.empty()) return DType::kFloat64;
  for (const DType guess : {DType::kFloat64, DType::kInt64}) {
    if (ChooseDType(require.dtypes, {{guess, /*guessed=*/true}})) return guess;
  }
  return DType::kBool;
}

// A sequence without items cannot show the axes after its empty one, so it gets
// those that are required: `[]` has shape (0, 3) where (-1, 3) is required.
absl::Status AddUnseenAxes(Tensor& tensor, const Require& require) {
  const absl::Span<const int64_t> seen = tensor.view().shape;
  std::vector<int64_t> shape(seen.begin(), seen.end());
  if (require.shape.has_value()) {
    const absl::Span<const int64_t> wanted = require.shape->span();
    while (shape.size() < wanted.size())
      shape.push_back(std::max<int64_t>(wanted[shape.size()], 0));
  }
  while (std::ssize(shape) < std::min<int>(require.min_rank, kMaxRank))
    shape.push_back(0);
  if (shape.size() == seen.size()) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(tensor, Reshape(tensor, shape));
  return absl::OkStatus();
}

absl::StatusOr<PyRef> BuildArray(PyObject* values, const Survey& survey,
                                 const Require& require) {
  if (!survey.has_text() && survey.has_items())
    return BuildNumbers(values, require);
  // Fixed-width text would drop trailing NULs, and pad each item to the
  // longest.
  return AnyToArray(
      values, 0, survey.has_text() ? DType::kString : DTypeOfNothing(require));
}

}  // namespace

absl::StatusOr<bool> IsPlainSequence(PyObject* object) {
  if (IsListOrTuple(object)) return true;
  if (!PySequence_Check(object) || PyArray_IsAnyScalar(object) ||
      PyObject_CheckBuffer(object)) {
    return false;
  }
  static constinit Name protocols[] = {"__array__", "__array_interface__",
                                       "__array_struct__", "__dlpack__"};
  for (Name& name : protocols) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef found,
                              OptionalAttribute(object, name));
    if (found) return false;
  }
  return true;
}

absl::StatusOr<Source> OpenValues(PyObject* values, const Require& require) {
  if (!AllowsCopy(require)) return RefuseValues(values, require);
  if (IsListOrTuple(values)) {
    absl::StatusOr<Source> plain = require.dtype.has_value() &&
                                           !IsInTable(*require.dtype) &&
                                           !FieldsOf(*require.dtype).empty()
                                       ? OpenRecordList(values, *require.dtype)
                                       : OpenPlainList(values, require);
    if (!plain.ok() || plain->held.tensor) return plain;
  }
  Survey survey(require);
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef surveyed, survey.Visit(values));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor times, survey.Times(require));
  if (times) {
    return Source{LocalTensor(std::move(times)),
                  {.copied = CopyReason::kSequence, .private_copy = true}};
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array,
                            BuildArray(surveyed.get(), survey, require));
  NDBRIDGE_ASSIGN_OR_RETURN(Source source, OpenArray(array.get(), require));
  NDBRIDGE_RETURN_IF_ERROR(survey.RestoreScale(source.held.tensor));
  if (!survey.has_items())
    NDBRIDGE_RETURN_IF_ERROR(AddUnseenAxes(source.held.tensor, require));
  if (SourceFacts& facts = source.facts; facts.copied == CopyReason::kNone) {
    facts.copied = CopyReason::kSequence;
    // A record scalar is a view of its array.
    facts.private_copy = !PyArray_IsScalar(values, Void);
    // NumPy leaves stale bytes in padding.
    if (!facts.private_copy || IsPadded(source.held.tensor.view().dtype))
      facts.must_copy = CopyReason::kSequence;
    facts.guessed_dtype = !PyArray_IsScalar(values, Generic);
  }
  return source;
}

}  // namespace ndbridge::inline v1::internal
