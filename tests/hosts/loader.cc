// A host that knows nothing of Python, and loads a plug-in that does.

#include "tests/platform/system.h"

int main(int argc, char** argv) {
  void* plugin = ndbridge::test::LoadPlugin(PLUGIN);
  const int result = reinterpret_cast<int (*)(int, char**)>(
      ndbridge::test::FindInPlugin(plugin, "RunScenarios"))(argc, argv);
  ndbridge::test::UnloadPlugin(plugin);
  return result;
}
