#include "tests/platform/system.h"

#if NDBRIDGE_WINDOWS

#include "ndbridge/platform/internal/windows/api.h"

// These need Windows's main header first.
#include <io.h>
#include <psapi.h>
#include <tlhelp32.h>
#include <xmmintrin.h>

#include <cstdio>
#include <cstdlib>

namespace ndbridge::test {

void* LoadPlugin(const char* file) {
  HMODULE plugin = LoadLibraryA(file);
  if (plugin == nullptr) {
    std::printf("%s: Windows error %lu\n", file, GetLastError());
    std::exit(1);
  }
  return plugin;
}

void* FindInPlugin(void* plugin, const char* symbol) {
  return reinterpret_cast<void*>(
      GetProcAddress(static_cast<HMODULE>(plugin), symbol));
}

void UnloadPlugin(void* plugin) { FreeLibrary(static_cast<HMODULE>(plugin)); }

void ExposeLibrary(const char* /*file*/) {}

char* ReservePages(size_t bytes) {
  return static_cast<char*>(
      VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_NOACCESS));
}

void OpenPages(char* start, size_t bytes) {
  VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE);
}

void ClosePages(char* start, size_t bytes) {
  VirtualFree(start, bytes, MEM_DECOMMIT);
}

void FreePages(char* start, size_t /*bytes*/) {
  VirtualFree(start, 0, MEM_RELEASE);
}

bool IsWritable(char* address) {
  MEMORY_BASIC_INFORMATION page;
  return VirtualQuery(address, &page, sizeof page) != 0 &&
         (page.Protect & (PAGE_READWRITE | PAGE_WRITECOPY)) != 0;
}

void KeepPagesFromChildren(char* /*start*/, size_t /*bytes*/) {}

int64_t ThisProcess() { return GetCurrentProcessId(); }

int ThreadsInProcess() {
  HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 thread = {.dwSize = sizeof thread};
  int count = 0;
  for (BOOL found = Thread32First(snapshot, &thread); found != 0;
       found = Thread32Next(snapshot, &thread)) {
    if (thread.th32OwnerProcessID == GetCurrentProcessId()) ++count;
  }
  CloseHandle(snapshot);
  return count;
}

int64_t PeakMemoryBytes() {
  PROCESS_MEMORY_COUNTERS memory = {};
  GetProcessMemoryInfo(GetCurrentProcess(), &memory, sizeof memory);
  return static_cast<int64_t>(memory.PeakWorkingSetSize);
}

int OpenHandles() {
  // Wine does not count them, so ask for each. Their numbers are multiples
  // of 4.
  int count = 0;
  for (uintptr_t number = 4; number < 1 << 14; number += 4) {
    DWORD flags = 0;
    count += GetHandleInformation(reinterpret_cast<HANDLE>(number), &flags) != 0
                 ? 1
                 : 0;
  }
  return count;
}

int64_t PrivateMemoryBytes() {
  PROCESS_MEMORY_COUNTERS counters = {sizeof counters};
  K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return static_cast<int64_t>(counters.PagefileUsage);
}

int64_t SharedFileBytes() { return 0; }

void KillProcess(int64_t id) {
  const internal::OwnedHandle process(
      OpenProcess(PROCESS_TERMINATE, FALSE, static_cast<DWORD>(id)));
  TerminateProcess(process.get(), 9);
}

bool WriteByte(int descriptor) { return _write(descriptor, "x", 1) == 1; }

void AroundFork(void (* /*before*/)(), void (* /*after*/)()) {}

void FlushSubnormals() { _mm_setcsr(_mm_getcsr() | 0x8040); }

}  // namespace ndbridge::test

#endif  // NDBRIDGE_WINDOWS
