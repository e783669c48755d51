// Helpers for the tests that run service.py.

#ifndef TESTS_CPP_WORKERS_SERVICE_H_
#define TESTS_CPP_WORKERS_SERVICE_H_

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "ndbridge/platform/internal/environments.h"
#include "tests/cpp/workers/support.h"

namespace ndbridge::test {

// A function of service.py, in a Worker or a WorkerPool.
template <class Workers>
Function Served(const Workers& workers, const char* name) {
  const auto path =
      std::filesystem::path(WORKER_SCRIPT).replace_filename("service.py");
  return Must(workers.FunctionFromScript(path.string(), name));
}

inline WorkerPool NewPool(int size, const WorkerOptions& options = {}) {
  return Must(WorkerPool::Start(size, InThisBuild(options)));
}

template <class... More>
PendingCall Begin(const Function& function, const Tuple& arguments = {},
                  More... more) {
  return Must(function.Start(arguments, std::move(more)...));
}

// The result of a call that must end.
inline absl::StatusOr<Value> Ended(const PendingCall& call) {
  return call.Await(Soon(120'000));
}

// The variables of workers that exit as they start, while `scratch` has the
// file "broken", and that wait there while it has the file "slow".
inline std::map<std::string, std::string> FailingStarts(
    const Scratch& scratch) {
  scratch.Write("sitecustomize.py", R"(
import os, time
folder = os.path.dirname(__file__)
if os.path.exists(folder + "/broken"):
    os._exit(9)
while os.path.exists(folder + "/slow"):
    time.sleep(0.002)
)");
  return {{"PYTHONPATH", std::string(WORKER_PACKAGE) +
                             internal::kPathListSeparator + scratch.Path("")}};
}

// The functions `hold` and `hold_later` wait until it is opened.
class Gate {
 public:
  explicit Gate(const Scratch& scratch, std::string name = "gate")
      : scratch_(scratch), name_(std::move(name)) {}

  std::string path() const { return scratch_.Path(name_); }
  void Open() const { scratch_.Write(name_, ""); }

  // Whether that worker comes to wait in `hold`.
  bool Holds(const Worker& worker) const {
    return Eventually([&] {
      return scratch_.Has(absl::StrCat(name_, ".", worker.process_id()));
    });
  }

 private:
  const Scratch& scratch_;
  const std::string name_;
};

}  // namespace ndbridge::test

#endif  // TESTS_CPP_WORKERS_SERVICE_H_
