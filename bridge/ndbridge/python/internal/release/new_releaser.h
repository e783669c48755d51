// Allocating a releaser. Inline, because each export does it. Needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_NEW_RELEASER_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_NEW_RELEASER_H_

#include <Python.h>

#include <algorithm>
#include <cstddef>

#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/internal/release/releaser.h"
#include "ndbridge/python/internal/release/shared_state.h"

namespace ndbridge::inline v1::internal {

// Most owners fit in this, and their allocations are interchangeable.
inline constexpr size_t kSmallOwner = 64;
NDBRIDGE_HIDDEN extern SpareAllocations spare_releasers;

// A new reference with `owner_bytes` of room, or null. The caller places the
// owner before anything can drop it. Call EnsureInitialized first.
NDBRIDGE_INLINE Releaser* AllocateReleaser(size_t owner_bytes,
                                           void (*destroy)(Releaser*)) {
  const bool is_small = owner_bytes <= kSmallOwner;
  void* memory = is_small ? spare_releasers.Take() : nullptr;
  if (memory == nullptr) [[unlikely]] {
    memory =
        PyObject_Malloc(sizeof(Releaser) + std::max(owner_bytes, kSmallOwner));
    if (memory == nullptr) return nullptr;
  }
  auto* releaser = static_cast<Releaser*>(memory);
  PyObject_Init(&releaser->header, &releaser_type);
  releaser->destroy = destroy;
  releaser->writable = false;
  releaser->is_small = is_small;
  if (destroy != nullptr) CountLive(1);
  return releaser;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_NEW_RELEASER_H_
