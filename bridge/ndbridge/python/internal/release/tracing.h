// Showing ndbridge's allocations in tracemalloc. Its functions take the GIL, so
// they are called only where that is held: a tensor that was allocated without
// it is traced when it reaches Python, and one that is dropped without it ends
// through the decref cache.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_TRACING_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_TRACING_H_

#include <atomic>
#include <cstddef>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/tensor_rep.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// A part of Initialize.
void StartTracingAllocations();

// Needs the GIL.
void Trace(TensorRep* rep, size_t bytes);

// For a tensor that is about to reach Python. Needs the GIL.
inline void TraceIfAllocated(const Tensor& tensor) {
  TensorRep* rep = RootOf(TensorAccess::Get(tensor));
  if (rep->tracing.load(std::memory_order_relaxed) == Tracing::kNotYet)
    Trace(rep, rep->view.nbytes());
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_TRACING_H_
