// Tensor, the reference-counted handle that keeps a tensor's memory alive.

#ifndef NDBRIDGE_CORE_TENSOR_H_
#define NDBRIDGE_CORE_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/copy_reason.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/borrowing.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/ownership.h"
#include "ndbridge/core/internal/tensor_rep.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1 {

// How a new tensor is laid out, and in what kind of memory.
struct AllocateOptions {
  // Order::kAny is treated as Order::kC.
  Order order = Order::kC;
  // In bytes: a power of two up to 2 MiB. A value below 64 is raised to 64.
  size_t alignment = 64;
  // Packs elements of fewer than 8 bits. Packed data is in C order.
  bool packed = false;
  // Allocates shared memory, which other processes can map without a copy.
  bool shared = false;
};

// One reference to a tensor, in the form that C libraries take as a
// deallocator. Tensor::Detach makes it. Call `release(context)` exactly once,
// on any thread.
struct Lease {
  void* context;
  void (*release)(void* context);
};

// A counted reference to a tensor's memory and layout. It is the size of one
// pointer, and its copies share the memory.
//
// Any thread may copy or destroy a Tensor, with or without the GIL, under any
// lock, and before or after Python exits. The layout never changes. You must
// synchronize access to the elements yourself.
//
// A default-constructed or moved-from Tensor is null. Passing a null Tensor to
// a function that returns a Status gives an error.
class Tensor {
 public:
  // Allocates a writable tensor on the CPU, with uninitialized elements. The
  // padding of records is zeroed. Fails with InvalidArgument for a bad shape or
  // option, and with ResourceExhausted if memory runs out.
  static absl::StatusOr<Tensor> Allocate(DType dtype, const Dims& shape,
                                         const AllocateOptions& options = {});

  // Makes a read-only string tensor from a copy of `values`, in C order. Fails
  // as Allocate does, or if the number of values does not match `shape`.
  static absl::StatusOr<Tensor> FromStrings(
      absl::Span<const std::string_view> values, const Dims& shape);

  // Makes a tensor over the memory at `spec.data`, without a copy. `owner`
  // keeps that memory valid. It can be a std::vector, a smart pointer, or any
  // object that takes its memory along when it is moved. Pass it with
  // std::move, or pass a temporary copy of a smart pointer.
  //
  // The owner is destroyed exactly once: when the last reference is dropped, or
  // before Wrap returns if it fails. That may happen on a thread without the
  // GIL.
  //
  // Fails with InvalidArgument for a bad `spec` or a container that does not
  // have the memory, and with ResourceExhausted.
  template <class Owner>
    requires internal::MovedOwner<Owner>
  static absl::StatusOr<Tensor> Wrap(Owner&& owner, const TensorSpec& spec);

  // The owner may also be a PyObject*, or an object or handle of pybind11 or
  // nanobind. The call then needs the GIL, and python/release.h. It adds a
  // reference of its own, and any thread can still drop the tensor.
  template <internal::IsPythonObject Object>
  static absl::StatusOr<Tensor> Wrap(const Object& owner,
                                     const TensorSpec& spec) {
    auto reference = internal::PythonOwner<Object>::Hold(owner);
    if (!reference.ok()) return reference.status();
    return Wrap(*std::move(reference), spec);
  }

  // Wraps an object of a class with TensorTraits, which describes its own
  // memory and becomes the owner. Also fails with any error from Describe. If
  // the object owns no memory, as a span does not, the result is a read-only
  // copy.
  template <internal::Describable T>
  static absl::StatusOr<Tensor> Wrap(T tensor);

  Tensor() = default;
  Tensor(const Tensor& other) : rep_(other.rep_) {
    if (rep_ != nullptr) rep_->Ref();
  }
  Tensor(Tensor&& other) noexcept : rep_(std::exchange(other.rep_, nullptr)) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(rep_, other.rep_);
    return *this;
  }
  ~Tensor() {
    if (rep_ != nullptr && rep_->Unref()) rep_->release(rep_);
  }

  // False for a null Tensor.
  explicit operator bool() const { return rep_ != nullptr; }

  // The data pointer and layout. The view is valid while any copy of this
  // Tensor lives, so it cannot be taken from a temporary. The view of a null
  // Tensor has no elements.
  const TensorView& view() const& {
    return rep_ != nullptr ? rep_->view : kNoView;
  }
  const TensorView& view() const&& = delete;

  // Why the call that returned this tensor made a copy, or kNone if it did not.
  CopyReason copy_reason() const {
    return rep_ != nullptr ? rep_->copy_reason : CopyReason::kNone;
  }

  // Whether the elements are in shared memory, so that another process can
  // receive the tensor as a handle, without a copy. This is also true for every
  // view of such a tensor.
  bool shared() const;

  // The scales and zero points, or null if the tensor has none. The pointer is
  // valid while any copy of this Tensor lives.
  const Quantization* quantization() const {
    return rep_ != nullptr ? rep_->quantization.get() : nullptr;
  }

  // Blocks until the values of the elements have been computed, and returns any
  // error of the tensor's ReadyEvent. A tensor from FromPython needs no wait
  // unless it is on a GPU, or was required with `non_blocking`.
  absl::Status Wait() const;

  // Calls `ready` once, when Wait would no longer block. The call may happen
  // before WhenReady returns, or later on another thread. `ready` must not
  // block or throw. Keep the tensor alive until it has run, and then call Wait
  // to get any error.
  //
  // If an event does not implement CallWhenReady, one of up to 8 threads waits
  // for it, and further events wait their turn. Fails only if the tensor is
  // null, `ready` is empty, or memory or threads have run out.
  absl::Status WhenReady(std::function<void()> ready) const;

  // Turns this reference into a Lease, and leaves the Tensor null.
  Lease Detach() &&;

 private:
  friend struct internal::TensorAccess;

  static constexpr int64_t kZero[1] = {0};
  static constexpr TensorView kNoView = {.shape = kZero, .byte_strides = kZero};

  explicit Tensor(internal::TensorRep* rep) : rep_(rep) {}

  internal::TensorRep* rep_ = nullptr;
};

