#include "ndbridge/worker/internal/recipe.h"

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<Recipe::Thing> Recipe::Loaded(
    const absl::StatusOr<Outcome>& outcome) {
  if (!outcome.ok()) return outcome.status();
  if (outcome->things.size() != 1)
    return absl::DataLossError("a reply was malformed: it names no code");
  fatal_loads_ = 0;
  return outcome->things[0].thing;
}

void Recipe::LoadInto(WorkerProcess& process, int seat,
                      const CallOptions& limits) {
  if (seat < first_seat() || seat >= end_seat() || IsSuspect()) return;
  const absl::Status status =
      CatchNoMemory([&] { return NumberIn(process, seat, limits).status(); });
  if (!process.serves() || absl::IsDeadlineExceeded(status)) ++fatal_loads_;
}

absl::Status Recipe::LoadAt(int seat, const CallOptions& options) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Crew::Turn turn,
      seats_.crew->TakeTurn(seat, options, /*queue_limit=*/false));
  return AfterLimits(NumberIn(turn.process(), seat, options).status(), options);
}

// All at once, because an import can take seconds.
absl::Status Recipe::LoadEverywhere(const CallOptions& options) {
  seats_.crew->AddPreload(weak_from_this());
  using Task = std::packaged_task<absl::Status()>;
  std::vector<std::unique_ptr<Task>> tasks;
  std::vector<std::future<absl::Status>> results;
  for (int seat = first_seat(); seat < end_seat(); ++seat) {
    tasks.push_back(std::make_unique<Task>([this, seat, &options] {
      return CatchNoMemory([&] { return LoadAt(seat, options); });
    }));
    results.push_back(tasks.back()->get_future());
  }
  const auto run = [](void* task) {
    (*std::unique_ptr<Task>(static_cast<Task*>(task)))();
  };
  for (std::unique_ptr<Task>& owned : tasks) {
    Task* task = owned.release();
    if (&owned == &tasks.back() || !StartThread("ndbridge-load", run, task))
      run(task);
  }
  absl::Status status;
  for (auto& result : results) status.Update(result.get());
  return status;
}

absl::StatusOr<std::string> FetchSources(const Seats& seats,
                                         const std::string& path,
                                         const CallOptions& options) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Crew::Turn turn,
      seats.crew->TakeTurn(seats.seat, options, /*queue_limit=*/false));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Outcome outcome,
      turn.process().Ask(Command::kCopySources, 0, {path}, options));
  return outcome.value.As<std::string>();
}

}  // namespace ndbridge::inline v1::internal
