// Helpers for tests of the C table, which is linked in here.

#ifndef TESTS_CPP_TABLE_SUPPORT_H_
#define TESTS_CPP_TABLE_SUPPORT_H_

#include <Python.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/ndb.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "tests/cpp/python/support.h"

namespace ndbridge::test {

using ::testing::HasSubstr;

inline const ndb_api& api = *ndb_linked_api();

// Frees `error`, and returns its message. Success is "".
inline std::string Said(ndb_error* error) {
  return ndb::Error(&api, error).message();
}

// The same for an entry that returns a Python object.
inline std::string Said(PyObject* result) {
  Py_XDECREF(result);
  return result != nullptr ? "" : Said(api.error_from_python());
}

template <class T>
T Must(ndb::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  return *std::move(result);
}

template <class T>
std::vector<T> ElementsOf(const ndb::Tensor& tensor) {
  const auto array =
      Must(ndb::Array<const T, ndb::AnyShape, NDB_C_ORDER>::From(tensor));
  return {array.begin(), array.end()};
}

class TableTest : public PythonTest {
 protected:
  static void Count(void* counter) { ++*static_cast<int*>(counter); }

  ndb::Tensor Import(const char* expression, const ndb::Require& require = {}) {
    return Must(ndb::FromPython(Eval(expression).get(), require));
  }
  void Bind(const char* name, PyObject* result) {
    Set(name, internal::Checked(result));
  }

  // Takes over what the last entry stored in `out_`.
  ndb::Tensor Out() { return {&api, std::exchange(out_, nullptr)}; }

  float data_[6] = {0, 1, 2, 3, 4, 5};
  int64_t shape_[2] = {2, 3};
  ndb_view view_ = {.struct_size = sizeof view_,
                    .data = data_,
                    .shape = shape_,
                    .rank = 2,
                    .dtype = NDB_FLOAT32,
                    .writable = 1};
  ndb_tensor* out_ = nullptr;
  int releases_ = 0;
};

}  // namespace ndbridge::test

#endif  // TESTS_CPP_TABLE_SUPPORT_H_
