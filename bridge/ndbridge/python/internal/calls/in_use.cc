#include "ndbridge/python/internal/calls/in_use.h"

#include <Python.h>

#include <chrono>
#include <thread>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/calls/watch.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/release/shared_state.h"

namespace ndbridge::inline v1::internal {
namespace {

// The arguments of `gc.collect`.
constexpr int kNoGeneration = -1;
constexpr int kAllGenerations = 2;
#if defined(Py_GIL_DISABLED)
constexpr int kYoungGenerations = kNoGeneration;  // Each collection is full.
#elif PY_VERSION_HEX >= 0x030E0000
constexpr int kYoungGenerations = 0;  // 1 may scan a part of the old objects.
#else
constexpr int kYoungGenerations = 1;
#endif

// A view holds the tensor that owns the memory, as its other views do.
bool HasOtherHolders(const Tensor& tensor) {
  TensorRep* rep = TensorAccess::Get(tensor);
  return rep != nullptr && !IsLastReference(rep);
}

absl::Status CollectGarbage(int generation) {
  // Not through `__import__`, which is slower, and may be Python code.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef gc,
                            Checked(PyImport_ImportModuleLevel(
                                "gc", nullptr, nullptr, nullptr, /*level=*/0)));
  return CallMethod(gc.get(), "collect", "i", generation).status();
}

bool IsHeldAfterCollecting(const Tensor& tensor, int generation) {
  if (!HasOtherHolders(tensor)) return false;
  const InPython scope(GateEntry::kService);
  if (!scope.status().ok()) return HasOtherHolders(tensor);
  const Uninterrupted collecting;
  const PendingErrorSaved saved;
  // What was dropped without the GIL may still wait in the cache.
  const auto is_held = [&] {
    Releases().drain(DrainScope::kObjects);
    return HasOtherHolders(tensor);
  };
  if (!is_held()) return false;
  if (generation == kNoGeneration) return true;
  PassOnInterrupt(CatchNoMemory([&] { return CollectGarbage(generation); }));
  return is_held();
}

bool PythonHasEnded() {
  const SharedState* state = shared_state;
  return state != nullptr && state->interpreter == nullptr;
}

}  // namespace

bool MayBeInUse(const Tensor& tensor) {
  return IsHeldAfterCollecting(tensor, kYoungGenerations);
}

bool StaysInUse(const Tensor& tensor) {
  if (!MayBeInUse(tensor)) return false;
  // One collection may not do: another thread may be collecting or releasing,
  // and what a finalizer drops is left for the next.
  for (std::chrono::milliseconds pause(10); !PythonHasEnded(); pause *= 10) {
    if (!IsHeldAfterCollecting(tensor, kAllGenerations)) return false;
    if (pause > std::chrono::seconds(1)) return true;
    if (HoldsGil()) {
      const GilReleased released;
      std::this_thread::sleep_for(pause);
    } else {
      std::this_thread::sleep_for(pause);
    }
  }
  return false;
}

}  // namespace ndbridge::inline v1::internal
