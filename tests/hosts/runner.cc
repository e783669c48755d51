// A host for the tests that pytest drives. It starts Python, calls `main` of a
// script, and ends, with the options and on the threads that its arguments
// name:
//
//   runner SCRIPT [WORD...] [NAME=VALUE...]

#include <chrono>
#include <future>
#include <iostream>
#include <map>
#include <string>
#include <thread>

#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/embed/script.h"

namespace {

// The Object is dropped without the GIL, so another thread releases it.
absl::Status CallAsObject(const std::string& path) {
  const auto script = ndbridge::Script::Load(path);
  if (!script.ok()) return script.status();
  absl::Status status = script->Module()->CallMethod("main").status();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  return status;
}

absl::Status CallAsFunction(const std::string& path) {
  const auto main = ndbridge::Function::FromScript(path, "main");
  return main.ok() ? (*main)().status() : main.status();
}

int Report(const absl::Status& status) {
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  std::map<std::string, std::string> given;
  for (int i = 2; i < argc; ++i) {
    const std::string word = argv[i];
    given[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  const auto launch = [&](const char* word) {
    return given.contains(word) ? std::launch::async : std::launch::deferred;
  };
  ndbridge::InterpreterOptions options = {.virtual_env = given["virtual_env"],
                                          .home = given["home"]};
  if (given.contains("module_path"))
    options.module_paths = {given["module_path"]};
  if (given.contains("install"))
    options.signal_handlers = ndbridge::SignalHandlers::kInstall;
  static auto python = ndbridge::Interpreter::Start(options);
  if (!python.ok()) return Report(python.status());
  const auto call = given.contains("as_object") ? CallAsObject : CallAsFunction;
  absl::Status status =
      std::async(launch("call_on_thread"), call, argv[1]).get();
  if (given.contains("end_at_exit")) return Report(status);
  status.Update(std::async(launch("end_on_thread"), [&] {
                  return python->Shutdown();
                }).get());
  return Report(status);
}
