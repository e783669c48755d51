#include "ndbridge/embed/loan.h"

#include <atomic>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/embed/internal/gate.h"
#include "ndbridge/python/internal/release/shared_state.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

absl::StatusOr<Loan> Loan::Create(const TensorSpec& spec) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Loan> {
    auto keeper = std::make_unique<std::shared_ptr<void>>();
    std::shared_ptr<void>* slot = keeper.get();
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                              Tensor::Wrap(std::move(keeper), spec));
    return Loan(std::move(tensor), slot);
  });
}

bool Loan::InUse() const {
  const internal::TensorRep* rep = internal::TensorAccess::Get(tensor_);
  if (rep == nullptr || rep->references == 1) return false;
  const internal::InPython scope;
  if (!scope.status().ok()) return rep->references != 1;
  // What was dropped without the GIL may still wait in the cache.
  const auto in_use = [rep] {
    internal::Releases().drain(internal::DrainScope::kObjects);
    return rep->references != 1;
  };
  // Garbage is most likely young, and a full collection takes far longer.
  for (int generation = 0; generation <= 2 && in_use(); ++generation) {
    const PyRef module = PyRef::Steal(PyImport_ImportModule("gc"));
    if (!module || !PyRef::Steal(PyObject_CallMethod(module.get(), "collect",
                                                     "i", generation))) {
      PyErr_Clear();
    }
  }
  return in_use();
}

}  // namespace ndbridge::inline v1
