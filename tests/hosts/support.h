// Helpers for the hosts' scenarios.

#ifndef TESTS_HOSTS_SUPPORT_H_
#define TESTS_HOSTS_SUPPORT_H_

#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>

#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/platform/internal/paths.h"
#include "tests/cpp/support.h"

namespace ndbridge::test {

using std::chrono::milliseconds;

// A function of script.py.
inline Function Script(const char* name) {
  return Must(Function::FromScript(SCRIPT, name));
}

inline void Sleep(int ms) { std::this_thread::sleep_for(milliseconds(ms)); }

// An environment variable that the test which runs this scenario has set.
inline std::string Given(const char* name) {
  std::string value = internal::EnvironmentText(name);
  if (value.empty()) throw std::runtime_error(std::string("set ") + name);
  return value;
}

}  // namespace ndbridge::test

#endif  // TESTS_HOSTS_SUPPORT_H_
