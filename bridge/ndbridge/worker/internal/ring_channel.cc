#include "ndbridge/worker/internal/ring_channel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/processor.h"
#include "ndbridge/platform/internal/threads.h"

// No wake-up is lost, because an end stores its state and then loads the
// other's count, while the other stores that count and then loads the state.
// All four are sequentially consistent, so at least one of the loads sees the
// store.

namespace ndbridge::inline v1::internal {
namespace {

// The other end can start on a long message while the rest is being copied.
constexpr size_t kLargestPiece = Rings::kBytes / 4;

// How much of `size` can be copied at `position` without passing the ring's
// end.
size_t PieceAt(uint64_t position, size_t size) {
  return std::min<size_t>(
      {size, kLargestPiece, Rings::kBytes - position % Rings::kBytes});
}

}  // namespace

RingChannel::RingChannel(Channel& socket, char* memory, Channel& alarm)
    : socket_(socket),
      alarm_(&alarm),
      own_(&reinterpret_cast<Rings*>(memory)->host),
      other_(&reinterpret_cast<Rings*>(memory)->worker) {}

RingChannel::RingChannel(Channel& socket, char* memory) : socket_(socket) {
  if (memory == nullptr) return;
  own_ = &reinterpret_cast<Rings*>(memory)->worker;
  other_ = &reinterpret_cast<Rings*>(memory)->host;
}

bool RingChannel::UsesSocket(bool for_request) {
  if (stage_ == Stage::kFirstRequest && !for_request)
    stage_ = Stage::kFirstReply;
  if (stage_ == Stage::kFirstReply && for_request && own_ != nullptr)
    stage_ = Stage::kRings;
  return stage_ != Stage::kRings;
}

ptrdiff_t RingChannel::Read(char* data, size_t size,
                            std::chrono::milliseconds wait) {
  if (UsesSocket(/*for_request=*/alarm_ == nullptr))
    return socket_.Read(data, size, wait);
  const bool open = Await(Rings::kAwaitsBytes, wait);
  const uint64_t unread = Unread();
  if (unread == 0) return open ? 0 : kClosed;
  if (unread > Rings::kBytes && !NDBRIDGE_FAULT("ring_count_not_checked"))
    return kDamaged;
  size = PieceAt(taken_, std::min<uint64_t>(size, unread));
  std::memcpy(data, &other_->ring[taken_ % Rings::kBytes], size);
  own_->taken.store(taken_ += size);
  WakeOtherUnless(Rings::kAwaitsBytes);
  return static_cast<ptrdiff_t>(size);
}

ptrdiff_t RingChannel::Write(const char* data, size_t size,
                             std::chrono::milliseconds wait) {
  if (UsesSocket(/*for_request=*/alarm_ != nullptr))
    return socket_.Write(data, size, wait);
  if (room_ == 0) {
    const bool open = Await(Rings::kAwaitsRoom, wait);
    const uint64_t untaken = Untaken();
    if (untaken > Rings::kBytes) return kDamaged;
    room_ = Rings::kBytes - untaken;
    if (room_ == 0) return open ? 0 : kClosed;
  }
  const size_t count = PieceAt(written_, std::min(size, room_));
  std::memcpy(&own_->ring[written_ % Rings::kBytes], data, count);
  room_ -= count;
  if (const int core = CurrentCore(); core != std::exchange(core_, core))
    own_->core.store(core, std::memory_order_relaxed);
  own_->written.store(written_ += count);
  other_was_awake_ = WakeOtherUnless(Rings::kAwaitsRoom);
  if (size == 1 && alarm_ != nullptr) alarm_->Write(data, 1, {});
  return static_cast<ptrdiff_t>(count);
}

void RingChannel::Break() {
  socket_.Break();
  if (alarm_ != nullptr) alarm_->Break();
}

// A count that makes no sense also ends a wait.
bool RingChannel::IsReady(Rings::State goal) const {
  return goal == Rings::kAwaitsBytes ? Unread() != 0
                                     : Untaken() != Rings::kBytes;
}

// Returns false if the socket is closed. It may return before `goal` is
// reached.
bool RingChannel::Await(Rings::State goal, std::chrono::milliseconds wait) {
  if (IsReady(goal) || (wait.count() != 0 && Spin(goal))) return true;
  own_->state.store(goal);
  if (IsReady(goal)) {
    if (own_->state.exchange(Rings::kAwake) != Rings::kAwake) return true;
    wait = {};  // The other has sent its byte all the same, and they must not
                // pile up.
  }
  char bytes[64];
  const bool open = socket_.Read(bytes, sizeof bytes, wait) != kClosed;
  own_->state.store(Rings::kAwake);
  return open;
}

bool RingChannel::Spin(Rings::State goal) {
  using Clock = std::chrono::steady_clock;
  if (!budget_.Allows(other_was_awake_)) return false;
  const Clock::time_point start = Clock::now();
  // The other end cannot run while this one spins on its core. The system tends
  // to keep together two processes that wake each other, so the worker moves.
  if (const int core = CurrentCore();
      core >= 0 && core == other_->core.load(std::memory_order_relaxed)) {
    if (alarm_ != nullptr) return false;
    LeaveCore(core);
    budget_.Earn(-std::max<std::chrono::nanoseconds>(Clock::now() - start,
                                                     SpinBudget::kLongest));
    if (CurrentCore() == core) return false;
  }
  TakeNextLines();
  for (std::chrono::nanoseconds spent{0}; spent < SpinBudget::kLongest;
       spent = Clock::now() - start) {
    for (int turn = 0; turn < 16; ++turn) {
      if (IsReady(goal)) {
        budget_.Earn(SpinBudget::kPriceOfSleep - spent);
        return true;
      }
      RelaxCore();
    }
  }
  budget_.Earn(-SpinBudget::kLongest);
  return false;
}

// The other core's cache has the lines that the next Write fills. Taking them
// over now spares that Write the wait.
void RingChannel::TakeNextLines() {
  const size_t end = std::min<size_t>(room_, 2 << 10);
  for (size_t ahead = kCacheLine; ahead < end; ahead += kCacheLine)
    own_->ring[(written_ + ahead) % Rings::kBytes] = 0;
}

bool RingChannel::WakeOtherUnless(Rings::State other_goal) {
  const uint32_t state = other_->state.load();
  if (state == Rings::kAwake || state == other_goal ||
      other_->state.exchange(Rings::kAwake) == Rings::kAwake) {
    return state == Rings::kAwake;
  }
  // A socket that is full wakes it anyway.
  if (socket_.Write("w", 1, {}) == kClosed) socket_.Break();
  return false;
}

}  // namespace ndbridge::inline v1::internal
