// A Script in workers. The host has the sources of the accepted version, and no
// call begins in a worker that serves another. So a reload takes effect in all
// workers at one moment, when the host accepts it, which it does once each
// worker has loaded it beside the old version.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/worker/internal/paths.h"
#include "ndbridge/worker/internal/per_slot.h"
#include "ndbridge/worker/internal/remote_code.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

class RemoteScript final : public RemoteCode, public ScriptRep {
 public:
  RemoteScript(const Slots& slots, std::string path)
      : RemoteCode(slots), path_(std::move(path)) {}

  absl::Status Load(const CallOptions& options) {
    NDBRIDGE_ASSIGN_OR_RETURN(std::string sources,
                              FetchSources(path_, options));
    Accept(std::make_shared<Version>(1, std::move(sources)));
    return LoadEverywhere(options);
  }

  absl::Status Reload(const CallOptions& options) override {
    NDBRIDGE_ASSIGN_OR_RETURN(const Change change, BeginChange(options));
    auto version = std::make_shared<Version>(accepted_number_ + 1, "");
    // One worker at a time, so that the others go on serving.
    for (int slot = first_slot(); slot < end_slot(); ++slot) {
      NDBRIDGE_RETURN_IF_ERROR(LoadAt(slot, options, [&](const auto& turn) {
        return PrepareAt(*version, turn, options);
      }));
    }
    NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
    Accept(std::move(version));
    slots().pool->Update(shared_from_this(), first_slot(), end_slot());
    return absl::OkStatus();
  }

  absl::StatusOr<Object> Module() override {
    NDBRIDGE_ASSIGN_OR_RETURN(const ProcessPool::Turn turn,
                              TurnToLoad(first_slot(), {}));
    NDBRIDGE_ASSIGN_OR_RETURN(const uint64_t number,
                              NumberIn(turn.process(), turn.slot(), {}));
    return RemoteObjectOf(
        slots().pool, turn,
        turn.process().Ask(Command::kModule, number, kNoValues, {}));
  }

  absl::StatusOr<Function> GetFunction(const std::string& name) override {
    NDBRIDGE_ASSIGN_OR_RETURN(const Change change, BeginChange({}));
    NDBRIDGE_ASSIGN_OR_RETURN(
        Function function, LoadFunction(slots(), Command::kGetFunction, {name},
                                        shared_from_this()));
    functions_.insert(name);
    return function;
  }

  absl::StatusOr<uint64_t> NumberIn(WorkerProcess& process, int slot,
                                    const CallOptions& options) override {
    const Serving& serving = serving_[slot];
    if (serving.number != accepted_number_ || !IsIn(serving.script, process))
      NDBRIDGE_RETURN_IF_ERROR(ServeAccepted(process, slot, options));
    return serving.script->number();
  }

 private:
  // A version that a worker has loaded, but does not serve yet.
  struct Prepared {
    SharedRemoteHandle handle;
    bool is_reload = false;  // Otherwise it is a new script.
  };
  struct Version {
    Version(uint64_t number, std::string sources)
        : number(number), sources(std::move(sources)) {}

    const uint64_t number;
    Mutex mutex;
    // The first worker to load it completes its sources.
    std::string sources ABSL_GUARDED_BY(mutex);
    bool complete ABSL_GUARDED_BY(mutex) = false;
    PerSlot<Prepared> prepared;
  };
  struct Serving {
    SharedRemoteHandle script;
    uint64_t number = 0;  // Of its version.
  };

  struct EndChange {
    void operator()(RemoteScript* script) const { script->changing_ = false; }
  };
  using Change = std::unique_ptr<RemoteScript, EndChange>;

