#include <Python.h>

#include <gtest/gtest.h>

#include "ndbridge/python/release.h"

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  PyConfig_SetBytesString(&config, &config.executable, PYTHON);
  const PyStatus status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status) != 0) Py_ExitStatusException(status);
  if (!ndbridge::Initialize().ok()) return 1;
  const int result = RUN_ALL_TESTS();
  return Py_FinalizeEx() == 0 ? result : 1;
}
