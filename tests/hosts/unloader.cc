// A host that unloads a plug-in whose copy threads are still there.

#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <iterator>
#include <thread>

int main() {
  void* plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) {
    std::puts(dlerror());
    return 1;
  }
  if (!reinterpret_cast<bool (*)()>(dlsym(plugin, "CopyOnThreads"))()) return 1;
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                         {});
  };
  const auto with_helpers = threads();
  dlclose(plugin);
  // Idle helpers end by themselves, and run the plug-in's code to do so.
  while (threads() >= with_helpers) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  std::puts("ok");
}
