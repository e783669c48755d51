#include "ndbridge/python/internal/release/owners.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/platform/internal/atomic_stack.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/py_ref.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1 {
namespace internal {

constinit SpareAllocations spare_reps;

namespace {

constinit std::atomic<PyObject* (*)(PyObject*)> find_quiet_exporter = nullptr;

struct DecrefNode {
  ReleaseNode node;
  PyObject* object;
};

// Drops from before Initialize, and the process that made them.
constinit AtomicStack<ReleaseNode> early;
constinit std::atomic<int64_t> early_process = 0;

// A forked child leaves its parent's drops to the parent.
void ForgetInheritedDrops() {
  const int64_t process = ProcessId();
  if (const int64_t before = early_process.exchange(process);
      before != 0 && before != process) {
    early.TakeAll();
  }
}

void FlushEarly() {
  ForgetInheritedDrops();
  ReleaseNode* node = early.TakeAll();
  while (node != nullptr) Releases().defer(std::exchange(node, node->next));
}

void DeferOrKeep(ReleaseNode* node) {
  if (shared_state != nullptr) {
    Releases().defer(node);
    return;
  }
  ForgetInheritedDrops();
  early.Push(node);
  if (shared_state != nullptr) FlushEarly();
}

ReleaseNode* NodeOf(TensorRep* rep) {
  rep->node.run = [](ReleaseNode* node) {
    auto* dying = reinterpret_cast<TensorRep*>(node);
    dying->destroy(dying);
  };
  return &rep->node;
}

// Whoever drops the tensor, a DLPack consumer perhaps, must not wait for it.
void ReleaseBlockingOwner(TensorRep* rep) {
  Releases().defer_blocking(NodeOf(rep));
}

// ReleaseObject with the GIL, for what may be the last reference. A buffer is
// unlocked at once, because its user may close or resize it next. Only the
// exporter's own end, which can run any code, is put off.
NDBRIDGE_NOINLINE void ReleaseLastReference(TensorRep* rep) {
  const auto find = find_quiet_exporter.load(std::memory_order_relaxed);
  PyObject* exporter =
      find != nullptr ? find(*rep->owner<PyObject*>()) : nullptr;
  if (exporter == nullptr) return ReleaseThroughCache(rep);
  Py_INCREF(exporter);
  DestroyObjectRep(rep);
  if (HasOtherReferences(exporter)) {
    Py_DECREF(exporter);
  } else {
    DelayedDecref(exporter);
  }
}

}  // namespace

void AttachOwners(PyObject* (*quiet_exporter)(PyObject*)) {
  find_quiet_exporter = quiet_exporter;
  SetBlockingReleaseHandler(ReleaseBlockingOwner);
  FlushEarly();
}

void ReleaseThroughCache(TensorRep* rep) {
  if (NDBRIDGE_FAULT("release_takes_the_gil")) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    rep->destroy(rep);
    return PyGILState_Release(gil);
  }
  Releases().defer(NodeOf(rep));
}

void ReleaseObject(TensorRep* rep) {
  if (!HoldsGil()) {
    ReleaseThroughCache(rep);
  } else if (HasOtherReferences(*rep->owner<PyObject*>()) ||
             NDBRIDGE_FAULT("last_reference_dropped_at_once")) [[likely]] {
    DestroyObjectRep(rep);
  } else {
    ReleaseLastReference(rep);
  }
}

absl::StatusOr<Tensor> WrapObject(PyObject* object, const TensorSpec& spec) {
  NDBRIDGE_RETURN_IF_ERROR(CheckSpec(spec));
  int64_t strides[kMaxRank];
  Tensor tensor = WrapObject(object, ViewOf(spec, strides));
  if (!tensor) return NoMemory();
  TensorAccess::Get(tensor)->SetScale(spec.quantization);
  TensorAccess::Get(tensor)->ready = spec.ready;
  return tensor;
}

void DestroyNow(TensorRep* rep) {
  if (rep->kind == OwnerKind::kAlias) {
    Tensor root = std::move(*rep->owner<Tensor>());
    FreePythonRep<Tensor>(rep);
    ReleaseNow(std::move(root));
  } else if (rep->kind == OwnerKind::kGuard &&
             !NDBRIDGE_FAULT("deallocation_skips_the_fence")) {
    ReleaseNow(EndGuard(rep));
  } else if (rep->kind == OwnerKind::kBlocking) {
    rep->release(rep);
  } else if (rep->release == ReleaseObject &&
             HasOtherReferences(*rep->owner<PyObject*>())) {
    rep->destroy(rep);
  } else {
    Releases().run_now(NodeOf(rep));
  }
}

void LocalTensor::End() {
  // Without the GIL, CPython is ending this thread.
  if (HoldsGil()) ReleaseNow(std::move(tensor));
}

void RunLater(ReleaseNode* node) {
  if (shared_state == nullptr && HoldsGil()) {
    node->run(node);
  } else {
    DeferOrKeep(node);
  }
}

void DropReference(PyObject* object) {
  if (HoldsGil()) {
    ParkIfEnded([object] { Py_DECREF(object); });
  } else {
    DelayedDecref(object);
  }
}

}  // namespace internal

void DelayedDecref(PyObject* object) {
  using internal::DecrefNode;
  if (object == nullptr) return;
  auto* entry = static_cast<DecrefNode*>(std::malloc(sizeof(DecrefNode)));
  if (entry == nullptr) return;
  entry->object = object;
  internal::ReleaseNode* node = &entry->node;
  node->run = [](internal::ReleaseNode* dying) {
    PyObject* owned = reinterpret_cast<DecrefNode*>(dying)->object;
    std::free(dying);
    Py_DECREF(owned);
  };
  internal::DeferOrKeep(node);
}

size_t DrainDecrefCache() {
  if (!internal::EnsureInitialized().ok()) return 0;
  return internal::Releases().drain(internal::DrainScope::kAll);
}

}  // namespace ndbridge::inline v1
