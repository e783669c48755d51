#include "ndbridge/worker/internal/process.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/worker/internal/late_calls.h"

namespace ndbridge::inline v1::internal {
namespace {

using std::chrono::milliseconds;

constexpr uint32_t kReleasesPerRequest = 1 << 20;
// How long a worker gets to print where it was.
constexpr milliseconds kTracebackWait{100};
constexpr milliseconds kExitWait = WatchedChild::kExitWait;

// The Patience of a call. `limits` must outlive it.
auto PatienceOf(const CallOptions& limits) {
  return [&limits]() -> absl::StatusOr<milliseconds> {
    if (!HasLimits(limits)) return Channel::kForever;
    const auto now = CallOptions::Clock::now();
    if (now >= limits.deadline || IsCancelled(limits))
      NDBRIDGE_RETURN_IF_ERROR(CheckLimits(limits));
    return std::chrono::ceil<milliseconds>(NextLook(limits, now) - now);
  };
}

CallOptions AtMost(milliseconds wait, const CallOptions& limits) {
  return {std::min(limits.deadline, After(wait)), limits.cancellation};
}

// The error of a call that was given a read-only copy of a writable tensor.
absl::Status ExplainReadOnly(const absl::Status& status) {
  if (!absl::StrContains(status.message(), "read-only")) return status;
  return WithMessage(
      status,
      absl::StrCat(absl::StripTrailingAsciiWhitespace(status.message()),
                   "\nA worker gets a read-only copy of a tensor that is not "
                   "in shared memory, so allocate outputs there."));
}

}  // namespace

RemoteHandle::RemoteHandle(std::weak_ptr<WorkerProcess> process,
                           WireHandle handle)
    : process_(std::move(process)),
      release_(new Release{handle.number, nullptr}),
      is_none_(handle.is_none) {}

RemoteHandle::~RemoteHandle() {
  if (const std::shared_ptr<WorkerProcess> owner = process()) {
    owner->releases_.Push(release_.release());
    owner->child_->RequestTick();
  }
}

std::shared_ptr<WorkerProcess> RemoteHandle::process() const {
  std::shared_ptr<WorkerProcess> process = process_.lock();
  return process != nullptr && process->serves() ? process : nullptr;
}

absl::StatusOr<std::shared_ptr<WorkerProcess>> WorkerProcess::Start(
    const Launch& launch, Caller caller) {
  auto process =
      std::make_shared<WorkerProcess>(launch.options.grace, std::move(caller));
  NDBRIDGE_ASSIGN_OR_RETURN(process->child_, WatchedChild::Start(launch));
  return process;
}

absl::Status WorkerProcess::Handshake(const Launch& launch,
                                      const CallOptions& limits) {
  absl::Status status = CatchNoMemory([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Outcome hello,
        Ask(Command::kStart, 0, launch.start_values, limits));
    NDBRIDGE_ASSIGN_OR_RETURN(id_, hello.value.As<int64_t>());
    if (caller_.hosts->captures_output()) {
      NDBRIDGE_RETURN_IF_ERROR(Listen());
      NDBRIDGE_RETURN_IF_ERROR(
          Ask(Command::kCaptureOutput, 0, kNoValues, limits).status());
    }
    return TellOffers(limits);
  });
  if (status.ok()) return status;
  return WithContext(
      status, absl::StrCat("cannot start a worker with '", launch.command[0],
                           "', which needs the ndbridge package of release ",
                           NDB_VERSION));
}

absl::Status WorkerProcess::Listen() {
  if (side_ != nullptr) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(
      side_, SideChannel::Start(
                 {child_, &child_->side_channel()}, caller_, grace_,
                 [self = shared_from_this()](const absl::Status& cause) {
                   return self->Fail(cause, {});
                 }));
  has_side_ = true;
  return absl::OkStatus();
}

absl::Status WorkerProcess::TellOffers(const CallOptions& limits) {
  RemoteHosts& hosts = *caller_.hosts;
  for (; offers_told_ < hosts.count(); ++offers_told_) {
    const std::vector<Value> values =
        hosts.Describe(offers_told_, caller_.slot);
    if (values.empty()) continue;
    NDBRIDGE_RETURN_IF_ERROR(Listen());
    absl::Status status =
        Ask(Command::kDefine, offers_told_, values, limits).status();
    if (status.ok()) continue;
    if (!serves() || IsLimit(status) || absl::IsResourceExhausted(status))
      return status;
    hosts.Refuse(offers_told_, status);
  }
  return absl::OkStatus();
}

WorkerProcess::~WorkerProcess() {
  while (NextRelease() != nullptr) {
  }
}

void WorkerProcess::Kill() {
  serves_ = false;
  child_->Kill();
}

