#include "ndbridge/python/from_python.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/numpy/array_view.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::StatusOr<Tensor> OpenAndConform(PyObject* object, const Require* given) {
  if (object == nullptr) {
    return PyErr_Occurred() != nullptr ? StatusFromPythonError()
                                       : ValueError("the PyObject* is null");
  }
  NDBRIDGE_RETURN_IF_ERROR(EnsureInitialized());
  RunShareOfReleases(Releases());
  static const auto* const kDefault = new Require();
  const Require& require = given != nullptr ? *given : *kDefault;
  if (require.dtype.has_value() && !IsKnown(*require.dtype)) [[unlikely]] {
    return CheckShape(*require.dtype, {});
  }
  absl::StatusOr<Source> source = OpenSource(object, require);
  if (!source.ok()) return source.status();
  Tensor& tensor = source->held.tensor;
  if (IsAllThereIs(*source) && (given == nullptr || given == &OrderedDefault()
                                    ? ElementsAreAligned(tensor.view())
                                    : Meets(tensor.view(), require))) {
    return std::move(tensor);
  }
  // The tensor of a list was made for this call, so it needs no alias.
  if (const SourceFacts& facts = source->facts;
      IsListOrTuple(object) && facts.private_copy && !facts.byte_swapped &&
      facts.must_copy == CopyReason::kNone &&
      (given == nullptr ? ElementsAreAligned(tensor.view())
                        : Meets(tensor.view(), require))) {
    TensorAccess::Get(tensor)->copy_reason = facts.copied;
    CountCopy(tensor.view().nbytes());
    return std::move(tensor);
  }
  return FinishOpened(object, *source, require);
}

// For the result of a successful import.
absl::Status NoteIfWritable(PyObject* object, const Require& require) {
  return WritesReachSource(require) ? NoteWrite(object) : absl::OkStatus();
}

// Wraps a plain array that meets `needs`, and leaves all else to `otherwise`.
template <class Otherwise>
NDBRIDGE_INLINE absl::StatusOr<Tensor> ShareOr(PyObject* object,
                                               const ArrayNeeds& needs,
                                               Otherwise otherwise) {
  // No ndarray exists in a sub-interpreter or after a restart.
  if (shared_state.load(std::memory_order_acquire) != nullptr &&
      IsExactArray(object)) [[likely]] {
    RunShareOfReleases(Releases());
    if (DType dtype{}; IsPlainArray(object, dtype) &&
                       PlainArrayMeets(object, dtype, needs)) [[likely]] {
      Tensor tensor = WrapArray(object, ViewOfArray(object, dtype));
      if (!tensor) return NoMemory();
      return tensor;
    }
  }
  return otherwise();
}

}  // namespace

absl::StatusOr<Tensor> SharePlainArray(PyObject* object,
                                       const ArrayNeeds& needs) {
  return ShareOr(object, needs, [] { return Tensor(); });
}

NDBRIDGE_NOINLINE absl::StatusOr<Tensor> ImportAnything(
    PyObject* object, const Require* require) {
  absl::StatusOr<Tensor> tensor = ImportTentatively(object, require);
  if (require != nullptr && require->writable && tensor.ok()) [[unlikely]] {
    absl::Status noted = NoteIfWritable(object, *require);
    if (!noted.ok()) tensor = std::move(noted);
  }
  return tensor;
}

const Require& OrderedDefault() {
  static const auto* const kDefault = new Require{.stream = Stream::Current()};
  return *kDefault;
}

absl::StatusOr<Tensor> ImportTentatively(PyObject* object,
                                         const Require* require) {
  return CatchNoMemory([&] { return OpenAndConform(object, require); });
}

absl::StatusOr<Tensor> ImportTensor(PyObject* object, const Require* require) {
  const auto fully = [&] { return ImportAnything(object, require); };
  return require == nullptr ? ShareOr(object, {}, fully)
                            : ShareOr(object, NeedsOf(*require), fully);
}

absl::StatusOr<Tensor> ImportOnto(Device device, PyObject* object,
                                  const Require& require) {
  NDBRIDGE_RETURN_IF_ERROR(EnsureInitialized());
  if (object == nullptr) return ImportAnything(object, &require);
  RunShareOfReleases(Releases());
  NDBRIDGE_RETURN_IF_ERROR(
      CheckShape(require.dtype.value_or(DType::kBool), {}));
  Require anywhere = require;
  anywhere.device.reset();
  NDBRIDGE_ASSIGN_OR_RETURN(const Source source, OpenSource(object, anywhere));
  if (const Device theirs = source.held.tensor.view().device;
      theirs != device) {
    return ValueError("cannot assign a tensor on ", DeviceName(theirs),
                      " to one on ", DeviceName(device));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            FinishOpened(object, source, require));
  NDBRIDGE_RETURN_IF_ERROR(NoteIfWritable(object, require));
  return tensor;
}

struct BorrowAccess {};

namespace {

NDBRIDGE_NOINLINE absl::StatusOr<Borrowed> BorrowAnything(
    PyObject* object, const Require* require) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, ImportAnything(object, require));
  NDBRIDGE_RETURN_IF_ERROR(CheckBorrowable(
      tensor.view(), require != nullptr ? *require : Require()));
  if (!tensor.view().device.host_readable()) NoteBorrowed(tensor);
  return absl::StatusOr<Borrowed>(kEmplace, BorrowAccess(), std::move(tensor));
}

absl::StatusOr<Borrowed> BorrowObject(PyObject* object,
                                      const Require* require) {
  if (DType dtype{}; IsExactArray(object) && IsPlainArray(object, dtype))
      [[likely]] {
    const TensorView view = ViewOfArray(object, dtype);
    if (require == nullptr || PlainArrayMeets(object, dtype, NeedsOf(*require)))
        [[likely]] {
      return absl::StatusOr<Borrowed>(kEmplace, BorrowAccess(), view);
    }
  }
  return BorrowAnything(object, require);
}

}  // namespace
}  // namespace internal

Borrowed::Borrowed(internal::BorrowAccess, const TensorView& view)
    : view_(internal::ViewWithDimsAt(view, dims_)) {}

Borrowed::Borrowed(internal::BorrowAccess, Tensor tensor)
    : view_(tensor.view()), tensor_(std::move(tensor)) {}

Borrowed::Borrowed(Borrowed&& other) noexcept
    : view_(internal::ViewWithDimsAt(other.view_, dims_)),
      tensor_(std::move(other.tensor_)) {
  view_.scaled = other.view_.scaled;
}

NDBRIDGE_FLATTEN absl::StatusOr<Borrowed> Borrow(PyObject* object,
                                                 const Require& require) {
  return internal::BorrowObject(object, &require);
}

NDBRIDGE_FLATTEN absl::StatusOr<Borrowed> Borrow(PyObject* object) {
  return internal::BorrowObject(object, nullptr);
}

}  // namespace ndbridge::inline v1
