// A part of ndb.h: the class Tensor, and the functions that copy and convert
// tensors. Everything here may be called on any thread, unless its comment says
// that it needs the GIL. Each function fails as the entry of the same name in
// c_api.h does, where you will also find more detail.
//
// A tensor can exist before its values do, for example while a GPU computes
// them. Its elements are "defined" once the values have arrived.

#ifndef NDBRIDGE_NDB_TENSOR_H_
#define NDBRIDGE_NDB_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include "ndbridge/core/internal/ownership.h"
#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/internal/handle.h"
#include "ndbridge/ndb/internal/owners.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/traits.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {
struct TensorAccess;
}  // namespace internal

// A counted reference to memory and its layout. Copies of a Tensor share the
// memory. Any thread may copy or destroy a Tensor, with or without the GIL,
// under any lock, and even after Python has exited.
//
// A Tensor that is default-constructed or has been moved from is null. Passing
// a null Tensor to a function that can fail gives an error.
class Tensor : private internal::Handle<ndb_tensor, &ndb_api::retain,
                                        &ndb_api::release> {
 public:
  // Allocates a writable tensor with uninitialized elements. By default it is
  // in C order on the CPU.
  static Result<Tensor> Allocate(
      int32_t dtype, const Dims& shape,
      const ndb_allocate_options* options = nullptr) {
    return internal::MakeBy<Tensor>(Api(), &ndb_api::allocate, dtype,
                                    shape.size(), shape.data(), options);
  }

  // Allocates a tensor that you will return with ToPythonLike. It is on the
  // device of `like`, and comes from the allocator of `like`'s framework if
  // that framework offers one. This function needs the GIL.
  static Result<Tensor> AllocateLike(
      PyObject* like, int32_t dtype, const Dims& shape,
      const ndb_allocate_options* options = nullptr) {
    return internal::MakeBy<Tensor>(Api(), &ndb_api::allocate_like, like, dtype,
                                    shape.size(), shape.data(), options);
  }

  // Makes a read-only string tensor from a copy of `count` strings, which are
  // in C order and must fill `shape` exactly.
  static Result<Tensor> FromStrings(const ndb_string* strings, size_t count,
                                    const Dims& shape) {
    return internal::MakeBy<Tensor>(Api(), &ndb_api::from_strings, strings,
                                    count, shape.size(), shape.data());
  }

  // Makes a tensor over your own memory, which `spec` describes and `owner`
  // keeps valid. The owner may be a std::vector, a smart pointer, or any other
  // object whose memory stays with it when it is moved. Pass it with std::move.
  //
  // The owner is destroyed exactly once: by this call if it fails, and
  // otherwise by whichever thread drops the last reference. That thread might
  // not hold the GIL.
  //
  // The owner may also be a Python object: a PyObject*, or an object or handle
  // of pybind11 or nanobind. The call then needs the GIL. It adds a reference
  // of its own to the object, and any thread can still drop the tensor safely.
  template <class Owner>
  static Result<Tensor> Wrap(Owner&& owner, const Spec& spec);

  // Wrap for a class with Traits. The object becomes the owner, and
  // Traits<T>::Describe provides the Spec. If Describe fails, so does Wrap. If
  // the object owns no memory, as a span does not, the result is a read-only
  // copy.
  template <class T, std::enable_if_t<internal::kDescribes<T>, int> = 0>
  static Result<Tensor> Wrap(T tensor);

  Tensor() = default;
  // Takes over the reference `handle`, which came from `api` and may be null.
  Tensor(const ndb_api* api, ndb_tensor* handle) : Handle(api, handle) {}

  // True unless this Tensor is null.
  using Handle::operator bool;

  // For calling the C table directly. `api()` returns the table, and `get()`
  // returns the handle as a borrowed reference. `release()` gives the reference
  // to the caller, and leaves this object null.
  using Handle::api;
  using Handle::get;
  using Handle::release;

  // Returns the address and the layout of the elements. The View is valid while
  // any copy of this Tensor lives, so you cannot call this on a temporary. A
  // null Tensor gives a default-constructed View, which has no elements.
  View view() const& {
    View view(internal::Unset{});
    if (*this) {
      api_->view(handle_, &view);
    } else {
      view = View();
    }
    return view;
  }
  View view() const&& = delete;

  // Returns the ndb_copy_reason for which the call that returned this tensor
  // made a copy, or NDB_REASON_NONE if it made none.
  int32_t copy_reason() const {
    return *this ? api_->copy_reason(handle_) : NDB_REASON_NONE;
  }

  // Returns whether the elements are in memory that other processes can map.
  bool shared() const { return *this && api_->shared(handle_) != 0; }

  // Returns the CUDA stream on which to use this tensor, which is the stream
  // that it was last required or allocated for. If no stream has to wait for
  // the tensor, the result is 1, the legacy default stream.
  uintptr_t stream() const { return *this ? api_->stream(handle_) : 1; }
  // Tells ndbridge that work on the stream `other` also uses this GPU tensor,
  // so that the memory is not reused before that work is done. This does not
  // make the stream wait until the elements are defined. Use Conform for that.
  Error RecordUse(uintptr_t other) const {
    return internal::CallEntry(api(), &ndb_api::record_use, handle_, other);
  }
  // Tells ndbridge that the work queued on the stream `writer` so far writes to
  // this GPU tensor. Whatever reads the tensor from now on waits for that work.
  // This also does what RecordUse does.
  Error MarkWritten(uintptr_t writer) const {
    return internal::CallEntry(api(), &ndb_api::mark_written, handle_, writer);
  }

  // Returns the scale of a quantized tensor. If there is no scale, `count` is
  // 0. The result's pointers are valid while any copy of this Tensor lives.
  ndb_quantization quantization() const {
    ndb_quantization scale = {sizeof scale, 0, nullptr, nullptr, 0, 0};
    if (*this) api_->quantization(handle_, &scale);
    return scale;
  }

  // Blocks until the elements are defined, or returns the error that prevents
  // that. Release the GIL first.
  Error Wait() const {
    return internal::CallEntry(api(), &ndb_api::wait, handle_);
  }

  // Arranges for `ready()` to be called once, when Wait would no longer block.
  // The call happens either before WhenReady returns or later on another
  // thread, and `ready` must not block or throw. Keep the tensor alive until
  // then. If WhenReady fails, `ready` is never called.
  template <class Function>
  Error WhenReady(Function ready) const {
    if (api() == nullptr) return internal::NotImported();
    auto* kept = new (std::nothrow) Function(std::move(ready));
    if (kept == nullptr) return {NDB_MEMORY_ERROR, "out of memory"};
    const auto call = [](void* function) {
      (*static_cast<Function*>(function))();
      delete static_cast<Function*>(function);
    };
    Error error(api(), api()->when_ready(handle_, call, kept));
    if (!error.ok()) delete kept;
    return error;
  }

 private:
  friend struct internal::TensorAccess;
};

