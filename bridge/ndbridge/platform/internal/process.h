// This process, and its memory. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_PROCESS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_PROCESS_H_

#include <cstddef>
#include <cstdint>

#include "ndbridge/platform/internal/system.h"

namespace ndbridge::inline v1::internal {

// The system's number for it. Never 0.
int64_t ProcessId();

// A number for a process, by default this one, that others on the machine can
// test.
uint64_t ProcessMark(int64_t id = ProcessId());

// Whether the process of that mark has surely ended, even if its parent has not
// yet waited for it. For a live process, Linux reads a file.
bool ProcessIsGone(uint64_t mark);

#if NDBRIDGE_POSIX
// Whether a signal or a debugger has surely stopped it.
bool ProcessIsStopped(uint64_t mark);
#endif

// Whether the process is ending, and the system has ended every other thread,
// wherever it was. Windows does so before a library's static objects are
// destroyed. Nothing may then wait for another thread, or for its locks.
#if NDBRIDGE_WINDOWS
bool OtherThreadsWereEnded();
#else
inline bool OtherThreadsWereEnded() { return false; }
#endif

// Asks for huge pages under a large buffer, since filling it is otherwise
// mostly page faults. It is only a hint, and cannot fail.
void AdviseHugePages(char* data, size_t bytes);

// The bytes that this process could still fill, by the system's and its
// container's count. Outside Linux it is only an upper bound. It reads files
// under `root`, which only tests change.
size_t AvailableMemory(const char* root = "");

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_PROCESS_H_
