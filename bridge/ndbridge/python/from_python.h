// Importing Python objects as tensors. Every function needs the GIL. Any of
// them may run arbitrary Python code, so do not hold a lock while you call it.

#ifndef NDBRIDGE_PYTHON_FROM_PYTHON_H_
#define NDBRIDGE_PYTHON_FROM_PYTHON_H_

#include <Python.h>

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/numpy/array_needs.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {
namespace internal {

struct BorrowAccess;

// Null `require` is the same as the default one, and faster.
absl::StatusOr<Tensor> ImportTensor(PyObject* object, const Require* require);

// GCC clears a whole Require before it fills one in, which takes most of the
// time of an import. It builds none at all if only single numbers are read from
// it, which is so with this copy, but not with the implicit one.
NDBRIDGE_FLATTEN NDBRIDGE_INLINE Require CopyByFields(const Require& require) {
  // This stops compiling when Require gains a field.
  const auto& [dtype, device, shape, order, alignment, writable, packed, copy,
               stream, dtypes, min_rank, max_rank, any_pitch, shared,
               non_blocking, accept_scale] = require;
  using std::nullopt, std::optional;
  // NOLINTBEGIN(bugprone-optional-value-conversion)
  // clang-format off
  return {dtype ? optional(*dtype) : nullopt,
          device ? optional(Device{device->type, device->index}) : nullopt,
          shape, order, alignment, writable,
          packed ? optional(*packed) : nullopt, copy,
          {stream.handle, stream.ordered},
          DTypeSetAccess::OfBits(DTypeSetAccess::Bits(dtypes)),
          min_rank, max_rank, any_pitch, shared, non_blocking, accept_scale};
  // clang-format on
  // NOLINTEND(bugprone-optional-value-conversion)
}

// The two steps of ImportTensor. The first gives a null tensor unless `object`
// is a plain ndarray that meets `needs`, and the second takes any object.
absl::StatusOr<Tensor> SharePlainArray(PyObject* object,
                                       const ArrayNeeds& needs);
absl::StatusOr<Tensor> ImportAnything(PyObject* object, const Require* require);

NDBRIDGE_BEGIN_READING_OPTIONALS
// The same steps at the caller, where a Require that is written out becomes a
// few constants.
NDBRIDGE_INLINE absl::StatusOr<Tensor> ImportInline(PyObject* object,
                                                    const Require& require) {
  int64_t lengths[kMaxRank];
  absl::StatusOr<Tensor> tensor =
      SharePlainArray(object, NeedsOf(require, lengths));
  if (tensor.ok() && !*tensor) [[unlikely]] {
    tensor = CatchNoMemory([&]() NDBRIDGE_INLINE_LAMBDA {
      const Require copy = CopyByFields(require);
      return ImportAnything(object, &copy);
    });
  }
  return tensor;
}
NDBRIDGE_END_READING_OPTIONALS

// The default under stream order. It is as fast as null.
const Require& OrderedDefault();

// The same without NoteWrite, for a caller that may not use the result.
absl::StatusOr<Tensor> ImportTentatively(PyObject* object,
                                         const Require* require);

// If `object` is a torch tensor that has been imported, tells autograd that it
// is being written to. A gradient that needs its old values then fails, and is
// not silently wrong.
absl::Status NoteWrite(PyObject* object);

inline bool WritesReachSource(const Require& require) {
  return require.writable && require.copy != Copy::kAlways;
}

// ImportTensor, but an object on another device is an error.
absl::StatusOr<Tensor> ImportOnto(Device device, PyObject* object,
                                  const Require& require);

template <class T>
concept Constrained = requires(Require r) { TensorTraits<T>::Constrain(r); };

template <class T>
absl::StatusOr<T> ImportAs(PyObject* object, const Require* require) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return ImportTensor(object, require);
  } else {
    return CatchNoMemory([&]() -> absl::StatusOr<T> {
      bool accept_scale = require != nullptr && require->accept_scale;
      absl::StatusOr<Tensor> tensor = [&] {
        if constexpr (Constrained<T>) {
          Require constrained = require != nullptr ? *require : Require();
          TensorTraits<T>::Constrain(constrained);
          accept_scale = constrained.accept_scale;
          return ImportTensor(object, &constrained);
        } else {
          return ImportTensor(object, require);
        }
      }();
      if (!tensor.ok()) return tensor.status();
      return AdoptClass<T>(*tensor, accept_scale, /*lent=*/false);
    });
  }
}

}  // namespace internal