// Returns a tensor that has the values of `tensor` and meets `require`. The
// result shares the memory if it can, and is otherwise a copy.
inline Result<Tensor> Conform(const Tensor& tensor, const Require& require) {
  const ndb_require c = require.get();
  return internal::MakeBy<Tensor>(tensor.api(), &ndb_api::conform, tensor.get(),
                                  &c);
}

// Copies `source` into `destination`, casting and reordering as needed. The two
// must have the same shape. A source that has a scale is refused: use
// Dequantize or Stored. A view does not know whether its elements are defined,
// so use the overload below if you have a Tensor.
inline Error CopyInto(const ndb_view& destination, const ndb_view& source,
                      const ndb_copy_options* options = nullptr) {
  return internal::CallEntry(Api(), &ndb_api::copy_into, &destination, &source,
                             options);
}

// CopyInto from a Tensor. It first waits until the elements are defined.
inline Error CopyInto(const ndb_view& destination, const Tensor& source,
                      const ndb_copy_options* options = nullptr) {
  if (Error error = source.Wait(); !error.ok()) return error;
  const View view = source.view();
  return internal::CallEntry(source.api(), &ndb_api::copy_into, &destination,
                             &view, options);
}

// Quantizes a tensor of floats on the CPU into a new tensor of `dtype`. Each
// element is `clamp(round(x / scale) + zero_point)`, and the result carries a
// copy of `scale`.
inline Result<Tensor> Quantize(const Tensor& tensor, int32_t dtype,
                               const ndb_quantization& scale) {
  return internal::MakeBy<Tensor>(tensor.api(), &ndb_api::quantize,
                                  tensor.get(), dtype, &scale);
}