// Implementation details follow.

namespace internal {

struct TensorAccess {
  static Tensor Adopt(TensorRep* rep) { return Tensor(rep); }
  static TensorRep* Get(const Tensor& tensor) { return tensor.rep_; }
  static TensorRep* Take(Tensor& tensor) {
    return std::exchange(tensor.rep_, nullptr);
  }
};

// A Tensor for a TensorRep that somebody else keeps alive, without counting it.
class BorrowedTensor {
 public:
  explicit BorrowedTensor(TensorRep* rep) : tensor_(TensorAccess::Adopt(rep)) {}
  BorrowedTensor(const BorrowedTensor&) = delete;
  ~BorrowedTensor() { TensorAccess::Take(tensor_); }

  const Tensor& get() const { return tensor_; }

 private:
  Tensor tensor_;
};

// Moves `owner` into a tensor that is ready for FinishRep.
template <class Owner>
Owner& EmplaceOwner(Tensor& fresh, Owner& owner) {
  TensorRep* rep = TensorAccess::Get(fresh);
  Owner* placed = new (rep->owner<Owner>()) Owner(std::move(owner));
  SetOwner(
      rep,
      [](TensorRep* dying) {
        dying->owner<Owner>()->~Owner();
        FreeRep(dying);
      },
      DestructorMayBlock<Owner>);
  return *placed;
}

// An unfinished tensor with room for an owner and for `rank` axes, or null.
Tensor NewRep(size_t owner_size, size_t owner_alignment, size_t rank);

// The error for an owner of which MayOwn says no.
absl::Status NotTheOwnerError();

// Checks `spec` and records it in `fresh`.
absl::StatusOr<Tensor> FinishRep(Tensor fresh, const TensorSpec& spec);

// Tensor::Wrap, with `room(rank)` more bytes at RoomAfterOwner.
template <class T>
absl::StatusOr<Tensor> WrapDescribed(T& tensor, size_t (*room)(size_t rank),
                                     bool may_copy = true) {
  // The allocation's size depends on the rank, and the owner's address on the
  // allocation.
  const absl::StatusOr<TensorSpec> before = TensorTraits<T>::Describe(tensor);
  const size_t rank = before.ok() ? before->shape.span().size() : 0;
  Tensor fresh =
      NewRep(sizeof(T) + alignof(int64_t) + room(rank), alignof(T), rank);
  if (!fresh) return NoMemory();
  const T& placed = EmplaceOwner(fresh, tensor);
  if (!before.ok()) return before.status();
  const absl::StatusOr<TensorSpec> after = TensorTraits<T>::Describe(placed);
  if (!after.ok()) return after.status();
  const bool borrows =
      Borrows<TensorTraits<T>>(placed, [&] { return after->data; });
  absl::StatusOr<Tensor> wrapped = FinishRep(std::move(fresh), *after);
  if (!borrows || !wrapped.ok()) return wrapped;
  return CopyOfBorrowed(*std::move(wrapped), may_copy);
}

template <class T>
void* RoomAfterOwner(TensorRep* rep) {
  return rep->tail(alignof(T)) + sizeof(T) +
         (-sizeof(T) & (alignof(int64_t) - 1));
}

}  // namespace internal

template <class Owner>
  requires internal::MovedOwner<Owner>
absl::StatusOr<Tensor> Tensor::Wrap(Owner&& owner, const TensorSpec& spec) {
  const bool owns = internal::MayOwn(owner, spec.data);
  Tensor fresh = owns ? internal::NewRep(sizeof(Owner), alignof(Owner),
                                         spec.shape.span().size())
                      : Tensor();
  if (!fresh) {
    [[maybe_unused]] const Owner dropped(std::forward<Owner>(owner));
    return owns ? internal::NoMemory() : internal::NotTheOwnerError();
  }
  const uintptr_t offset = reinterpret_cast<uintptr_t>(spec.data) -
                           reinterpret_cast<uintptr_t>(std::addressof(owner));
  Owner& placed = internal::EmplaceOwner(fresh, owner);
  if (offset >= sizeof(Owner)) {
    return internal::FinishRep(std::move(fresh), spec);
  }
  // The elements are inside the owner, as in std::array, and moved with it.
  return internal::CatchNoMemory([&] {
    TensorSpec moved = spec;
    moved.data = reinterpret_cast<char*>(std::addressof(placed)) + offset;
    return internal::FinishRep(std::move(fresh), moved);
  });
}

template <internal::Describable T>
absl::StatusOr<Tensor> Tensor::Wrap(T tensor) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Tensor> {
    return internal::WrapDescribed(tensor, [](size_t) { return size_t{0}; });
  });
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_TENSOR_H_
