// Passing a shared file's descriptor to another process of the same user. A
// thread listens on a local socket, and gives it to whoever knows its secret.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_POSIX_LENDER_H_
#define NDBRIDGE_PLATFORM_INTERNAL_POSIX_LENDER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/platform/internal/patience.h"
#include "ndbridge/platform/internal/posix/descriptors.h"
#include "ndbridge/platform/internal/shared_file.h"

namespace ndbridge::inline v1::internal {

// These have the rules and the errors of SharedFile's Lend, destructor and
// Open. `file` is borrowed until StopLending.
absl::StatusOr<uint64_t> StartLending(const FileSecret& secret,
                                      const KnownDescriptor& file,
                                      uint64_t wanted);
void StopLending(const FileSecret& secret, int file);
absl::StatusOr<Descriptor> BorrowFile(const FileSecret& secret,
                                      absl::Span<const uint64_t> lenders,
                                      Patience patience);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_POSIX_LENDER_H_
