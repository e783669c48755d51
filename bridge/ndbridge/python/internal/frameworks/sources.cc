// Choosing the way in for each kind of object.

#include "ndbridge/python/internal/frameworks/sources.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/exchange_table.h"
#include "ndbridge/python/internal/dlpack/gpu_sources.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/frameworks/scipy.h"
#include "ndbridge/python/internal/frameworks/times.h"
#include "ndbridge/python/internal/frameworks/torch/tracers.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/strings.h"

namespace ndbridge::inline v1::internal {
namespace {

// Whether each item of a tuple is a number or a time, or a list or tuple that
// begins with one. A tuple of anything else usually means several tensors.
absl::StatusOr<bool> HoldsOnlyNumbers(PyObject* tuple) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); ++i) {
    PyRef first = PyRef::NewRef(PyTuple_GET_ITEM(tuple, i));
    for (size_t depth = 0; first && depth < kMaxRank; ++depth) {
      if (!PyList_Check(first.get()) && !PyTuple_Check(first.get())) break;
      NDBRIDGE_ASSIGN_OR_RETURN(
          first, Py_SIZE(first.get()) == 0
                     ? PyRef()
                     : Checked(PySequence_GetItem(first.get(), 0)));
    }
    if (first && !IsTimeScalar(first.get()) &&
        (!PyArray_IsAnyScalar(first.get()) || IsText(first.get()))) {
      return false;
    }
  }
  return true;
}

// Through `method`, the object's `__dlpack__`. `table` is that of its type.
absl::StatusOr<Source> OpenThroughDLPack(PyObject* object, PyObject* method,
                                         const ExchangeTable& table,
                                         const Require& require) {
  Stream stream;
  absl::StatusOr<Source> source = OpenProducer(object, method, require, stream);
  if (table.torch != nullptr) {
    source = CheckTorchExport(object, *table.api, *table.torch, require,
                              std::move(source));
  }
  // By its name, since a search would slow every other producer.
  const std::string_view type = TypeName(object);
  // pyarrow 23 exports a null pointer for a read-only one. Its buffer is right.
  if (IsOrdinaryError(source.status()) && type == "pyarrow.lib.Tensor")
    source = OpenThroughNumpy(object, require);
  if (source.ok() &&
      (type.starts_with("jaxlib.") || type.starts_with("pyarrow."))) {
    HoldGivenInstead(object, source->held);
  }
  if (source.ok()) return DefinedOn(stream, std::move(source));
  if (!IsOrdinaryError(source.status())) return source;
  if (IsJaxType(Py_TYPE(object))) {
    return OpenJaxArrayOnHost(object, require, source.status());
  }
  // A library of the array API standard may have dtypes that only its
  // `__array__` exports. Other producers get no second try: pyarrow's would
  // turn nulls into NaNs.
  const absl::StatusOr<PyRef> array_api = ArrayNamespaceMethod(object);
  if (!array_api.ok()) return array_api.status();
  if (!*array_api) return source;
  absl::StatusOr<Source> second = OpenThroughNumpy(object, require);
  return IsOrdinaryError(second.status()) ? std::move(source)
                                          : std::move(second);
}

// Through Arrow's interface, `__dlpack__`, the CUDA array interface, or else
// NumPy, which also reads the buffer protocol and the array interface.
absl::StatusOr<Source> OpenThroughProtocols(PyObject* object,
                                            const ExchangeTable& table,
                                            const Require& require) {
  if (IsTensorFlowType(Py_TYPE(object)))
    return OpenTensorFlowObject(object, require);
  // A quantity may offer every protocol of the array inside it.
  NDBRIDGE_RETURN_IF_ERROR(RefuseMaskOrUnit(object));
  if (absl::StatusOr<Source> column = OpenArrowColumn(object, require);
      !column.ok() || column->held.tensor) {
    if (column.ok()) HoldGivenInstead(object, column->held);
    return column;
  }
  static constinit Name dunder_dlpack("__dlpack__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method,
                            OptionalAttribute(object, dunder_dlpack));
  if (method) return OpenThroughDLPack(object, method.get(), table, require);
  static constinit Name cuda_array("__cuda_array_interface__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef interface,
                            OptionalAttribute(object, cuda_array));
  if (interface)
    return OpenCudaArray(object, interface.get(), require.stream.ordered);
  absl::StatusOr<Source> source = OpenThroughNumpy(object, require);
  if (IsOrdinaryError(source.status()) && IsScipySparse(Py_TYPE(object)))
    source = TypeError("got a sparse matrix; pass its .toarray() instead");
  return source;
}