// Imports `object`, which may be an array, a DLPack producer or capsule, a
// buffer, or anything else that NumPy can turn into an array. `T` is Tensor, or
// a class with TensorTraits. If the object meets `require`, the result shares
// its memory and keeps that memory alive. Otherwise the result is a copy. A
// copy that `require` did not ask for, such as that of a byte-swapped array, is
// read-only. Any thread may drop the result, with or without the GIL.
//
// You can read a result in CPU memory as soon as the call returns, unless you
// set Require::non_blocking. On a GPU the values may still be on their way:
// work that you queue on Require::stream sees them, and anything else must call
// Wait() first. If you require a torch tensor to be `writable`, autograd counts
// that as a write to the tensor.
//
// Fails as Conform does, with InvalidArgument for an object or a dtype that
// cannot be a tensor, and with any exception that Python raises.
template <class T = Tensor>
NDBRIDGE_INLINE absl::StatusOr<T> FromPython(PyObject* object,
                                             const Require& require) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return internal::ImportInline(object, require);
  } else {
    return internal::ImportAs<T>(object, &require);
  }
}
template <class T = Tensor>
absl::StatusOr<T> FromPython(PyObject* object) {
  return internal::ImportAs<T>(object, nullptr);
}

// Imports `object` as FromPython does, and assigns the result to `destination`.
// This replaces the tensor, and does not write to its old memory. `destination`
// must not be null, and `object` must be on the same device, in both type and
// index.
//
// On failure `destination` is unchanged, but a DLPack capsule is still
// consumed. It is also a failure if Describe refuses `destination`, for example
// because its buffer was deleted.
template <class T>
absl::Status AssignFromPython(T& destination, PyObject* object,
                              const Require& require = {}) {
  return internal::CatchNoMemory([&]() -> absl::Status {
    if constexpr (std::is_same_v<T, Tensor>) {
      if (!destination) return destination.Wait();
      auto tensor =
          internal::ImportOnto(destination.view().device, object, require);
      if (!tensor.ok()) return tensor.status();
      destination = *std::move(tensor);
    } else {
      const absl::StatusOr<TensorSpec> spec =
          TensorTraits<T>::Describe(destination);
      if (!spec.ok()) return spec.status();
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
      Require constrained = require;
      if constexpr (internal::Constrained<T>) {
        TensorTraits<T>::Constrain(constrained);
      }
      auto tensor = internal::ImportOnto(spec->device, object, constrained);
      if (!tensor.ok()) return tensor.status();
      absl::StatusOr<T> adopted = internal::AdoptClass<T>(
          *tensor, constrained.accept_scale, /*lent=*/false);
      if (!adopted.ok()) return adopted.status();
      destination = *std::move(adopted);
    }
    return absl::OkStatus();
  });
}

// The result of Borrow. It is valid only while the Python object stays alive,
// as a function's argument does until the function returns. You may read and
// destroy a Borrowed without the GIL.
class Borrowed {
 public:
  // These two constructors are only for Borrow, which builds its result in
  // place.
  Borrowed(internal::BorrowAccess, const TensorView& view);
  Borrowed(internal::BorrowAccess, Tensor tensor);
  Borrowed(Borrowed&& other) noexcept;
  Borrowed& operator=(Borrowed&&) = delete;

  // The data pointer and layout. The view points into this object, so it cannot
  // be taken from a temporary.
  const TensorView& view() const& { return view_; }
  const TensorView& view() const&& = delete;

  // Why a copy was made, or kNone if the view shows the object's own memory.
  CopyReason copy_reason() const {
    return tensor_ ? tensor_.copy_reason() : CopyReason::kNone;
  }

 private:
  TensorView view_;
  Tensor tensor_;  // Null if the view is of the object itself.
  int64_t dims_[2 * kMaxRank];
};

// A cheaper FromPython, for an argument that you use only until your function
// returns. If `object` is an array that meets `require`, Borrow allocates
// nothing and takes no reference. Fails as FromPython does. A Borrowed has no
// scale, so a tensor that has one is refused unless `require` accepts it.
absl::StatusOr<Borrowed> Borrow(PyObject* object, const Require& require);
absl::StatusOr<Borrowed> Borrow(PyObject* object);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_FROM_PYTHON_H_
