#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_WINDOWS

#include <algorithm>
#include <cstdint>

#include "ndbridge/platform/internal/resident_memory.h"
#include "ndbridge/platform/internal/windows/api.h"

namespace ndbridge::inline v1::internal {

int64_t OwnResidentBytes(int64_t id) {
  // This is PROCESS_MEMORY_COUNTERS_EX2, which older toolchains lack.
  struct Counters {
    DWORD size, page_faults;
    SIZE_T peak_resident, resident, quotas[6], committed, own_resident;
    ULONG64 shared_committed;
  } counters = {};
  const auto query = SystemFunction<BOOL WINAPI(HANDLE, Counters*, DWORD)>(
      L"kernel32", "K32GetProcessMemoryInfo");
  const OwnedHandle process(
      OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_VM_READ, FALSE,
                  static_cast<DWORD>(id)));
  if (query == nullptr || !process ||
      query(process.get(), &counters, sizeof counters) == 0) {
    return 0;
  }
  // Before 2023, Windows gave only these two upper bounds.
  const SIZE_T bound = counters.committed != 0
                           ? std::min(counters.resident, counters.committed)
                           : counters.resident;
  return static_cast<int64_t>(counters.own_resident != 0 ? counters.own_resident
                                                         : bound);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WINDOWS
