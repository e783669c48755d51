// ndbridge._core: the package's functions.

#include <Python.h>

#include <utility>

#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/ndbridge.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/dlpack/torch_streams.h"
#include "ndbridge/python/internal/numpy/flags.h"
#include "ndbridge/python/internal/release/shared_state.h"
#include "ndbridge/sharing/internal/sharing.h"
#include "python_ext/arguments.h"
#include "python_ext/dtype_type.h"
#include "python_ext/functions.h"
#include "python_ext/operators/operator_type.h"
#include "python_ext/quantization_type.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

bool HasOnlyAnObject(const Call& call) {
  return call.positional == 1 && call.keywords == nullptr &&
         !Py_IS_TYPE(call.arguments[0], &tensor_type);
}

absl::StatusOr<PyRef> AsTensor(const Call& call) {
  if (HasOnlyAnObject(call)) {
    return NewTensorObject(FromPython(call.arguments[0]));
  }
  static constinit Name names[] = {
      "obj",    "dtype", "order",  "alignment",    "writable", "packed",
      "device", "copy",  "stream", "quantization", "shared",   "non_blocking"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("as_tensor", call, names, {1, 1, 1}));
  const auto [object, dtype, order, alignment, writable, packed, device, copy,
              stream, quantization, shared, non_blocking] = values;
  Require require;
  NDBRIDGE_ASSIGN_OR_RETURN(require.dtype, ParseOptionalDType(dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(require.order, ParseOrder(order));
  NDBRIDGE_ASSIGN_OR_RETURN(require.alignment, ParseAlignment(alignment));
  NDBRIDGE_ASSIGN_OR_RETURN(require.writable, ParseBool(writable, "writable"));
  NDBRIDGE_ASSIGN_OR_RETURN(require.packed, ParseFlag(packed, "packed"));
  NDBRIDGE_ASSIGN_OR_RETURN(require.device, ParseOptionalDevice(device));
  NDBRIDGE_ASSIGN_OR_RETURN(require.copy, ParseCopy(copy));
  NDBRIDGE_ASSIGN_OR_RETURN(require.stream, ParseStream(stream));
  NDBRIDGE_ASSIGN_OR_RETURN(require.shared, ParseBool(shared, "shared"));
  NDBRIDGE_ASSIGN_OR_RETURN(require.non_blocking,
                            ParseBool(non_blocking, "non_blocking"));
  absl::StatusOr<Tensor> tensor =
      quantization == Py_None ? Import(object, require)
                              : ImportWithScale(object, require, quantization);
  // It may be the first shared memory, of which `multiprocessing` must learn.
  if (require.shared) NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  return NewTensorObject(std::move(tensor));
}

absl::StatusOr<PyRef> ImportToNumpy(PyObject* object, Require require,
                                    bool text = false) {
  const bool asks_for_copy = require.copy == Copy::kAlways ||
                             require.dtype.has_value() ||
                             require.order != Order::kAny;
  require.device = Device{};
  require.packed = false;
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, Import(object, require));
  if (tensor.view().dtype == DType::kString) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        PyRef array,
        ToNumpy(std::move(tensor), {.copy = require.copy, .text = text}));
    if (require.order != Order::kF) return array;
    return Checked(PyObject_CallMethod(array.get(), "copy", "s", "F"));
  }
  if (const CopyReason reason = tensor.copy_reason();
      !asks_for_copy &&
      (reason == CopyReason::kDevice || reason == CopyReason::kPacking)) {
    NDBRIDGE_ASSIGN_OR_RETURN(tensor, internal::ReadOnly(tensor));
  }
  const bool copies_again = tensor.view().dtype == DType::kResource;
  return ToNumpy(std::move(tensor),
                 {.copy = copies_again ? require.copy : Copy::kIfNeeded});
}

