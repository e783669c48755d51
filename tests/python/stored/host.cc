// Usage: host [--reloadable] SCRIPT... Calls each script's `main`.
//
// record.py builds this against a release, so it uses only what release 0.1
// had, where that is all there is.

#include <iostream>
#include <string>

#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#if __has_include("ndbridge/embed/script.h")
#include "ndbridge/embed/script.h"
#endif

namespace {

absl::StatusOr<ndbridge::Function> FindMain(const std::string& path,
                                            [[maybe_unused]] bool reloadable) {
#if __has_include("ndbridge/embed/script.h")
  if (reloadable) {
    const auto script = ndbridge::Script::Load(path);
    if (!script.ok()) return script.status();
    return script->GetFunction("main");
  }
#endif
  return ndbridge::Function::FromScript(path, "main");
}

}  // namespace

int main(int count, char** arguments) {
  const auto python = ndbridge::Interpreter::Start();
  absl::Status status = python.status();
  const bool reloadable = std::string(arguments[1]) == "--reloadable";
  for (int i = reloadable ? 2 : 1; i < count && status.ok(); ++i) {
    const auto function = FindMain(arguments[i], reloadable);
    status = function.ok() ? (*function)().status() : function.status();
  }
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
