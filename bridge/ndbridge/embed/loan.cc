#include "ndbridge/embed/loan.h"

#include <atomic>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/embed/internal/gate.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1 {

absl::StatusOr<Loan> Loan::Create(const TensorSpec& spec) {
  auto keeper = std::make_unique<std::shared_ptr<void>>();
  std::shared_ptr<void>* slot = keeper.get();
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            Tensor::Wrap(std::move(keeper), spec));
  return Loan(std::move(tensor), slot);
}

bool Loan::InUse() const {
  const internal::TensorRep* rep = internal::TensorAccess::Get(tensor_);
  if (rep == nullptr || rep->references == 1) return false;
  // What was dropped without the GIL may still wait in the cache.
  if (const internal::InPython scope; scope.status().ok()) DrainDecrefCache();
  return rep->references != 1;
}

}  // namespace ndbridge::inline v1
