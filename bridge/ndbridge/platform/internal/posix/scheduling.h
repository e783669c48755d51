// The part of starting a thread that POSIX leaves to each system.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_POSIX_SCHEDULING_H_
#define NDBRIDGE_PLATFORM_INTERNAL_POSIX_SCHEDULING_H_

namespace ndbridge::inline v1::internal {

// Gives this thread normal priority and the cores of the process, as far as the
// system allows.
void ResetScheduling();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_POSIX_SCHEDULING_H_
