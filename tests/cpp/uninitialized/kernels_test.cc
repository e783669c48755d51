// A linked runtime that nothing has initialized, which needs its own process.

#include <Python.h>

#include <gtest/gtest.h>

#include "../python/in_python.h"
#include "ndbridge/c_api.h"

namespace {

TEST(Uninitialized, AKernelBeginsWithoutTheGil) {
  const ndb_api* api = ndb_linked_api();
  ndb_kernel* kernel = nullptr;
  ASSERT_EQ(api->kernel_new("x[] -> out[]", nullptr, nullptr, 2, &kernel),
            nullptr);
  PyObject* number = PyFloat_FromDouble(1);
  ndb_operand operands[2] = {{.argument = number}};
  PyThreadState* thread = PyEval_SaveThread();
  ndb_error* error = api->begin_call(kernel, operands);
  EXPECT_STREQ(api->error_message(error), "");
  EXPECT_EQ(api->end_call(kernel, operands, nullptr, nullptr), nullptr);
  PyEval_RestoreThread(thread);
  Py_DECREF(number);
  api->kernel_free(kernel);
}

}  // namespace

int main(int argc, char** argv) {
  return ndbridge::test::RunTestsInPython(argc, argv, [] { return true; });
}