// Returns a new tensor of the floats `(stored - zero_point) * scale`, using the
// scale that `tensor` carries. It fails if there is none.
inline Result<Tensor> Dequantize(const Tensor& tensor,
                                 int32_t dtype = NDB_FLOAT32) {
  return internal::MakeBy<Tensor>(tensor.api(), &ndb_api::dequantize,
                                  tensor.get(), dtype);
}

// Pins the memory of a CPU tensor in place, so that a GPU can access it
// directly, and returns a tensor of the same elements. The memory stays pinned
// until the result has been released.
inline Result<Tensor> Pin(const Tensor& tensor) {
  return internal::MakeBy<Tensor>(tensor.api(), &ndb_api::pin, tensor.get());
}

// Returns whether anything besides `tensor` itself still refers to its memory,
// such as an array that a script kept. Ask before you reuse the memory.
// If there seems to be another user, this function takes the GIL and collects
// recent garbage. Older garbage counts until Python collects it, and so does
// all garbage on free-threaded Python.
[[nodiscard]] inline bool InUse(const Tensor& tensor) {
  return tensor && tensor.api()->in_use(tensor.get()) != 0;
}

// Implementation details follow.

namespace internal {

struct TensorAccess {
  // Where `api` may store a handle, which the null `tensor` then owns.
  static ndb_tensor** Slot(Tensor& tensor, const ndb_api* api) {
    tensor.api_ = api;
    return &tensor.handle_;
  }
};

// Whether `address` lies in the memory of `tensor`, which may be null.
inline bool Contains(const Tensor& tensor, const void* address) {
  return tensor && tensor.api()->contains(tensor.get(), address) != 0;
}

}  // namespace internal

template <class Owner>
Result<Tensor> Tensor::Wrap(Owner&& owner, const Spec& spec) {
  using Plain = std::decay_t<Owner>;
  if constexpr (::ndbridge::internal::kIsBindersObject<Plain>) {
    static_assert(sizeof(Plain) == sizeof(PyObject*),
                  "only the Python object of this owner would be kept; pass "
                  "that object alone, or an owner that has no ptr()");
    return Wrap(static_cast<PyObject*>(owner.ptr()), spec);
  } else if constexpr (std::is_same_v<Plain, PyObject*>) {
    if (Api() == nullptr) return internal::NotImported();
    if (owner == nullptr) return Error(NDB_VALUE_ERROR, "the owner is null");
    return Wrap(internal::PythonRef::NewRef(owner), spec);
  } else {
    static_assert(
        !std::is_pointer_v<Plain>,
        "a raw pointer owns nothing; cast a Python object to PyObject*");
    static_assert(std::is_same_v<Owner, Plain> || std::is_pointer_v<Plain>,
                  "the tensor takes its owner over, so pass it with std::move");
    static_assert(std::is_nothrow_move_constructible_v<Plain>,
                  "moving this owner may copy it, and leave its memory behind; "
                  "give it a noexcept move constructor, or Traits");
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(spec.data) - internal::AddressOf(owner);
    const bool owns = ::ndbridge::internal::MayOwn(owner, spec.data);
    internal::Boxed<Plain, Tensor> boxed(owner);
    if (Error error = boxed.error(); !error.ok()) return error;
    if (!owns) {
      return boxed.Refuse(
          {NDB_VALUE_ERROR, ::ndbridge::internal::kNotTheOwner});
    }
    if (offset >= sizeof(Plain)) return boxed.Wrap(spec, spec.data);
    // The elements are inside the owner, as in std::array, and moved with it.
    return boxed.Wrap(spec, reinterpret_cast<void*>(
                                internal::AddressOf(boxed.owner()) + offset));
  }
}

template <class T, std::enable_if_t<internal::kDescribes<T>, int>>
Result<Tensor> Tensor::Wrap(T tensor) {
  internal::Boxed<T, Tensor> boxed(tensor);
  if (Error error = boxed.error(); !error.ok()) return error;
  const auto spec = Traits<T>::Describe(boxed.owner());
  if (Error error = internal::ErrorOf(spec); !error.ok()) {
    return boxed.Refuse(std::move(error));
  }
  const Spec& own = internal::ValueOf(spec);
  const bool borrows = internal::IsBorrower(boxed.owner(), own);
  Result<Tensor> wrapped = boxed.Wrap(own, own.data);
  if (!borrows || !wrapped) return wrapped;
  return internal::MakeBy<Tensor>(wrapped->api(), &ndb_api::replace_borrowed,
                                  wrapped->get(), nullptr);
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_TENSOR_H_
