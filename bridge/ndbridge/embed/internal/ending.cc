#include "ndbridge/embed/internal/ending.h"

#include <Python.h>

#include <cstdint>
#include <string>

#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kEndingSource[] = {
#include "ending_py.inc"
    0};
constinit EmbeddedFile ending_py(kEndingSource);

// The result of a function of ending.py, or null once its failure is printed.
template <class... Arguments>
PyRef EndingStep(const char* function, const char* format,
                 Arguments... arguments) {
  PyRef result = PyRef::Steal(
      Enter([&] { return ending_py.Call(function, format, arguments...); }));
  if (!result) PyErr_WriteUnraisable(nullptr);
  return result;
}

}  // namespace

uint64_t NativeThreadId() { return PyThread_get_thread_native_id(); }

absl::Status PrepareEnding(uint64_t starter) {
  return ending_py.Call("prepare", "K", starter).status();
}

std::string BeginEnding() {
  const PyRef names = EndingStep("begin", nullptr);
  return names ? Str(names.get()) : "";
}

bool LeaveEndingTo(uint64_t thread) {
  return EndingStep("leave_the_end_to", "K", thread).get() == Py_True;
}

bool FinishEnding() {
  EndingStep("finish", nullptr);
  return Py_FinalizeEx() == 0;
}

}  // namespace ndbridge::inline v1::internal