absl::StatusOr<PyRef> ToNumpyFunction(const Call& call) {
  if (HasOnlyAnObject(call)) return ImportToNumpy(call.arguments[0], Require());
  static constinit Name names[] = {"obj", "dtype", "order", "copy", "text"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("to_numpy", call, names, {1, 1, 1}));
  const auto [object, dtype, order, copy, text] = values;
  Require require;
  NDBRIDGE_ASSIGN_OR_RETURN(require.dtype, ParseOptionalDType(dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(require.order, ParseOrder(order));
  NDBRIDGE_ASSIGN_OR_RETURN(require.copy, ParseCopy(copy));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool as_text, ParseBool(text, "text"));
  return ImportToNumpy(object, require, as_text);
}

absl::StatusOr<PyRef> ToFrameworkFunction(const Call& call) {
  static constinit Name names[] = {"obj", "like"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("to_framework", call, names, {1, 2, 2}));
  if (Py_IS_TYPE(values[0], &tensor_type))
    return ToPythonLike(values[1], TensorOf(values[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            FromPython(values[0], internal::OrderedDefault()));
  return ToPythonLike(values[1], std::move(tensor));
}

absl::StatusOr<PyRef> Empty(const Call& call) {
  static constinit Name names[] = {"shape",  "dtype",  "alignment", "pinned",
                                   "shared", "device", "stream"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("empty", call, names, {0, 2, 2}));
  NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape, ParseShape(values[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ParseDType(values[1]));
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t alignment, ParseAlignment(values[2]));
  if (Info(dtype).kind == DTypeKind::kOpaque) {
    return internal::TypeError("empty() makes arrays of numbers, not of ",
                               Info(dtype).name);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const bool pinned, ParseBool(values[3], "pinned"));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool shared, ParseBool(values[4], "shared"));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto named, ParseOptionalDevice(values[5]));
  NDBRIDGE_ASSIGN_OR_RETURN(const Stream stream, HasKeyword(call, "stream")
                                                     ? ParseStream(values[6])
                                                     : Stream::Current());
  Device device = named.value_or(Device{});
  if (pinned) {
    if (!device.host_readable()) {
      return internal::ValueError("pinned memory is on the host, not on ",
                                  DeviceName(device));
    }
    device = {DeviceType::kCudaHost};
  }
  if (device != Device{}) internal::LookForTorchStreams();
  absl::StatusOr<Tensor> tensor;
  const internal::Waiter waiter = device != Device{} || shared
                                      ? internal::WithoutGil
                                      : internal::RunDirectly;
  NDBRIDGE_RETURN_IF_ERROR(waiter([&] {
    tensor = AllocateOn(device, dtype, shape,
                        {.alignment = alignment, .shared = shared}, stream);
    return tensor.status();
  }));
  return device.host_readable() ? ToNumpy(*std::move(tensor))
                                : NewTensorObject(std::move(tensor));
}

absl::StatusOr<PyRef> PinFunction(const Call& call) {
  static constinit Name names[] = {"obj"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("pin", call, names, {1, 1, 1}));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor tensor,
                            Import(values[0], {.copy = Copy::kNever}));
  internal::LookForTorchStreams();
  absl::StatusOr<Tensor> pinned;
  NDBRIDGE_RETURN_IF_ERROR(
      internal::WithoutGil([&] { return (pinned = Pin(tensor)).status(); }));
  return NewTensorObject(std::move(pinned));
}

absl::StatusOr<PyRef> Drain(PyObject* /*module*/) {
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  const int64_t count =
      internal::Releases().drain(internal::DrainScope::kAllUntilSignal);
  if (count < 0) return StatusFromPythonError();
  NDBRIDGE_RETURN_IF_ERROR(internal::WithoutGil([] {
    internal::TidySharedMemory();
    return absl::OkStatus();
  }));
  return Checked(PyLong_FromLongLong(count));
}

PyTypeObject* stats_type = nullptr;

PyStructSequence_Field stats_fields[] = {
    {"live", "Tensors, and owners under arrays, that are not yet released."},
    {"pending", "Deferred releases that have not finished."},
    {"copies", "Copies made so far."},
    {"bytes_copied", "The size of those copies."},
    {}};

PyStructSequence_Desc stats_description = {
    "ndbridge.Stats", "Counters of every module that uses ndbridge.",
    stats_fields, 4};

absl::StatusOr<PyRef> GetStats(PyObject* /*module*/) {
  const internal::Stats stats = internal::ReadStats();
  return Checked(PyObject_CallFunction(reinterpret_cast<PyObject*>(stats_type),
                                       "((nnnn))", stats.live, stats.pending,
                                       stats.copies, stats.bytes_copied));
}

