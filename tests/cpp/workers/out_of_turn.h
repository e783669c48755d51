// Helpers for the tests that use out_of_turn.py.

#ifndef TESTS_CPP_WORKERS_OUT_OF_TURN_H_
#define TESTS_CPP_WORKERS_OUT_OF_TURN_H_

#include <string>

#include "tests/cpp/workers/support.h"

namespace ndbridge::test {

inline std::string OutOfTurnScript() {
  std::string path = WORKER_SCRIPT;
  return path.replace(path.rfind("script.py"), path.npos, "out_of_turn.py");
}

// A function of that script, in a Worker or a WorkerPool.
template <class Workers>
Function Aside(const Workers& workers, const char* name) {
  return Must(workers.FunctionFromScript(OutOfTurnScript(), name));
}

// Waits until the script's `seen` gives a text that has these notes.
inline bool ComesToNote(const Function& seen, const std::string& notes) {
  return Eventually(
      [&] { return As<std::string>(seen()).find(notes) != notes.npos; });
}

}  // namespace ndbridge::test

#endif  // TESTS_CPP_WORKERS_OUT_OF_TURN_H_
