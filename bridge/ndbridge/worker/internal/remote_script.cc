// A Script in workers. The host has the sources of the accepted version, and no
// call begins in a worker that serves another. So a reload takes effect in all
// workers at one moment, when the host accepts it, which it does once each
// worker has loaded it beside the old version.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/worker/internal/recipe.h"
#include "ndbridge/worker/internal/remotes.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {
namespace {

class ScriptRecipe final : public Recipe {
 public:
  ScriptRecipe(const Seats& seats, std::string path)
      : Recipe(seats), path_(std::move(path)), serving_(seats.crew->size()) {}

  absl::Status Load(const CallOptions& options) {
    auto version = std::make_shared<Version>(1, serving_.size());
    NDBRIDGE_ASSIGN_OR_RETURN(version->sources,
                              FetchSources(seats(), path_, options));
    Accept(std::move(version));
    return LoadEverywhere(options);
  }

  absl::Status Reload(const CallOptions& options) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Change change, BeginChange(options));
    auto version =
        std::make_shared<Version>(accepted_number_ + 1, serving_.size());
    // One worker at a time, so that the others go on serving.
    for (int seat = first_seat(); seat < end_seat(); ++seat)
      NDBRIDGE_RETURN_IF_ERROR(PrepareAt(*version, seat, options));
    NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
    Accept(std::move(version));
    seats().crew->Update(shared_from_this(), first_seat(), end_seat());
    return absl::OkStatus();
  }

  absl::StatusOr<Function> GetFunction(const std::string& name) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Change change, BeginChange({}));
    NDBRIDGE_ASSIGN_OR_RETURN(
        Function function, LoadFunction(seats(), Command::kGetFunction, {name},
                                        shared_from_this()));
    functions_.insert(name);
    return function;
  }

  absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int seat,
                                    const CallOptions& options) override {
    const Serving& serving = serving_[seat];
    if (serving.number != accepted_number_ || !IsIn(serving.script, process))
      NDBRIDGE_RETURN_IF_ERROR(ServeAccepted(process, seat, options));
    return serving.script->number();
  }

 private:
  // A version that a worker has loaded, but does not serve yet.
  struct Prepared {
    Thing thing;
    bool is_reload = false;  // Otherwise it is a new script.
  };
  struct Version {
    Version(uint64_t number, size_t seats) : number(number), prepared(seats) {}

    const uint64_t number;
    // The first worker to load it completes its sources. `mutex_` guards both.
    std::string sources;
    bool complete = false;
    std::vector<Prepared> prepared;  // For each seat.
  };
  struct Serving {
    Thing script;
    uint64_t number = 0;  // Of its version.
  };

  struct EndChange {
    void operator()(ScriptRecipe* recipe) const { recipe->changing_ = false; }
  };
  using Change = std::unique_ptr<ScriptRecipe, EndChange>;

  // One Reload or GetFunction at a time, so that versions are accepted in the
  // order of their reading, and each has all the functions.
  absl::StatusOr<Change> BeginChange(const CallOptions& options) {
    NDBRIDGE_RETURN_IF_ERROR(seats().crew->CheckHost());
    while (changing_.exchange(true)) {
      NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return Change(this);
  }

  absl::Status Prepare(Version& version, WorkerProcess& process, int seat,
                       const CallOptions& options) {
    const Thing& old = serving_[seat].script;
    const bool is_reload = IsIn(old, process);
    std::unique_lock lock(mutex_);
    const Value values[] = {path_, version.sources};
    const bool was_complete = version.complete;
    lock.unlock();
    const absl::StatusOr<Outcome> outcome =
        process.Ask(is_reload ? Command::kPrepareReload : Command::kLoadScript,
                    is_reload ? old->number() : 0, values, options);
    NDBRIDGE_ASSIGN_OR_RETURN(Thing thing, Loaded(outcome));
    if (!was_complete) {
      NDBRIDGE_ASSIGN_OR_RETURN(const std::string read,
                                outcome->value.As<std::string>());
      lock.lock();
      if (!version.complete) version.sources = read;
      version.complete = true;
      const bool agrees = version.sources == read;
      lock.unlock();
      // A file has been edited between two workers' readings of it.
      if (!agrees) return Prepare(version, process, seat, options);
    }
    version.prepared[seat] = {std::move(thing), is_reload};
    return absl::OkStatus();
  }

  absl::Status PrepareAt(Version& version, int seat,
                         const CallOptions& options) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Crew::Turn turn,
        seats().crew->TakeTurn(seat, options, /*queue_limit=*/false));
    NDBRIDGE_RETURN_IF_ERROR(Prepare(version, turn.process(), seat, options));
    const Prepared& prepared = version.prepared[seat];
    if (prepared.is_reload) return absl::OkStatus();
    // The old version has failed to load there, so nothing has checked these.
    for (const std::string& name : functions_) {
      NDBRIDGE_RETURN_IF_ERROR(
          Loaded(turn.process().Ask(Command::kGetFunction,
                                    prepared.thing->number(), {name}, options))
              .status());
    }
    return absl::OkStatus();
  }

  void Accept(std::shared_ptr<Version> version) {
    const std::lock_guard lock(mutex_);
    accepted_number_ = version->number;
    accepted_ = std::move(version);
  }

  absl::Status ServeAccepted(WorkerProcess& process, int seat,
                             const CallOptions& options) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Version> version = accepted_;
    lock.unlock();
    Serving& serving = serving_[seat];
    Prepared& prepared = version->prepared[seat];
    // The worker may have restarted since it prepared this version.
    if (!IsIn(prepared.thing, process) ||
        prepared.is_reload != IsIn(serving.script, process)) {
      NDBRIDGE_RETURN_IF_ERROR(Prepare(*version, process, seat, options));
    }
    if (prepared.is_reload) {
      NDBRIDGE_RETURN_IF_ERROR(process
                                   .Ask(Command::kCommitReload,
                                        prepared.thing->number(), kNoValues,
                                        options)
                                   .status());
    } else {
      serving.script = prepared.thing;
    }
    serving.number = version->number;
    prepared = {};
    return absl::OkStatus();
  }

  const std::string path_;
  std::vector<Serving> serving_;  // For each seat.

  std::atomic<bool> changing_ = false;
  std::set<std::string> functions_;  // `changing_` guards it.

  std::mutex mutex_;
  std::shared_ptr<Version> accepted_;
  std::atomic<uint64_t> accepted_number_ = 0;
};

