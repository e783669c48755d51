// How to load a Function or a Script into a worker. The host remembers that,
// and so they outlive a restart.

#ifndef NDBRIDGE_WORKER_INTERNAL_RECIPE_H_
#define NDBRIDGE_WORKER_INTERNAL_RECIPE_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/worker/internal/pool.h"
#include "ndbridge/worker/internal/remotes.h"

namespace ndbridge::inline v1::internal {

// A method with a `seat` needs the turn there, and any thread may call the
// rest. They fail as worker.h says, and may throw std::bad_alloc.
class Recipe : public Preload, public std::enable_shared_from_this<Recipe> {
 public:
  explicit Recipe(Seats seats) : seats_(std::move(seats)) {}

  const Seats& seats() const { return seats_; }
  int first_seat() const { return std::max(seats_.seat, 0); }
  int end_seat() const {
    return seats_.seat == kAnySeat ? seats_.crew->size() : seats_.seat + 1;
  }

  // Loads it into each of its workers, now and after every restart.
  absl::Status LoadEverywhere(const CallOptions& options);

  // The number by which `process` knows it. It loads it there if need be.
  virtual absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int seat,
                                            const CallOptions& options) = 0;

  // Whether loading it keeps ending the worker. It is then left to its own
  // calls, so that it does not take the others with it.
  virtual bool IsSuspect() const { return fatal_loads_ >= 2; }

  void LoadInto(WorkerProcess& process, int seat,
                const CallOptions& limits) final;

 protected:
  using Thing = std::shared_ptr<const RemoteThing>;

  static bool IsIn(const Thing& thing, const WorkerProcess& process) {
    return thing != nullptr && thing->process().get() == &process;
  }
  // The one thing that the worker has made for `outcome`.
  absl::StatusOr<Thing> Loaded(const absl::StatusOr<Outcome>& outcome);

 private:
  absl::Status LoadAt(int seat, const CallOptions& options);

  const Seats seats_;
  std::atomic<int> fatal_loads_ = 0;
};

// The script at `path` as it is on disk, for all of those workers to load at
// once. It lacks the files that only running the script would find.
absl::StatusOr<std::string> FetchSources(const Seats& seats,
                                         const std::string& path,
                                         const CallOptions& options);

// The function that `command` gives for `values`, in each of those workers.
// `script` is the command's target, or null.
absl::StatusOr<Function> LoadFunction(const Seats& seats, Command command,
                                      std::vector<Value> values,
                                      std::shared_ptr<Recipe> script);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_RECIPE_H_
