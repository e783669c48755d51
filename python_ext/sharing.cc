// What _sharing.py, _handover.py and _worker.py need from the runtime.

#include "ndbridge/sharing/internal/sharing.h"

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/embed/internal/serving/serve.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "ndbridge/worker/internal/wire.h"
#include "python_ext/arguments.h"
#include "python_ext/functions.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::SharedHandle;

absl::StatusOr<std::string_view> ContentOf(PyObject* bytes) {
  if (!PyBytes_Check(bytes)) return internal::TypeError("expected bytes");
  return std::string_view(PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
}

absl::StatusOr<PyRef> NewBytes(const void* data, size_t size) {
  return Checked(PyBytes_FromStringAndSize(static_cast<const char*>(data),
                                           static_cast<Py_ssize_t>(size)));
}

// The bytes that stand for a shared tensor until they have been claimed.
absl::StatusOr<PyRef> Offer(PyObject* object) {
  if (!Py_IS_TYPE(object, &tensor_type))
    return internal::TypeError("expected a Tensor");
  const Value value = TensorOf(object);
  internal::WireWriter writer({.lending = internal::Lending::kUntilClaimed});
  writer.bytes().reserve(256);
  NDBRIDGE_RETURN_IF_ERROR(WithoutGil([&] { return writer.PutValue(value); }));
  return NewBytes(writer.bytes().data(), writer.bytes().size());
}

absl::StatusOr<PyRef> Claim(PyObject* offer) {
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view bytes, ContentOf(offer));
  std::optional<internal::GilReleased> released(std::in_place);
  // Another thread may take a signal, which then interrupts no wait of this
  // one.
  const auto until_a_handler_raises =
      [&]() -> absl::StatusOr<std::chrono::milliseconds> {
    released.reset();
    absl::Status status = internal::CheckedCode(PyErr_CheckSignals());
    released.emplace();
    if (!status.ok()) return status;
    return std::chrono::milliseconds(50);
  };
  absl::StatusOr<Value> value =
      internal::WireReader(bytes, until_a_handler_raises).GetValue();
  released.reset();
  if (!value.ok()) return value.status();
  return NewTensorObject(value->As<Tensor>());
}

// For an array of any class and dtype that lies in shared memory: a row of
// bytes that spans it, and its offset in that. Otherwise None.
absl::StatusOr<PyRef> SharedSpan(PyObject* object) {
  if (!PyArray_Check(object) ||
      PyArray_CHKFLAGS(internal::AsArray(object), NPY_ARRAY_OWNDATA) ||
      PyDataType_REFCHK(PyArray_DESCR(internal::AsArray(object)))) {
    return PyRef::NewRef(Py_None);
  }
  TensorView view = internal::ViewOfArray(object, DType::kUInt8);
  const internal::Extent extent = internal::ExtentOf(view);
  const int64_t offset = reinterpret_cast<uintptr_t>(view.data) - extent.begin;
  const int64_t stride = 1;
  const int64_t length = view.size() == 0
                             ? 0
                             : extent.end - extent.begin - 1 +
                                   PyArray_ITEMSIZE(internal::AsArray(object));
  view.data = static_cast<char*>(view.data) - offset;
  view.shape = {&length, 1};
  view.byte_strides = {&stride, 1};
  if (!internal::IsShared(view)) return PyRef::NewRef(Py_None);
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef row, NewTensorObject(internal::WrapView(
                                                 PyRef::NewRef(object), view)));
  return Checked(
      Py_BuildValue("OL", row.get(), static_cast<long long>(offset)));
}

absl::StatusOr<PyRef> Unclaimed(PyObject* /*module*/) {
  const std::vector<SharedHandle> handles = internal::UnclaimedOffers();
  return NewBytes(handles.data(), handles.size() * sizeof(SharedHandle));
}

absl::StatusOr<PyRef> Serve(PyObject* prepare) {
  NDBRIDGE_RETURN_IF_ERROR(internal::ServeHost(prepare));
  return PyRef::NewRef(Py_None);
}

}  // namespace

PyMethodDef sharing_functions[] = {Unary<Offer>("_offer"),
                                   Unary<Claim>("_claim"),
                                   Unary<SharedSpan>("_shared_span"),
                                   Method<Unclaimed>("_unclaimed", nullptr),
                                   Unary<Serve>("_serve"),
                                   {}};

absl::StatusOr<PyRef> KeepOffers(const Call& call) {
  if (call.positional != 3) return internal::TypeError("expected 3 arguments");
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view bytes,
                            ContentOf(call.arguments[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t parent,
                            ParseInteger(call.arguments[1]));
  std::vector<SharedHandle> handles(bytes.size() / sizeof(SharedHandle));
  bytes.copy(reinterpret_cast<char*>(handles.data()),
             handles.size() * sizeof(SharedHandle));
  NDBRIDGE_RETURN_IF_ERROR(internal::TakeOverOffers(handles));
  absl::StatusOr<PyRef> told = Checked(PyObject_CallNoArgs(call.arguments[2]));
  while (told.ok() && !internal::UnclaimedOffers().empty() &&
         !internal::ProcessIsGone(internal::ProcessMark(parent))) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return told;
}

}  // namespace ndbridge::python_ext
