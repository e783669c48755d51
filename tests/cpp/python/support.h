// Helpers for tests that run inside an interpreter, with the GIL.

#ifndef TESTS_CPP_PYTHON_SUPPORT_H_
#define TESTS_CPP_PYTHON_SUPPORT_H_

#include <Python.h>

#include <cstdint>

#include "ndbridge/ndbridge.h"
#include "ndbridge/python/internal/release/shared_state.h"
#include "tests/cpp/support.h"

namespace ndbridge::test {

// Gives each test its own globals, with `np` and `md`, and checks that the
// test leaves nothing alive.
class PythonTest : public ::testing::Test {
 protected:
  void SetUp() override {
    Exec("import numpy as np, ml_dtypes as md");
    live_ = internal::ReadStats().live;
  }
  void TearDown() override {
    PyDict_Clear(globals_.get());
    DrainDecrefCache();
    EXPECT_EQ(PyErr_Occurred(), nullptr);
    EXPECT_EQ(internal::ReadStats().live, live_);
  }

  absl::StatusOr<PyRef> Try(const char* code, int mode = Py_file_input) {
    PyObject* result = PyRun_String(code, mode, globals_.get(), globals_.get());
    if (result == nullptr) return StatusFromPythonError();
    return PyRef::Steal(result);
  }
  void Exec(const char* statements) { Must(Try(statements)); }
  PyRef Eval(const char* expression) {
    return Must(Try(expression, Py_eval_input));
  }
  bool Holds(const char* expression) {
    return PyObject_IsTrue(Eval(expression).get()) == 1;
  }
  void Set(const char* name, absl::StatusOr<PyRef> value) {
    PyDict_SetItemString(globals_.get(), name, Must(std::move(value)).get());
  }

 private:
  PyRef globals_ = PyRef::Steal(PyDict_New());
  int64_t live_ = 0;
};

}  // namespace ndbridge::test

#endif  // TESTS_CPP_PYTHON_SUPPORT_H_
