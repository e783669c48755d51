// TensorFlow's Python tensors, both ways.

#include <optional>

#include "absl/strings/match.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/consumers.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/strings.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kTensorFlowDLPack[] = "tensorflow.experimental.dlpack";
constinit Name tensorflow_module("tensorflow");

// Its DLPack functions refuse the other types, or abort on them.
bool CrossesTensorFlowsDLPack(const DTypeInfo& info) {
  return !info.quantized() &&
         (info.buffer != nullptr || info.dtype == DType::kBfloat16);
}

absl::StatusOr<DType> DTypeOfTensorFlowObject(PyObject* object) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef type, Attribute(object, "dtype"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef number,
                            Attribute(type.get(), "as_datatype_enum"));
  int value = 0;
  if (PyArg_Parse(number.get(), "i", &value) == 0) {
    return StatusFromPythonError();
  }
  const std::optional<DType> dtype = DTypeFromTensorFlow(value);
  if (dtype.has_value() && *dtype != DType::kResource) return *dtype;
  return TypeError("a TensorFlow tensor of ", Str(type.get()),
                   " has no tensor form; a resource or a variant is a live C++ "
                   "object");
}

// `__array__` is a view of host memory, but marked as writable, and without a
// quantized type's label. At rank 0 it is a scalar.
absl::StatusOr<Source> OpenThroughDunderArray(PyObject* object, DType dtype,
                                              const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef device,
                            Attribute(object, "backing_device"));
  const bool on_host = absl::StrContains(Str(device.get()), "CPU");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, CallMethod(object, "__array__"));
  NDBRIDGE_ASSIGN_OR_RETURN(Source source,
                            PyArray_Check(array.get())
                                ? OpenArray(array.get(), require)
                                : OpenValues(array.get(), require));
  if (!on_host) source.facts.copied = CopyReason::kDevice;
  TensorView view = source.held.tensor.view();
  view.dtype = dtype;
  view.writable &= source.facts.copied != CopyReason::kNone;
  NDBRIDGE_ASSIGN_OR_RETURN(source.held.tensor,
                            Alias(source.held.tensor, view));
  return source;
}

absl::StatusOr<Source> OpenEagerTensor(PyObject* object, DType dtype,
                                       const Require& require) {
  if (!CrossesTensorFlowsDLPack(Info(dtype))) {
    return OpenThroughDunderArray(object, dtype, require);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef capsule,
      CallImported(kTensorFlowDLPack, "to_dlpack", PyRef::NewRef(object)));
  return OpenSource(capsule.get(), require);
}

// Unlike torch.autograd.Function, tf.custom_gradient leaves the tapes running
// while it calls its function. Only the frame of a private function shows that
// it is there. Without that function, a watched tensor is always refused.
absl::StatusOr<bool> IsInCustomGradient() {
  static constinit Name module("tensorflow.python.ops.custom_gradient");
  const PyRef caller = LoadedAttribute(module, "_eager_mode_decorator");
  if (!caller) return false;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef wanted,
                            Attribute(caller.get(), "__code__"));
  PyRef frame = PyRef::NewRef(AsObject(PyEval_GetFrame()));
  while (frame) {
    auto* own = reinterpret_cast<PyFrameObject*>(frame.get());
    const PyRef code = PyRef::Steal(AsObject(PyFrame_GetCode(own)));
    if (code.get() == wanted.get()) return true;
    frame = PyRef::Steal(AsObject(PyFrame_GetBack(own)));
  }
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  return false;
}

// Fails if a GradientTape or a ForwardAccumulator watches the eager TensorFlow
// tensor `tensor`, unless tf.custom_gradient supplies the gradient.
absl::Status CheckNotWatchedByTensorFlow(PyObject* tensor) {
  // Private: a tape has no public way to be found, or to say what it watches.
  static constinit Name tapes("tensorflow.python.pywrap_tfe");
  const PyRef ask =
      LoadedAttribute(tapes, "TFE_Py_TapeSetPossibleGradientTypes");
  if (!ask) {
    return BufferError(
        "this TensorFlow cannot say whether a tape watches a tensor; pass the "
        "tensor's .numpy()");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const bool watched,
      IsTruthy(Checked(PyObject_CallFunction(ask.get(), "[O]", tensor))));
  if (!watched) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(const bool supplied, IsInCustomGradient());
  if (supplied) return absl::OkStatus();
  return BufferError(
      "cannot share a TensorFlow tensor that a GradientTape or a "
      "ForwardAccumulator watches, since its gradient would be lost; pass "
      "tf.stop_gradient(x), or make the call under tf.custom_gradient");
}

}  // namespace

bool IsTensorFlowType(PyTypeObject* type) {
  return IsLoadedSubtype(type, tensorflow_module, "Tensor") ||
         IsLoadedSubtype(type, tensorflow_module, "Variable");
}

absl::StatusOr<Source> OpenTensorFlowObject(PyObject* object,
                                            const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, DTypeOfTensorFlowObject(object));
  if (dtype == DType::kString) {
    NDBRIDGE_RETURN_IF_ERROR(CheckStringsAllowed(require));
  }
  const bool variable =
      !IsLoadedSubtype(Py_TYPE(object), tensorflow_module, "Tensor");
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef tensor, variable
                              ? CallImported("tensorflow", "convert_to_tensor",
                                             PyRef::NewRef(object))
                              : PyRef::NewRef(object));
  static constinit Name backing_device("backing_device");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef eager,
                            OptionalAttribute(tensor.get(), backing_device));
  if (!eager) {
    return TypeError("a ", TypeName(tensor.get()),
                     " is a node of a TensorFlow graph, and has no values yet");
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckNotWatchedByTensorFlow(tensor.get()));
  NDBRIDGE_ASSIGN_OR_RETURN(Source source,
                            OpenEagerTensor(tensor.get(), dtype, require));
  // An assignment may or may not reach the memory that a variable has now.
  if (variable && !source.facts.private_copy) {
    source.facts.must_copy = CopyReason::kSequence;
  }
  return source;
}

absl::StatusOr<PyRef> GiveToTensorFlow(const Tensor& tensor) {
  const DTypeInfo& info = Info(Info(tensor.view().dtype).storage);
  if (info.tensorflow < 0 || info.dtype == DType::kResource) {
    return BufferError("TensorFlow has no type for ", info.name);
  }
  if (!CrossesTensorFlowsDLPack(info)) {
    // It may keep the array's memory, and its Inplace ops write to that.
    return CallImported(
        "tensorflow", "convert_to_tensor",
        ToNumpy(tensor,
                {.copy = tensor.view().writable && !tensor.view().packed &&
                                 tensor.view().device.host_readable()
                             ? Copy::kIfNeeded
                             : Copy::kAlways}));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor safe, SuitTo(kTensorFlow, tensor));
  // It names no stream.
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(safe, WithoutGil));
  return CallImported(kTensorFlowDLPack, "from_dlpack",
                      ToCapsule(safe, {.legacy = true}));
}

}  // namespace ndbridge::inline v1::internal
