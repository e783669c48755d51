#include "python_ext/arguments.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "python_ext/dtype_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::TypeError;
using internal::TypeName;
using internal::ValueError;

// The position of `keyword` in `names`, or their count.
size_t FindName(PyObject* keyword, absl::Span<Name> names, size_t first) {
  // Keywords that are written in source code are interned.
  for (size_t i = first; i < names.size(); ++i) {
    if (names[i].peek() == keyword) return i;
  }
  for (size_t i = first; i < names.size(); ++i) {
    if (PyUnicode_CompareWithASCIIString(keyword, names[i].text()) == 0) {
      if (names[i].get() == nullptr) PyErr_Clear();
      return i;
    }
  }
  return names.size();
}

// A tuple of at most `count` items of an iterable.
absl::StatusOr<PyRef> FirstItems(PyObject* iterable, Py_ssize_t count) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef islice,
                            internal::ImportAttribute("itertools", "islice"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef items,
      Checked(PyObject_CallFunction(islice.get(), "On", iterable, count)));
  return Checked(PySequence_Tuple(items.get()));
}

}  // namespace

absl::Status BindArguments(const char* function, const Call& call,
                           absl::Span<Name> names, Arity arity,
                           PyObject** values) {
  if (static_cast<size_t>(call.positional) > arity.positional) {
    return TypeError(function, "() takes at most ", arity.positional,
                     " positional arguments, but got ", call.positional);
  }
  std::copy_n(call.arguments, call.positional, values);
  const Py_ssize_t keywords =
      call.keywords == nullptr ? 0 : PyTuple_GET_SIZE(call.keywords);
  for (Py_ssize_t k = 0; k < keywords; ++k) {
    PyObject* keyword = PyTuple_GET_ITEM(call.keywords, k);
    const size_t i = FindName(keyword, names, arity.positional_only);
    if (i == names.size() || values[i] != nullptr) {
      return TypeError(function, "() got ",
                       i == names.size() ? "an unexpected keyword argument '"
                                         : "multiple values for argument '",
                       internal::Str(keyword), "'");
    }
    values[i] = call.arguments[call.positional + k];
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (values[i] != nullptr) continue;
    if (i < arity.required) {
      return TypeError(function, "() is missing the argument '",
                       names[i].text(), "'");
    }
    values[i] = Py_None;
  }
  return absl::OkStatus();
}

bool HasKeyword(const Call& call, const char* name) {
  const Py_ssize_t keywords =
      call.keywords == nullptr ? 0 : PyTuple_GET_SIZE(call.keywords);
  for (Py_ssize_t k = 0; k < keywords; ++k) {
    if (IsText(PyTuple_GET_ITEM(call.keywords, k), name)) return true;
  }
  return false;
}

absl::StatusOr<int64_t> ParseInteger(PyObject* value) {
  const Py_ssize_t number = PyNumber_AsSsize_t(value, PyExc_ValueError);
  if (number == -1 && PyErr_Occurred() != nullptr) {
    return StatusFromPythonError();
  }
  return number;
}

absl::StatusOr<bool> ParseBool(PyObject* value, const char* name) {
  NDBRIDGE_ASSIGN_OR_RETURN(const auto flag, ParseFlag(value, name));
  return flag == true;
}

absl::StatusOr<Order> ParseOrder(PyObject* value) {
  if (value == Py_None) return Order::kAny;
  if (IsText(value, "C")) return Order::kC;
  if (IsText(value, "F")) return Order::kF;
  return ValueError("order must be 'C', 'F' or None, not ",
                    internal::Str(value));
}

absl::StatusOr<size_t> ParseAlignment(PyObject* value) {
  if (value == Py_None) return 0;
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t alignment, ParseInteger(value));
  if (alignment < 0) {
    return ValueError("alignment must be a power of two, not ", alignment);
  }
  NDBRIDGE_RETURN_IF_ERROR(internal::CheckAlignment(alignment));
  return alignment;
}

absl::StatusOr<std::optional<DType>> ParseOptionalDType(PyObject* value) {
  if (value == Py_None) return std::optional<DType>();
  return ParseDType(value);
}

