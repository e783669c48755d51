#include "ndbridge/worker/internal/side_channel.h"

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/worker/internal/late_calls.h"
#include "ndbridge/worker/internal/late_writes.h"
#include "ndbridge/worker/internal/launch.h"
#include "ndbridge/worker/internal/tasks.h"
#include "ndbridge/worker/internal/watched_child.h"

namespace ndbridge::inline v1::internal {
namespace {

// How long a caller stays after it has noticed its limit, to learn where the
// coroutine was.
constexpr std::chrono::milliseconds kCancelledResultWait{40};
// The same, for one that waits for the worker to be killed.
constexpr std::chrono::milliseconds kKilledResultWait{200};
// How often a wait for a sender's shared memory asks whether to go on.
constexpr std::chrono::milliseconds kClaimPause{20};

constexpr char kOutOfMeans[] = "the host ran out of memory or threads";

}  // namespace

// The channel's mutex guards it.
struct SideChannel::Coroutine {
  uint64_t number = 0;
  std::vector<WireWriter::Lent> lent = {};
  std::optional<absl::StatusOr<Value>> result = {};
  bool ended = false;
  int in_host = 0;  // Its calls of host functions that are running.

  // What its caller wants, and gets. After the verdict, the caller has left.
  CallOptions limits = {};
  PendingReply::Done done = {};
  std::optional<absl::StatusOr<Value>> verdict = {};
  bool claimed = false;  // By Await or Then.
  bool left = false;
  bool reported = false;  // To `done`, which is then a task's.
  std::condition_variable_any changed = {};

  // These are set once it is late.
  bool late = false;
  absl::Status limit = {};
  Clock::time_point leave_at = {};
  Clock::time_point grace_end = {};
  bool lingers = false;  // It is running, but its caller has left.
  int warnings = 0;      // Since its grace period began.
  std::unique_ptr<LateWrites> writes = {};
};

class SideChannel::Handle final : public PendingReply {
 public:
  Handle(std::shared_ptr<SideChannel> side, std::shared_ptr<Coroutine> own)
      : side_(std::move(side)), own_(std::move(own)) {}
  Handle(const Handle&) = delete;
  ~Handle() override {  // NOLINT(bugprone-exception-escape)
    if (used_) return;
    MutexLock lock(side_->mutex_);
    side_->Stop(*own_, absl::CancelledError(""));
    if (side_->grace_ > kInterruptedReply) own_->leave_at = {};
    lock.unlock();
    Await({}).IgnoreError();
  }

  absl::StatusOr<Value> Await(const CallOptions& limits) override {
    used_ = true;
    const MutexLock lock(side_->mutex_);
    own_->limits = limits;
    own_->claimed = true;
    for (;;) {
      side_->ReviewAndForget(own_);
      side_->Flush(/*may_wait=*/false);
      if (auto& verdict = own_->verdict) return *std::move(verdict);
      const Clock::time_point until = !own_->late          ? NextLook(limits)
                                      : own_->in_host == 0 ? own_->leave_at
                                                           : NextLook({});
      own_->changed.wait_until(side_->mutex_, until);
    }
  }

  void Then(const CallOptions& limits, Done done) override {
    used_ = true;
    MutexLock lock(side_->mutex_);
    if (!side_->StartLooking()) {
      lock.unlock();
      return done(Await(limits));
    }
    own_->limits = limits;
    own_->claimed = true;
    own_->done = std::move(done);
    side_->ReviewAndForget(own_);
  }

  void Cancel() override {
    const MutexLock lock(side_->mutex_);
    side_->Stop(*own_, CatchNoMemory([] {
      return absl::CancelledError("the call was cancelled");
    }));
    own_->changed.notify_all();
    side_->Flush(/*may_wait=*/false);
  }

