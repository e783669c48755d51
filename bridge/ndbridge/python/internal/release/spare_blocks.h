#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_SPARE_BLOCKS_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_SPARE_BLOCKS_H_

#include <Python.h>

#include <cstddef>

#include "absl/base/config.h"

namespace ndbridge::inline v1::internal {

// A few freed blocks of one size, kept for the next crossing: the allocator is
// a quarter of its cost. Guarded by the GIL, so it keeps none without one, nor
// under AddressSanitizer, which must see every free.
class SpareBlocks {
 public:
  // A block, or null.
  void* Take() { return count_ == 0 ? nullptr : blocks_[--count_]; }

  // Returns false if the caller must free `block` itself.
  bool Keep(void* block) {
    if (count_ == kLimit) return false;
    blocks_[count_++] = block;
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
  void* blocks_[kRoom] = {};
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_SPARE_BLOCKS_H_