absl::StatusOr<std::optional<Device>> ParseOptionalDevice(PyObject* value) {
  if (value == Py_None) return std::optional<Device>();
  static constinit Name torch("torch");
  static constinit Name device_id("device_id");  // As in cuda.core.
  PyRef text = PyRef::NewRef(value);
  if (!PyUnicode_Check(value)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef id,
                              internal::OptionalAttribute(value, device_id));
    if (!id && !internal::IsLoadedSubtype(Py_TYPE(value), torch, "device")) {
      return TypeError(
          "device must be a str such as 'cpu' or 'cuda:0', or a torch.device, "
          "not ",
          TypeName(value));
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        text, Checked(id ? PyUnicode_FromFormat("cuda:%S", id.get())
                         : PyObject_Str(value)));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name,
                            internal::Utf8(text.get()));
  NDBRIDGE_ASSIGN_OR_RETURN(Device device, ParseDevice(name));
  if (name == "cuda") {
    // Without a driver there is no current GPU, and whatever needs one says so.
    internal::WithoutGil([&]() -> absl::Status {
      NDBRIDGE_ASSIGN_OR_RETURN(const internal::Gpu* current,
                                internal::GpuOf({}));
      device = current->device();
      return absl::OkStatus();
    }).IgnoreError();
  }
  return std::optional(device);
}

absl::StatusOr<Stream> ParseStream(PyObject* value) {
  if (value == Py_None) return Stream();
  if (IsText(value, "current")) return Stream::Current();
  static constinit Name protocol("__cuda_stream__");
  static constinit Name native_handle("native_handle");  // As in torch.Stream.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method,
                            internal::OptionalAttribute(value, protocol));
  Py_ssize_t handle = 0;
  if (method) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef pair,
                              Checked(PyObject_CallNoArgs(method.get())));
    int version = 0;
    if (PyArg_Parse(pair.get(), "(in);__cuda_stream__ must return two ints",
                    &version, &handle) == 0) {
      return StatusFromPythonError();
    }
  } else if (PyIndex_Check(value)) {
    NDBRIDGE_ASSIGN_OR_RETURN(handle, ParseInteger(value));
  } else {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef native, internal::OptionalAttribute(value, native_handle));
    if (!native) {
      return TypeError(
          "stream must be 'current', a CUDA stream's handle, a torch.Stream, "
          "or have __cuda_stream__; got ",
          TypeName(value));
    }
    NDBRIDGE_ASSIGN_OR_RETURN(handle, ParseInteger(native.get()));
  }
  if (handle < 0) return ValueError(handle, " is not a CUDA stream's handle");
  return Stream{static_cast<uintptr_t>(handle)};
}

absl::StatusOr<Dims> ParseIntegers(absl::Span<PyObject* const> values) {
  if (values.size() > kMaxRank) {
    return ValueError("rank ", values.size(), " is above the limit of ",
                      kMaxRank);
  }
  int64_t numbers[kMaxRank];
  for (size_t i = 0; i < values.size(); ++i) {
    if (PyBool_Check(values[i]))
      return TypeError("expected an integer, got a bool");
    NDBRIDGE_ASSIGN_OR_RETURN(numbers[i], ParseInteger(values[i]));
  }
  return absl::StatusOr<Dims>(internal::kEmplace,
                              absl::MakeSpan(numbers, values.size()));
}

absl::StatusOr<Dims> ParseShape(PyObject* value) {
  if (PyTuple_CheckExact(value)) {
    return ParseIntegers(
        absl::MakeSpan(PySequence_Fast_ITEMS(value), PyTuple_GET_SIZE(value)));
  }
  if (value == Py_None) return TypeError("shape cannot be None");
  // NumPy would read all of a sequence first, however long it is.
  if (!PyTuple_Check(value) && !PyList_Check(value) &&
      PySequence_Check(value) != 0) {
    const absl::StatusOr<PyRef> first = FirstItems(value, kMaxRank + 1);
    // An array of rank 0 has no items, but may be an integer.
    if (!first.ok() && internal::IsOrdinaryError(first.status()))
      return ParseIntegers({&value, 1});
    NDBRIDGE_RETURN_IF_ERROR(first.status());
    if (static_cast<size_t>(PyTuple_GET_SIZE(first->get())) > kMaxRank)
      return ValueError("the rank is above the limit of ", kMaxRank);
    return ParseShape(first->get());
  }
  npy_intp lengths[kMaxRank];
  const int rank = PyArray_IntpFromSequence(value, lengths, kMaxRank);
  if (rank < 0) return StatusFromPythonError();
  if (static_cast<size_t>(rank) > kMaxRank) {
    return ValueError("rank ", rank, " is above the limit of ", kMaxRank);
  }
  return Dims(absl::MakeSpan(lengths, rank));
}

}  // namespace ndbridge::python_ext
