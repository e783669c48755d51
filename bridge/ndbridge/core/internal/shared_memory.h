// What a tensor asks of `sharing`, the later layer that defines these
// functions. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_SHARED_MEMORY_H_
#define NDBRIDGE_CORE_INTERNAL_SHARED_MEMORY_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// A tensor with the layout of the dense `view`. Fails with ResourceExhausted.
absl::StatusOr<Tensor> AllocateInSharedMemory(TensorView view,
                                              size_t alignment);

// Whether the elements lie in one shared allocation, whoever's tensor `view`
// is.
bool IsShared(const TensorView& view);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_SHARED_MEMORY_H_
