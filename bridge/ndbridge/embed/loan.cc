#include "ndbridge/embed/loan.h"

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/calls/in_use.h"

namespace ndbridge::inline v1 {

absl::StatusOr<Loan> Loan::Allocate(DType dtype, const Dims& shape) {
  return Owning(Tensor::Allocate(dtype, shape));
}

absl::StatusOr<Loan> Loan::Create(OutlivesPython /*tag*/,
                                  const TensorSpec& spec) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Loan> {
    auto owner_slot = std::make_unique<std::shared_ptr<void>>();
    std::shared_ptr<void>* slot = owner_slot.get();
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                              Tensor::Wrap(std::move(owner_slot), spec));
    return Loan(std::move(tensor), slot);
  });
}

absl::StatusOr<Loan> Loan::Create(const TensorSpec& spec) {
  absl::StatusOr<Loan> loan = Create(kOutlivesPython, spec);
  if (loan.ok()) loan->bare_ = true;
  return loan;
}

absl::StatusOr<Loan> Loan::Owning(absl::StatusOr<Tensor> tensor) {
  if (!tensor.ok()) return tensor.status();
  return Loan(*std::move(tensor), nullptr);
}

Loan& Loan::operator=(Loan&& other) noexcept {
  if (this == &other) return *this;
  End();
  tensor_ = std::move(other.tensor_);
  owner_slot_ = other.owner_slot_;
  bare_ = other.bare_;
  return *this;
}

bool Loan::InUse() const { return internal::MayBeInUse(tensor_); }

void Loan::End() {
  if (bare_ && internal::StaysInUse(tensor_)) {
    std::fputs(
        "ndbridge: a Loan of bare memory ended while that memory was in use, "
        "by an array that a script kept, or by a result, an error or a Tensor "
        "of the host's. Let the Loan own its buffer (Loan::Allocate, or "
        "Loan::Create with an owner), move the buffer into KeepAlive, or pass "
        "Loan::kOutlivesPython if the memory is never freed.\n",
        stderr);
    std::abort();
  }
  tensor_ = Tensor();
}

}  // namespace ndbridge::inline v1
