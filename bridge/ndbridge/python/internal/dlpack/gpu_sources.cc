#include "ndbridge/python/internal/dlpack/gpu_sources.h"

#include <cstddef>
#include <cstdint>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/exchange_table.h"
#include "ndbridge/python/internal/dlpack/torch_streams.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/dtypes.h"

namespace ndbridge::inline v1::internal {
namespace {

// Borrowed; None if it is missing.
PyObject* Field(PyObject* fields, const char* name) {
  PyObject* value = PyDict_GetItemString(fields, name);
  return value != nullptr ? value : Py_None;
}

absl::StatusOr<int64_t> ReadInteger(PyObject* value, const char* name) {
  if (!PyIndex_Check(value)) {
    return TypeError("expected an integer in '", name, "', got ",
                     TypeName(value));
  }
  const Py_ssize_t number = PyNumber_AsSsize_t(value, PyExc_ValueError);
  if (PyErr_Occurred() == nullptr) return number;
  return StatusFromPythonError();
}

absl::StatusOr<Dims> ReadDims(PyObject* value, const char* name) {
  if (!PyTuple_Check(value) ||
      std::cmp_greater(PyTuple_GET_SIZE(value), kMaxRank)) {
    return ValueError("'", name, "' must be a tuple of up to ", kMaxRank,
                      " integers");
  }
  int64_t numbers[kMaxRank];
  const size_t count = PyTuple_GET_SIZE(value);
  for (size_t i = 0; i < count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(numbers[i],
                              ReadInteger(PyTuple_GET_ITEM(value, i), name));
  }
  return Dims(absl::MakeSpan(numbers, count));
}

absl::StatusOr<NumpyDType> ReadType(PyObject* typestr) {
  if (!PyUnicode_Check(typestr)) return TypeError("'typestr' must be a str");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef owned, ToDescriptor(typestr));
  NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType type, Classify(owned.get()));
  if (Info(type.dtype).numeric()) return type;
  return TypeError("GPU memory holds numbers, not '", Str(typestr), "'");
}

absl::StatusOr<Source> ReadInterface(PyObject* object, PyObject* interface,
                                     bool ordered) {
  if (!PyDict_Check(interface)) {
    return TypeError("expected a dict, got ", TypeName(interface));
  }
  // Reading a field can run Python code, which cannot reach this copy.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef copy, Checked(PyDict_Copy(interface)));
  PyObject* fields = copy.get();
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t version,
                            ReadInteger(Field(fields, "version"), "version"));
  if (version < 0 || version > 3) {
    return BufferError("version ", version, " is unknown; ndbridge reads 3");
  }
  if (Field(fields, "mask") != Py_None) {
    return TypeError("a tensor would lose the 'mask'");
  }
  PyObject* data = Field(fields, "data");
  if (!PyTuple_Check(data) || PyTuple_GET_SIZE(data) != 2) {
    return ValueError("'data' must be a tuple of an address and a flag");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t address,
                            ReadInteger(PyTuple_GET_ITEM(data, 0), "data"));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t readonly,
                            ReadInteger(PyTuple_GET_ITEM(data, 1), "data"));
  NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType type,
                            ReadType(Field(fields, "typestr")));
  NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape,
                            ReadDims(Field(fields, "shape"), "shape"));
  TensorSpec spec(reinterpret_cast<void*>(address), type.dtype, shape);
  spec.writable = readonly == 0;
  if (PyObject* strides = Field(fields, "strides"); strides != Py_None) {
    NDBRIDGE_ASSIGN_OR_RETURN(spec.byte_strides, ReadDims(strides, "strides"));
    if (spec.byte_strides.span().size() != shape.span().size()) {
      return ValueError("'strides' and 'shape' differ in length");
    }
  }
  int64_t stream = 0;
  if (PyObject* given = Field(fields, "stream"); given != Py_None) {
    NDBRIDGE_ASSIGN_OR_RETURN(stream, ReadInteger(given, "stream"));
    if (stream <= 0) return ValueError("'stream' cannot be ", stream);
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckSpec(spec));
  int64_t dense_strides[kMaxRank];
  TensorView view = ViewOf(spec, dense_strides);

  if (view.data != nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(view.device, DeviceAt(view.data));
  }
  if (view.device == Device{} && view.size() != 0) {
    return ValueError("0x", absl::Hex(address), " is not CUDA memory");
  }
  const auto handle = static_cast<uintptr_t>(stream);
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(view.device, {handle}));
  if (view.device == Device{}) view.device = {DeviceType::kCuda, gpu->index()};
  Source source = {LocalTensor(WrapObject(object, view)),
                   {.byte_swapped = type.byte_swapped}};
  Tensor& tensor = source.held.tensor;
  if (!tensor) return NoMemory();
  if (handle != 0 && HasStreams(view.device) &&
      !NDBRIDGE_FAULT("array_interface_stream_ignored"))
    return DefinedOn({handle, ordered}, std::move(source), /*producers=*/true);
  NDBRIDGE_ASSIGN_OR_RETURN(tensor, HoldFor(*gpu, tensor));
  if (handle != 0 && !HasStreams(view.device)) {
    NDBRIDGE_ASSIGN_OR_RETURN(TensorAccess::Get(tensor)->ready,
                              gpu->Record({handle}));
  }
  return source;
}

}  // namespace