  // One Reload or GetFunction at a time, so that versions are accepted in the
  // order of their reading, and each has all the functions.
  absl::StatusOr<Change> BeginChange(const CallOptions& options) {
    NDBRIDGE_RETURN_IF_ERROR(slots().pool->CheckMayWait(slots().slot));
    while (changing_.exchange(true)) {
      NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return Change(this);
  }

  absl::Status Prepare(Version& version, WorkerProcess& process, int slot,
                       const CallOptions& options) {
    const SharedRemoteHandle& old = serving_[slot].script;
    const bool is_reload = IsIn(old, process);
    MutexLock lock(version.mutex);
    const Value values[] = {path_, version.sources};
    const bool was_complete = version.complete;
    lock.unlock();
    const absl::StatusOr<Outcome> outcome =
        process.Ask(is_reload ? Command::kPrepareReload : Command::kLoadScript,
                    is_reload ? old->number() : 0, values, options);
    NDBRIDGE_ASSIGN_OR_RETURN(SharedRemoteHandle handle, Loaded(outcome));
    if (!was_complete) {
      NDBRIDGE_ASSIGN_OR_RETURN(const std::string read,
                                outcome->value.As<std::string>());
      lock.lock();
      if (!version.complete) version.sources = read;
      version.complete = true;
      const bool agrees = version.sources == read;
      lock.unlock();
      // A file has been edited between two workers' readings of it.
      if (!agrees) return Prepare(version, process, slot, options);
    }
    version.prepared[slot] = {std::move(handle), is_reload};
    return absl::OkStatus();
  }

  absl::Status PrepareAt(Version& version, const ProcessPool::Turn& turn,
                         const CallOptions& options) {
    const int slot = turn.slot();
    NDBRIDGE_RETURN_IF_ERROR(Prepare(version, turn.process(), slot, options));
    const Prepared& prepared = version.prepared[slot];
    if (prepared.is_reload) return absl::OkStatus();
    // The old version has failed to load there, so nothing has checked these.
    for (const std::string& name : functions_) {
      NDBRIDGE_RETURN_IF_ERROR(
          Loaded(turn.process().Ask(Command::kGetFunction,
                                    prepared.handle->number(), {name}, options))
              .status());
    }
    return absl::OkStatus();
  }

  void Accept(std::shared_ptr<Version> version) {
    const MutexLock lock(mutex_);
    accepted_number_ = version->number;
    accepted_ = std::move(version);
  }

  absl::Status ServeAccepted(WorkerProcess& process, int slot,
                             const CallOptions& options) {
    MutexLock lock(mutex_);
    const std::shared_ptr<Version> version = accepted_;
    lock.unlock();
    Serving& serving = serving_[slot];
    Prepared& prepared = version->prepared[slot];
    // The worker may have restarted since it prepared this version.
    if (!IsIn(prepared.handle, process) ||
        prepared.is_reload != IsIn(serving.script, process)) {
      NDBRIDGE_RETURN_IF_ERROR(Prepare(*version, process, slot, options));
    }
    if (prepared.is_reload) {
      NDBRIDGE_RETURN_IF_ERROR(process
                                   .Ask(Command::kCommitReload,
                                        prepared.handle->number(), kNoValues,
                                        options)
                                   .status());
    } else {
      serving.script = prepared.handle;
    }
    serving.number = version->number;
    prepared = {};
    return absl::OkStatus();
  }

  const std::string path_;
  PerSlot<Serving> serving_;

  std::atomic<bool> changing_ = false;
  std::set<std::string> functions_;  // `changing_` guards it.

  Mutex mutex_;
  std::shared_ptr<Version> accepted_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> accepted_number_ = 0;
};

}  // namespace
}  // namespace internal

absl::StatusOr<Script> Worker::LoadScript(const std::string& path,
                                          const CallOptions& options) const {
  return internal::WithSlots(
      {pool_, slot_}, [&](const auto& slots) -> absl::StatusOr<Script> {
        auto script = std::make_shared<internal::RemoteScript>(
            slots, internal::AbsolutePath(path));
        NDBRIDGE_RETURN_IF_ERROR(script->Load(options));
        return internal::RepAccess::MakeScript(std::move(script));
      });
}

}  // namespace ndbridge::inline v1
