// The usual lists, read in one pass and without NumPy. Whatever is unusual is
// left to the survey in sequences.cc, which also words every error.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "ndbridge/python/internal/numpy/strings.h"

namespace ndbridge::inline v1::internal {
namespace {

// Deeper lists are rare, and this keeps the stack small.
constexpr size_t kMaxPlainRank = 8;

// Holds an item of a list or tuple, or null if that has become too short. While
// it is held, another thread may change the list.
class HeldItem {
 public:
  HeldItem(PyObject* list, Py_ssize_t i) {
#ifdef Py_GIL_DISABLED
    item_ = PySequence_GetItem(list, i);
    if (item_ == nullptr) PyErr_Clear();
#else
    if (i < Py_SIZE(list)) item_ = Py_NewRef(PySequence_Fast_GET_ITEM(list, i));
#endif
  }
  HeldItem(const HeldItem&) = delete;
  ~HeldItem() { Py_XDECREF(item_); }

  PyObject* get() const { return item_; }

 private:
  PyObject* item_ = nullptr;
};

bool IsDensePlainArray(PyObject* item, DType& dtype) {
  return IsExactArray(item) && IsPlainArray(item, dtype) &&
         PyArray_IS_C_CONTIGUOUS(AsArray(item));
}

class PlainListReader {
 public:
  // Takes the shape and the dtype from the first items.
  bool Guess(PyObject* item) {
    if (IsListOrTuple(item)) {
      if (rank_ == kMaxPlainRank) return false;
      shape_[rank_++] = Py_SIZE(item);
      list_rank_ = rank_;
      const HeldItem first(item, 0);
      return first.get() != nullptr && Guess(first.get());
    }
    dtype_ = PyFloat_CheckExact(item)  ? DType::kFloat64
             : PyLong_CheckExact(item) ? DType::kInt64
             : PyBool_Check(item)      ? DType::kBool
                                       : DType::kString;
    if (dtype_ != DType::kString) return true;
    if (!IsDensePlainArray(item, dtype_) || IsPadded(dtype_)) return false;
    const absl::Span<const int64_t> shape = ShapeOf(AsArray(item));
    if (rank_ + shape.size() > kMaxPlainRank) return false;
    for (const int64_t length : shape) shape_[rank_++] = length;
    has_arrays_ = true;
    return PyArray_SIZE(AsArray(item)) != 0;
  }

  // Null unless all items are like the first, or are floats and integers.
  absl::StatusOr<Tensor> Read(PyObject* list) {
    const bool point = rank_ == 1 && !has_arrays_ && shape_[0] <= kPointLength;
    Tensor tensor =
        point ? AllocatePoint()
              : Tensor::Allocate(dtype_, absl::MakeConstSpan(shape_, rank_))
                    .value_or(Tensor());
    // The shape of a longer list is a guess, which the survey may find wrong.
    if (!tensor) return point ? NoMemory() : absl::StatusOr<Tensor>(Tensor());
    next_ = static_cast<char*>(tensor.view().data);
    if (ReadList(list, 0)) return tensor;
    if (dtype_ != DType::kInt64 || !met_float_) return Tensor();
    dtype_ = DType::kFloat64;
    tensor = Tensor();
    return Read(list);
  }

 private:
  static constexpr int64_t kPointLength = 8;

  // A few numbers are their own owner. That spares the locked instructions with
  // which an allocation is counted and traced. Null if memory ran out.
  Tensor AllocatePoint() const {
    std::array<int64_t, kPointLength> room = {};
    const int64_t stride = Info(dtype_).itemsize();
    Tensor tensor = WrapPythonOwner(room, {.dtype = dtype_,
                                           .writable = true,
                                           .shape = {shape_, 1},
                                           .byte_strides = {&stride, 1}});
    if (TensorRep* rep = TensorAccess::Get(tensor))
      rep->view.data = rep->owner<decltype(room)>();
    return tensor;
  }

  bool ReadList(PyObject* list, size_t axis) {
    if (!IsListOrTuple(list)) return false;
    const bool last = axis + 1 == list_rank_;
    if (last && !has_arrays_) return ReadRow(list, shape_[axis]);
    if (Py_SIZE(list) != shape_[axis]) return false;
    for (int64_t i = 0; i < shape_[axis]; ++i) {
      const HeldItem item(list, i);
      if (item.get() == nullptr ||
          !(last ? ReadArray(item.get()) : ReadList(item.get(), axis + 1))) {
        return false;
      }
    }
    return true;
  }

