#include "ndbridge/python/internal/owners.h"

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <utility>

#include "ndbridge/python/internal/gil.h"
#include "ndbridge/python/py_ref.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1 {
namespace internal {

constinit SpareBlocks spare_reps;

namespace {

struct DecrefNode {
  ReleaseNode node;
  PyObject* object;
};

// Drops from before Initialize.
constinit std::atomic<ReleaseNode*> early = nullptr;

void FlushEarly() {
  ReleaseNode* node = early.exchange(nullptr);
  while (node != nullptr) Shared().defer(std::exchange(node, node->next));
}

void RunRep(ReleaseNode* node) {
  auto* rep = reinterpret_cast<TensorRep*>(node);
  if (rep->kind == OwnerKind::kBlocking) {
    const GilReleased released;
    rep->destroy(rep);
  } else {
    rep->destroy(rep);
  }
}

// Whether dropping one reference is sure to run no finalizer. Without a GIL,
// another thread could drop the other references first.
bool HasOtherReferences([[maybe_unused]] PyObject* object) {
#ifdef Py_GIL_DISABLED
  return false;
#else
  return Py_REFCNT(object) > 1;
#endif
}

// Whoever drops the tensor, a DLPack consumer perhaps, must not wait for it.
void ReleaseBlockingOwner(TensorRep* rep) {
  (Shared().interpreter != nullptr ? ReleaseThroughCache : rep->destroy)(rep);
}

}  // namespace

void AttachOwners() {
  SetBlockingReleaseHandler(ReleaseBlockingOwner);
  FlushEarly();
}

void ReleaseThroughCache(TensorRep* rep) {
  rep->node.run = RunRep;
  Shared().defer(&rep->node);
}

void ReleaseObject(TensorRep* rep) {
  if (HoldsGil() && HasOtherReferences(*rep->owner<PyObject*>())) {
    DestroyObjectRep(rep);
  } else {
    ReleaseThroughCache(rep);
  }
}

void DestroyNow(TensorRep* rep) {
  if (rep->kind == OwnerKind::kAlias) {
    Tensor root = std::move(*rep->owner<Tensor>());
    rep->destroy(rep);
    ReleaseNow(std::move(root));
  } else if (rep->kind == OwnerKind::kFenced) {
    rep->release(rep);
  } else if (rep->release == ReleaseObject &&
             HasOtherReferences(*rep->owner<PyObject*>())) {
    rep->destroy(rep);
  } else {
    rep->node.run = RunRep;
    Shared().run_now(&rep->node);
  }
}

LocalTensor::~LocalTensor() {
  // Without the GIL, CPython is ending this thread.
  if (tensor && HoldsGil()) ReleaseNow(std::move(tensor));
}

void DropLater(PyObject* object) {
  if (shared_state == nullptr && HoldsGil()) {
    DropReference(object);
  } else {
    DelayedDecref(object);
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
  if (internal::SharedState* state = internal::shared_state) {
    state->defer(node);
    return;
  }
  node->next = internal::early;
  while (!internal::early.compare_exchange_weak(node->next, node)) {
  }
  if (internal::shared_state != nullptr) internal::FlushEarly();
}

size_t DrainDecrefCache() {
  return internal::EnsureInitialized().ok() ? internal::Shared().drain() : 0;
}

}  // namespace ndbridge::inline v1