absl::StatusOr<Source> DefinedOn(Stream defining, absl::StatusOr<Source> source,
                                 bool producers,
                                 const DLPackExchangeAPI* table) {
  if (!source.ok() || !HasStreams(source->held.tensor.view().device)) {
    return source;
  }
  Tensor& tensor = source->held.tensor;
  const Device device = tensor.view().device;
  const absl::StatusOr<Gpu*> found = GpuOf(device, defining);
  if (absl::IsUnavailable(found.status())) {
    NDBRIDGE_RETURN_IF_ERROR(CheckCanOrder(device, defining));
    return source;
  }
  if (!found.ok()) return found.status();
  Gpu& gpu = **found;
  // Our own export, which has been made ready on the stream of its guard.
  if (auto order = OrderOf(tensor)) {
    TensorAccess::Get(tensor)->ready = std::move(order);
    return source;
  }
  defining = ResolveStream(
      NDBRIDGE_FAULT("import_recorded_on_default_stream") ? Stream() : defining,
      gpu.device());
  defining.ordered &= producers && IsGpuMemory(device);
  if (producers) source->facts.producer_stream = defining.handle;
  NDBRIDGE_ASSIGN_OR_RETURN(auto state,
                            DefinedByStream(gpu, defining, producers));
  if (!defining.ordered) LookForTorchStreams();  // For the fence.
  if (table != nullptr) {
    state->is_current = [table](GpuStream gpu_stream) {
      if (!HoldsGil() || PyErr_Occurred() != nullptr) return false;
      const absl::StatusOr<Stream> now =
          WorkStream(*table, gpu_stream.gpu->device());
      return now.ok() && now->handle == gpu_stream.handle;
    };
  }
  if ((IsGuarded(tensor) && !state->home().has_value()) ||
      NDBRIDGE_FAULT("import_not_fenced")) {
    TensorAccess::Get(tensor)->ready = std::move(state);
  } else {
    NDBRIDGE_ASSIGN_OR_RETURN(tensor, Guard(tensor, std::move(state)));
  }
  return source;
}

absl::StatusOr<Source> OpenCudaArray(PyObject* object, PyObject* interface,
                                     bool ordered) {
  absl::StatusOr<Source> source = ReadInterface(object, interface, ordered);
  if (source.ok()) return source;
  return WithContext(
      source.status(),
      absl::StrCat(TypeName(object), ".__cuda_array_interface__"));
}

}  // namespace ndbridge::inline v1::internal
