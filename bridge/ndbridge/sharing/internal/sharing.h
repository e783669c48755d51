// The allocations of shared memory that this binary holds. Any thread may call
// these functions, and drop a hold, which never waits.

#ifndef NDBRIDGE_SHARING_INTERNAL_SHARING_H_
#define NDBRIDGE_SHARING_INTERNAL_SHARING_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/shared_memory.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/platform/internal/patience.h"

namespace ndbridge::inline v1::internal {

// It keeps an allocation's memory valid.
using SharedHold = std::shared_ptr<const absl::Span<char>>;

// What another process needs to hold an allocation too. It is a format between
// the processes and binaries of one release.
struct SharedHandle {
  static constexpr uint32_t kNotOffered = UINT32_MAX;

  uint64_t secret[2];
  uint64_t lender;
  uint64_t arena_bytes;
  uint32_t record;
  uint32_t generation;
  uint32_t offer;  // The sender's slot, or kNotOffered.
  // It hides the number of a process that takes the offer over, so that no
  // other user can take that number first.
  uint32_t successor_key;
};

// How long an allocation stays valid for the receiver of its handle.
enum class Lending : uint8_t {
  kWhileHeld,     // For as long as the sender keeps the hold.
  kUntilClaimed,  // This process holds it until the handle has been received.
};

struct SharedLoan {
  SharedHandle handle;
  SharedHold hold;
  uint64_t offset;  // Of the view's first element in the allocation.
};

// For a view that IsShared. Fails with ResourceExhausted.
absl::StatusOr<SharedLoan> LendShared(const TensorView& view, Lending lending);

// `handle` may be any bytes. For the first allocation of an arena it waits for
// the sender, also for one that is stopped, and fails with the error of
// `patience`. It also fails with NotFound if the allocation is gone, with
// PermissionDenied if it is another user's, and with ResourceExhausted. A
// failure leaves the offer.
absl::StatusOr<SharedHold> ClaimShared(const SharedHandle& handle,
                                       Patience patience = WithoutLimit);

// One handle for each allocation that this process holds until it is claimed.
std::vector<SharedHandle> UnclaimedOffers();

// Holds those allocations in place of the one live process that has offered
// them, which may then end. Receivers find this process by the same handles. It
// must not have lent anything. Fails as ClaimShared does.
absl::Status TakeOverOffers(absl::Span<const SharedHandle> handles);

// Gives back to the system what nobody holds. A thread otherwise does that
// within two seconds.
void TidySharedMemory();

// What one binary lends to another of its process.
struct FoundShared {
  SharedHandle handle;
  uint64_t offset;  // Of the extent in the allocation.
  char error[128];  // If it is not empty, the rest is of no use.
};

// Returns whether an allocation of this binary's has all of `extent`. If
// `found` is not null, it also lends that allocation. Other binaries call it,
// through the shared state.
using SharedFinder = bool (*)(Extent extent, FoundShared* found);
bool FindOwnShared(Extent extent, FoundShared* found);

// For the Python layer. `others` adds the allocations of the process's other
// binaries. `on_new_arena` is called on any thread before an arena is first
// used, and at once if one may have been. It must not wait.
void SetSharingHooks(SharedFinder others, void (*on_new_arena)());

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_SHARING_INTERNAL_SHARING_H_
