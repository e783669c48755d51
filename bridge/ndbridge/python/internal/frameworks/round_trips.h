// Keeping a loop of round trips through a framework from building a chain of
// owners, in which each import holds the export of the one before it.
//
// A framework does not say whose memory it was given, so the loop is known by
// its shape: the framework's memory is exactly that of a live import, which in
// turn is exactly that of an earlier one. The new import then shares the owner
// of the last one, and lets go of the framework's object. One match alone is
// not enough, since two owners may each lend out one buffer in turn.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUND_TRIPS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUND_TRIPS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/python/internal/release/owners.h"

namespace ndbridge::inline v1::internal {

// Replaces `imported`, which has no event or guard yet, with a tensor of the
// same view. `memory` is all that the framework's object has. Only imports on
// one `stream` match, because a GPU's memory returns through each stream that
// used it. On failure `imported` is unchanged. Needs the GIL.
absl::Status ShortenRoundTrips(LocalTensor& imported, Extent memory,
                               uintptr_t stream = 0);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUND_TRIPS_H_
