#include "ndbridge/python/internal/release/tracing.h"

#include <Python.h>

#include <cstddef>
#include <cstdint>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/tracemalloc.h"
#include "ndbridge/python/internal/release/shared_state.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr unsigned kTracemallocDomain = 0x6E6462;  // "ndb"

// The memory is freed last, or its address could be traced again first.
void UntraceAndFree(ReleaseNode* node) {
  tracemalloc::PyTraceMalloc_Untrack(kTracemallocDomain,
                                     reinterpret_cast<uintptr_t>(node));
  FreeRep(reinterpret_cast<TensorRep*>(node));
}

void TraceWithGil(TensorRep* rep, size_t bytes) {
  if (HoldsGil()) Trace(rep, bytes);
}

void FreeTraced(TensorRep* rep) {
  if (HoldsGil()) return UntraceAndFree(&rep->node);
  rep->node.run = UntraceAndFree;
  Releases().defer(&rep->node);
}

constexpr AllocationTracer kTracer = {TraceWithGil, FreeTraced};

}  // namespace

void StartTracingAllocations() { SetAllocationTracer(&kTracer); }

void Trace(TensorRep* rep, size_t bytes) {
  Tracing before = Tracing::kNotYet;
  if (rep->tracing.compare_exchange_strong(before, Tracing::kAsked) &&
      tracemalloc::PyTraceMalloc_Track(
          kTracemallocDomain, reinterpret_cast<uintptr_t>(rep), bytes) == 0) {
    rep->tracing = Tracing::kTraced;
  }
}

}  // namespace ndbridge::inline v1::internal