class RemoteScript final : public ScriptRep {
 public:
  explicit RemoteScript(std::shared_ptr<ScriptRecipe> recipe)
      : recipe_(std::move(recipe)) {}

  absl::Status Reload(const CallOptions& options) const override {
    return recipe_->Reload(options);
  }

  absl::StatusOr<Object> Module() const override {
    const std::shared_ptr<Crew>& crew = recipe_->seats().crew;
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Crew::Turn turn,
        crew->TakeTurn(recipe_->first_seat(), {}, /*queue_limit=*/false));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const uint64_t number,
        recipe_->NumberIn(turn.process(), turn.seat(), {}));
    return RemoteObjectOf(
        crew, turn,
        turn.process().Ask(Command::kModule, number, kNoValues, {}));
  }

  absl::StatusOr<Function> GetFunction(const std::string& name) const override {
    return recipe_->GetFunction(name);
  }

 private:
  std::shared_ptr<ScriptRecipe> recipe_;
};

}  // namespace

absl::StatusOr<Script> MakeRemoteScript(const Seats& seats,
                                        const std::string& path,
                                        const CallOptions& options) {
  auto recipe = std::make_shared<ScriptRecipe>(seats, path);
  NDBRIDGE_RETURN_IF_ERROR(recipe->Load(options));
  return RepAccess::MakeScript(
      std::make_shared<RemoteScript>(std::move(recipe)));
}

}  // namespace ndbridge::inline v1::internal
