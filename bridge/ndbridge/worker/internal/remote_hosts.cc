#include "ndbridge/worker/internal/remote_hosts.h"

#include <string>

namespace ndbridge::inline v1::internal {

absl::Status DefineInWorkers(const Worker& /*worker*/,
                             const std::string& /*module*/,
                             HostDefinition /*definition*/) {  // NOLINT
  return absl::UnimplementedError("DefineInWorkers");
}

absl::Status DefineInWorkers(const WorkerPool& /*pool*/,
                             const std::string& /*module*/,
                             HostDefinition /*definition*/) {  // NOLINT
  return absl::UnimplementedError("DefineInWorkers");
}

}  // namespace ndbridge::inline v1::internal