// For `source`, which a table gave on a device. A table does not synchronize,
// so unless it names a stream that we can use, the object is asked again.
NDBRIDGE_NOINLINE absl::StatusOr<Source> OrderOnDevice(
    PyObject* object, const ExchangeTable& table, const Require& require,
    Source source) {
  if (const Device device = source.held.tensor.view().device;
      device.type == DeviceType::kCuda &&
      table.api->current_work_stream != nullptr && GpuOf(device).ok()) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Stream theirs,
                              WorkStream(*table.api, device));
    return DefinedOn(
        {std::max(theirs.handle, kLegacyStream), require.stream.ordered},
        std::move(source), /*producers=*/true, table.api);
  }
  if (table.torch == nullptr) {
    return OpenThroughProtocols(object, table, require);
  }
  // Its `__dlpack__` refuses gradients even where they are switched off.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef detached, CallMethod(object, "detach"));
  return OpenThroughProtocols(detached.get(), table, require);
}

absl::StatusOr<Source> OpenInOrder(PyObject* object, const ExchangeTable& table,
                                   const Require& require) {
  absl::StatusOr<Source> source =
      table.torch != nullptr
          ? OpenTorchTensor(object, *table.api, *table.torch, require)
          : OpenThroughTable(object, *table.api);
  if (source.ok() && source->held.tensor.view().device != Device{})
      [[unlikely]] {
    source = OrderOnDevice(object, table, require, *std::move(source));
  }
  return source;
}

}  // namespace

absl::StatusOr<Source> OpenSource(PyObject* object, const Require& require) {
  if (PyList_CheckExact(object)) return OpenValues(object, require);
  PyTypeObject* type = Py_TYPE(object);
  ExchangeTable table = KnownExchangeTable(type);
  if (table.api == nullptr) {
    if (PyArray_Check(object)) return OpenAnyArray(object, require);
    if (IsPackageTensor(type)) return OpenPackageTensor(object, require);
    if (PyCapsule_CheckExact(object)) {
      return DefinedOn(require.stream, OpenCapsule(object));
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const bool is_one, PyTuple_Check(object)
                                                     ? HoldsOnlyNumbers(object)
                                                     : true);
    if (!is_one) {
      return TypeError("expected one tensor, got a tuple of ",
                       PyTuple_GET_SIZE(object),
                       " items that are not all numbers; to make one tensor of "
                       "them, pass a list");
    }
    // NumPy would read bytes as one string.
    if (PyBytes_CheckExact(object) && require.dtype != DType::kString) {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef memory,
                                Checked(PyMemoryView_FromObject(object)));
      return OpenThroughNumpy(memory.get(), require);
    }
    if (PyList_Check(object) || PyTuple_Check(object) ||
        PyArray_IsAnyScalar(object)) {
      return OpenThroughNumpy(object, require);
    }
    NDBRIDGE_ASSIGN_OR_RETURN(table, FindExchangeTable(type));
  }
  if (table.torch != nullptr)
    NDBRIDGE_RETURN_IF_ERROR(CheckNotTracedByTorch(object));
  if (table.api == nullptr || table.own_protocol) {
    return OpenThroughProtocols(object, table, require);
  }
  return OpenInOrder(object, table, require);
}

absl::StatusOr<Tensor> FinishOpened(PyObject* object, const Source& source,
                                    const Require& require) {
  const Tensor& opened = source.held.tensor;
  if (!HasStreamEvent(opened) && !NDBRIDGE_FAULT("import_does_not_wait")) {
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(opened, WithoutGil));
  }
  SourceFacts facts = source.facts;
  // The tensor of a list or a number is made, and not copied from another.
  facts.protects_copy = true;
  if (facts.copied != CopyReason::kNone) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool sequence, IsPlainSequence(object));
    facts.protects_copy =
        !sequence && !PyArray_IsAnyScalar(object) && !IsTimeScalar(object);
  }
  return ConformSource(opened, require, facts, WithoutGil);
}

absl::StatusOr<PyRef> ArrayNamespaceMethod(PyObject* object) {
  static constinit Name name("__array_namespace__");
  return OptionalAttribute(object, name);
}

}  // namespace ndbridge::inline v1::internal
