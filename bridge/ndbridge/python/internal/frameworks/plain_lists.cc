// The usual lists, read in one pass and without NumPy. Whatever is unusual is
// left to the survey in sequences.cc, which also words every error.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <utility>
#include <vector>

#include "ndbridge/convert/internal/copy_pool.h"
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

// Arrays of one size, which are copied one after another in a single long copy.
class ArrayStack {
 public:
  // Holding a smaller array costs about as much as copying it.
  static bool Pays(int64_t array_bytes, int64_t all_bytes) {
    return array_bytes >= (4 << 10) && all_bytes >= kLongCopyBytes;
  }

  void Add(PyObject* array) {
    arrays_.push_back({PyRef::NewRef(array), PyArray_BYTES(AsArray(array))});
  }

  // Lets go of the GIL meanwhile.
  void CopyTo(char* out, int64_t array_bytes) const {
    if (arrays_.empty()) return;
    const int64_t bytes = std::ssize(arrays_) * array_bytes;
    const auto threads = static_cast<int>(
        std::clamp<int64_t>(bytes / kBytesPerThread, 1, ThreadCount()));
    // More tasks than threads, so that a late thread holds nobody up.
    const int64_t tasks = int64_t{4} * threads;
    const int64_t share = bytes / tasks + 1;
    const GilReleased released;
    ParallelFor(tasks, threads, [&](int64_t task) {
      const int64_t end = std::min(bytes, (task + 1) * share);
      for (int64_t at = task * share; at < end;) {
        const int64_t skipped = at % array_bytes;
        const int64_t count = std::min(array_bytes - skipped, end - at);
        std::memcpy(out + at, arrays_[at / array_bytes].data + skipped, count);
        at += count;
      }
    });
  }

 private:
  struct Held {
    PyRef array;
    const char* data;
  };

  std::vector<Held> arrays_;
};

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
    if (has_arrays_) return ReadArrays(list, std::move(tensor));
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

  Tensor ReadArrays(PyObject* list, Tensor tensor) {
    array_bytes_ = tensor.view().byte_strides[list_rank_ - 1];
    ArrayStack stack;
    if (ArrayStack::Pays(array_bytes_, tensor.view().nbytes())) stack_ = &stack;
    const bool read = ReadList(list, 0);
    stack_ = nullptr;
    if (!read) return {};
    stack.CopyTo(static_cast<char*>(tensor.view().data), array_bytes_);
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
    if (stack_ != nullptr) {
      stack_->Add(item);
    } else {
      std::memcpy(next_, PyArray_BYTES(array), array_bytes_);
      next_ += array_bytes_;
    }
    return true;
  }

  int64_t shape_[kMaxPlainRank];
  size_t rank_ = 0;
  size_t list_rank_ = 0;  // The other axes are those of arrays.
  DType dtype_ = DType::kFloat64;
  bool has_arrays_ = false;
  bool met_float_ = false;
  char* next_ = nullptr;
  int64_t array_bytes_ = 0;
  ArrayStack* stack_ = nullptr;  // If null, each array is copied at once.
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
