#include "ndbridge/worker/internal/process.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"

namespace ndbridge::inline v1::internal {
namespace {

using std::chrono::milliseconds;

constexpr uint32_t kFarewellsPerRequest = 1 << 20;
// How long a caller stays after its limit, to learn where the script was.
constexpr milliseconds kInterruptedReply{50};
// How long a worker gets to print where it was, or to finish dying.
constexpr milliseconds kLastWords{100};
constexpr milliseconds kDying{2000};

// The Patience of a call. `limits` must outlive it.
auto PatienceOf(const CallOptions& limits) {
  return [&limits]() -> absl::StatusOr<milliseconds> {
    if (!HasLimits(limits)) return Channel::kForever;
    NDBRIDGE_RETURN_IF_ERROR(CheckLimits(limits));
    return std::max(milliseconds(0),
                    std::chrono::ceil<milliseconds>(NextLook(limits) -
                                                    CallOptions::Clock::now()));
  };
}

bool IsLimit(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsCancelled(status);
}

CallOptions AtMost(milliseconds wait, const CallOptions& limits) {
  return {std::min(limits.deadline, After(wait)), limits.cancellation};
}

// The error of a call that has reached `limit`, and has then come to `ending`.
absl::Status AfterInterruption(const absl::Status& limit,
                               const absl::Status& ending) {
  absl::string_view story = ending.message();
  // The worker takes any limit for a cancellation, and says so in one line.
  if (absl::IsCancelled(ending))
    story.remove_prefix(std::min(story.find('\n'), story.size() - 1) + 1);
  if (story.empty()) return limit;
  return {limit.code(), absl::StrCat(limit.message(), "\n", story)};
}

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
  NDBRIDGE_ASSIGN_OR_RETURN(
      const std::shared_ptr<WatchedChild> child,
      WatchedChild::Start(launch.command, launch.environment));
  std::shared_ptr<WorkerProcess> process;
  absl::Status status = CatchNoMemory([&]() -> absl::Status {
    process = std::make_shared<WorkerProcess>(child, launch.options.grace);
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Outcome hello,
        process->Ask(Command::kStart, 0, launch.greeting, limits));
    NDBRIDGE_ASSIGN_OR_RETURN(process->id_, hello.value.As<int64_t>());
    return absl::OkStatus();
  });
  if (status.ok()) return process;
  child->Kill();
  child->AwaitSilence(After(kDying));
  // Only release 0.2 refuses a host without naming itself.
  if (absl::EndsWith(status.message(), "older than the host's; upgrade it"))
    status = OtherReleaseError(NDB_VERSION, "0.2.0");
  return WithContext(
      status, absl::StrCat("cannot start a worker with '", launch.command[0],
                           "', which needs the ndbridge package"));
}

WorkerProcess::WorkerProcess(std::shared_ptr<WatchedChild> child,
                             milliseconds grace)
    : child_(std::move(child)), grace_(grace) {}

WorkerProcess::~WorkerProcess() {
  for (RemoteThing::Farewell* next = farewells_; next != nullptr;)
    delete std::exchange(next, next->next);
}

void WorkerProcess::End() {
  serves_ = false;
  child_->Kill();
  child_->AwaitSilence(After(kDying));
}

// `limits` bound only its waits for more to tell.
absl::Status WorkerProcess::Fail(const absl::Status& cause,
                                 const CallOptions& limits) {
  serves_ = false;
  const bool by_itself = absl::IsAborted(cause);
  if (!by_itself) child_->Terminate();
  child_->AwaitEnd(AtMost(by_itself ? kDying : kLastWords, limits));
  child_->Kill();
  child_->AwaitEnd(AtMost(kDying, limits));
  const std::string story = absl::StrCat("the worker ", child_->Story());
  if (by_itself) return absl::UnavailableError(story);
  return {cause.code(),
          absl::StrCat(absl::IsDataLoss(cause) ? "a reply was malformed: " : "",
                       cause.message(), ", so ", story)};
}

