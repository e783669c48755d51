// A Function in workers.

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/worker/internal/recipe.h"
#include "ndbridge/worker/internal/remotes.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {
namespace {

class FunctionRecipe final : public Recipe {
 public:
  FunctionRecipe(const Seats& seats, Command command, std::vector<Value> values,
                 std::shared_ptr<Recipe> script)
      : Recipe(seats),
        command_(command),
        values_(std::move(values)),
        script_(std::move(script)),
        loaded_(seats.crew->size()) {}

  absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int seat,
                                    const CallOptions& options) override {
    uint64_t target = 0;
    // Also for a function that is loaded, as the script may have a new version.
    if (script_ != nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(target,
                                script_->NumberIn(process, seat, options));
    }
    if (!IsIn(loaded_[seat], process)) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          loaded_[seat],
          Loaded(process.Ask(command_, target, values_, options)));
    }
    return loaded_[seat]->number();
  }

  bool IsSuspect() const override {
    return Recipe::IsSuspect() || (script_ != nullptr && script_->IsSuspect());
  }

 private:
  const Command command_;
  const std::vector<Value> values_;
  const std::shared_ptr<Recipe> script_;
  std::vector<Thing> loaded_;  // For each seat.
};

class RemoteFunction final : public FunctionRep {
 public:
  explicit RemoteFunction(std::shared_ptr<FunctionRecipe> recipe)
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
  std::shared_ptr<FunctionRecipe> recipe_;
};

// Runs a file of FunctionFromScript for the first time. The first worker to
// finish settles its sources.
class FirstRun final : public Recipe {
 public:
  FirstRun(const Seats& seats, std::string path, std::string sources)
      : Recipe(seats), path_(std::move(path)), sources_(std::move(sources)) {}

  absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int /*seat*/,
                                    const CallOptions& options) override {
    Crew& crew = *seats().crew;
    const std::string settled = crew.SettleSources(path_, "");
    // Every module has this callable. A wrong name would fail after the run.
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Outcome outcome,
        process.Ask(Command::kScriptFunction, 0,
                    {path_, settled.empty() ? sources_ : settled, "__class__"},
                    options));
    NDBRIDGE_ASSIGN_OR_RETURN(std::string complete,
                              outcome.value.As<std::string>());
    crew.SettleSources(path_, std::move(complete));
    return 0;
  }

 private:
  const std::string path_;
  const std::string sources_;
};

}  // namespace

absl::StatusOr<Function> LoadFunction(const Seats& seats, Command command,
                                      std::vector<Value> values,
                                      std::shared_ptr<Recipe> script) {
  auto recipe = std::make_shared<FunctionRecipe>(
      seats, command, std::move(values), std::move(script));
  NDBRIDGE_RETURN_IF_ERROR(recipe->LoadEverywhere({}));
  return RepAccess::MakeFunction(
      std::make_shared<RemoteFunction>(std::move(recipe)));
}

absl::StatusOr<Function> MakeModuleFunction(const Seats& seats,
                                            const std::string& module,
                                            const std::string& name) {
  return LoadFunction(seats, Command::kModuleFunction, {module, name}, nullptr);
}

absl::StatusOr<Function> MakeScriptFunction(const Seats& seats,
                                            const std::string& path,
                                            const std::string& name) {
  NDBRIDGE_RETURN_IF_ERROR(seats.crew->CheckHost());
  if (seats.crew->SettleSources(path, "").empty()) {
    NDBRIDGE_ASSIGN_OR_RETURN(std::string sources,
                              FetchSources(seats, path, {}));
    NDBRIDGE_RETURN_IF_ERROR(
        std::make_shared<FirstRun>(seats, path, std::move(sources))
            ->LoadEverywhere({}));
  }
  return LoadFunction(seats, Command::kScriptFunction,
                      {path, seats.crew->SettleSources(path, ""), name},
                      nullptr);
}

}  // namespace ndbridge::inline v1::internal
