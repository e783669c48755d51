// Pages of memory. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_PAGES_H_
#define NDBRIDGE_PLATFORM_INTERNAL_PAGES_H_

#include <cstddef>

namespace ndbridge::inline v1::internal {

// Asks for huge pages under a large buffer, since filling it is otherwise
// mostly page faults. It is only a hint, and cannot fail.
void AdviseHugePages(char* data, size_t bytes);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_PAGES_H_
