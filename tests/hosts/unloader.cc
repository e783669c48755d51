// A host that unloads a plug-in whose copy threads are still there.

#include <chrono>
#include <cstdio>
#include <thread>

#include "tests/platform/system.h"

int main() {
  namespace test = ndbridge::test;
  void* plugin = test::LoadPlugin(PLUGIN);
  const auto copy =
      reinterpret_cast<bool (*)()>(test::FindInPlugin(plugin, "CopyOnThreads"));
  if (!copy()) return 1;
  const int with_helpers = test::ThreadsInProcess();
  test::UnloadPlugin(plugin);
  // Idle helpers end by themselves, and run the plug-in's code to do so.
  while (test::ThreadsInProcess() >= with_helpers) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  // The plug-in copies again as the process ends, with helpers at hand.
  if (!copy()) return 1;
  std::puts("ok");
}
