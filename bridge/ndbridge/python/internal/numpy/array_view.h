// Reading an ndarray. Inline, because this is the hottest path of all.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAY_VIEW_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAY_VIEW_H_

#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdint>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/booleans.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/array_needs.h"
#include "ndbridge/python/internal/numpy/dtypes.h"
#include "ndbridge/python/internal/numpy/keepers.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/internal/release/releaser.h"

namespace ndbridge::inline v1::internal {

inline bool IsWritable(PyArrayObject* array) {
  // NumPy marks the results of broadcast_arrays, which it means to make
  // read-only, with its top flag, and exports those as read-only itself.
  const int flags = PyArray_FLAGS(array);
  return (flags & (NPY_ARRAY_WRITEABLE | INT_MIN)) == NPY_ARRAY_WRITEABLE;
}

// The shape and strides are the array's own: copy them before any Python runs.
inline TensorView ViewOfArray(PyObject* object, DType dtype) {
  PyArrayObject* array = AsArray(object);
  return {.data = PyArray_DATA(array),
          .dtype = dtype,
          .writable = IsWritable(array),
          .shape = ShapeOf(array),
          .byte_strides = StridesOf(array)};
}

// Whether `object` is an exact ndarray. False before Initialize.
inline bool IsExactArray(PyObject* object) {
  return object != nullptr && Py_TYPE(object) == numpy_cache.array_type.load(
                                                     std::memory_order_acquire);
}

// Whether CheckMemory accepts an array of that dtype. NumPy takes the strides
// of `as_strided`, a buffer or an array interface on trust.
NDBRIDGE_NOINLINE inline bool HasValidLayout(PyObject* object, DType dtype) {
  return CatchNoMemory([&] { return CheckMemory(ViewOfArray(object, dtype)); })
      .ok();
}

// NumPy has checked the size of a dense array, which then cannot run off the
// address space from its lower half.
inline bool IsSurelyValidArray(PyObject* object) {
  return PyArray_ISONESEGMENT(AsArray(object)) &&
         reinterpret_cast<intptr_t>(PyArray_DATA(AsArray(object))) > 0;
}

NDBRIDGE_INLINE bool IsValidArray(PyObject* object, DType dtype) {
  if (IsSurelyValidArray(object)) [[likely]]
    return true;
  return HasValidLayout(object, dtype);
}

// Whether an exact array is aligned and native, with a numeric dtype that has
// been seen before. If so, sets `dtype`.
inline bool HasPlainElements(PyObject* object, DType& dtype) {
  PyArrayObject* array = AsArray(object);
  const auto number = static_cast<size_t>(PyArray_TYPE(array));
  if (number >= NumpyCache::kTypeNumbers) [[unlikely]]
    return false;
  const int known =
      numpy_cache.by_type_number[number].load(std::memory_order_relaxed);
  dtype = static_cast<DType>(known - 1);
  if (known == 0 || !PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array))
      [[unlikely]] {
    return false;
  }
  return true;
}

// Whether it is valid too.
inline bool IsPlainArray(PyObject* object, DType& dtype) {
  return HasPlainElements(object, dtype) && IsValidArray(object, dtype);
}

// The tests of PlainArrayMeets that NumPy's flags do not answer.
NDBRIDGE_NOINLINE inline bool ElementsOverlap(PyObject* object, DType dtype) {
  return OverlapsItself(ViewOfArray(object, dtype));
}
NDBRIDGE_NOINLINE inline bool HasValidBooleans(PyObject* object,
                                               bool may_write) {
  return EnsureValidBooleans(ViewOfArray(object, DType::kBool), may_write);
}

// PlainArrayMeets, apart from the dtype.
NDBRIDGE_INLINE bool LayoutMeets(PyObject* object, DType dtype,
                                 const ArrayNeeds& needs) {
  PyArrayObject* array = AsArray(object);
  static_assert(static_cast<int>(Order::kC) == NPY_ARRAY_C_CONTIGUOUS &&
                static_cast<int>(Order::kF) == NPY_ARRAY_F_CONTIGUOUS);
  const int rank = PyArray_NDIM(array);
  if ((~PyArray_FLAGS(array) & static_cast<int>(needs.order)) != 0 ||
      rank < needs.min_rank || rank > needs.max_rank) [[unlikely]] {
    return false;
  }
  if (needs.writable &&
      (!IsWritable(array) || (!PyArray_ISONESEGMENT(array) &&
                              ElementsOverlap(object, dtype)))) [[unlikely]] {
    return false;
  }
  if (needs.shape != nullptr && !HasLengths(ShapeOf(array), needs.shape))
    return false;
  return needs.alignment == 0 ||
         (IsValidAlignment(needs.alignment) &&
          StartIsAligned(ViewOfArray(object, dtype), needs.alignment));
}

// What Meets would say of a plain array, from the flags that NumPy keeps.
NDBRIDGE_INLINE bool PlainArrayMeets(PyObject* object, DType dtype,
                                     const ArrayNeeds& needs) {
  if ((needs.dtypes >> static_cast<size_t>(dtype) & 1) == 0 ||
      !LayoutMeets(object, dtype, needs)) [[unlikely]]
    return false;
  return dtype != DType::kBool || needs.dtypes == ArrayNeeds::kAnyDType ||
         HasValidBooleans(object, needs.writable);
}

// Borrowed; null if the array owns its memory.
inline PyObject* MemoryOwner(PyObject* array) {
  return PyArray_CHKFLAGS(AsArray(array), NPY_ARRAY_OWNDATA)
             ? nullptr
             : PyArray_BASE(AsArray(array));
}

// A tensor over `view` of `array`, or null.
NDBRIDGE_INLINE Tensor WrapArray(PyObject* array, const TensorView& view) {
  if (PyObject* base = MemoryOwner(array);
      base != nullptr && (!IsExactArray(base) || MemoryOwner(base) != nullptr))
      [[unlikely]] {
    // A copy, so that `view` can stay in registers on the usual path.
    return WrapBorrowedMemory(array, TensorView(view));
  }
  return WrapObject(array, view);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAY_VIEW_H_
