#include "ndbridge/embed/internal/serving/host_link.h"

#include <Python.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/embed/internal/serving/serve.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/python/internal/cpython/gil.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr WireWriter::Rules kForArguments = {.copies_are_read_only = true};

absl::StatusOr<WireWriter> MessageForCall(const Reply& call) {
  absl::StatusOr<WireWriter> message = WriteReply(call, kForArguments);
  if (message.ok()) return message;
  return WithContext(message.status(), "the arguments");
}

// Otherwise a call would wait for ever for what has not been sent.
void ExitUnlessOk(const absl::Status& status) {
  // The watch ends a process whose host has gone, together with its children.
  if (status.ok() || absl::IsAborted(status)) return;
  std::fprintf(stderr, "ndbridge: cannot go on talking to the host: %.*s\n",
               static_cast<int>(status.message().size()),
               status.message().data());
  std::_Exit(1);
}

}  // namespace

absl::Status HostLink::Send(WireWriter& message) {
  const MutexLock lock(send_mutex_);
  return SendMessage(watch_.side_channel(), message, WithoutLimit);
}

absl::Status HostLink::Tell(Topic topic, uint64_t number) {
  WireWriter message = MessageFor({.notice = {topic, number}});
  return Send(message);
}

absl::Status HostLink::StartListening() {
  const auto listen = [](void* self) {
    static_cast<HostLink*>(self)->Listen();
  };
  if (!listening_) listening_ = RunInBackground(listen, this);
  if (listening_) return absl::OkStatus();
  return MemoryError("cannot start a thread to listen to the host");
}

void HostLink::Listen() {
  ExitUnlessOk(CatchNoMemory([&]() -> absl::Status {
    for (;;) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          Reply message, ReceiveOutOfTurn(watch_.side_channel(), WithoutLimit));
      NDBRIDGE_RETURN_IF_ERROR(Take(std::move(message)));
    }
  }));
  const MutexLock lock(mutex_);
  closed_ = true;
  for (auto& each : waiters_) each.second.wake.notify_one();
}

absl::Status HostLink::Take(Reply message) {
  const uint64_t number = message.notice.number;
  MutexLock lock(mutex_);
  if (message.notice.topic == Topic::kTaken) {
    lending_.erase(number);
  } else if (message.notice.topic == Topic::kAnswer) {
    const auto found = waiters_.find(number);
    if (found == waiters_.end())
      return absl::DataLossError("it answers no call");
    found->second.answer = std::move(message);
    found->second.wake.notify_one();
  } else if (const auto late = running_.find(number); late != running_.end()) {
    const std::optional<StartedCoroutine> task = late->second;
    const bool held_up = task.has_value() && IsHeldUp(number, *task);
    lock.unlock();
    if (task.has_value() && !task->cancelled()) task->Cancel();
    if (held_up) return Tell(Topic::kHeldUp, number);
  }
  return absl::OkStatus();
}

// Whether that late coroutine cannot stop, through no late coroutine's fault.
bool HostLink::IsHeldUp(uint64_t number, const StartedCoroutine& task) const {
  const auto busy = running_.find(NumberInStep());
  // A request that keeps the GIL has limits of its own.
  if (busy == running_.end()) return turn_ != nullptr && task.awaits_gil();
  if (busy->first == number) return false;
  const std::optional<StartedCoroutine>& other = busy->second;
  return !other.has_value() || !other->cancelled() ||
         std::ranges::any_of(waiters_, [&](const auto& each) {
           return each.second.coroutine == busy->first;
         });
}

absl::StatusOr<Reply> HostLink::Defer(PyObject* coroutine) {
  const uint64_t number = deferred_ + 1;
  MutexLock lock(mutex_);
  NDBRIDGE_RETURN_IF_ERROR(StartListening());
  running_[number];
  lock.unlock();
  NDBRIDGE_ASSIGN_OR_RETURN(
      StartedCoroutine task,
      StartedCoroutine::Start(coroutine, number,
                              [this, number](absl::StatusOr<Value> result) {
                                Report(number, std::move(result));
                              }));
  deferred_ = number;
  lock.lock();
  if (const auto found = running_.find(number); found != running_.end())
    found->second = std::move(task);
  lock.unlock();
  return Reply{.notice = {Topic::kPending, number}};
}

