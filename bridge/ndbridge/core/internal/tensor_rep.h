// The one allocation behind a Tensor:
//
//   [TensorRep][shape][strides][owner, or the elements]

#ifndef NDBRIDGE_CORE_INTERNAL_TENSOR_REP_H_
#define NDBRIDGE_CORE_INTERNAL_TENSOR_REP_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "ndbridge/core/copy_reason.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

struct TensorAccess;

// A link in a queue of releases. Other binaries push these too.
struct ReleaseNode {
  ReleaseNode* next;
  void (*run)(ReleaseNode*);  // Called once. Frees the node.
};

enum class OwnerKind : uint8_t {
  kPlain,     // Destroyed at once, on any thread.
  kBlocking,  // Destroyed on a thread for destructors that block.
  kPython,    // Destroyed with the GIL.
  kGuard,     // Destroyed when a GPU's work allows.
  kAlias,     // The owner is a Tensor of one of the other kinds.
};

// Whether a tensor's elements are in Python's tracemalloc.
enum class Tracing : uint8_t {
  kNever,  // They are not ndbridge's own allocation.
  kNotYet,
  kAsked,  // And tracemalloc was off, or another thread is asking now.
  kTraced,
};

struct TensorRep {
  // User-provided, so that nothing is zeroed only to be overwritten.
  TensorRep() {}  // NOLINT(modernize-use-equals-default)

  void Ref() { references.fetch_add(1, std::memory_order_relaxed); }

  // Returns whether that was the last reference.
  bool Unref() {
    return references.load(std::memory_order_acquire) == 1 ||
           references.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }

  int64_t* dims() { return reinterpret_cast<int64_t*>(this + 1); }

  // The first address after the strides that is a multiple of `alignment`.
  char* tail(size_t alignment) {
    char* end = reinterpret_cast<char*>(dims() + 2 * size_t{rank});
    if (alignment <= alignof(int64_t)) return end;
    return end + ((0 - reinterpret_cast<uintptr_t>(end)) & (alignment - 1));
  }

  template <class Owner>
  Owner* owner() {
    return reinterpret_cast<Owner*>(tail(alignof(Owner)));
  }

  // Call it after the view has been stored. `scale` may be null.
  void SetScale(std::shared_ptr<const Quantization> scale) {
    view.scaled = scale != nullptr;
    quantization = std::move(scale);
  }

  ReleaseNode node;  // First, so that a node's address is its TensorRep's.
  // Called with the last reference, on any thread. Calls `destroy`, now or
  // later.
  void (*release)(TensorRep*);
  // Destroys the owner and frees the allocation, under the rule of `kind`.
  void (*destroy)(TensorRep*);
  std::atomic<uint32_t> references{1};
  OwnerKind kind = OwnerKind::kPlain;
  CopyReason copy_reason = CopyReason::kNone;
  uint8_t rank;
  std::atomic<Tracing> tracing = Tracing::kNever;
  TensorView view;
  // How much of `view.data` is an offset, on devices whose pointers may be
  // handles. DLPack gets the two apart again.
  uint64_t handle_offset = 0;
  std::shared_ptr<const Quantization> quantization;  // See SetScale.
  std::shared_ptr<const ReadyEvent> ready;
};

// Frees a TensorRep from NewRep whose owner is gone.
void FreeRep(TensorRep* rep);

// Makes `destroy` the way that `rep` ends.
void SetOwner(TensorRep* rep, void (*destroy)(TensorRep*), bool may_block);

// Lets the Python layer take over the release of blocking owners. Without a
// handler they are destroyed at once.
void SetBlockingReleaseHandler(void (*handler)(TensorRep*));

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_TENSOR_REP_H_
