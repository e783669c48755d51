// Reading the arguments of the package's functions. Everything needs the GIL.

#ifndef PYTHON_EXT_ARGUMENTS_H_
#define PYTHON_EXT_ARGUMENTS_H_

#include <Python.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/flags.h"

namespace ndbridge::python_ext {

using internal::Checked;
using internal::CheckedCode;
using internal::Enter;
using internal::Name;
using internal::ParseCopy;
using internal::ParseFlag;
using internal::TupleOf;
using internal::WithoutGil;

// The arguments of a vectorcall.
struct Call {
  PyObject* self;
  PyObject* const* arguments;
  Py_ssize_t positional;
  PyObject* keywords;  // A tuple of names, or null.
};

// How many of a function's leading parameters are of each sort.
struct Arity {
  size_t positional_only = 0;
  size_t required = 0;
  size_t positional = 0;  // The rest are keyword-only.
};

absl::Status BindArguments(const char* function, const Call& call,
                           absl::Span<Name> names, Arity arity,
                           PyObject** values);

// Whether the call has that keyword, for a parameter whose default is not None.
bool HasKeyword(const Call& call, const char* name);

// One borrowed value for each name; None where the argument was left out.
template <size_t kCount>
absl::StatusOr<std::array<PyObject*, kCount>> Bind(const char* function,
                                                   const Call& call,
                                                   Name (&names)[kCount],
                                                   Arity arity) {
  std::array<PyObject*, kCount> values = {};
  absl::Status status = BindArguments(function, call, absl::MakeSpan(names),
                                      arity, values.data());
  if (!status.ok()) return status;
  return values;
}

template <absl::StatusOr<PyRef> (*kFunction)(const Call&)>
PyMethodDef Method(const char* name, const char* doc) {
  auto* entry = +[](PyObject* self, PyObject* const* arguments,
                    Py_ssize_t positional, PyObject* keywords) {
    return Enter(
        [&] { return kFunction({self, arguments, positional, keywords}); });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(entry)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

// The same for a method without arguments.
template <absl::StatusOr<PyRef> (*kFunction)(PyObject* self)>
PyMethodDef Method(const char* name, const char* doc) {
  return {name,
          [](PyObject* self, PyObject*) {
            return Enter([&] { return kFunction(self); });
          },
          METH_NOARGS, doc};
}

// The same for a private function of the module with one argument.
template <absl::StatusOr<PyRef> (*kFunction)(PyObject* argument)>
PyMethodDef Unary(const char* name) {
  return {name,
          [](PyObject*, PyObject* argument) {
            return Enter([&] { return kFunction(argument); });
          },
          METH_O, nullptr};
}

// Whether `value` is a str that equals the ASCII `text`.
inline bool IsText(PyObject* value, const char* text) {
  return PyUnicode_Check(value) &&
         PyUnicode_CompareWithASCIIString(value, text) == 0;
}

// Each reads None as the argument's default.
absl::StatusOr<bool> ParseBool(PyObject* value, const char* name);
absl::StatusOr<Order> ParseOrder(PyObject* value);
absl::StatusOr<size_t> ParseAlignment(PyObject* value);
absl::StatusOr<std::optional<DType>> ParseOptionalDType(PyObject* value);
absl::StatusOr<std::optional<Device>> ParseOptionalDevice(PyObject* value);
absl::StatusOr<Stream> ParseStream(PyObject* value);

absl::StatusOr<int64_t> ParseInteger(PyObject* value);
absl::StatusOr<Dims> ParseIntegers(absl::Span<PyObject* const> values);

// An integer, or a sequence of them.
absl::StatusOr<Dims> ParseShape(PyObject* value);

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_ARGUMENTS_H_