void HostLink::Report(uint64_t number, absl::StatusOr<Value> result) {
  // The coroutine has forked, and this is the child, which must not answer too.
  if (is_forked()) std::_Exit(0);
  Reply reply = {.error = result.status(), .notice = {Topic::kResult, number}};
  if (result.ok()) reply.value = *std::move(result);
  decltype(running_)::node_type task;  // Dropped with the GIL.
  ExitUnlessOk(WithoutGil([&] {
    return CatchNoMemory([&] {
      WireWriter message = MessageFor(reply);
      std::string bytes = std::move(message.bytes());
      MutexLock lock(mutex_);
      task = running_.extract(number);
      if (!message.lent().empty()) lending_.emplace(number, std::move(message));
      lock.unlock();
      const MutexLock sending(send_mutex_);
      size_t done = 0;
      return SendRest(watch_.side_channel(), bytes, done, WithoutLimit);
    });
  }));
  ReleaseTensorsNow(reply.value);
}

absl::StatusOr<Value> HostLink::Ask(uint32_t offer, uint32_t function,
                                    Tuple arguments) {
  if (is_forked())
    return RuntimeError("a worker's forked child cannot call host functions");
  Reply call = {.value = std::move(arguments), .notice = {Topic::kHostCall}};
  call.notice.offer = offer;
  call.notice.function = function;
  const bool in_turn =
      std::this_thread::get_id() == main_thread_ && turn_ != nullptr;
  NDBRIDGE_ASSIGN_OR_RETURN(
      Reply answer, in_turn ? AskInTurn(call) : AskOutOfTurn(std::move(call)));
  NDBRIDGE_RETURN_IF_ERROR(answer.error);
  return std::move(answer.value);
}

absl::StatusOr<Reply> HostLink::AskInTurn(const Reply& call) {
  NDBRIDGE_ASSIGN_OR_RETURN(WireWriter message, MessageForCall(call));
  const bool limited = HasLimits(*turn_);
  if (limited) watch_.EndCall();
  bool interrupted = IsCancelled(*turn_);
  absl::StatusOr<Reply> answer = CatchNoMemory([&]() -> absl::StatusOr<Reply> {
    NDBRIDGE_RETURN_IF_ERROR(
        SendMessage(watch_.channel(), message, WithoutLimit));
    size_t done = 0;
    NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view body,
                              ReceiveMessage(watch_.channel(), buffer_, done,
                                             WithoutLimit, &interrupted));
    return ParseReply(body);
  });
  ExitUnlessOk(answer.status());
  if (answer.ok()) interrupted |= answer->notice.interrupted;
  if (limited) watch_.BeginCall(interrupted);
  return answer;
}

absl::StatusOr<Reply> HostLink::AskOutOfTurn(Reply call) {
  const bool prints = call.notice.offer == kOutputOffer;
  MutexLock lock(mutex_);
  NDBRIDGE_RETURN_IF_ERROR(StartListening());
  // Only one thread prints at a time.
  if (!prints && waiters_.size() >= kMostHostCalls) {
    return MemoryError("a worker may be in only ", kMostHostCalls,
                       " calls of host functions at once");
  }
  const uint64_t number = call.notice.number = ++asked_;
  if (!prints && IsInTaskStep()) call.notice.coroutine = NumberInStep();
  Waiter& waiter = waiters_[number];
  waiter.coroutine = call.notice.coroutine;
  lock.unlock();
  const absl::Cleanup leave = [&] {
    const MutexLock leaving(mutex_);
    waiters_.erase(number);
  };
  NDBRIDGE_ASSIGN_OR_RETURN(WireWriter message, MessageForCall(call));
  NDBRIDGE_RETURN_IF_ERROR(Send(message));
  {
    const MutexLock waiting(mutex_);
    while (!waiter.answer.has_value() && !closed_) waiter.wake.wait(mutex_);
  }
  if (!waiter.answer.has_value()) return RuntimeError("the host has gone");
  if (waiter.answer->notice.lends)
    ExitUnlessOk(CatchNoMemory([&] { return Tell(Topic::kTaken, number); }));
  return *std::move(waiter.answer);
}

}  // namespace ndbridge::inline v1::internal