void WorkerProcess::KillAndWait() {
  Kill();
  child_->AwaitEnd({After(kExitWait)});
}

// `limits` bound only its waits for more to tell.
absl::Status WorkerProcess::Fail(const absl::Status& cause,
                                 const CallOptions& limits) {
  serves_ = false;
  // The worker has not kept a tensor that it sent, so as a rule it has died.
  if (absl::IsNotFound(cause)) {
    return Fail(child_->AwaitEnd(AtMost(kTracebackWait, limits))
                    ? absl::AbortedError("")
                    : absl::DataLossError(cause.message()),
                limits);
  }
  const bool by_itself = absl::IsAborted(cause);
  if (!by_itself) child_->Terminate();
  child_->AwaitEnd(AtMost(by_itself ? kExitWait : kTracebackWait, limits));
  child_->Kill();
  child_->AwaitEnd(AtMost(kExitWait, limits));
  const std::string details = absl::StrCat("the worker ", child_->Describe());
  if (by_itself) return absl::UnavailableError(details);
  return {cause.code(),
          absl::StrCat(absl::IsDataLoss(cause) ? "a reply was malformed: " : "",
                       cause.message(), ", so ", details)};
}

// Sends what is left to send, and gets the worker's next message.
absl::StatusOr<Reply> WorkerProcess::Trade(Exchange& exchange,
                                           const CallOptions& limits) {
  const auto patience = PatienceOf(limits);
  Channel& channel = child_->channel();
  const auto body = CatchNoMemory([&]() -> absl::StatusOr<std::string_view> {
    NDBRIDGE_RETURN_IF_ERROR(SendRest(channel, exchange.outgoing().bytes(),
                                      exchange.sent, patience));
    return ReceiveMessage(channel, buffer_, exchange.received, patience);
  });
  if (!body.ok())
    return IsLimit(body.status()) ? body.status() : Fail(body.status(), limits);
  absl::StatusOr<Reply> reply = ParseReply(*body, patience);
  if (absl::IsNotFound(reply.status()) || absl::IsDataLoss(reply.status()))
    return Fail(reply.status(), limits);
  return reply;
}

void WorkerProcess::AnswerHostCall(Exchange& exchange, Reply call) {
  Reply answer = caller_.hosts->Answer(caller_.slot, std::move(call), is_late_);
  answer.notice.interrupted = exchange.interrupted;
  exchange.answer = MessageFor(answer);
  exchange.sent = exchange.received = 0;
  // The time in the host's code is not the worker's fault.
  if (exchange.interrupted && !is_late_) exchange.grace_end = After(grace_);
}

absl::Status WorkerProcess::TakeNotice(Exchange& exchange, Reply& reply) {
  if (reply.notice.topic == Topic::kHostCall) {
    AnswerHostCall(exchange, std::move(reply));
    return absl::OkStatus();
  }
  if (reply.notice.topic != Topic::kPending || !exchange.is_call)
    return absl::DataLossError("it was not asked for");
  NDBRIDGE_RETURN_IF_ERROR(Listen());
  NDBRIDGE_ASSIGN_OR_RETURN(
      exchange.pending,
      side_->Adopt(reply.notice.number, exchange.request.lent()));
  return absl::OkStatus();
}

// After the error of a limit, it can be called again to go on.
absl::StatusOr<Reply> WorkerProcess::Advance(Exchange& exchange,
                                             const CallOptions& limits) {
  for (;;) {
    if (side_ != nullptr) side_->Synchronize();
    absl::StatusOr<Reply> reply = Trade(exchange, limits);
    if (side_ != nullptr) side_->Synchronize();
    const Topic topic = reply.ok() ? reply->notice.topic : Topic::kReply;
    if (topic != Topic::kReply) [[unlikely]] {
      const absl::Status status =
          CatchNoMemory([&] { return TakeNotice(exchange, *reply); });
      if (!status.ok()) return Fail(status, limits);
      if (topic == Topic::kHostCall) continue;
    }
    if (!IsLimit(reply.status()) && (reply.ok() || serves_)) ++replies_;
    return reply;
  }
}

absl::Status WorkerProcess::Interrupt(Exchange exchange,
                                      const absl::Status& limit) {
  exchange.grace_end = After(grace_);
  exchange.interrupted = true;
  exchange.outgoing().Put(kInterrupt);
  absl::StatusOr<Reply> reply =
      Advance(exchange, AtMost(kInterruptedReply, {exchange.grace_end}));
  if (!IsLimit(reply.status()))
    return AfterInterruption(limit, OutcomeOf(std::move(reply)).status());
  if (grace_ <= kInterruptedReply)
    return Fail(limit, {After(2 * kTracebackWait)});
  const auto lent = exchange.request.lent();  // A move leaves them in place.
  const auto until = exchange.grace_end + kExitWait;
  late_call_.reset(new LateCall{std::move(exchange), LateWrites(lent, until)});
  is_late_ = true;
  return StillBusy(limit, grace_);
}

