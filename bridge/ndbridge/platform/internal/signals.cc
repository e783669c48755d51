#include "ndbridge/platform/internal/signals.h"

#include <csignal>
#include <initializer_list>

#include "ndbridge/platform/internal/system.h"

namespace ndbridge::inline v1::internal {

#if NDBRIDGE_POSIX

namespace {
struct sigaction saved_handlers[NSIG];
}  // namespace

void IgnoreSignalsOfWrites() {
  for (const int number : {SIGPIPE, SIGXFSZ}) {
    struct sigaction action = {};
    if (sigaction(number, nullptr, &action) == 0 &&
        action.sa_handler == SIG_DFL)
      std::signal(number, SIG_IGN);
  }
}

void SaveSignalHandler(int number) {
  if (number > 0 && number < NSIG)
    sigaction(number, nullptr, &saved_handlers[number]);
}

void RestoreSignalHandler(int number) {
  if (number > 0 && number < NSIG)
    sigaction(number, &saved_handlers[number], nullptr);
}

#else

namespace {

void (*saved_handlers[NSIG])(int);

// The C library ends the process for any other number.
bool IsSignal(int number) {
  return number == SIGINT || number == SIGILL || number == SIGFPE ||
         number == SIGSEGV || number == SIGTERM || number == SIGBREAK ||
         number == SIGABRT;
}

}  // namespace

void IgnoreSignalsOfWrites() {}

void SaveSignalHandler(int number) {
  if (!IsSignal(number)) return;
  saved_handlers[number] = std::signal(number, SIG_IGN);
  RestoreSignalHandler(number);
}

void RestoreSignalHandler(int number) {
  if (IsSignal(number)) std::signal(number, saved_handlers[number]);
}

#endif

}  // namespace ndbridge::inline v1::internal
