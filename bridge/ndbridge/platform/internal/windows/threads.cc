#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_WINDOWS

#include <process.h>

#include <atomic>
#include <memory>
#include <new>

#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/platform/internal/windows/api.h"

namespace ndbridge::inline v1::internal {
namespace {

struct ThreadStart {
  void (*main)(void*);
  void* argument;
};

unsigned __stdcall RunThread(void* pointer) {
  const ThreadStart start =
      *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(pointer));
  start.main(start.argument);
  return 0;
}

void NameThread(HANDLE thread, const char* name) {
  const auto describe = SystemFunction<HRESULT(HANDLE, const wchar_t*)>(
      L"kernelbase", "SetThreadDescription");
  wchar_t wide[16] = {};
  MultiByteToWideChar(CP_UTF8, 0, name, -1, wide, 16);
  if (describe != nullptr) describe(thread, wide);
}

struct ThreadEnd {
  ~ThreadEnd() {
    if (thread != nullptr) CloseHandle(thread);
  }

  void (*function)(void*);
  void* argument;
  HANDLE thread = OpenThread(SYNCHRONIZE, FALSE, GetCurrentThreadId());
};

void CALLBACK AfterThread(PTP_CALLBACK_INSTANCE instance, void* pointer,
                          PTP_WAIT wait, TP_WAIT_RESULT /*result*/) {
  const std::unique_ptr<ThreadEnd> end(static_cast<ThreadEnd*>(pointer));
  CloseThreadpoolWait(wait);
  CallbackMayRunLong(instance);
  end->function(end->argument);
}

}  // namespace

// A new thread inherits no priority, cores or floating-point mode here.
bool StartThread(const char* name, void (*main)(void*), void* argument) {
  if (OtherThreadsWereEnded()) return false;
  // MinGW's first use of atomic waits calls atexit, which blocks while another
  // thread is inside exit. That thread may be waiting for the new one.
  static constinit std::atomic<int> first_use = 0;
  first_use.notify_one();
  auto* start = new (std::nothrow) ThreadStart{main, argument};
  if (start == nullptr) return false;
  const auto thread = reinterpret_cast<HANDLE>(
      _beginthreadex(nullptr, kStackBytes, RunThread, start,
                     STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr));
  if (thread == nullptr) {
    delete start;
    return false;
  }
  NameThread(thread, name);
  CloseHandle(thread);
  return true;
}

void AtThreadEnd(void (*function)(void*), void* argument) {
  std::unique_ptr<ThreadEnd> end(new (std::nothrow)
                                     ThreadEnd{function, argument});
  if (end == nullptr || end->thread == nullptr) return;
  if (PTP_WAIT wait = CreateThreadpoolWait(AfterThread, end.get(), nullptr)) {
    SetThreadpoolWait(wait, end.release()->thread, nullptr);
  }
}

void AfterThreadLocals(void (*function)(void*), void* argument) {
  AtThreadEnd(function, argument);
}

void Mutex::lock() {
  AcquireSRWLockExclusive(reinterpret_cast<SRWLOCK*>(&mutex_));
}
bool Mutex::try_lock() {
  return TryAcquireSRWLockExclusive(reinterpret_cast<SRWLOCK*>(&mutex_)) != 0;
}
void Mutex::unlock() {
  ReleaseSRWLockExclusive(reinterpret_cast<SRWLOCK*>(&mutex_));
}

// There are no signal masks.
void NoteReservedSignals() {}
SignalsUnblocked::SignalsUnblocked() = default;
// NOLINTNEXTLINE(modernize-use-equals-default): elsewhere it is not trivial.
SignalsUnblocked::~SignalsUnblocked() {}

void ParkForever() {
  for (;;) Sleep(INFINITE);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WINDOWS
