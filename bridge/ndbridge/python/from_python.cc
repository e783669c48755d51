#include "ndbridge/python/from_python.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/array_view.h"
#include "ndbridge/python/internal/gil.h"
#include "ndbridge/python/internal/objects.h"
#include "ndbridge/python/internal/sources.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

[[gnu::noinline]] absl::StatusOr<Tensor> ImportAnything(PyObject* object,
                                                        const Require* given) {
  if (object == nullptr) {
    return PyErr_Occurred() != nullptr ? StatusFromPythonError()
                                       : ValueError("the PyObject* is null");
  }
  NDBRIDGE_RETURN_IF_ERROR(EnsureInitialized());
  DrainIfPending(Shared());
  static const auto* const kDefault = new Require();
  const Require& require = given != nullptr ? *given : *kDefault;
  const absl::StatusOr<Source> source = OpenSource(object, require);
  if (!source.ok()) return source.status();
  return ConformSource(source->held.tensor, require, source->facts, WithoutGil);
}

}  // namespace

absl::StatusOr<Source> OpenSource(PyObject* object, const Require& require) {
  if (PyArray_Check(object)) return OpenArray(object);
  if (PyTuple_Check(object)) {
    return TypeError("expected one tensor, got a tuple of ",
                     PyTuple_GET_SIZE(object),
                     " items; to make one tensor of them, pass a list");
  }
  return OpenThroughNumpy(object, require);
}

absl::StatusOr<Tensor> ImportTensor(PyObject* object, const Require* require) {
  // No ndarray exists in a sub-interpreter or after a restart.
  SharedState* state = shared_state.load(std::memory_order_acquire);
  if (state != nullptr && IsExactArray(object)) [[likely]] {
    DrainIfPending(*state);
    if (DType dtype{}; IsPlainArray(object, dtype)) [[likely]] {
      const TensorView view = ViewOfArray(object, dtype);
      if (require == nullptr || Meets(view, *require)) [[likely]] {
        Tensor tensor = WrapArray(object, view);
        if (!tensor) return NoMemoryForBlock();
        return tensor;
      }
    }
  }
  return ImportAnything(object, require);
}

struct BorrowAccess {
  static void Point(Borrowed& borrowed, const TensorView& view) {
    borrowed.view_ = CopyView(view, borrowed.dims_);
  }

  [[gnu::noinline]] static void Import(absl::StatusOr<Borrowed>& result,
                                       PyObject* object,
                                       const Require* require) {
    absl::StatusOr<Tensor> tensor = ImportAnything(object, require);
    if (!tensor.ok()) {
      result = tensor.status();
      return;
    }
    result->tensor_ = *std::move(tensor);
    result->view_ = result->tensor_.view();
  }

  [[gnu::always_inline]] static absl::StatusOr<Borrowed> Make(
      PyObject* object, const Require* require) {
    absl::StatusOr<Borrowed> result(absl::in_place);
    if (DType dtype{}; IsExactArray(object) && IsPlainArray(object, dtype))
        [[likely]] {
      Point(*result, ViewOfArray(object, dtype));
      if (require == nullptr || Meets(result->view_, *require)) return result;
    }
    Import(result, object, require);
    return result;
  }
};

}  // namespace internal

Borrowed::Borrowed(Borrowed&& other) noexcept
    : tensor_(std::move(other.tensor_)) {
  internal::BorrowAccess::Point(*this, other.view_);
}

absl::StatusOr<Borrowed> Borrow(PyObject* object, const Require& require) {
  return internal::BorrowAccess::Make(object, &require);
}

absl::StatusOr<Borrowed> Borrow(PyObject* object) {
  return internal::BorrowAccess::Make(object, nullptr);
}

}  // namespace ndbridge::inline v1
