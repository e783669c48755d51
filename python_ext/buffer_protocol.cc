#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::BufferError;

absl::Status CheckRequest(const TensorView& view, int flags) {
  const auto asks = [flags](int wanted) { return (flags & wanted) == wanted; };
  const DTypeInfo& info = Info(view.dtype);
  if (!view.device.host_readable()) {
    return BufferError("memory on ", DeviceName(view.device), " has no buffer");
  }
  NDBRIDGE_RETURN_IF_ERROR(
      internal::CheckUnscaled(view, "a buffer", internal::ErrorKind::kBuffer));
  if (info.buffer == nullptr) {
    return BufferError(
        "the buffer protocol has no format for ", info.name,
        "; use .numpy(), DLPack, or .view('uint8') for the bytes");
  }
  // `torch.asarray` asks for these, and then takes them for a row of float32.
  if (!asks(PyBUF_ND)) {
    return BufferError(
        "a tensor is not given as bare bytes, without its shape and dtype; "
        "pass memoryview(tensor) for the bytes, or use ndbridge.to_framework");
  }
  if (asks(PyBUF_WRITABLE) && !view.writable) {
    return BufferError(internal::Summary(view), " is read-only");
  }
  const bool c = view.HasOrder(Order::kC);
  const bool f = view.HasOrder(Order::kF);
  if (((!asks(PyBUF_STRIDES) || asks(PyBUF_C_CONTIGUOUS)) && !c) ||
      (asks(PyBUF_F_CONTIGUOUS) && !f) ||
      (asks(PyBUF_ANY_CONTIGUOUS) && !c && !f)) {
    return BufferError(internal::Summary(view), " with strides ",
                       internal::FormatDims(view.byte_strides),
                       " is not contiguous in the order that was asked for");
  }
  return absl::OkStatus();
}

}  // namespace

int GetBuffer(PyObject* self, Py_buffer* buffer, int flags) {
  const Tensor& tensor = TensorOf(self);
  const TensorView& view = tensor.view();
  buffer->obj = internal::Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_RETURN_IF_ERROR(CheckRequest(view, flags));
    NDBRIDGE_RETURN_IF_ERROR(
        internal::AwaitReady(tensor, internal::WithoutGil));
    return PyRef::NewRef(self);
  });
  if (buffer->obj == nullptr) return -1;
  const DTypeInfo& info = Info(view.dtype);

  const bool strided = (flags & PyBUF_STRIDES) == PyBUF_STRIDES;
  const bool has_axes = view.rank() > 0;
  *buffer = {
      .buf = view.data != nullptr ? view.data : self,
      .obj = self,
      .len = view.nbytes(),
      .itemsize = info.itemsize(),
      .readonly = view.writable ? 0 : 1,
      .ndim = static_cast<int>(view.rank()),
      .format = (flags & PyBUF_FORMAT) != 0 ? const_cast<char*>(info.buffer)
                                            : nullptr,
      .shape =
          has_axes ? internal::AsPythonLengths(view.shape.data()) : nullptr,
      .strides = strided && has_axes
                     ? internal::AsPythonLengths(view.byte_strides.data())
                     : nullptr};
  return 0;
}

}  // namespace ndbridge::python_ext
