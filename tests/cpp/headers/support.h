// Helpers for the tests of host.h and ndb/host.h, which link no ndbridge.

#ifndef TESTS_CPP_HEADERS_SUPPORT_H_
#define TESTS_CPP_HEADERS_SUPPORT_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <thread>

#include "ndbridge/ndb/host.h"

#ifdef Py_PYTHON_H
#error "a host must not need Python's header"
#endif

namespace headers_test {

// They lead to this build's package, with the sanitizer that it needs.
ndb::PythonOptions WorkersOptions();

// Python in this process, which `main` starts, and what it has printed.
const ndb::Interpreter& Here();
std::string& Printed();

// A file of that name in a folder that goes with the program.
std::string WriteFile(const std::string& name, const std::string& text);

// Its tests run in this process, and again in a worker.
class Anywhere : public ::testing::TestWithParam<bool> {
 protected:
  static bool InWorker() { return GetParam(); }
  static const ndb::Python& python();
  static ndb::Function In(const char* name) {
    return python().FunctionFromScript(HEADERS_SCRIPT, name).value();
  }
  // The `repr` of an expression, or of the exception that it raises.
  static std::string Evaluate(const char* expression) {
    return In("evaluate")(expression).value().As<std::string>().value();
  }
};

inline ndb::Error ErrorIn(const ndb::Error& error) { return error; }
template <class T>
ndb::Error ErrorIn(const ndb::Result<T>& result) {
  return result.error();
}

MATCHER(Succeeds, "") {
  *result_listener << ErrorIn(arg).message();
  return ErrorIn(arg).ok();
}

MATCHER_P2(Fails, code, text, "") {
  const std::string message = ErrorIn(arg).message();
  *result_listener << ndb::CodeOf(ErrorIn(arg)) << ": " << message;
  return ndb::CodeOf(ErrorIn(arg)) == code &&
         message.find(text) != std::string::npos;
}

inline ndb::CallOptions Soon(int ms) {
  return {ndb::CallOptions::Clock::now() + std::chrono::milliseconds(ms)};
}

template <class Condition>
bool Eventually(Condition condition) {
  const ndb::CallOptions limit = Soon(60'000);
  while (!condition()) {
    if (ndb::CallOptions::Clock::now() > limit.deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

}  // namespace headers_test

#endif  // TESTS_CPP_HEADERS_SUPPORT_H_
