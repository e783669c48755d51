// The views of an ndbridge.Tensor.

#include "ndbridge/core/views.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "ndbridge/core/described.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/view_builder.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/release/owners.h"
#include "python_ext/dtype_type.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::ViewBuilder;

// One part of a slice. Like Python's own sequences, it clips a huge number.
bool ParseSlicePart(PyObject* value, int64_t& part) {
  if (value == Py_None) return true;
  const Py_ssize_t number = PyNumber_AsSsize_t(value, nullptr);
  part = std::max<int64_t>(number, Index::kOpen + 1);
  return number != -1 || PyErr_Occurred() == nullptr;
}

// Returns false with an exception set.
bool ParseIndex(PyObject* item, Index& index) {
  if (PySlice_Check(item)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(item);
    index = Index::Range();
    return ParseSlicePart(slice->start, index.start) &&
           ParseSlicePart(slice->stop, index.stop) &&
           ParseSlicePart(slice->step, index.step);
  }
  if (item == Py_None || item == Py_Ellipsis) {
    index = item == Py_None ? Index::NewAxis() : Index::Ellipsis();
    return true;
  }
  // NumPy reads a bool as a mask.
  if (PyLong_CheckExact(item) ||
      (PyIndex_Check(item) && !PyBool_Check(item) &&
       !(PyArray_Check(item) && PyArray_NDIM(internal::AsArray(item)) != 0))) {
    index = Index::At(PyNumber_AsSsize_t(item, PyExc_IndexError));
    return index.start != -1 || PyErr_Occurred() == nullptr;
  }
  PyErr_Format(PyExc_IndexError,
               "a view is indexed by integers, slices, None and '...', not by "
               "a %s; for an index that copies, use .numpy()",
               internal::TypeName(item));
  return false;
}

// NumPy takes the numbers as one sequence, or as separate arguments.
absl::StatusOr<Dims> ParseDims(const char* function, const Call& call,
                               Name (&name)[1]) {
  if (call.positional < 2 || call.keywords != nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                              Bind(function, call, name, {0, 1, 1}));
    return ParseShape(values[0]);
  }
  return ParseIntegers({call.arguments, static_cast<size_t>(call.positional)});
}

// BuildView and NewTensorObject, with the allocations that the GIL guards.
template <class Describe>
NDBRIDGE_INLINE absl::StatusOr<PyRef> NewView(PyObject* self,
                                              Describe describe) {
  ViewBuilder view(TensorOf(self));
  NDBRIDGE_RETURN_IF_ERROR(describe(view));
  return NewTensorObject(view.Finish(
      [](size_t rank) { return internal::AllocateAliasUnderGil(rank); }));
}

}  // namespace

PyObject* GetItem(PyObject* self, PyObject* key) {
  if (PyUnicode_Check(key) && !FieldsOf(TensorOf(self).view().dtype).empty()) {
    return Enter([&]() -> absl::StatusOr<PyRef> {
      NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name,
                                internal::Utf8(key));
      return NewTensorObject(SelectField(TensorOf(self), name));
    });
  }
  const bool several = PyTuple_Check(key);
  const size_t count = several ? PyTuple_GET_SIZE(key) : 1;
  // Every axis may be taken away, and as many added.
  Index indices[2 * kMaxRank + 1];
  if (count > std::size(indices))
    return PyErr_Format(PyExc_IndexError, "too many indices: got %zu", count);
  for (size_t i = 0; i < count; ++i) {
    if (!ParseIndex(several ? PyTuple_GET_ITEM(key, i) : key, indices[i]))
      return nullptr;
  }
  return Enter([&] {
    return NewView(self, [&](ViewBuilder& view) {
      return DescribeSlice({indices, count}, view);
    });
  });
}

Py_ssize_t Length(PyObject* self) {
  const TensorView& view = TensorOf(self).view();
  if (view.rank() != 0) return view.shape[0];
  PyErr_SetString(PyExc_TypeError, "a tensor of rank 0 has no length");
  return -1;
}

PyObject* Iterate(PyObject* self) {
  const Py_ssize_t length = Length(self);
  if (length < 0) return nullptr;
  return PyObject_CallFunction(
      reinterpret_cast<PyObject*>(&PyMap_Type), "NN",
      PyObject_GetAttrString(self, "__getitem__"),
      PyObject_CallFunction(reinterpret_cast<PyObject*>(&PyRange_Type), "n",
                            length));
}

absl::StatusOr<PyRef> ReshapeMethod(const Call& call) {
  static constinit Name name[] = {"shape"};
  const absl::StatusOr<Dims> shape = ParseDims("reshape", call, name);
  if (!shape.ok()) return shape.status();
  return NewView(call.self, [&](ViewBuilder& view) {
    return DescribeReshape(*shape, view);
  });
}

absl::StatusOr<PyRef> TransposeMethod(const Call& call) {
  static constinit Name name[] = {"axes"};
  bool reverses = call.positional == 0 && call.keywords == nullptr;
  if (!reverses && call.arguments[0] == Py_None) {
    NDBRIDGE_RETURN_IF_ERROR(Bind("transpose", call, name, {0, 0, 1}).status());
    reverses = true;
  }
  if (reverses) return NewView(call.self, internal::DescribeReversal);
  const absl::StatusOr<Dims> axes = ParseDims("transpose", call, name);
  if (!axes.ok()) return axes.status();
  return NewView(call.self, [&](ViewBuilder& view) {
    return DescribeTranspose(*axes, view);
  });
}

absl::StatusOr<PyRef> BroadcastMethod(const Call& call) {
  static constinit Name name[] = {"shape"};
  const absl::StatusOr<Dims> shape = ParseDims("broadcast_to", call, name);
  if (!shape.ok()) return shape.status();
  return NewView(call.self, [&](ViewBuilder& view) {
    return DescribeBroadcast(*shape, view);
  });
}

absl::StatusOr<PyRef> ViewMethod(const Call& call) {
  static constinit Name names[] = {"dtype", "packed"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("view", call, names, {0, 1, 1}));
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ParseDType(values[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto packed, ParseFlag(values[1], "packed"));
  return NewTensorObject(BitCast(TensorOf(call.self), dtype, packed));
}

absl::StatusOr<PyRef> PieceMethod(const Call& call) {
  static constinit Name names[] = {"offset", "dtype", "shape", "packed"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("piece", call, names, {0, 3, 3}));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t offset, ParseInteger(values[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ParseDType(values[1]));
  NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape, ParseShape(values[2]));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool packed, ParseBool(values[3], "packed"));
  return NewTensorObject(
      Piece(TensorOf(call.self), offset, dtype, shape, packed));
}

}  // namespace ndbridge::python_ext
