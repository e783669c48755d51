#include "ndbridge/embed/internal/workers/process.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <variant>

#include "absl/strings/match.h"
#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

using std::chrono::milliseconds;

constexpr size_t kLastErrorBytes = 8 << 10;
constexpr uint32_t kFarewellsPerRequest = 1 << 20;
// How often the watcher looks for an end that has closed no pipe, because the
// worker's own children have them too.
constexpr milliseconds kWatchPause{100};
// How long a worker gets to print where it was, or to finish dying.
constexpr milliseconds kLastWords{100};
constexpr milliseconds kDying{2000};

// The Patience of one call.
class CallPatience {
 public:
  CallPatience(const CallOptions& options, milliseconds grace)
      : options_(options), grace_(grace) {}

  absl::StatusOr<milliseconds> Next() {
    if (!HasLimits(options_)) return Channel::kForever;
    if (reached_.ok()) {
      reached_ = CheckLimits(options_);
      until_ = reached_.ok() ? NextLook(options_) : After(grace_);
    } else if (CallOptions::Clock::now() >= until_) {
      return reached_;
    }
    return std::max(milliseconds(0), std::chrono::ceil<milliseconds>(
                                         until_ - CallOptions::Clock::now()));
  }

 private:
  const CallOptions& options_;
  const milliseconds grace_;
  absl::Status reached_;
  CallOptions::Clock::time_point until_;
};

}  // namespace

RemoteThing::RemoteThing(std::weak_ptr<WorkerProcess> process, uint64_t number)
    : process_(std::move(process)),
      number_(number),
      farewell_(new Farewell{number, nullptr}) {}

RemoteThing::~RemoteThing() {
  const std::shared_ptr<WorkerProcess> keeper = process();
  if (keeper == nullptr) return;
  Farewell* farewell = farewell_.release();
  while (!keeper->farewells_.compare_exchange_weak(farewell->next, farewell)) {
  }
}

std::shared_ptr<WorkerProcess> RemoteThing::process() const {
  std::shared_ptr<WorkerProcess> process = process_.lock();
  return process != nullptr && process->serves() ? process : nullptr;
}

absl::StatusOr<std::shared_ptr<WorkerProcess>> WorkerProcess::Start(
    const Launch& launch, const CallOptions& limits) {
  auto process = std::make_shared<WorkerProcess>(launch.options.grace);
  auto watchers = std::make_unique<std::shared_ptr<WorkerProcess>>(process);
  NDBRIDGE_ASSIGN_OR_RETURN(process->child_,
                            Child::Start(launch.command, launch.environment));
  if (!StartThread("ndbridge-watch", RunWatcher, watchers.get())) {
    process->child_->Kill();
    process->Watch();
    return MemoryError("cannot start a thread for a worker");
  }
  static_cast<void>(watchers.release());  // NOLINT: the thread has it.
  absl::Status status = CatchNoMemory([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Outcome hello,
        process->Ask(Command::kStart, 0, launch.greeting, limits));
    NDBRIDGE_ASSIGN_OR_RETURN(process->id_, hello.value.As<int64_t>());
    return absl::OkStatus();
  });
  if (status.ok()) return process;
  process->End();
  // Only release 0.2 refuses a host without naming itself.
  if (absl::EndsWith(status.message(), "older than the host's; upgrade it"))
    status = OtherReleaseError(NDB_VERSION, "0.2.0");
  return WithContext(
      status, absl::StrCat("cannot start a worker with '", launch.command[0],
                           "', which needs the ndbridge package"));
}

WorkerProcess::WorkerProcess(milliseconds grace) : grace_(grace) {
  last_errors_.reserve(2 * kLastErrorBytes);
}

WorkerProcess::~WorkerProcess() {
  for (RemoteThing::Farewell* next = farewells_; next != nullptr;)
    delete std::exchange(next, next->next);
}

void WorkerProcess::RunWatcher(void* argument) {
  using Reference = std::shared_ptr<WorkerProcess>;
  const std::unique_ptr<Reference> self(static_cast<Reference*>(argument));
  (*self)->Watch();
}

ptrdiff_t WorkerProcess::PassOnErrors(milliseconds wait) {
  char piece[4096];
  const ptrdiff_t count = child_->errors().Read(piece, sizeof piece, wait);
  if (count <= 0) return count;
  {
    const std::lock_guard lock(mutex_);
    last_errors_.append(piece, count);  // It has the room.
    if (last_errors_.size() > kLastErrorBytes)
      last_errors_.erase(0, last_errors_.size() - kLastErrorBytes);
  }
  std::fwrite(piece, 1, count, stderr);
  return count;
}

void WorkerProcess::Watch() {
  std::optional<std::string> ending;
  for (milliseconds pause{1}; !ending.has_value();) {
    if (PassOnErrors(kWatchPause) == Channel::kClosed) {
      std::this_thread::sleep_for(pause);
      pause = std::min(2 * pause, kWatchPause);
    }
    ending = CatchNoMemory([&]() -> absl::StatusOr<std::optional<std::string>> {
               return child_->Ending();
             }).value_or(std::nullopt);
  }
  serves_ = false;
  // A process that has left the worker's group could write for ever.
  for (int pieces = 0; pieces < 256 && PassOnErrors({}) > 0;) ++pieces;
  if (!NDBRIDGE_FAULT("dead_workers_channel_stays_open"))
    child_->channel().Break();
  const std::lock_guard lock(mutex_);
  ending_ = *std::move(ending);
  ended_.notify_all();
}

