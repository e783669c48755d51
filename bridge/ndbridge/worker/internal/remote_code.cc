#include "ndbridge/worker/internal/remote_code.h"

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/background.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<SharedRemoteHandle> RemoteCode::Loaded(
    const absl::StatusOr<Outcome>& outcome) {
  if (!outcome.ok()) return outcome.status();
  if (outcome->handles.size() != 1)
    return absl::DataLossError("a reply was malformed: it names no code");
  fatal_loads_ = 0;
  return outcome->handles[0];
}

absl::Status RemoteCode::LoadInto(WorkerProcess& process, int slot,
                                  const CallOptions& limits) {
  if ((slots_.slot != kAnySlot && slots_.slot != slot) || KillsWorkers())
    return absl::OkStatus();
  absl::Status status =
      CatchNoMemory([&] { return NumberIn(process, slot, limits).status(); });
  if (!process.serves() || absl::IsDeadlineExceeded(status)) ++fatal_loads_;
  return has_loaded_ ? status : absl::OkStatus();
}

absl::Status RemoteCode::LoadAt(
    int slot, const CallOptions& options,
    absl::FunctionRef<absl::Status(const ProcessPool::Turn&)> load) const {
  const absl::StatusOr<ProcessPool::Turn> turn = TurnToLoad(slot, options);
  if (turn.ok()) return load(*turn);
  if (slots_.slot == kAnySlot && turn.status() == ProcessPool::RemovedError())
    return absl::OkStatus();
  return turn.status();
}

// All at once, because an import can take seconds.
absl::Status RemoteCode::LoadEverywhere(const CallOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(slots_.pool->CheckMayWait(slots_.slot));
  slots_.pool->AddPreload(weak_from_this());
  const auto load_at = [&](int slot) {
    return LoadAt(slot, options, [&](const ProcessPool::Turn& turn) {
      return AfterLimits(NumberIn(turn.process(), slot, options).status(),
                         options);
    });
  };
  using Task = std::packaged_task<absl::Status()>;
  std::vector<std::unique_ptr<Task>> tasks;
  std::vector<std::future<absl::Status>> results;
  for (int slot = first_slot(); slot < end_slot(); ++slot) {
    tasks.push_back(std::make_unique<Task>(
        [&, slot] { return CatchNoMemory([&] { return load_at(slot); }); }));
    results.push_back(tasks.back()->get_future());
  }
  const auto run = [](void* task) {
    (*std::unique_ptr<Task>(static_cast<Task*>(task)))();
  };
  for (std::unique_ptr<Task>& owned : tasks) {
    Task* task = owned.release();
    if (&owned == &tasks.back() || !RunInBackground(run, task)) run(task);
  }
  absl::Status status;
  for (auto& result : results) status.Update(result.get());
  has_loaded_ = status.ok();
  return status;
}

absl::StatusOr<std::string> RemoteCode::FetchSources(
    const std::string& path, const CallOptions& options) const {
  NDBRIDGE_ASSIGN_OR_RETURN(const ProcessPool::Turn turn,
                            TurnToLoad(slots_.slot, options));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Outcome outcome,
      turn.process().Ask(Command::kCopySources, 0, {path}, options));
  return outcome.value.As<std::string>();
}

}  // namespace ndbridge::inline v1::internal
