// A Channel over a named pipe, for the sources of this folder.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_PIPE_CHANNEL_H_
#define NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_PIPE_CHANNEL_H_

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "ndbridge/platform/internal/children.h"
#include "ndbridge/platform/internal/windows/api.h"

namespace ndbridge::inline v1::internal {

inline constexpr DWORD kPipeBytes = 64 << 10;

inline DWORD WaitTime(std::chrono::milliseconds wait) {
  if (wait == Channel::kForever) return INFINITE;
  return static_cast<DWORD>(std::min<int64_t>(wait.count(), INT32_MAX));
}

inline OwnedHandle NewEvent() {
  return OwnedHandle(CreateEventW(nullptr, TRUE, FALSE, nullptr));
}

// A child's standard input is not overlapped, and so always waits for ever.
class PipeChannel final : public Channel {
 public:
  explicit PipeChannel(OwnedHandle pipe) : pipe_(std::move(pipe)) {}

  bool ok() const { return pipe_ && was_read_ && was_written_ && broken_; }

  ptrdiff_t Read(char* data, size_t size,
                 std::chrono::milliseconds wait) override {
    return ReadUnless({}, data, size, wait);
  }

  // It also returns 0 once one of `others` is signalled.
  ptrdiff_t ReadUnless(std::array<HANDLE, 2> others, char* data, size_t size,
                       std::chrono::milliseconds wait) {
    OVERLAPPED work = {};
    work.hEvent = was_read_.get();
    if (ReadFile(pipe_.get(), data, Limited(size), nullptr, &work) == 0) {
      if (GetLastError() != ERROR_IO_PENDING) return kClosed;
      // A read that is cancelled has taken nothing, or says what it took.
      if (!Await(work, wait, others)) CancelIoEx(pipe_.get(), &work);
    }
    return Outcome(work);
  }

  // A write that is cancelled may have gone through in part. So one that has to
  // wait goes on from a copy, and the next call takes its result.
  ptrdiff_t Write(const char* data, size_t size,
                  std::chrono::milliseconds wait) override {
    if (!writing_) {
      outgoing_.assign(data, Limited(size));
      write_ = {};
      write_.hEvent = was_written_.get();
      if (WriteFile(pipe_.get(), outgoing_.data(), Limited(size), nullptr,
                    &write_) != 0) {
        return Outcome(write_);
      }
      if (GetLastError() != ERROR_IO_PENDING) return kClosed;
    }
    writing_ = !Await(write_, wait);
    if (!writing_) return Outcome(write_);
    return IsBroken() ? kClosed : 0;
  }

  void Break() override { SetEvent(broken_.get()); }

  ~PipeChannel() override {
    if (!writing_) return;
    CancelIoEx(pipe_.get(), &write_);
    Outcome(write_);
  }

 private:
  static DWORD Limited(size_t size) {
    return static_cast<DWORD>(std::min<size_t>(size, kPipeBytes));
  }

  bool IsBroken() const {
    return WaitForSingleObject(broken_.get(), 0) == WAIT_OBJECT_0;
  }

  bool Await(const OVERLAPPED& work, std::chrono::milliseconds wait,
             std::array<HANDLE, 2> others = {}) const {
    const HANDLE events[] = {work.hEvent, broken_.get(), others[0], others[1]};
    return WaitForMultipleObjects(others[0] != nullptr ? 4 : 2, events, FALSE,
                                  WaitTime(wait)) == WAIT_OBJECT_0;
  }

  ptrdiff_t Outcome(OVERLAPPED& work) const {
    DWORD count = 0;
    if (GetOverlappedResult(pipe_.get(), &work, &count, TRUE) != 0)
      return count;
    return GetLastError() == ERROR_OPERATION_ABORTED && !IsBroken() ? 0
                                                                    : kClosed;
  }

  OwnedHandle pipe_;
  OwnedHandle was_read_ = NewEvent();
  OwnedHandle was_written_ = NewEvent();
  OwnedHandle broken_ = NewEvent();
  bool writing_ = false;
  OVERLAPPED write_ = {};
  std::string outgoing_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_PIPE_CHANNEL_H_