 private:
  const std::shared_ptr<SideChannel> side_;
  const std::shared_ptr<Coroutine> own_;
  bool used_ = false;
};

SideChannel::SideChannel(std::shared_ptr<Channel> channel, Caller caller,
                         std::chrono::milliseconds grace)
    : channel_(std::move(channel)), caller_(std::move(caller)), grace_(grace) {}

absl::StatusOr<std::shared_ptr<SideChannel>> SideChannel::Start(
    std::shared_ptr<Channel> channel, Caller caller,
    std::chrono::milliseconds grace, Fail fail) {
  auto side = std::make_shared<SideChannel>(std::move(channel),
                                            std::move(caller), grace);
  NDBRIDGE_RETURN_IF_ERROR(
      side->caller_.hosts->Run([side, fail = std::move(fail)] {
        side->End(CatchNoMemory([&] {
          return fail(CatchNoMemory([&] { return side->ReadAll(); }));
        }));
      }));
  return side;
}

void SideChannel::End(absl::Status error) {
  const MutexLock lock(mutex_);
  ending_ = std::move(error);
  lent_.clear();
  ReviewAll();
}

// Returns the cause for which the worker must end.
absl::Status SideChannel::ReadAll() {
  const auto check = [&]() -> absl::Status {
    const MutexLock lock(mutex_);
    if (given_up_ == nullptr) return absl::OkStatus();
    return absl::UnavailableError(given_up_);
  };
  const auto patience = [&]() -> absl::StatusOr<std::chrono::milliseconds> {
    if (!check().ok()) return absl::CancelledError("");
    return kClaimPause;
  };
  for (;;) {
    absl::StatusOr<Reply> message = ReceiveOutOfTurn(*channel_, patience);
    NDBRIDGE_RETURN_IF_ERROR(check());
    NDBRIDGE_RETURN_IF_ERROR(message.status());
    NDBRIDGE_RETURN_IF_ERROR(Take(*std::move(message)));
  }
}

absl::Status SideChannel::Take(Reply message) {
  const Notice notice = message.notice;
  const MutexLock lock(mutex_);
  if (notice.topic == Topic::kHostCall) return TakeHostCall(std::move(message));
  if (notice.topic == Topic::kTaken && lent_.erase(notice.number) != 0)
    return absl::OkStatus();
  if (notice.topic != Topic::kResult && notice.topic != Topic::kHeldUp)
    return absl::DataLossError("it was not asked for");
  const std::shared_ptr<Coroutine> coroutine = Find(notice.number);
  if (notice.topic == Topic::kHeldUp) {
    // The result may have overtaken it.
    if (coroutine != nullptr) Excuse(*coroutine);
    return absl::OkStatus();
  }
  if (coroutine == nullptr)
    return absl::DataLossError("it is the result of no call");
  coroutine->ended = true;
  if (message.error.ok()) {
    coroutine->result.emplace(std::move(message.value));
  } else {
    coroutine->result.emplace(std::move(message.error));
  }
  ReviewAndForget(coroutine);
  if (notice.lends) Tell(Topic::kTaken, notice.number);
  Flush(/*may_wait=*/false);
  return absl::OkStatus();
}

absl::Status SideChannel::TakeHostCall(Reply call) {
  // A worker keeps to kMostHostCalls, but a thread lingers after its answer.
  if (lent_.size() > 2 * kMostHostCalls)
    return absl::DataLossError("it has not taken the host's answers");
  while (answering_ >= 2 * kMostHostCalls && given_up_ == nullptr)
    changed_.wait(mutex_);
  std::shared_ptr<Coroutine> within;
  if (call.notice.coroutine != 0) {
    within = Find(call.notice.coroutine);
    if (within == nullptr) return absl::DataLossError("it comes from no call");
  }
  const bool too_late = within != nullptr && within->left;
  if (too_late) within = nullptr;
  const uint64_t number = call.notice.number;
  absl::Status status = CatchNoMemory([&] {
    return caller_.hosts->Run([self = shared_from_this(), within, too_late,
                               call = std::move(call)]() mutable {
      self->Answer(std::move(call), within, too_late);
    });
  });
  if (status.ok()) {
    ++answering_;
    if (within != nullptr) ++within->in_host;
    return status;
  }
  const Reply refusal = {.error = std::move(status),
                         .notice = {Topic::kAnswer, number}};
  outbox_.push_back(std::move(MessageFor(refusal).bytes()));
  Flush(/*may_wait=*/false);
  return absl::OkStatus();
}

void SideChannel::Answer(Reply call, const std::shared_ptr<Coroutine>& within,
                         bool too_late) {
  const uint64_t number = call.notice.number;
  const absl::Status status = CatchNoMemory([&] {
    Synchronize();
    WireWriter answer = MessageFor(
        caller_.hosts->Answer(caller_.slot, std::move(call), too_late));
    Synchronize();
    const MutexLock lock(mutex_);
    if (!answer.lent().empty() && ending_.ok())
      lent_[number].assign(answer.lent().begin(), answer.lent().end());
    outbox_.push_back(std::move(answer.bytes()));
    return absl::OkStatus();
  });
  const MutexLock lock(mutex_);
  if (!status.ok()) GiveUp(kOutOfMeans);
  if (within != nullptr) {
    --within->in_host;
    Excuse(*within);
    ReviewAndForget(within);
  }
  Flush(/*may_wait=*/true);
  --answering_;
  changed_.notify_all();
}

// Null unless it is running. The next one may be heard of here before the reply
// that announces it has been read.
std::shared_ptr<SideChannel::Coroutine> SideChannel::Find(uint64_t number) {
  if (const auto found = coroutines_.find(number); found != coroutines_.end())
    return found->second->ended ? nullptr : found->second;
  if (number != adopted_ + 1) return nullptr;
  auto made = std::make_shared<Coroutine>();
  made->number = number;
  return coroutines_[number] = std::move(made);
}

absl::StatusOr<std::shared_ptr<PendingReply>> SideChannel::Adopt(
    uint64_t number, absl::Span<const WireWriter::Lent> lent) {
  const MutexLock lock(mutex_);
  if (number != adopted_ + 1)
    return absl::DataLossError("it gives a coroutine a wrong number");
  Find(number);
  const std::shared_ptr<Coroutine>& coroutine = coroutines_[number];
  coroutine->lent.assign(lent.begin(), lent.end());
  ++adopted_;
  return std::make_shared<Handle>(shared_from_this(), coroutine);
}

void SideChannel::Stop(Coroutine& coroutine, absl::Status limit) {
  if (coroutine.left || std::exchange(coroutine.late, true)) return;
  coroutine.limit = std::move(limit);
  coroutine.leave_at =
      After(grace_ > kInterruptedReply ? kCancelledResultWait
                                       : grace_ + kKilledResultWait);
  if (coroutine.ended) return;
  Tell(Topic::kCancel, coroutine.number);
  Excuse(coroutine);
  if (!StartLooking()) GiveUp(kOutOfMeans);
}

// Begins a late coroutine's grace period, or begins it again.
void SideChannel::Excuse(Coroutine& coroutine) {
  if (!coroutine.late || coroutine.ended) return;
  coroutine.grace_end = After(grace_);
  coroutine.warnings = 0;
  const absl::Status status = CatchNoMemory([&] {
    coroutine.writes = std::make_unique<LateWrites>(
        coroutine.lent, coroutine.grace_end + WatchedChild::kExitWait);
    return absl::OkStatus();
  });
  if (!status.ok()) GiveUp(kOutOfMeans);
}

void SideChannel::WatchGrace(Coroutine& coroutine) {
  const Clock::time_point now = Clock::now();
  if (coroutine.in_host != 0) return;
  if (coroutine.warnings == 0) {
    // The worker then says again if another coroutine holds this one up.
    if (coroutine.grace_end - now > grace_ / 2) return;
    if (outbox_.empty()) Tell(Topic::kCancel, coroutine.number);
    ++coroutine.warnings;
  } else if (now >= coroutine.grace_end) {
    if (++coroutine.warnings > 2)
      return GiveUp("a late coroutine outlasted its grace period");
    // It may be this process that was held up.
    if (grace_ > kInterruptedReply)
      coroutine.grace_end = After(kInterruptedReply);
  }
}

bool SideChannel::Review(const std::shared_ptr<Coroutine>& coroutine) {
  Coroutine& own = *coroutine;
  if (!own.ended && !ending_.ok()) {
    own.ended = true;
    own.result.emplace(CatchNoMemory([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      return WithMessage(ending_, ending_.message());
    }));
  }
  if (!own.late && !own.left) {
    absl::Status limit = CatchNoMemory([&] { return CheckLimits(own.limits); });
    if (!limit.ok()) Stop(own, std::move(limit));
  }
  if (own.ended) {
    own.writes = nullptr;
  } else if (own.late) {
    WatchGrace(own);
  }
  if (!own.left && own.claimed && own.in_host == 0 &&
      (own.ended || (own.late && Clock::now() >= own.leave_at))) {
    own.left = true;
    own.verdict.emplace(CatchNoMemory([&]() -> absl::StatusOr<Value> {
      const absl::Status limit = std::exchange(own.limit, {});
      if (!own.result.has_value()) return StillBusy(limit, grace_);
      if (own.late) return AfterInterruption(limit, own.result->status());
      return *std::move(own.result);
    }));
  }
  if (const bool lingers = own.left && !own.ended;
      lingers != std::exchange(own.lingers, lingers)) {
    lingering_ += lingers ? 1 : -1;
  }
  own.changed.notify_all();
  if (own.left && !own.reported && own.done) {
    // If there is no thread for it, the next look tries again.
    const auto report = [coroutine] {
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
      std::exchange(coroutine->done, {})(*std::move(coroutine->verdict));
    };
    own.reported = Post(Lane::kResults, report).ok();
    return own.ended && own.reported;
  }
  return own.ended && own.left;
}

void SideChannel::ReviewAndForget(const std::shared_ptr<Coroutine>& coroutine) {
  if (Review(coroutine)) coroutines_.erase(coroutine->number);
}

void SideChannel::ReviewAll() {
  std::erase_if(coroutines_,
                [&](const auto& each) ABSL_NO_THREAD_SAFETY_ANALYSIS {
                  return Review(each.second);
                });
}

bool SideChannel::StartLooking() {
  if (looking_) return true;
  const auto look = [self = shared_from_this()] { return self->Look(); };
  looking_ = KeepLooking(look).ok();
  return looking_;
}

bool SideChannel::Look() {
  const MutexLock lock(mutex_);
  ReviewAll();
  Flush(/*may_wait=*/false);
  looking_ = (!coroutines_.empty() && coroutines_.begin()->first <= adopted_) ||
             (!outbox_.empty() && !flushing_);
  return looking_;
}

void SideChannel::Tell(Topic topic, uint64_t number) {
  const absl::Status status =
      CatchNoMemory([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
        outbox_.push_back(
            std::move(MessageFor({.notice = {topic, number}}).bytes()));
        return absl::OkStatus();
      });
  if (!status.ok()) GiveUp(kOutOfMeans);
}

void SideChannel::Flush(bool may_wait) {
  while (may_wait && flushing_) changed_.wait(mutex_);
  if (flushing_ || outbox_.empty()) return;
  flushing_ = true;
  while (!outbox_.empty()) {
    const std::string_view rest =
        std::string_view(outbox_.front()).substr(sent_);
    ptrdiff_t count = channel_->Write(rest.data(), rest.size(), {});
    if (count == 0 && !may_wait) {
      if (!StartLooking()) GiveUp(kOutOfMeans);
      break;
    }
    if (count == 0) {
      mutex_.unlock();
      count = channel_->Write(rest.data(), rest.size(), Channel::kForever);
      mutex_.lock();
    }
    sent_ += count;
    if (count < 0 || std::cmp_equal(count, rest.size())) {
      outbox_.pop_front();
      sent_ = 0;
    }
  }
  flushing_ = false;
  changed_.notify_all();
}

void SideChannel::GiveUp(const char* reason) {
  if (given_up_ == nullptr) given_up_ = reason;
  channel_->Break();
  changed_.notify_all();
}

}  // namespace ndbridge::inline v1::internal
