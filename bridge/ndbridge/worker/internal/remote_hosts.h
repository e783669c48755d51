// What a host offers to the scripts in its workers.

#ifndef NDBRIDGE_WORKER_INTERNAL_REMOTE_HOSTS_H_
#define NDBRIDGE_WORKER_INTERNAL_REMOTE_HOSTS_H_

#include <string>

#include "absl/status/status.h"
#include "ndbridge/embed/worker.h"
#include "ndbridge/worker/internal/host_definition.h"

namespace ndbridge::inline v1::internal {

// Adds a function to the host's module of that name in those workers, now and
// after every restart. Any thread. Fails with InvalidArgument for a parameter
// of kind NDB_IS_OBJECT, as DefineInPython does, and as worker.h says.
absl::Status DefineInWorkers(const Worker& worker, const std::string& module,
                             HostDefinition definition);
absl::Status DefineInWorkers(const WorkerPool& pool, const std::string& module,
                             HostDefinition definition);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_REMOTE_HOSTS_H_
