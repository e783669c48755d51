// How to start a worker's Python. Its paths and variables are settled once, and
// serve for every restart.

#ifndef NDBRIDGE_WORKER_INTERNAL_LAUNCH_H_
#define NDBRIDGE_WORKER_INTERNAL_LAUNCH_H_

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/value.h"
#include "ndbridge/embed/worker.h"
#include "ndbridge/platform/internal/children.h"

namespace ndbridge::inline v1::internal {

// A plain value.
struct Launch {
  WorkerOptions options;
  std::vector<std::string> command;
  Environment environment;
  std::vector<Value> start_values;  // For Command::kStart.
};

// One for each item of `environment_of_each`, or else just one. Fails as
// Worker::Start does for its options. Any thread.
absl::StatusOr<std::vector<Launch>> PlanLaunches(const WorkerOptions& options);

// The moment `wait` from now, which may be any duration. Any thread.
CallOptions::Clock::time_point After(std::chrono::milliseconds wait);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_LAUNCH_H_
