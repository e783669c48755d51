// When and where an owner is destroyed once Python is in the process.

#ifndef NDBRIDGE_PYTHON_INTERNAL_OWNERS_H_
#define NDBRIDGE_PYTHON_INTERNAL_OWNERS_H_

#include <Python.h>

#include <utility>

#include "ndbridge/core/internal/blocks.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/shared_state.h"

namespace ndbridge::inline v1::internal {

// The last step of Initialize.
void AttachOwners();

// DelayedDecref for a non-null object. Before Initialize, a thread that holds
// the GIL drops it at once.
void DropLater(PyObject* object);

// The `release` of a block whose `destroy` needs the GIL.
void ReleaseThroughCache(TensorRep* rep);

// The `release` of a block that owns a PyObject*.
void ReleaseObject(TensorRep* rep);

// Frees a block whose owner needed the GIL, and is gone.
inline void FreePythonRep(TensorRep* rep) {
  DeallocateRep(rep);
  CountLive(-1);
}

// A tensor over the valid `view`, with an owner whose destructor needs the
// GIL. Null if memory ran out, and then `owner` is untouched. Needs the GIL.
template <class Owner>
Tensor WrapPythonOwner(Owner& owner, const TensorView& view) {
  static_assert(alignof(Owner) <= alignof(int64_t));
  TensorRep* rep = AllocateRep(view.rank(), sizeof(Owner));
  if (rep == nullptr) return {};
  new (rep->owner<Owner>()) Owner(std::move(owner));
  rep->kind = OwnerKind::kPython;
  rep->release = ReleaseThroughCache;
  rep->destroy = [](TensorRep* dying) {
    dying->owner<Owner>()->~Owner();
    FreePythonRep(dying);
  };
  StoreView(rep, view);
  CountLive(1);
  return TensorAccess::Adopt(rep);
}

// The same for a new reference to `object`.
inline Tensor WrapObject(PyObject* object, const TensorView& view) {
  Tensor tensor = WrapPythonOwner(object, view);
  if (TensorRep* rep = TensorAccess::Get(tensor)) [[likely]] {
    Py_INCREF(object);
    rep->release = ReleaseObject;
    rep->destroy = [](TensorRep* dying) {
      PyObject* owner = *dying->owner<PyObject*>();
      FreePythonRep(dying);
      Py_DECREF(owner);
    };
  }
  return tensor;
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
  ~LocalTensor();

  Tensor tensor;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_OWNERS_H_