  bool ReadRow(PyObject* list, int64_t length) {
    bool read = false;
#ifdef Py_GIL_DISABLED
    Py_BEGIN_CRITICAL_SECTION(list);
#endif
    if (Py_SIZE(list) == length) {
      const Items items(PySequence_Fast_ITEMS(list), length);
      read = dtype_ == DType::kFloat64 ? ReadNumbers<double>(items)
             : dtype_ == DType::kInt64 ? ReadNumbers<int64_t>(items)
                                       : ReadNumbers<bool>(items);
    }
#ifdef Py_GIL_DISABLED
    Py_END_CRITICAL_SECTION();
#endif
    return read;
  }

  using Items = absl::Span<PyObject* const>;

  template <class T>
  bool ReadNumbers(Items items) {
    T* out = reinterpret_cast<T*>(next_);
    next_ += items.size() * sizeof(T);
    for (PyObject* item : items) {
      if (!ReadNumber(item, *out++)) [[unlikely]] {
        met_float_ = PyFloat_CheckExact(item);
        return false;
      }
    }
    return true;
  }

  static bool ReadNumber(PyObject* item, bool& value) {
    value = item == Py_True;
    return PyBool_Check(item);
  }

  static bool ReadNumber(PyObject* item, int64_t& value) {
    if (!PyLong_CheckExact(item)) return false;
    int overflow = 0;
    value = PyLong_AsLongLongAndOverflow(item, &overflow);
    return overflow == 0;
  }

  static bool ReadNumber(PyObject* item, double& value) {
    if (PyFloat_CheckExact(item)) [[likely]] {
      value = PyFloat_AS_DOUBLE(item);
      return true;
    }
    constexpr int64_t kExact = int64_t{1} << 53;
    int64_t whole = 0;
    if (!ReadNumber(item, whole)) return false;
    value = static_cast<double>(whole);
    return whole > -kExact && whole < kExact;
  }

  bool ReadArray(PyObject* item) {
    PyArrayObject* array = AsArray(item);
    if (DType dtype{};
        !IsDensePlainArray(item, dtype) || dtype != dtype_ ||
        ShapeOf(array) != absl::MakeSpan(shape_ + list_rank_, shape_ + rank_)) {
      return false;
    }
    int64_t bytes = PyArray_ITEMSIZE(array);
    for (size_t axis = list_rank_; axis < rank_; ++axis) bytes *= shape_[axis];
    char* out = std::exchange(next_, next_ + bytes);
    return CopyBytes(out, PyArray_BYTES(array), bytes).ok();
  }

  int64_t shape_[kMaxPlainRank];
  size_t rank_ = 0;
  size_t list_rank_ = 0;  // The other axes are those of arrays.
  DType dtype_ = DType::kFloat64;
  bool has_arrays_ = false;
  bool met_float_ = false;
  char* next_ = nullptr;
};

// Null unless each item is a string.
absl::StatusOr<Tensor> ReadListOfStrings(PyObject* list) {
#ifdef Py_GIL_DISABLED
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef frozen,
                            Checked(PySequence_Tuple(list)));
  list = frozen.get();
#endif
  const int64_t length = Py_SIZE(list);
  absl::StatusOr<Tensor> tensor = StringsFromObjects(
      absl::MakeSpan(PySequence_Fast_ITEMS(list), length), {length});
  if (IsOrdinaryError(tensor.status())) return Tensor();
  return tensor;
}

}  // namespace

absl::Status CopyBytes(char* out, const char* data, int64_t bytes) {
  if (bytes < (64 << 10)) {
    std::memcpy(out, data, bytes);
    return absl::OkStatus();
  }
  static constexpr int64_t kStride = 1;
  const auto row = [&bytes](const char* start) {
    return TensorView{.data = const_cast<char*>(start),
                      .dtype = DType::kUInt8,
                      .shape = {&bytes, 1},
                      .byte_strides = {&kStride, 1}};
  };
  return RunCopy(row(out), row(data), {}, WithoutGil);
}

absl::StatusOr<Source> OpenPlainList(PyObject* list, const Require& require) {
  if (PlainListReader reader;
      require.dtype != DType::kString && reader.Guess(list)) {
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, reader.Read(list));
    return Source{LocalTensor(std::move(tensor)),
                  {.copied = CopyReason::kSequence,
                   .private_copy = true,
                   .guessed_dtype = true}};
  }
  if (const HeldItem first(list, 0);
      first.get() == nullptr || !IsText(first.get()) || require.writable ||
      require.dtype.value_or(DType::kString) != DType::kString) {
    return Source();
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor strings, ReadListOfStrings(list));
  return Source{LocalTensor(std::move(strings)),
                {.copied = CopyReason::kStrings, .private_copy = true}};
}

}  // namespace ndbridge::inline v1::internal
