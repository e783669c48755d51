// Lending Python a buffer that the host will reuse.

#ifndef NDBRIDGE_EMBED_LOAN_H_
#define NDBRIDGE_EMBED_LOAN_H_

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// A tensor over memory that it does not own. Pass `tensor()` to any number of
// calls. Before the memory is reused or freed, ask InUse; if it is, hand the
// memory over with KeepAlive. Thread-compatible.
class Loan {
 public:
  // Fails as Tensor::Wrap does.
  static absl::StatusOr<Loan> Create(const TensorSpec& spec);

  Loan(Loan&&) = default;
  Loan& operator=(Loan&&) = default;

  const Tensor& tensor() const { return tensor_; }

  // Whether anything else still refers to the memory: an array that a script
  // kept, or a result that is a view of it. If anything seems to, it takes the
  // GIL and runs Python's garbage collector, since garbage does not count.
  [[nodiscard]] bool InUse() const;

  // Ends the loan. `owner` is destroyed with the last reference, on any thread.
  // Moving it must not move the memory.
  template <class Owner>
  void KeepAlive(Owner owner) && {
    *keeper_ = std::make_shared<Owner>(std::move(owner));
    tensor_ = Tensor();
  }

 private:
  Loan(Tensor tensor, std::shared_ptr<void>* keeper)
      : tensor_(std::move(tensor)), keeper_(keeper) {}

  Tensor tensor_;
  std::shared_ptr<void>* keeper_;  // Owned by the tensor.
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_LOAN_H_
