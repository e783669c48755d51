// A host that knows nothing of Python, and loads a plug-in that does.

#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  void* plugin = dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) {
    std::puts(dlerror());
    return 1;
  }
  const int result = reinterpret_cast<int (*)(int, char**)>(
      dlsym(plugin, "RunScenarios"))(argc, argv);
  dlclose(plugin);
  return result;
}
