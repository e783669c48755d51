// What the tests need from an operating system.

#ifndef TESTS_PLATFORM_SYSTEM_H_
#define TESTS_PLATFORM_SYSTEM_H_

#include <cstddef>
#include <cstdint>

#include "ndbridge/platform/internal/system.h"

// For a function that a host finds in a plug-in.
#if NDBRIDGE_WINDOWS
#define TEST_EXPORT extern "C" __declspec(dllexport)
#else
#define TEST_EXPORT extern "C" [[gnu::visibility("default")]]
#endif

namespace ndbridge::test {

// Loads a library privately, or ends the process with the reason.
void* LoadPlugin(const char* file);
void* FindInPlugin(void* plugin, const char* symbol);
void UnloadPlugin(void* plugin);

// Lets the libraries that are loaded later see this one's symbols.
void ExposeLibrary(const char* file);

// Addresses that fault until they are opened. No memory is promised to them.
char* ReservePages(size_t bytes);
void OpenPages(char* start, size_t bytes);
// Gives their memory back. They fault again.
void ClosePages(char* start, size_t bytes);
void FreePages(char* start, size_t bytes);
// A forked child will not have these pages.
void KeepPagesFromChildren(char* start, size_t bytes);
// Whether the page of a readable address may be written to.
bool IsWritable(char* address);

// No system's pages are larger.
inline constexpr size_t kLargestPage = 1 << 16;

int64_t ThisProcess();
int ThreadsInProcess();
int64_t PeakMemoryBytes();
// Descriptors, or on Windows, handles.
int OpenHandles();
int64_t PrivateMemoryBytes();
// What the shared files that this process has open take. Only Linux can tell;
// elsewhere it is 0.
int64_t SharedFileBytes();
void KillProcess(int64_t id);
bool WriteByte(int descriptor);
void AroundFork(void (*before)(), void (*after)());

// Makes this thread's processor treat subnormal floats as zero.
void FlushSubnormals();

}  // namespace ndbridge::test

#endif  // TESTS_PLATFORM_SYSTEM_H_
