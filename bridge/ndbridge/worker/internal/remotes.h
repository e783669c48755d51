// The Functions, Objects and Scripts of workers. Any thread may call these,
// which fail as worker.h says, and may throw std::bad_alloc.

#ifndef NDBRIDGE_WORKER_INTERNAL_REMOTES_H_
#define NDBRIDGE_WORKER_INTERNAL_REMOTES_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "ndbridge/embed/script.h"
#include "ndbridge/worker/internal/pool.h"

namespace ndbridge::inline v1::internal {

// One worker, or with kAnySeat, all those of a pool.
struct Seats {
  std::shared_ptr<Crew> crew;
  int seat;
};

// These three load the code in every one of the workers, and again after each
// restart. Paths are absolute, and the first has its links resolved.
absl::StatusOr<Function> MakeScriptFunction(const Seats& seats,
                                            const std::string& path,
                                            const std::string& name);
absl::StatusOr<Function> MakeModuleFunction(const Seats& seats,
                                            const std::string& module,
                                            const std::string& name);
absl::StatusOr<Script> MakeRemoteScript(const Seats& seats,
                                        const std::string& path,
                                        const CallOptions& options);

// The object that `command` gives for `value`.
absl::StatusOr<Object> MakeRemoteObject(const Seats& seats, Command command,
                                        const Value& value);

// The object that the worker of `turn` has made for `outcome`.
absl::StatusOr<Object> RemoteObjectOf(const std::shared_ptr<Crew>& crew,
                                      const Crew::Turn& turn,
                                      absl::StatusOr<Outcome> outcome);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_REMOTES_H_
