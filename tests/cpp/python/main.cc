#include "in_python.h"
#include "ndbridge/python/release.h"

int main(int argc, char** argv) {
  return ndbridge::test::RunTestsInPython(
      argc, argv, [] { return ndbridge::Initialize().ok(); });
}
