// Lending Python a buffer that the host will reuse.

#ifndef NDBRIDGE_EMBED_LOAN_H_
#define NDBRIDGE_EMBED_LOAN_H_

#include <memory>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/ownership.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// A tensor over a buffer that you refill, such as a frame. Pass `tensor()` to
// any number of calls. A script may keep the array, so ask InUse before you
// overwrite the buffer, and take another buffer if it returns true.
//
// A Loan is thread-compatible. It may end on any thread, before or after Python
// exits. A moved-from Loan has a null tensor.
class Loan {
 public:
  // Says that memory stays valid until Python has ended, as a static array
  // does.
  struct OutlivesPython {};
  static constexpr OutlivesPython kOutlivesPython = {};

  // Lends a new buffer in C order, with uninitialized elements. It is freed
  // when the Loan and all arrays over it are gone. Fails as Tensor::Allocate
  // does.
  static absl::StatusOr<Loan> Allocate(DType dtype, const Dims& shape);

  // Lends memory that `owner` keeps valid, such as a std::vector that you move
  // in. The owner is destroyed when the Loan and all arrays over it are gone,
  // which may be on any thread. Fails as Tensor::Wrap does.
  template <class Owner>
    requires(!std::is_trivially_destructible_v<Owner> &&
             !std::is_const_v<Owner>)
  static absl::StatusOr<Loan> Create(Owner&& owner, const TensorSpec& spec) {
    return Owning(Tensor::Wrap(std::forward<Owner>(owner), spec));
  }

  // The same for a buffer that you and the Loan share.
  template <class Buffer>
  static absl::StatusOr<Loan> Create(const std::shared_ptr<Buffer>& buffer,
                                     const TensorSpec& spec) {
    return Owning(Tensor::Wrap(std::shared_ptr<Buffer>(buffer), spec));
  }

  // Lends memory that needs no owner. Fails as Tensor::Wrap does.
  static absl::StatusOr<Loan> Create(OutlivesPython, const TensorSpec& spec);

  // Lends bare memory, which you may free as soon as the Loan has ended. So
  // that nothing reads freed memory, a bare Loan that is destroyed or assigned
  // to while its memory is in use prints the cause and aborts the program.
  // Garbage does not count. To go on instead, call KeepAlive first. Fails as
  // Tensor::Wrap does.
  static absl::StatusOr<Loan> Create(const TensorSpec& spec);

  Loan(Loan&&) = default;
  Loan& operator=(Loan&& other) noexcept;
  ~Loan() { End(); }

  // The tensor to pass to Python. It is null after KeepAlive.
  const Tensor& tensor() const { return tensor_; }

  // Returns whether anything other than this Loan may still refer to the
  // memory, such as an array that a script kept, or a result that is a view of
  // it. Your own copies of `tensor()` count too, including those inside a
  // Value, so drop them first.
  //
  // If there are other references, InUse takes the GIL and collects recent
  // garbage. Older garbage counts until Python collects it.
  [[nodiscard]] bool InUse() const;

  // Ends the loan by handing over `owner`, the object that owns the memory:
  // `std::move(loan).KeepAlive(std::move(buffer))`. The owner is destroyed when
  // the last reference is dropped, which may be on any thread. A container that
  // does not have the memory, such as a copy of the buffer, leaves a bare Loan
  // bare.
  template <class Owner>
  void KeepAlive(Owner owner) && {
    if (!tensor_ || owner_slot_ == nullptr) return End();
    auto kept = std::make_shared<Owner>(std::move(owner));
    if (internal::MayOwn(*kept, tensor_.view().data)) bare_ = false;
    *owner_slot_ = std::move(kept);
    End();
  }

 private:
  Loan(Tensor tensor, std::shared_ptr<void>* owner_slot)
      : tensor_(std::move(tensor)), owner_slot_(owner_slot) {}

  static absl::StatusOr<Loan> Owning(absl::StatusOr<Tensor> tensor);
  void End();

  Tensor tensor_;
  // Owned by the tensor. Null if that has the memory's owner already.
  std::shared_ptr<void>* owner_slot_;
  bool bare_ = false;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_LOAN_H_
