// A host that pytest drives. It reads one command to a line, with tabs between
// the words, and answers each with "ok TEXT" or "error MESSAGE" and a NUL:
//
//   load NAME PATH      Script::Load
//   once NAME PATH      Function::FromScript
//   reload NAME
//   call NAME FUNCTION  TEXT is the result, if that is text.
//   drop NAME
//
// A last word of digits is a deadline in milliseconds. With the argument
// `worker`, the scripts run in a worker.

#include <chrono>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/embed/script.h"
#include "ndbridge/embed/worker.h"

namespace ndbridge {
namespace {

class Host {
 public:
  explicit Host(std::optional<Worker> worker) : worker_(std::move(worker)) {}

  absl::StatusOr<std::string> Do(const std::vector<std::string>& words) {
    CallOptions options;
    if (int limit = 0; absl::SimpleAtoi(words.back(), &limit)) {
      options.deadline =
          CallOptions::Clock::now() + std::chrono::milliseconds(limit);
    }
    const std::string& name = words.at(1);
    if (words[0] == "load") {
      NDBRIDGE_ASSIGN_OR_RETURN(const Script script,
                                worker_
                                    ? worker_->LoadScript(words.at(2), options)
                                    : Script::Load(words.at(2), options));
      scripts_.insert_or_assign(name, script);
    } else if (words[0] == "once") {
      paths_[name] = words.at(2);
      NDBRIDGE_RETURN_IF_ERROR(Find(name, "main").status());
    } else if (words[0] == "reload") {
      NDBRIDGE_RETURN_IF_ERROR(scripts_.at(name).Reload(options));
    } else if (words[0] == "drop") {
      scripts_.erase(name);
    } else {
      NDBRIDGE_ASSIGN_OR_RETURN(const Function function,
                                Find(name, words.at(2)));
      NDBRIDGE_ASSIGN_OR_RETURN(const Value result,
                                function.CallWith({}, options));
      return result.As<std::string>().value_or("");
    }
    return "";
  }

 private:
  absl::StatusOr<Function> Find(const std::string& name,
                                const std::string& function) {
    if (scripts_.contains(name)) return scripts_.at(name).GetFunction(function);
    return worker_ ? worker_->FunctionFromScript(paths_.at(name), function)
                   : Function::FromScript(paths_.at(name), function);
  }

  std::optional<Worker> worker_;
  std::map<std::string, Script> scripts_;
  std::map<std::string, std::string> paths_;
};

}  // namespace
}  // namespace ndbridge

int main(int argc, char** /*argv*/) {  // NOLINT(bugprone-exception-escape)
  std::optional<ndbridge::Interpreter> python;
  std::optional<ndbridge::Worker> worker;
  if (argc > 1) {
    worker.emplace(ndbridge::Worker::Start().value());
  } else {
    python.emplace(ndbridge::Interpreter::Start().value());
  }
  ndbridge::Host host(std::move(worker));
  for (std::string line; std::getline(std::cin, line);) {
    const auto answer = host.Do(absl::StrSplit(line, '\t'));
    std::cout << (answer.ok()
                      ? "ok " + *answer
                      : "error " + std::string(answer.status().message()))
              << '\0' << std::flush;
  }
}
