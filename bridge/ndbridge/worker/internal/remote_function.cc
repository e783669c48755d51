// A Function in workers.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/worker/internal/paths.h"
#include "ndbridge/worker/internal/per_slot.h"
#include "ndbridge/worker/internal/remote_code.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

class RemoteFunction final : public RemoteCode, public FunctionRep {
 public:
  RemoteFunction(const Slots& slots, Command command, std::vector<Value> values,
                 std::shared_ptr<RemoteCode> script)
      : RemoteCode(slots),
        command_(command),
        values_(std::move(values)),
        script_(std::move(script)) {}

  absl::StatusOr<Value> Call(absl::Span<const Value> arguments,
                             const CallOptions& options) override {
    NDBRIDGE_ASSIGN_OR_RETURN(
        ProcessPool::Turn turn,
        slots().pool->TakeTurn(slots().slot, options, Use::kFunction));
    absl::StatusOr<Outcome> outcome = Ask(turn, arguments, options);
    if (outcome.ok() && outcome->pending != nullptr) {
      turn.LeavePending();
      NDBRIDGE_ASSIGN_OR_RETURN(outcome->value,
                                outcome->pending->Await(options));
    }
    NDBRIDGE_RETURN_IF_ERROR(AfterLimits(outcome.status(), options));
    return std::move(outcome->value);
  }

  absl::Status Start(std::vector<Value> arguments,
                     std::shared_ptr<CallState> state) override {
    auto request =
        [this, kept = shared_from_this(), arguments = std::move(arguments)](
            const ProcessPool::Turn& turn, const CallOptions& limits) {
          return Ask(turn, arguments, limits);
        };
    return slots().pool->StartCall(slots().slot, std::move(request),
                                   std::move(state));
  }

  absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int slot,
                                    const CallOptions& options) override {
    uint64_t target = 0;
    // Also for a function that is loaded, as the script may have a new version.
    if (script_ != nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(target,
                                script_->NumberIn(process, slot, options));
    }
    SharedRemoteHandle& loaded = loaded_[slot];
    if (!IsIn(loaded, process)) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          loaded, Loaded(process.Ask(command_, target, values_, options)));
    }
    return loaded->number();
  }

  bool KillsWorkers() const override {
    return RemoteCode::KillsWorkers() ||
           (script_ != nullptr && script_->KillsWorkers());
  }

 private:
  absl::StatusOr<Outcome> Ask(const ProcessPool::Turn& turn,
                              absl::Span<const Value> arguments,
                              const CallOptions& options) {
    NDBRIDGE_ASSIGN_OR_RETURN(const uint64_t number,
                              NumberIn(turn.process(), turn.slot(), options));
    return turn.process().Ask(Command::kCall, number, arguments, options);
  }

  const Command command_;
  const std::vector<Value> values_;
  const std::shared_ptr<RemoteCode> script_;
  PerSlot<SharedRemoteHandle> loaded_;
};

// Runs a file of FunctionFromScript for the first time. The first worker to
// finish settles its sources.
class FirstRun final : public RemoteCode {
 public:
  FirstRun(const Slots& slots, std::string path)
      : RemoteCode(slots), path_(std::move(path)) {}

  absl::Status Run() {
    NDBRIDGE_ASSIGN_OR_RETURN(sources_, FetchSources(path_, {}));
    return LoadEverywhere({});
  }

  absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int /*slot*/,
                                    const CallOptions& options) override {
    ProcessPool& pool = *slots().pool;
    const std::string settled = pool.SettleSources(path_, "");
    // Every module has this callable. A wrong name would fail after the run.
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Outcome outcome,
        process.Ask(Command::kScriptFunction, 0,
                    {path_, settled.empty() ? sources_ : settled, "__class__"},
                    options));
    NDBRIDGE_ASSIGN_OR_RETURN(std::string complete,
                              outcome.value.As<std::string>());
    pool.SettleSources(path_, std::move(complete));
    return 0;
  }

 private:
  const std::string path_;
  std::string sources_;
};

// What is wrong with a path is for the worker to say.
std::string ResolvedPath(const std::string& path) {
  std::string absolute = AbsolutePath(path);
  if (path.find('\0') != std::string::npos) return absolute;
  std::error_code error;
  const auto real = std::filesystem::weakly_canonical(PathOf(absolute), error);
  return error ? absolute : TextOf(real);
}

absl::StatusOr<Function> LoadScriptFunction(const Slots& slots,
                                            const std::string& path,
                                            const std::string& name) {
  NDBRIDGE_RETURN_IF_ERROR(slots.pool->CheckHost());
  if (slots.pool->SettleSources(path, "").empty())
    NDBRIDGE_RETURN_IF_ERROR(std::make_shared<FirstRun>(slots, path)->Run());
  return LoadFunction(slots, Command::kScriptFunction,
                      {path, slots.pool->SettleSources(path, ""), name},
                      nullptr);
}

}  // namespace

absl::StatusOr<Function> LoadFunction(const Slots& slots, Command command,
                                      std::vector<Value> values,
                                      std::shared_ptr<RemoteCode> script) {
  auto function = std::make_shared<RemoteFunction>(
      slots, command, std::move(values), std::move(script));
  NDBRIDGE_RETURN_IF_ERROR(function->LoadEverywhere({}));
  return RepAccess::MakeFunction(std::move(function));
}

}  // namespace internal

absl::StatusOr<Function> Worker::FunctionFromModule(
    const std::string& module, const std::string& name) const {
  return internal::WithSlots({pool_, slot_}, [&](const auto& slots) {
    return internal::LoadFunction(slots, internal::Command::kModuleFunction,
                                  {module, name}, nullptr);
  });
}

absl::StatusOr<Function> Worker::FunctionFromScript(
    const std::string& path, const std::string& name) const {
  return internal::WithSlots({pool_, slot_}, [&](const auto& slots) {
    return internal::LoadScriptFunction(slots, internal::ResolvedPath(path),
                                        name);
  });
}

}  // namespace ndbridge::inline v1
