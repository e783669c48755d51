// Functions and Scripts in workers. The host remembers how each was loaded, and
// so they outlive a restart.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/embed/internal/reps.h"
#include "ndbridge/embed/internal/workers/remotes.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

class Recipe final : public Preload {
 public:
  // `script` is the target of `command`, or null.
  static absl::StatusOr<std::shared_ptr<Recipe>> Load(
      const Seats& seats, Command command, std::vector<Value> values,
      std::shared_ptr<Recipe> script, const CallOptions& options) {
    auto recipe = std::make_shared<Recipe>(seats, command, std::move(values),
                                           std::move(script));
    seats.crew->AddPreload(recipe);
    NDBRIDGE_RETURN_IF_ERROR(recipe->LoadEverywhere(options));
    return recipe;
  }

  Recipe(Seats seats, Command command, std::vector<Value> values,
         std::shared_ptr<Recipe> script)
      : seats_(std::move(seats)),
        command_(command),
        values_(std::move(values)),
        script_(std::move(script)),
        loaded_(seats_.crew->size()) {}

  const Seats& seats() const { return seats_; }
  int first_seat() const { return std::max(seats_.seat, 0); }
  int end_seat() const {
    return seats_.seat == kAnySeat ? seats_.crew->size() : seats_.seat + 1;
  }

  // The caller must have the turn at `seat`, for these two.
  bool IsLoaded(const WorkerProcess& process, int seat) const {
    return loaded_[seat] != nullptr &&
           loaded_[seat]->process().get() == &process;
  }
  absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int seat,
                                    const CallOptions& options) {
    if (IsLoaded(process, seat)) return loaded_[seat]->number();
    uint64_t target = 0;
    if (script_ != nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(target,
                                script_->NumberIn(process, seat, options));
    }
    const auto outcome = process.Ask(command_, target, values_, options);
    NDBRIDGE_RETURN_IF_ERROR(outcome.status());
    if (outcome->things.size() != 1)
      return absl::DataLossError("a reply was malformed: it names no function");
    fatal_loads_ = 0;
    loaded_[seat] = outcome->things[0].thing;
    return loaded_[seat]->number();
  }

  // One whose loading keeps ending the worker is left to its own calls, so that
  // it does not take the others with it.
  void LoadInto(WorkerProcess& process, int seat,
                const CallOptions& limits) override {
    if (seat < first_seat() || seat >= end_seat() || IsSuspect()) return;
    CatchNoMemory([&] {
      return NumberIn(process, seat, limits).status();
    }).IgnoreError();
    if (!process.serves() || process.is_late()) ++fatal_loads_;
  }

 private:
  bool IsSuspect() const {
    return fatal_loads_ >= 2 || (script_ != nullptr && script_->IsSuspect());
  }

  absl::Status LoadAt(int seat, const CallOptions& options) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Crew::Turn turn,
        seats_.crew->TakeTurn(seat, options, /*queue_limit=*/false));
    return AfterLimits(NumberIn(turn.process(), seat, options).status(),
                       options);
  }

  // All at once, because an import can take seconds.
  absl::Status LoadEverywhere(const CallOptions& options) {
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

  const Seats seats_;
  const Command command_;
  const std::vector<Value> values_;
  const std::shared_ptr<Recipe> script_;
  std::vector<std::shared_ptr<const RemoteThing>> loaded_;  // For each seat.
  std::atomic<int> fatal_loads_ = 0;
};

class RemoteFunction final : public FunctionRep {
 public:
  static absl::StatusOr<Function> Of(
      absl::StatusOr<std::shared_ptr<Recipe>> recipe) {
    if (!recipe.ok()) return recipe.status();
    return RepAccess::MakeFunction(
        std::make_shared<RemoteFunction>(*std::move(recipe)));
  }

  explicit RemoteFunction(std::shared_ptr<Recipe> recipe)
      : recipe_(std::move(recipe)) {}

  absl::StatusOr<Value> Call(absl::Span<const Value> arguments,
                             const CallOptions& options) const override {
    const Seats& seats = recipe_->seats();
    NDBRIDGE_ASSIGN_OR_RETURN(const Crew::Turn turn,
                              seats.crew->TakeTurn(seats.seat, options));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const uint64_t number,
        recipe_->NumberIn(turn.process(), turn.seat(), options));
    absl::StatusOr<Outcome> outcome =
        turn.process().Ask(Command::kCall, number, arguments, options);
    NDBRIDGE_RETURN_IF_ERROR(AfterLimits(outcome.status(), options));
    return std::move(outcome->value);
  }

 private:
  std::shared_ptr<Recipe> recipe_;
};

class RemoteScript final : public ScriptRep {
 public:
  explicit RemoteScript(std::shared_ptr<Recipe> recipe)
      : recipe_(std::move(recipe)) {}

  // One worker at a time, so that the others go on serving.
  absl::Status Reload(const CallOptions& options) const override {
    for (int seat = recipe_->first_seat(); seat < recipe_->end_seat(); ++seat) {
      NDBRIDGE_ASSIGN_OR_RETURN(const Crew::Turn turn, TurnAt(seat, options));
      WorkerProcess& process = turn.process();
      const bool has_old = recipe_->IsLoaded(process, seat);
      NDBRIDGE_ASSIGN_OR_RETURN(const uint64_t number,
                                recipe_->NumberIn(process, seat, options));
      if (!has_old) continue;
      NDBRIDGE_RETURN_IF_ERROR(
          process.Ask(Command::kReload, number, kNoValues, options).status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Object> Module() const override {
    NDBRIDGE_ASSIGN_OR_RETURN(const Crew::Turn turn,
                              TurnAt(recipe_->first_seat(), {}));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const uint64_t number,
        recipe_->NumberIn(turn.process(), turn.seat(), {}));
    return RemoteObjectOf(
        recipe_->seats().crew, turn,
        turn.process().Ask(Command::kModule, number, kNoValues, {}));
  }

  absl::StatusOr<Function> GetFunction(const std::string& name) const override {
    return RemoteFunction::Of(Recipe::Load(
        recipe_->seats(), Command::kGetFunction, {name}, recipe_, {}));
  }

 private:
  absl::StatusOr<Crew::Turn> TurnAt(int seat,
                                    const CallOptions& options) const {
    return recipe_->seats().crew->TakeTurn(seat, options,
                                           /*queue_limit=*/false);
  }

  std::shared_ptr<Recipe> recipe_;
};

}  // namespace

absl::StatusOr<Function> MakeRemoteFunction(const Seats& seats, Command command,
                                            std::vector<Value> values) {
  return RemoteFunction::Of(
      Recipe::Load(seats, command, std::move(values), nullptr, {}));
}

absl::StatusOr<Script> MakeRemoteScript(const Seats& seats,
                                        const std::string& path,
                                        const CallOptions& options) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      std::shared_ptr<Recipe> recipe,
      Recipe::Load(seats, Command::kLoadScript, {path}, nullptr, options));
  return RepAccess::MakeScript(
      std::make_shared<RemoteScript>(std::move(recipe)));
}

}  // namespace ndbridge::inline v1::internal
