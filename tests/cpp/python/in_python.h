// The `main` of a test program whose tests run inside Python, with the GIL.

#ifndef NDBRIDGE_TESTS_CPP_PYTHON_IN_PYTHON_H_
#define NDBRIDGE_TESTS_CPP_PYTHON_IN_PYTHON_H_

#include <Python.h>

#include <gtest/gtest.h>

namespace ndbridge::test {

// Returns the program's exit code. `prepare` runs once Python has started, and
// no test runs unless it returns true.
inline int RunTestsInPython(int argc, char** argv, bool (*prepare)()) {
  ::testing::InitGoogleTest(&argc, argv);
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  PyConfig_SetBytesString(&config, &config.executable, PYTHON);
  const PyStatus status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status) != 0) Py_ExitStatusException(status);
  if (!prepare()) return 1;
  const int result = RUN_ALL_TESTS();
  return Py_FinalizeEx() == 0 ? result : 1;
}

}  // namespace ndbridge::test

#endif  // NDBRIDGE_TESTS_CPP_PYTHON_IN_PYTHON_H_
