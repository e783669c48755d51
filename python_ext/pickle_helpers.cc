// Between a tensor and its bytes. The format is in ndbridge/_pickle.py.

#include <bit>
#include <cstdint>
#include <memory>
#include <utility>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "python_ext/arguments.h"
#include "python_ext/dtype_type.h"
#include "python_ext/functions.h"
#include "python_ext/quantization_type.h"
#include "python_ext/tensor_type.h"

static_assert(std::endian::native == std::endian::little,
              "pickles hold little-endian elements");

namespace ndbridge::python_ext {
namespace {

// The order, "C" or "F", and a uint8 tensor over the elements in that order.
absl::StatusOr<PyRef> ToBytes(PyObject* tensor) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor dense, Import(tensor, {.device = Device{}}));
  if (dense.view().dtype == DType::kString) {
    return internal::TypeError("strings have no plain bytes");
  }
  // Padding may hold stale bytes, or fields that a view hides.
  const bool padded = internal::IsPadded(dense.view().dtype);
  const bool f =
      !dense.view().HasOrder(Order::kC) && dense.view().HasOrder(Order::kF);
  NDBRIDGE_ASSIGN_OR_RETURN(
      dense, internal::ConformSource(
                 dense, {.order = f ? Order::kF : Order::kC},
                 {.must_copy = padded ? CopyReason::kDType : CopyReason::kNone},
                 internal::WithoutGil));
  NDBRIDGE_RETURN_IF_ERROR(internal::AwaitReady(dense, internal::WithoutGil));
  const int64_t length = dense.view().nbytes();
  const int64_t stride = 1;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef bytes,
      NewTensorObject(internal::Alias(dense, {.data = dense.view().data,
                                              .dtype = DType::kUInt8,
                                              .writable = dense.view().writable,
                                              .shape = {&length, 1},
                                              .byte_strides = {&stride, 1}})));
  return internal::Checked(Py_BuildValue("sO", f ? "F" : "C", bytes.get()));
}

// The reverse. Shares `data` unless it is misaligned.
absl::StatusOr<PyRef> FromBytes(const Call& call) {
  static constinit Name names[] = {"data",   "dtype",    "shape",       "order",
                                   "packed", "readonly", "quantization"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_from_bytes", call, names, {7, 7, 7}));
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ParseDType(values[1]));
  NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape, ParseShape(values[2]));
  NDBRIDGE_ASSIGN_OR_RETURN(const Order order, ParseOrder(values[3]));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool packed, ParseBool(values[4], "packed"));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool readonly,
                            ParseBool(values[5], "readonly"));
  if (dtype == DType::kString) {
    return internal::TypeError("strings have no plain bytes");
  }
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      TensorView view,
      internal::DenseView(dtype, shape, order, packed, strides));
  const Require row = {
      .dtype = DType::kUInt8,
      .device = Device{},
      .order = Order::kC,
      .alignment = static_cast<size_t>(Info(dtype).alignment())};
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor bytes,
                            internal::ImportTensor(values[0], &row));
  if (bytes.view().nbytes() != view.nbytes()) {
    return internal::ValueError(internal::Summary(view), " needs ",
                                view.nbytes(), " bytes, but has ",
                                bytes.view().nbytes());
  }
  std::shared_ptr<const Quantization> quantization;
  if (values[6] != Py_None) {
    PyObject* triple = values[6];
    if (!PyTuple_Check(triple) || PyTuple_GET_SIZE(triple) != 3) {
      return internal::TypeError("expected (scale, zero_point, axis)");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        Quantization parsed,
        ParseQuantization(PyTuple_GET_ITEM(triple, 0),
                          PyTuple_GET_ITEM(triple, 1),
                          PyTuple_GET_ITEM(triple, 2), view));
    quantization = std::make_shared<Quantization>(std::move(parsed));
  }
  view.data = bytes.view().data;
  view.writable = !readonly && bytes.view().writable;
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, internal::Alias(bytes, view));
  internal::TensorAccess::Get(tensor)->SetScale(std::move(quantization));
  return NewTensorObject(std::move(tensor));
}

}  // namespace

PyMethodDef pickle_functions[] = {
    Unary<ToBytes>("_to_bytes"), Method<FromBytes>("_from_bytes", nullptr), {}};

}  // namespace ndbridge::python_ext
