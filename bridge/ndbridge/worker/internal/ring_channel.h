// The channel between a host and its worker: two rings in shared memory.

#ifndef NDBRIDGE_WORKER_INTERNAL_RING_CHANNEL_H_
#define NDBRIDGE_WORKER_INTERNAL_RING_CHANNEL_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "ndbridge/platform/internal/children.h"

namespace ndbridge::inline v1::internal {

// What the two processes share. Either may write anything here at any moment.
struct Rings {
  static constexpr size_t kBytes = 128 << 10;

  // Any other value counts as both kinds of sleep, so that a stray write
  // cannot keep an end from being woken.
  enum State : uint32_t {
    kAwake = 0x6b617761,
    kAwaitsBytes = 0x65747962,
    kAwaitsRoom = 0x6d6f6f72,
  };

  // What one end tells the other. Each group has cache lines of its own.
  struct End {
    alignas(128) std::atomic<uint64_t> written;  // All bytes so far.
    std::atomic<int32_t> core;                   // Where it last wrote them.
    alignas(128) std::atomic<uint64_t> taken;
    alignas(128) std::atomic<uint32_t> state;
    alignas(128) char ring[kBytes];
  };

  End host;
  End worker;
};
static_assert(sizeof(Rings) <= kChildMemoryBytes &&
              std::atomic<uint64_t>::is_always_lock_free);

// Decides whether a wait begins by spinning. It keeps an account, in which a
// spin costs its time and earns the price of the sleep that it spares. So
// whatever the load and the scripts are, spinning uses hardly more processor
// time than sleeping would. Thread-compatible.
class SpinBudget {
 public:
  // Long enough for the other end to wake, or neither could ever begin.
  static constexpr std::chrono::nanoseconds kLongest{50'000};
  static constexpr std::chrono::nanoseconds kPriceOfSleep{20'000};
  // After this many waits, it tries again whether things have changed.
  static constexpr uint32_t kWaitsPerTrial = 256;

  // Call it once for each wait. Spinning pays only once both ends do it, so an
  // end may run into debt to join another that is awake.
  bool Allows(bool other_is_awake = false) {
    if (++waits_ % kWaitsPerTrial == 0) credit_ = std::max(credit_, kLongest);
    return credit_ >= (other_is_awake ? 0 : 1) * kLongest;
  }
  void Earn(std::chrono::nanoseconds amount) {
    credit_ = std::clamp(credit_ + amount, -20 * kLongest, 20 * kLongest);
  }

 private:
  std::chrono::nanoseconds credit_ = 4 * kLongest;
  uint32_t waits_ = 0;
};

// The first request and its reply go over the socket, as in every release. From
// then on the socket only wakes an end that sleeps, and tells of its death.
//
// An end keeps its own counts, and checks the other's each time that it reads
// them. Bytes are copied out before anything looks at them.
//
// It borrows all that it is given. Its threading is that of Channel.
class RingChannel final : public Channel {
 public:
  // The host's end. A write of just one byte, which is how an interruption
  // comes unless it comes with its request, also sounds `alarm`.
  RingChannel(Channel& socket, char* memory, Channel& alarm);
  // The worker's end. Without `memory` it stays on the socket.
  RingChannel(Channel& socket, char* memory);

  ptrdiff_t Read(char* data, size_t size,
                 std::chrono::milliseconds wait) override;
  ptrdiff_t Write(const char* data, size_t size,
                  std::chrono::milliseconds wait) override;
  void Break() override;

  // Whether a Read would find something in the ring.
  bool HasBytes() const { return stage_ == Stage::kRings && Unread() != 0; }

 private:
  enum class Stage : uint8_t { kFirstRequest, kFirstReply, kRings };

  bool UsesSocket(bool for_request);
  uint64_t Unread() const { return other_->written.load() - taken_; }
  uint64_t Untaken() const { return written_ - other_->taken.load(); }
  bool IsReady(Rings::State goal) const;
  bool Await(Rings::State goal, std::chrono::milliseconds wait);
  bool Spin(Rings::State goal);
  void TakeNextLines();
  // Returns whether the other end was awake.
  bool WakeOtherUnless(Rings::State other_goal);

  Channel& socket_;
  Channel* const alarm_ = nullptr;  // Only the host has one.
  Rings::End* own_ = nullptr;
  Rings::End* other_ = nullptr;
  Stage stage_ = Stage::kFirstRequest;
  uint64_t written_ = 0;
  uint64_t taken_ = 0;
  size_t room_ = Rings::kBytes;   // The ring has at least this much.
  int core_ = 0;                  // As `own_` has it.
  bool other_was_awake_ = false;  // At the last Write.
  SpinBudget budget_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_RING_CHANNEL_H_
