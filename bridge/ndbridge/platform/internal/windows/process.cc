#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_WINDOWS

#include <atomic>
#include <bit>
#include <cstdint>

#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/platform/internal/windows/api.h"

namespace ndbridge::inline v1::internal {

int64_t ProcessId() { return GetCurrentProcessId(); }

uint64_t ProcessMark(int64_t id) { return static_cast<uint64_t>(id); }

bool ProcessIsGone(uint64_t mark) {
  const OwnedHandle process(
      OpenProcess(SYNCHRONIZE, FALSE, static_cast<DWORD>(mark)));
  if (!process) return GetLastError() == ERROR_INVALID_PARAMETER;
  return WaitForSingleObject(process.get(), 0) == WAIT_OBJECT_0;
}

bool OtherThreadsWereEnded() {
  // A static with a guard could be waiting for one of those threads.
  static constinit std::atomic<BOOLEAN (*)()> known = nullptr;
  if (known == nullptr) {
    known = SystemFunction<BOOLEAN()>(L"ntdll", "RtlDllShutdownInProgress");
  }
  const auto in_progress = known.load();
  return in_progress != nullptr && in_progress() != 0;
}

int AllowedCores() {
  DWORD_PTR ours = 0;
  DWORD_PTR all = 0;
  // The masks are empty for a process that spans several groups of cores.
  GetProcessAffinityMask(GetCurrentProcess(), &ours, &all);
  return ours != 0 ? std::popcount(ours) : kNoCoreLimit;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WINDOWS
