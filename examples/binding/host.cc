// A host whose script drives it through the module in bindings.cc.

#include <ndbridge/ndb/host.h>

#include <cstdio>
#include <filesystem>

#include "engine.h"

void Engine::Push(double impulse) { speed += impulse / mass; }

Engine& TheEngine() {
  static Engine engine;
  return engine;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: host SCRIPT.py, which defines drive()\n");
    return 2;
  }
  ndb::PythonOptions options;  // The module is beside this program.
  options.module_paths = {
      std::filesystem::absolute(argv[0]).parent_path().string()};
  // On a failure, `value` prints the error and ends the program.
  const auto python = ndb::Interpreter::Start(options).value();
  python.FunctionFromScript(argv[1], "drive").value()().value();
  std::printf("the speed is %g\n", TheEngine().speed);
}
