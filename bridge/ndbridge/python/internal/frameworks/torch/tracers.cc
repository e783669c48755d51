#include "ndbridge/python/internal/frameworks/torch/tracers.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"

namespace ndbridge::inline v1::internal {
namespace {

// A tracer shows in one of the first keys of the thread's dispatcher, and a
// transform in one of the rest.
constexpr const char* kTracerKeys[] = {"Tracer", "Python", "PreDispatch",
                                       "FuncTorchDynamicLayerFrontMode",
                                       "VmapMode"};
constexpr size_t kFirstTransformKey = 3;

// The private parts of torch that tell quickly that no tracer runs, kept for
// ever. If one is missing, each import asks torch's public functions instead.
struct TracerSigns {
  PyRef forward_mode;  // The globals of torch.autograd.forward_ad.
  PyRef level_name;
  PyRef no_level;
  PyRef dispatch_modes;
  bool (*has_key)(uint16_t) = nullptr;  // Null if it is missing.
  uint16_t keys[std::size(kTracerKeys)] = {};
};

constinit std::atomic<const TracerSigns*> tracer_signs = nullptr;

absl::StatusOr<bool> AskTorch(const PyRef& function) {
  return IsTruthy(Checked(PyObject_CallNoArgs(function.get())));
}

absl::Status FindTracerKeys(TracerSigns& signs) {
  for (size_t i = 0; i < std::size(kTracerKeys); ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef number,
        Attribute(CallImported("torch._C", "_parse_dispatch_key",
                               Checked(PyUnicode_FromString(kTracerKeys[i]))),
                  "value"));
    if (PyArg_Parse(number.get(), "H", &signs.keys[i]) == 0)
      return StatusFromPythonError();
  }
  if (PyObject* in_torch = signs.dispatch_modes.get();
      in_torch != nullptr && PyCFunction_Check(in_torch)) {
    // c10::impl::tls_is_dispatch_key_included, as GCC and as MSVC name it.
    for (const char* name :
         {"_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
          "?tls_is_dispatch_key_included@impl@c10@@YA_NW4DispatchKey@2@@Z"}) {
      signs.has_key = reinterpret_cast<bool (*)(uint16_t)>(SymbolSeenFrom(
          reinterpret_cast<const void*>(PyCFunction_GetFunction(in_torch)),
          name));
      if (signs.has_key != nullptr) break;
    }
  }
  return absl::OkStatus();
}

NDBRIDGE_COLD NDBRIDGE_NOINLINE absl::Status FindTracerSigns() {
  TracerSigns signs;
  NDBRIDGE_ASSIGN_OR_RETURN(
      signs.forward_mode,
      ImportAttribute("torch.autograd.forward_ad", "__dict__"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      signs.level_name, Checked(PyUnicode_InternFromString("_current_level")));
  NDBRIDGE_ASSIGN_OR_RETURN(signs.no_level, Checked(PyLong_FromLong(-1)));
  static constinit Name native("torch._C");
  signs.dispatch_modes = LoadedAttribute(native, "_len_torch_dispatch_stack");
  if (absl::Status found = FindTracerKeys(signs);
      !found.ok() && !IsOrdinaryError(found)) {
    return found;
  }
  tracer_signs = new TracerSigns(std::move(signs));
  return absl::OkStatus();
}

NDBRIDGE_COLD absl::Status RefuseGraph(const char* tracer) {
  return BufferError(
      "cannot share a torch tensor while ", tracer,
      " traces a graph, which would keep the result as a "
      "constant; use an ndbridge operator, or a torch.library.custom_op");
}

NDBRIDGE_NOINLINE absl::Status AskEachTracer(PyObject* tensor) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef is_tracing,
                            ImportAttribute("torch.jit", "is_tracing"));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool jit, AskTorch(is_tracing));
  if (jit) return RefuseGraph("torch.jit");
  static constinit Name proxies("torch.fx.experimental.proxy_tensor");
  if (const PyRef get_mode = LoadedAttribute(proxies, "get_proxy_mode")) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool fx, AskTorch(get_mode));
    if (fx) return RefuseGraph("make_fx or torch.export");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef tangent,
      Attribute(CallImported("torch.autograd.forward_ad", "unpack_dual",
                             PyRef::NewRef(tensor)),
                "tangent"));
  if (tangent.get() == Py_None) return absl::OkStatus();
  return BufferError(
      "cannot share a torch tensor that has a forward-mode tangent, which "
      "would be lost; call .detach() first");
}

}  // namespace

bool BelongsToTorch(PyObject* object) {
  static constinit Name torch("torch");
  return KnownExchangeTable(Py_TYPE(object)).torch != nullptr ||
         IsLoadedSubtype(Py_TYPE(object), torch, "Tensor");
}

absl::StatusOr<bool> TorchRecordsNothing() {
  if (tracer_signs.load(std::memory_order_acquire) == nullptr) [[unlikely]]
    NDBRIDGE_RETURN_IF_ERROR(FindTracerSigns());
  const TracerSigns& signs = *tracer_signs.load(std::memory_order_acquire);
  // A level that is missing, or another object, is left to the full check.
  if (PyDict_GetItemWithError(signs.forward_mode.get(),
                              signs.level_name.get()) != signs.no_level.get()) {
    return false;
  }
  return signs.has_key != nullptr &&
         std::none_of(signs.keys, signs.keys + kFirstTransformKey,
                      signs.has_key);
}

absl::StatusOr<bool> TorchTransformsNothing() {
  NDBRIDGE_ASSIGN_OR_RETURN(const bool nothing, TorchRecordsNothing());
  if (!nothing) return false;
  const TracerSigns& signs = *tracer_signs.load(std::memory_order_acquire);
  return std::none_of(signs.keys + kFirstTransformKey, std::end(signs.keys),
                      signs.has_key);
}

absl::Status CheckNotTracedByTorch(PyObject* tensor) {
  NDBRIDGE_ASSIGN_OR_RETURN(const bool nothing, TorchRecordsNothing());
  return nothing ? absl::OkStatus() : AskEachTracer(tensor);
}

absl::Status CheckNoDispatchMode() {
  NDBRIDGE_ASSIGN_OR_RETURN(const bool nothing, TorchRecordsNothing());
  if (nothing) return absl::OkStatus();
  // torch has no public way to ask.
  const PyRef& modes = tracer_signs.load()->dispatch_modes;
  if (!modes) {
    return BufferError(
        "this torch cannot say whether a TorchDispatchMode is active; pass the "
        "tensor's .numpy()");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const bool active, AskTorch(modes));
  if (!active) return absl::OkStatus();
  return BufferError(
      "a TorchDispatchMode is active, and would not see the kernel run; use "
      "an ndbridge operator, or a torch.library.custom_op");
}

}  // namespace ndbridge::inline v1::internal
