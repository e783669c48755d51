// How a tensor is given to TensorFlow or ONNX Runtime. Plain values, safe on
// any thread.

#ifndef NDBRIDGE_ADAPTERS_RUNTIME_OPTIONS_H_
#define NDBRIDGE_ADAPTERS_RUNTIME_OPTIONS_H_

#include "ndbridge/convert/require.h"

namespace ndbridge::inline v1 {

struct RuntimeOptions {
  Copy copy = Copy::kIfNeeded;
  // Neither runtime has a read-only flag, so read-only memory needs a copy,
  // unless the caller promises here that nothing will write to it.
  bool share_read_only = false;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_ADAPTERS_RUNTIME_OPTIONS_H_