PyMethodDef module_functions[] = {
    Method<AsTensor>(
        "as_tensor",
        R"(as_tensor(obj, /, *, dtype=None, order=None, alignment=0, writable=False, packed=None, device=None, copy=None, stream=None, quantization=None,  shared=False, non_blocking=False)
--

A Tensor that shares the memory of `obj` if the requirements allow.

obj: an array, a tensor of any framework with DLPack, a capsule, a buffer, an
    Arrow column, a list, a tuple of numbers, a scalar, or an object with
    `__array__`.
dtype: reached by a cast that keeps its kind, or moves right in the list bool,
    integer, float, complex. An integer that does not fit raises OverflowError.
order: 'C', 'F', or None for any strides.
alignment: of the first element, in bytes.
writable: writes must reach `obj`, so a copy is refused unless `copy=True`.
packed: whether sub-byte elements must, or must not, share bytes.
device: 'cpu', 'cuda:0' and so on, 'cuda' for the current GPU, 'cuda_host' for
    pinned memory, or a torch.device.
copy: None if needed, True always, False never (CopyRequiredError).
stream: the CUDA stream on which a result on a GPU is defined: a handle, a
    torch.Stream, or an object with `__cuda_stream__`. None is the legacy default
    stream. 'current' is the producer's or torch's, and chooses stream order.
quantization: a Quantization for the integers, in place of any that they have.
shared: it must be in shared memory, which `multiprocessing` sends by handle.
non_blocking: a copy from a GPU goes to pinned memory, and may still be on its way.
    An upload may still be reading a pinned source. `wait()` waits for either.

The result's `copy_reason` says why it is a copy. A copy that no argument asked
for, such as that of a byte-swapped array, is read-only.)"),
    Method<ToNumpyFunction>(
        "to_numpy",
        R"(to_numpy(obj, /, *, dtype=None, order=None, copy=None, text=False)
--

An array that shares the memory of `obj` if the requirements allow.

`text` is as in Tensor.numpy, and the other arguments as in as_tensor.)"),
    Method<ToFrameworkFunction>("to_framework", R"(to_framework(obj, /, like)
--

`obj` as an array of the framework that `like` stands for.

obj: a Tensor, or anything else that as_tensor takes.
like: an array, an array class, a module, or a name such as 'torch', 'jax',
    'tensorflow', 'cupy', 'pyarrow' or 'numpy'.

The result shares the memory, unless the framework cannot take the layout or might
write to read-only memory. A scale, or a dtype that it would narrow, is refused.)"),
    Method<Empty>(
        "empty",
        R"(empty(shape, dtype, *, alignment=64, pinned=False, shared=False, device=None, stream='current')
--

A new array with undefined contents, whose data is aligned to `alignment`.

A GPU reads and writes a `pinned` array directly. `multiprocessing` sends a
`shared` one, and any view of it, by handle.

On a GPU `device` it is a Tensor, and `stream` means what it does in as_tensor.)"),
    Method<PinFunction>("pin", R"(pin(obj, /)
--

A Tensor over the memory of `obj`, which is pinned for as long as the Tensor lives.

Nothing is copied. A GPU then reads and writes that memory directly.)"),
    Method<Drain>("drain", R"(drain()
--

Waits until all that any module has dropped is released, and returns how many.

Releases also run by themselves; this only makes the moment certain. If CUDA
tensors were dropped, it first waits for the work that their device had then.
Inside a finalizer that a release runs, it returns 0 at once.)"),
    Method<GetStats>("stats", R"(stats()
--

The current counters, summed over every module that uses ndbridge.)"),
    // Here, because it is called in a module that has not been executed.
    Method<KeepOffers>("_keep_offers", nullptr),
    {}};

absl::Status SetUp(PyObject* module) {
  NDBRIDGE_RETURN_IF_ERROR(Initialize());
  NDBRIDGE_RETURN_IF_ERROR(AddDTypes(module));
  NDBRIDGE_RETURN_IF_ERROR(AddTensorType(module));
  NDBRIDGE_RETURN_IF_ERROR(AddQuantization(module));
  NDBRIDGE_RETURN_IF_ERROR(AddOperators(module));
  NDBRIDGE_RETURN_IF_ERROR(AddAllocatorFunctions(module));
  for (PyMethodDef* more : {copy_functions, quantize_functions, block_functions,
                            pickle_functions, sharing_functions})
    NDBRIDGE_RETURN_IF_ERROR(CheckedCode(PyModule_AddFunctions(module, more)));
  NDBRIDGE_RETURN_IF_ERROR(PublishExchangeTable());
  if (stats_type == nullptr) {
    stats_type = PyStructSequence_NewType(&stats_description);
    if (stats_type == nullptr) return StatusFromPythonError();
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckedCode(PyModule_AddType(module, stats_type)));
  NDBRIDGE_RETURN_IF_ERROR(CheckedCode(
      PyModule_AddStringConstant(module, "__version__", NDB_VERSION)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef table,
      Checked(PyCapsule_New(const_cast<ndb_api*>(ndb_linked_api()),
                            NDB_CAPSULE_NAME, nullptr)));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyModule_AddObjectRef(module, "_C_API", table.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef error,
                            internal::CopyRequiredErrorClass());
  return CheckedCode(
      PyModule_AddObjectRef(module, "CopyRequiredError", error.get()));
}

int Execute(PyObject* module) {
  return internal::EnterForCode([&] { return SetUp(module); });
}

PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(Execute)},
#ifdef Py_GIL_DISABLED
                            {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
                            {}};

PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                          .m_name = "ndbridge._core",
                          .m_methods = module_functions,
                          .m_slots = slots};

}  // namespace
}  // namespace ndbridge::python_ext

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name.
PyMODINIT_FUNC PyInit__core() {
  return PyModuleDef_Init(&ndbridge::python_ext::definition);
}