bool WorkerProcess::AwaitEnd(CallOptions::Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return ended_.wait_until(lock, deadline, [&] { return !ending_.empty(); });
}

void WorkerProcess::End() {
  serves_ = false;
  child_->Kill();
  child_->channel().Break();
  AwaitEnd(After(kDying));
}

absl::Status WorkerProcess::Fail(const absl::Status& cause) {
  serves_ = false;
  const bool by_itself = absl::IsAborted(cause);
  if (!by_itself) child_->Terminate();
  AwaitEnd(After(by_itself ? kDying : kLastWords));
  End();
  const std::lock_guard lock(mutex_);
  const std::string story = absl::StrCat(
      "the worker ", ending_.empty() ? "was killed" : ending_,
      last_errors_.empty() ? "" : "; its error output ends with:\n",
      last_errors_);
  if (by_itself) return absl::UnavailableError(story);
  return {cause.code(),
          absl::StrCat(absl::IsDataLoss(cause) ? "a reply was malformed: " : "",
                       cause.message(), ", so ", story)};
}

absl::StatusOr<Reply> WorkerProcess::Exchange(WireWriter& request,
                                              const CallOptions& options) {
  CallPatience patience(options, grace_);
  const auto next = [&] { return patience.Next(); };
  // Whatever interrupts these two leaves the channel out of step.
  const auto body = CatchNoMemory([&]() -> absl::StatusOr<std::string_view> {
    NDBRIDGE_RETURN_IF_ERROR(SendMessage(child_->channel(), request, next));
    return ReceiveMessage(child_->channel(), buffer_, next);
  });
  if (!body.ok()) return Fail(body.status());
  absl::StatusOr<Reply> reply = ParseReply(*body);
  // The worker has not kept a tensor that it sent, so as a rule it has died.
  if (absl::IsNotFound(reply.status())) {
    return Fail(AwaitEnd(After(kLastWords))
                    ? absl::AbortedError("")
                    : absl::DataLossError(reply.status().message()));
  }
  if (absl::IsDataLoss(reply.status())) return Fail(reply.status());
  ++replies_;
  return reply;
}

void WorkerProcess::PutFarewells(WireWriter& request) {
  // Only this thread takes from the list, so its head cannot come back.
  uint32_t count = 0;
  RemoteThing::Farewell* first = farewells_;
  while (first != nullptr && count < kFarewellsPerRequest) {
    if (!farewells_.compare_exchange_weak(first, first->next)) continue;
    const std::unique_ptr<RemoteThing::Farewell> taken(
        std::exchange(first, first->next));
    request.Put(taken->number);
    ++count;
  }
  request.Put(count);
}

absl::StatusOr<Outcome> WorkerProcess::Ask(
    Command command, uint64_t target,
    absl::FunctionRef<absl::Status(WireWriter&)> put,
    const CallOptions& options) {
  WireWriter request = NewMessage({.copies_are_read_only = true});
  request.Put(command);
  request.Put(target);
  NDBRIDGE_RETURN_IF_ERROR(request.PutMeasured(put));
  NDBRIDGE_RETURN_IF_ERROR(request.CheckRoom(8 * kFarewellsPerRequest + 4));
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  PutFarewells(request);
  // The worker holds the shared memory of a reply until the next request.
  has_loans_ = command == Command::kCall || command == Command::kObject;
  NDBRIDGE_ASSIGN_OR_RETURN(Reply reply, Exchange(request, options));
  NDBRIDGE_RETURN_IF_ERROR(reply.error);
  Outcome outcome = {std::move(reply.value)};
  for (const KeptThing& kept : reply.things) {
    outcome.things.push_back(
        {std::make_shared<RemoteThing>(weak_from_this(), kept.number),
         kept.is_none});
  }
  return outcome;
}

absl::StatusOr<Outcome> WorkerProcess::Ask(Command command, uint64_t target,
                                           absl::Span<const Value> values,
                                           const CallOptions& options) {
  const auto put = [&](WireWriter& request) {
    request.Put(static_cast<uint32_t>(values.size()));
    for (size_t i = 0; i < values.size(); ++i) {
      if (const absl::Status status = request.PutValue(values[i]); !status.ok())
        return WithContext(status, absl::StrCat("argument ", i));
    }
    return absl::OkStatus();
  };
  return Ask(command, target, put, options);
}

bool WorkerProcess::Quit(CallOptions::Clock::time_point deadline) {
  if (serves_.exchange(false)) {
    WireWriter request = NewMessage({});
    request.Put(Command::kQuit);
    const CallOptions limits = {deadline};
    CallPatience patience(limits, {});
    SendMessage(child_->channel(), request, [&] {
      return patience.Next();
    }).IgnoreError();
  }
  return AwaitEnd(deadline);
}

}  // namespace ndbridge::inline v1::internal
