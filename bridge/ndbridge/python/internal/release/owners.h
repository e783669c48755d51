// When and where an owner is destroyed once Python is in the process.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_OWNERS_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_OWNERS_H_

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

#include "absl/base/config.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/cpython/private_api.h"
#include "ndbridge/python/internal/release/shared_state.h"

namespace ndbridge::inline v1::internal {

// The last step of Initialize. `quiet_exporter` is QuietExporter, which knows
// NumPy's arrays.
void AttachOwners(PyObject* (*quiet_exporter)(PyObject*));

// Puts `node` into the decref cache. Any thread. Before Initialize, a thread
// that holds the GIL runs it at once.
void RunLater(ReleaseNode* node);

// The `release` of a TensorRep whose `destroy` needs the GIL.
void ReleaseThroughCache(TensorRep* rep);

// The `release` of a TensorRep that owns a PyObject*.
void ReleaseObject(TensorRep* rep);

// A few freed allocations of one size, kept for the next crossing: the
// allocator is a quarter of its cost. Guarded by the GIL, so it keeps none
// without one, nor under AddressSanitizer, which must see every free.
class SpareAllocations {
 public:
  // An allocation, or null.
  void* Take() { return count_ == 0 ? nullptr : kept_[--count_]; }

  // Returns false if the caller must free `memory` itself.
  bool Keep(void* memory) {
    if (count_ == kLimit) return false;
    kept_[count_++] = memory;
    return true;
  }

 private:
  static constexpr size_t kRoom = 8;
#if defined(Py_GIL_DISABLED) || defined(ABSL_HAVE_ADDRESS_SANITIZER)
  static constexpr size_t kLimit = 0;
#else
  static constexpr size_t kLimit = kRoom;
#endif

  size_t count_ = 0;
  void* kept_[kRoom] = {};
};

// From AllocateOneWordRep, for a rank up to kSmallRank.
NDBRIDGE_HIDDEN extern SpareAllocations spare_reps;

template <class Owner>
NDBRIDGE_INLINE TensorRep* AllocatePythonRep(size_t rank) {
  if (sizeof(Owner) != sizeof(void*) || rank > kSmallRank) [[unlikely]] {
    return AllocateRep(rank, sizeof(Owner));
  }
  if (void* spare = spare_reps.Take()) [[likely]]
    return ConstructRep(spare, rank);
  return AllocateOneWordRep(rank);
}

// AllocateAlias for a caller with the GIL, which needs no locked instruction.
NDBRIDGE_INLINE TensorRep* AllocateAliasUnderGil(size_t rank) {
  TensorRep* rep = AllocatePythonRep<Tensor>(rank);
  if (rep != nullptr) [[likely]]
    CountLive(1);
  return rep;
}

// Frees an alias, or a TensorRep from AllocatePythonRep, whose owner is gone.
template <class Owner>
void FreePythonRep(TensorRep* rep) {
  const bool is_small =
      sizeof(Owner) == sizeof(void*) && rep->rank <= kSmallRank;
  // Only these two members have anything to destroy.
  if (rep->quantization.use_count() != 0 || rep->ready.use_count() != 0)
      [[unlikely]] {
    rep->~TensorRep();
  }
  if (!is_small || !spare_reps.Keep(rep)) [[unlikely]]
    std::free(rep);
  CountLive(-1);
}

// A tensor over the valid `view`, with an owner whose destructor needs the
// GIL. Null if memory ran out, and then `owner` is untouched. Needs the GIL.
template <class Owner>
NDBRIDGE_INLINE Tensor WrapPythonOwner(Owner& owner, const TensorView& view) {
  static_assert(alignof(Owner) <= alignof(int64_t));
  TensorRep* rep = AllocatePythonRep<Owner>(view.rank());
  if (rep == nullptr) return {};
  new (rep->owner<Owner>()) Owner(std::move(owner));
  rep->kind = OwnerKind::kPython;
  rep->release = ReleaseThroughCache;
  rep->destroy = [](TensorRep* dying) {
    dying->owner<Owner>()->~Owner();
    FreePythonRep<Owner>(dying);
  };
  StoreView(rep, view);
  CountLive(1);
  return TensorAccess::Adopt(rep);
}

// Whether dropping one reference is sure to run no finalizer. Without a GIL,
// another thread could drop the other references first.
inline bool HasOtherReferences([[maybe_unused]] PyObject* object) {
#ifdef Py_GIL_DISABLED
  return false;
#else
  return ReferenceCount(object) > 1;
#endif
}

// The `destroy` of a TensorRep that owns a PyObject*.
inline void DestroyObjectRep(TensorRep* rep) {
  PyObject* object = *rep->owner<PyObject*>();
  FreePythonRep<PyObject*>(rep);
  Py_DECREF(object);
}

// WrapPythonOwner for a new reference to `object`.
NDBRIDGE_INLINE Tensor WrapObject(PyObject* object, const TensorView& view) {
  Tensor tensor = WrapPythonOwner(object, view);
  if (TensorRep* rep = TensorAccess::Get(tensor)) [[likely]] {
    Py_INCREF(object);
    rep->release = ReleaseObject;
    rep->destroy = DestroyObjectRep;
  }
  return tensor;
}

// The same with all that `spec` has, which it checks.
absl::StatusOr<Tensor> WrapObject(PyObject* object, const TensorSpec& spec);

// The Python object that keeps the memory of `rep` valid, borrowed from it, or
// null if its owner is of another kind.
inline PyObject* KeeperOf(TensorRep* rep) {
  rep = RootOf(rep);
  return rep->release == ReleaseObject ? *rep->owner<PyObject*>() : nullptr;
}

void DestroyNow(TensorRep* rep);

// Drops `tensor` without the detour through the cache. Only for places where
// Python code may run anyway, such as a deallocation. Needs the GIL.
inline void ReleaseNow(Tensor tensor) {
  TensorRep* rep = TensorAccess::Take(tensor);
  if (rep != nullptr && rep->Unref()) DestroyNow(rep);
}

// A temporary that ends in ReleaseNow.
struct LocalTensor {
  explicit LocalTensor(Tensor held = {}) : tensor(std::move(held)) {}
  LocalTensor(LocalTensor&&) = default;
  LocalTensor& operator=(LocalTensor&& other) noexcept {
    std::swap(tensor, other.tensor);
    return *this;
  }
  ~LocalTensor() {
    if (tensor) End();
  }
  void End();

  Tensor tensor;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_OWNERS_H_
