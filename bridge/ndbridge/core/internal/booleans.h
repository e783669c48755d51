// Booleans whose byte is neither 0 nor 1. NumPy, torch and Arrow take any other
// byte as true, and Pillow stores 255, but C++ must not read one as `bool`.
//
// Each function takes a valid view that the CPU can read, of bool or of a
// record that holds one, and reads all of it. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_BOOLEANS_H_
#define NDBRIDGE_CORE_INTERNAL_BOOLEANS_H_

#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// Whether every byte is 0 or 1. If `may_write`, it first changes the others to
// 1, which changes no value, and loses no write of another thread.
bool EnsureValidBooleans(const TensorView& view, bool may_write);

// Changes the other bytes to 1, faster, in a copy that nothing else can reach.
void NormalizeOwnBooleans(const TensorView& view);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_BOOLEANS_H_
