// How much memory another process has. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_RESIDENT_MEMORY_H_
#define NDBRIDGE_PLATFORM_INTERNAL_RESIDENT_MEMORY_H_

#include <cstdint>

namespace ndbridge::inline v1::internal {

// The resident bytes of the process with that ID, without the files and the
// shared memory that it maps. Returns 0 if the system does not tell.
int64_t OwnResidentBytes(int64_t id);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_RESIDENT_MEMORY_H_