// After the error of a limit, it can be called again to go on.
absl::StatusOr<Reply> WorkerProcess::Advance(Exchange& exchange,
                                             const CallOptions& limits) {
  const auto patience = PatienceOf(limits);
  Channel& channel = child_->channel();
  const auto body = CatchNoMemory([&]() -> absl::StatusOr<std::string_view> {
    NDBRIDGE_RETURN_IF_ERROR(
        SendRest(channel, exchange.request.bytes(), exchange.sent, patience));
    return ReceiveRest(channel, buffer_, exchange.received, patience);
  });
  if (!body.ok())
    return IsLimit(body.status()) ? body.status() : Fail(body.status(), limits);
  absl::StatusOr<Reply> reply = ParseReply(*body, patience);
  const absl::Status& status = reply.status();
  // The worker has not kept a tensor that it sent, so as a rule it has died.
  if (absl::IsNotFound(status)) {
    return Fail(child_->AwaitEnd(AtMost(kLastWords, limits))
                    ? absl::AbortedError("")
                    : absl::DataLossError(status.message()),
                limits);
  }
  if (absl::IsDataLoss(status)) return Fail(status, limits);
  if (!IsLimit(status)) ++replies_;
  return reply;
}

absl::Status WorkerProcess::Interrupt(Exchange exchange,
                                      const absl::Status& limit) {
  const auto grace_end = After(grace_);
  exchange.request.Put(kInterrupt);
  absl::StatusOr<Reply> reply =
      Advance(exchange, AtMost(kInterruptedReply, {grace_end}));
  if (!IsLimit(reply.status()))
    return AfterInterruption(limit, OutcomeOf(std::move(reply)).status());
  if (grace_ <= kInterruptedReply) return Fail(limit, {After(2 * kLastWords)});
  const auto lent = exchange.request.lent();  // A move leaves them in place.
  late_call_.reset(new LateCall{std::move(exchange), grace_end,
                                LateWrites(lent, grace_end + kDying)});
  is_late_ = true;
  return {limit.code(),
          absl::StrCat(limit.message(),
                       "; the worker is still busy with it, and is killed "
                       "unless it stops within ",
                       grace_.count(), " ms")};
}

void WorkerProcess::FinishLateCall(const Cancellation& stop) {
  const absl::Status status = CatchNoMemory([&] {
    Exchange& exchange = late_call_->exchange;
    auto reply = Advance(exchange, {late_call_->grace_end, &stop});
    // It may be this process that was held up.
    if (IsLimit(reply.status()))
      reply = Advance(exchange, {After(kInterruptedReply), &stop});
    if (IsLimit(reply.status())) Fail(reply.status(), {}).IgnoreError();
    OutcomeOf(std::move(reply)).IgnoreError();
    return absl::OkStatus();
  });
  if (!status.ok()) End();
  late_call_ = nullptr;
  is_late_ = false;
}

absl::StatusOr<Outcome> WorkerProcess::OutcomeOf(absl::StatusOr<Reply> reply) {
  if (!reply.ok()) return reply.status();
  NDBRIDGE_RETURN_IF_ERROR(reply->error);
  Outcome outcome = {std::move(reply->value)};
  for (const KeptThing& kept : reply->things) {
    outcome.things.push_back(
        {std::make_shared<RemoteThing>(weak_from_this(), kept.number),
         kept.is_none});
  }
  return outcome;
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
  const bool interruptible = HasLimits(options) && command != Command::kStart;
  Exchange exchange = {NewMessage({.copies_are_read_only = true})};
  WireWriter& request = exchange.request;
  request.Put<uint8_t>(static_cast<uint8_t>(command) |
                       (interruptible ? kMayBeInterrupted : 0));
  request.Put(target);
  NDBRIDGE_RETURN_IF_ERROR(request.PutMeasured(put));
  NDBRIDGE_RETURN_IF_ERROR(request.CheckRoom(8 * kFarewellsPerRequest + 4));
  NDBRIDGE_RETURN_IF_ERROR(LateWrites::Await(request.lent(), options));
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  PutFarewells(request);
  SealMessage(request);
  // The worker holds the shared memory of a reply until the next request.
  has_loans_ = command == Command::kCall || command == Command::kObject;
  absl::StatusOr<Reply> reply = Advance(exchange, options);
  if (!IsLimit(reply.status())) return OutcomeOf(std::move(reply));
  if (!interruptible) return Fail(reply.status(), {});
  // Without memory for this, the channel would stay out of step.
  absl::Status status = CatchNoMemory(
      [&] { return Interrupt(std::move(exchange), reply.status()); });
  if (!IsLimit(status) && !is_late_) End();
  return status;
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
    SendMessage(child_->channel(), request, PatienceOf(limits)).IgnoreError();
  }
  return child_->AwaitEnd({deadline});
}

}  // namespace ndbridge::inline v1::internal
