// The decref cache: a lock-free stack of releases that need the GIL.
//
// Every binary has one, but only the one that won in the interpreter's dict is
// used. Reach it through Shared():
//
//   defer(node)    Any thread. One push: no lock and no Python call.
//   run_now(node)  With the GIL, where Python code may run anyway.
//   drain()        The same; runs what is waiting and returns how many.

#ifndef NDBRIDGE_PYTHON_INTERNAL_DECREF_CACHE_H_
#define NDBRIDGE_PYTHON_INTERNAL_DECREF_CACHE_H_

#include "ndbridge/python/internal/shared_state.h"

namespace ndbridge::inline v1::internal {

// This binary's own cache.
SharedState& OwnState();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_DECREF_CACHE_H_