void WorkerProcess::FinishLateCall(const Cancellation* stop) {
  if (!is_late_) return;
  const absl::Status status = CatchNoMemory([&] {
    Exchange& exchange = late_call_->exchange;
    auto reply = Advance(exchange, {exchange.grace_end, stop});
    // It may be this process that was held up.
    if (IsLimit(reply.status()))
      reply = Advance(exchange, {After(kInterruptedReply), stop});
    if (IsLimit(reply.status())) Fail(reply.status(), {}).IgnoreError();
    OutcomeOf(std::move(reply)).IgnoreError();
    return absl::OkStatus();
  });
  if (!status.ok()) KillAndWait();
  // A coroutine that it has begun takes over the marks on its memory first.
  late_call_->exchange.pending = nullptr;
  late_call_ = nullptr;
  is_late_ = false;
}

absl::StatusOr<Outcome> WorkerProcess::OutcomeOf(absl::StatusOr<Reply> reply) {
  if (!reply.ok()) return reply.status();
  NDBRIDGE_RETURN_IF_ERROR(reply->error);
  Outcome outcome = {std::move(reply->value)};
  for (const WireHandle handle : reply->handles) {
    outcome.handles.push_back(
        std::make_shared<RemoteHandle>(weak_from_this(), handle));
  }
  return outcome;
}

std::unique_ptr<RemoteHandle::Release> WorkerProcess::NextRelease() {
  if (unsent_ == nullptr && !releases_.empty()) unsent_ = releases_.TakeAll();
  std::unique_ptr<RemoteHandle::Release> release(unsent_);
  if (release != nullptr) unsent_ = release->next;
  return release;
}

void WorkerProcess::PutReleases(WireWriter& request) {
  uint32_t count = 0;
  for (; count < kReleasesPerRequest; ++count) {
    const auto release = NextRelease();
    if (release == nullptr) break;
    request.Put(release->number);
  }
  request.Put(count);
}

absl::StatusOr<Outcome> WorkerProcess::Ask(
    Command command, uint64_t target,
    absl::FunctionRef<absl::Status(WireWriter&)> put,
    const CallOptions& options) {
  if (offers_told_ != caller_.hosts->count() && id_ != 0 &&
      command != Command::kDefine) [[unlikely]] {
    NDBRIDGE_RETURN_IF_ERROR(TellOffers(options));
  }
  const bool interruptible = HasLimits(options) && command != Command::kStart;
  Exchange exchange = {NewMessage({.copies_are_read_only = true})};
  exchange.is_call = command == Command::kCall;
  WireWriter& request = exchange.request;
  request.Put<uint8_t>(static_cast<uint8_t>(command) |
                       (interruptible ? kMayBeInterrupted : 0));
  request.Put(target);
  NDBRIDGE_RETURN_IF_ERROR(request.PutMeasured(put));
  NDBRIDGE_RETURN_IF_ERROR(request.CheckRoom(8 * kReleasesPerRequest + 4));
  NDBRIDGE_RETURN_IF_ERROR(LateWrites::Await(request.lent(), options));
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  PutReleases(request);
  SealMessage(request);
  holds_reply_ = command == Command::kCall || command == Command::kObject;
  absl::StatusOr<Reply> reply = Advance(exchange, options);
  if (exchange.pending != nullptr)
    return Outcome{.pending = std::move(exchange.pending)};
  if (!IsLimit(reply.status())) {
    absl::StatusOr<Outcome> outcome = OutcomeOf(std::move(reply));
    if (outcome.ok() || !request.made_read_only()) return outcome;
    return ExplainReadOnly(outcome.status());
  }
  if (!interruptible) return Fail(reply.status(), {});
  // Without memory for this, the channel would stay out of step.
  absl::Status status = CatchNoMemory(
      [&] { return Interrupt(std::move(exchange), reply.status()); });
  if (!IsLimit(status) && !is_late_) KillAndWait();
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

// The worker has read every request, so the channel has room for this one.
void WorkerProcess::Quit() {
  serves_ = false;
  CatchNoMemory([&] {
    WireWriter request = NewMessage({});
    request.Put(Command::kQuit);
    const CallOptions limits = {After(kExitWait)};
    return SendMessage(child_->channel(), request, PatienceOf(limits));
  }).IgnoreError();
}

}  // namespace ndbridge::inline v1::internal
