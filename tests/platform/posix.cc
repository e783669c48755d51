#include "tests/platform/system.h"

#if NDBRIDGE_POSIX

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <system_error>

#if NDBRIDGE_X86
#include <xmmintrin.h>
#endif
#ifdef __APPLE__
#include <libproc.h>
#include <mach/vm_inherit.h>
#endif

namespace ndbridge::test {

void* LoadPlugin(const char* file) {
  void* plugin = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) {
    std::puts(dlerror());
    std::exit(1);
  }
  return plugin;
}

void* FindInPlugin(void* plugin, const char* symbol) {
  return dlsym(plugin, symbol);
}

void UnloadPlugin(void* plugin) { dlclose(plugin); }

void ExposeLibrary(const char* file) { dlopen(file, RTLD_LAZY | RTLD_GLOBAL); }

char* ReservePages(size_t bytes) {
  return static_cast<char*>(mmap(nullptr, bytes, PROT_NONE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                                 -1, 0));
}

void OpenPages(char* start, size_t bytes) {
  mprotect(start, bytes, PROT_READ | PROT_WRITE);
}

void ClosePages(char* start, size_t bytes) {
  madvise(start, bytes, MADV_DONTNEED);
  mprotect(start, bytes, PROT_NONE);
}

void FreePages(char* start, size_t bytes) { munmap(start, bytes); }

// The system writes the byte back, and reports a fault as an error.
bool IsWritable(char* address) {
  int ends[2];
  if (pipe(ends) != 0) return false;
  const bool written =
      write(ends[1], address, 1) == 1 && read(ends[0], address, 1) == 1;
  close(ends[0]);
  close(ends[1]);
  return written;
}

void KeepPagesFromChildren(char* start, size_t bytes) {
#ifdef __APPLE__
  minherit(start, bytes, VM_INHERIT_NONE);
#else
  madvise(start, bytes, MADV_DONTFORK);
#endif
}

int64_t ThisProcess() { return getpid(); }

int ThreadsInProcess() {
#ifdef __APPLE__
  proc_taskinfo task = {};
  proc_pidinfo(getpid(), PROC_PIDTASKINFO, 0, &task, sizeof task);
  return task.pti_threadnum;
#else
  return static_cast<int>(std::distance(
      std::filesystem::directory_iterator("/proc/self/task"), {}));
#endif
}

int64_t PeakMemoryBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

int OpenHandles() {
  const std::filesystem::directory_iterator files("/dev/fd");
  return static_cast<int>(std::distance(begin(files), end(files)));
}

int64_t PrivateMemoryBytes() {
  int64_t size = 0, resident = 0, shared = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> shared;
  return (resident - shared) * getpagesize();
}

int64_t SharedFileBytes() {
  int64_t bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator("/dev/fd")) {
    std::error_code closed;
    struct stat facts = {};
    if (read_symlink(file, closed).native().starts_with("/memfd:ndbridge") &&
        stat(file.path().c_str(), &facts) == 0) {
      bytes += 512 * facts.st_blocks;
    }
  }
  return bytes;
}

void KillProcess(int64_t id) {
  if (id > 0) kill(static_cast<pid_t>(id), SIGKILL);
}

bool WriteByte(int descriptor) { return write(descriptor, "x", 1) == 1; }

void AroundFork(void (*before)(), void (*after)()) {
  pthread_atfork(before, after, after);
}

void FlushSubnormals() {
#if NDBRIDGE_X86
  _mm_setcsr(_mm_getcsr() | 0x8040);
#else
  asm volatile("msr fpcr, %0" : : "r"(uint64_t{1} << 24));
#endif
}

}  // namespace ndbridge::test

#endif  // NDBRIDGE_POSIX
