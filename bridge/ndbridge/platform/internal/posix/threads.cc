#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr int kSignals = std::min(NSIG - 1, 64);

// Bit n stands for signal n + 1.
constinit std::atomic<uint64_t> reserved_signals = ~uint64_t{0};

// Returns the mask that the thread had.
sigset_t BlockSignals(uint64_t signals) {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (int bit = 0; bit < kSignals; ++bit) {
    if ((signals >> bit & 1) != 0) sigaddset(&blocked, bit + 1);
  }
  // Faults must still reach the host's crash handler.
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    sigdelset(&blocked, fault);
  }
  sigset_t previous;
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  return previous;
}

struct ThreadStart {
  const char* name;
  void (*main)(void*);
  void* argument;
};

void* RunThread(void* pointer) {
  const ThreadStart start =
      *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(pointer));
#ifdef __APPLE__
  pthread_setname_np(start.name);  // Only a thread itself can do that here.
#endif
  ResetScheduling();
  std::fesetenv(FE_DFL_ENV);
  start.main(start.argument);
  return nullptr;
}

bool CreateThread(pthread_t& thread, ThreadStart* start) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  size_t bytes = 0;
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_setstacksize(&attributes, std::max(bytes, kStackBytes));
  const int error = pthread_create(&thread, &attributes, RunThread, start);
  pthread_attr_destroy(&attributes);
  return error == 0;
}

}  // namespace

bool StartThread(const char* name, void (*main)(void*), void* argument) {
  auto* start = new (std::nothrow) ThreadStart{name, main, argument};
  if (start == nullptr) return false;
  NoteReservedSignals();
  const sigset_t previous = BlockSignals(~uint64_t{0});
  pthread_t thread;
  const bool started = CreateThread(thread, start);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (!started) {
    delete start;
    return false;
  }
#ifndef __APPLE__
  pthread_setname_np(thread, name);
#endif
  pthread_detach(thread);
  return true;
}

void AtThreadEnd(void (*function)(void*), void* argument) {
  struct Call {
    void (*function)(void*);
    void* argument;
    Call* earlier;
  };
  static constinit thread_local Call* latest = nullptr;
  struct Caller {
    ~Caller() {
      while (const std::unique_ptr<Call> call{latest}) {
        latest = call->earlier;
        call->function(call->argument);
      }
    }
  };
  static thread_local const Caller caller;
  if (auto* call = new (std::nothrow) Call{function, argument, latest})
    latest = call;
}

void AfterThreadLocals(void (*function)(void*), void* argument) {
  using Call = std::pair<void (*)(void*), void*>;
  static pthread_key_t key;
  static const int kError = pthread_key_create(&key, [](void* value) {
    const std::unique_ptr<Call> call(static_cast<Call*>(value));
    call->first(call->second);
  });
  auto* call = new (std::nothrow) Call(function, argument);
  if (kError != 0 || pthread_setspecific(key, call) != 0) delete call;
}

void NoteReservedSignals() {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  uint64_t blocked = 0;
  for (int bit = 0; bit < kSignals; ++bit) {
    if (sigismember(&mask, bit + 1) == 1) blocked |= uint64_t{1} << bit;
  }
  reserved_signals &= blocked;
}

SignalsUnblocked::SignalsUnblocked() { BlockSignals(reserved_signals); }
SignalsUnblocked::~SignalsUnblocked() { BlockSignals(~uint64_t{0}); }

void ParkForever() {
  for (;;) pause();
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
