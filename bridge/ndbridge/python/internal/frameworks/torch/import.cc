#include "ndbridge/python/internal/frameworks/torch/import.h"

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/cpython/private_api.h"
#include "ndbridge/python/internal/frameworks/torch/abi.h"
#include "ndbridge/python/internal/frameworks/torch/memory.h"
#include "ndbridge/python/internal/frameworks/torch/refusals.h"

namespace ndbridge::inline v1::internal {

// Looking these up on every tensor would take a tenth of an import's time.
struct TorchMethods {
  // A method without arguments. One in C is called without Python's wrapper.
  struct Method {
    PyObject* operator()(PyObject* tensor) const {
      return direct != nullptr
                 ? direct(tensor, nullptr)
                 : PyObject_Vectorcall(object.get(), &tensor, 1, nullptr);
    }

    PyRef object;
    PyCFunction direct = nullptr;
  };

  PyRef tensor_type;
  Method untyped_storage;
  Method storage_offset;
  Method is_conj;
  Method is_neg;
  PyRef requires_grad;
  const PyGetSetDef* direct_requires_grad = nullptr;  // If it is written in C.
  PyRef is_grad_enabled;
  PyRef increment_version;
  TorchAbi abi;
  bool can_hold_memory = false;
};

namespace {

constinit std::atomic<const TorchMethods*> torch_methods = nullptr;

// Consumes `answer`, a new reference or null. Negative with an exception set.
int IsYes(PyObject* answer) {
  if (answer == nullptr) return -1;
  const bool yes = answer != Py_False;
  Py_DECREF(answer);
  return yes ? 1 : 0;
}

// Negative with an exception set.
int RequiresGrad(PyObject* object, const TorchMethods& torch) {
  PyObject* property = torch.requires_grad.get();
  const PyGetSetDef* direct = torch.direct_requires_grad;
  return IsYes(direct != nullptr ? direct->get(object, direct->closure)
                                 : Py_TYPE(property)->tp_descr_get(
                                       property, object, nullptr));
}

// As torch's own `.numpy()` decides.
absl::Status CheckNoGradient(PyObject* object, DType dtype,
                             const TorchMethods& torch) {
  if (Info(dtype).kind < DTypeKind::kFloat) return absl::OkStatus();
  int tracked = RequiresGrad(object, torch);
  if (tracked > 0) {
    tracked = IsYes(PyObject_CallNoArgs(torch.is_grad_enabled.get()));
  }
  if (tracked == 0) return absl::OkStatus();
  return Unshareable(tracked, "requires grad", "detach");
}

// torch exports these two with wrong values.
absl::Status CheckNotLazy(PyObject* object, DType dtype,
                          const TorchMethods& torch) {
  if (Info(dtype).kind == DTypeKind::kComplex) {
    if (const int conjugate = IsYes(torch.is_conj(object))) {
      return Unshareable(conjugate, "is a conjugate view", "resolve_conj");
    }
  }
  const int negated = IsYes(torch.is_neg(object));
  if (negated == 0) return absl::OkStatus();
  return Unshareable(negated, "is a negated view", "resolve_neg");
}

// Makes `held` a tensor of `layout` that owns the object's memory, unless that
// is not simply the values. A subclass that wraps other tensors has a storage
// at address 0, and any storage can be shrunk. `known` may be null. Sets
// `must_copy` if torch could free the memory under the tensor.
absl::Status HoldStorage(PyObject* object, const DLPackExchangeAPI& api,
                         const DLPackLayout& layout, const TorchMethods& torch,
                         LocalTensor& held, bool& must_copy,
                         const TorchAbi::Facts* known = nullptr) {
  const TensorView& view = layout.view;
  const PyRef storage = PyRef::Steal(torch.untyped_storage(object));
  if (!storage) return StatusFromPythonError();
  TorchAbi::Facts facts;
  auto& [offset, bytes, conjugate, negated] = facts;
  if (known != nullptr) {
    facts = *known;
  } else if (!torch.abi.Ask(object, facts)) {
    facts = {};
    bytes = PyMapping_Size(storage.get());  // `len` would look a method up.
    if (PyObject* number = bytes < 0 ? nullptr : torch.storage_offset(object)) {
      offset = PyLong_AsLongLong(number);
      Py_DECREF(number);
    }
  }
  if (offset < 0) return StatusFromPythonError();
  // torch counts packed fp4 in pairs, which fill a byte each.
  const uint64_t start =
      static_cast<uint64_t>(offset) * Info(view.dtype).itemsize();
  StorageHolds::Taken taken = {};
  const Extent extent = ExtentOf(view);
  if (extent.end == extent.begin) {
    held.tensor = WrapObject(storage.get(), view);
    if (!held.tensor) return NoMemory();
  } else {
    if (extent.begin == start) return NoMemoryOfItsOwn(object);
    if (start + (extent.end - extent.begin) > static_cast<uint64_t>(bytes)) {
      return BufferError("cannot share a torch tensor, ", Summary(view),
                         ", that lies outside its storage of ", bytes,
                         " bytes");
    }
    const StorageHolds::Outcome outcome =
        WrapStorage(storage.get(), view, held.tensor, taken);
    if (outcome == StorageHolds::kFailed) return StatusFromPythonError();
    must_copy = outcome == StorageHolds::kUnsupported;
    if (!must_copy &&
        reinterpret_cast<uintptr_t>(taken.data) != extent.begin - start) {
      return BufferError("a torch tensor's storage changed during its import");
    }
  }
  if (taken.hold != nullptr && taken.context != taken.data) [[unlikely]] {
    NDBRIDGE_RETURN_IF_ERROR(HoldLenderInstead(api, taken, held));
  }
  TensorAccess::Get(held.tensor)->handle_offset = layout.handle_offset;
  // Last, because it lets go of the GIL.
  return conjugate || negated ? CheckNotLazy(object, view.dtype, torch)
                              : absl::OkStatus();
}

// The layout is valid only until Python code runs, so it is copied at once.
absl::Status ReadLayout(PyObject* object, const DLPackExchangeAPI& api,
                        DLPackLayout& layout) {
  DLTensor described;
  if (api.dltensor_from_py_object_no_sync(object, &described) != 0) {
    return StatusFromPythonError();
  }
  return layout.Read(described, /*flags=*/0);
}

// After ReadLayout has failed with `refusal`. torch has dtypes that it exports
// only when they are viewed as integers.
NDBRIDGE_COLD absl::Status ReadLayoutAsIntegers(PyObject* object,
                                                const DLPackExchangeAPI& api,
                                                const TorchMethods& torch,
                                                const absl::Status& refusal,
                                                DLPackLayout& layout) {
  if (!IsOrdinaryError(refusal)) return refusal;
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string name,
                            TorchAttributeText(object, "dtype"));
  const std::optional<DType> dtype =
      DTypeFromName(std::string_view(name).substr(name.find('.') + 1));
  const std::optional<DType> integers =
      dtype.has_value() ? DetailsOf(*dtype).torch_carrier : std::nullopt;
  if (!dtype.has_value() || !integers.has_value()) {
    return ExplainRefusal(object, refusal);
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckNotLazy(object, *dtype, torch));
  const absl::StatusOr<PyRef> viewed = ViewInTorch(object, *integers);
  const absl::Status status =
      viewed.ok() ? ReadLayout(viewed->get(), api, layout) : viewed.status();
  layout.view.dtype = *dtype;
  return status.ok() ? status : ExplainRefusal(object, status);
}

// HoldStorage, with the layout and the checks that come before and after.
absl::Status HoldChecked(PyObject* object, const DLPackExchangeAPI& api,
                         const TorchMethods& torch, LocalTensor& held,
                         bool& must_copy) {
  DLPackLayout layout;
  DLTensor described;
  TorchAbi::Facts facts;
  const bool known = torch.abi.Describe(object, described, facts) &&
                     layout.Read(described, /*flags=*/0).ok();
  if (const absl::Status read =
          known ? absl::OkStatus() : ReadLayout(object, api, layout);
      !read.ok()) [[unlikely]] {
    NDBRIDGE_RETURN_IF_ERROR(
        ReadLayoutAsIntegers(object, api, torch, read, layout));
  }
  if (absl::Status status = HoldStorage(object, api, layout, torch, held,
                                        must_copy, known ? &facts : nullptr);
      !status.ok()) [[unlikely]] {
    if (KeptException(status) == nullptr) return status;
    return ExplainRefusal(object, status);
  }
  return CheckNoGradient(object, layout.view.dtype, torch);
}

// For a tensor whose memory cannot be held. No other code can reach a clone, so
// that keeps its memory.
NDBRIDGE_COLD absl::StatusOr<Source> OpenClone(PyObject* object,
                                               const DLPackExchangeAPI& api,
                                               const TorchMethods& torch,
                                               const Require& require) {
  if (!AllowsCopy(require)) return CannotHold(require);
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef clone, CallMethod(object, "clone"));
  Source source = {
      .facts = {.copied = CopyReason::kSequence, .private_copy = true}};
  bool must_copy = false;
  NDBRIDGE_RETURN_IF_ERROR(
      HoldChecked(clone.get(), api, torch, source.held, must_copy));
  return source;
}

// CheckTorchExport, with the subclass's `__torch_function__` switched off.
absl::StatusOr<Source> CheckAsPlainTensor(PyObject* object,
                                          const DLPackExchangeAPI& api,
                                          const TorchMethods& torch,
                                          const Require& require,
                                          absl::StatusOr<Source> exported) {
  if (!exported.ok()) return ExplainRefusal(object, exported.status());
  const TensorRep& rep = *TensorAccess::Get(exported->held.tensor);
  DLPackLayout own;
  if (absl::Status read = ReadLayout(object, api, own);
      !read.ok() || own.view.data != rep.view.data) {
    if (read.ok() || IsOrdinaryError(read)) return exported;
    return read;
  }
  // A read-only export may still share memory with a lazy clone. Asking for the
  // address gives the tensor memory of its own.
  NDBRIDGE_RETURN_IF_ERROR(CallMethod(object, "data_ptr").status());
  NDBRIDGE_RETURN_IF_ERROR(ReadLayout(object, api, own));
  TensorView view = rep.view;
  view.data = own.view.data;
  Source source;
  bool must_copy = false;
  NDBRIDGE_RETURN_IF_ERROR(
      HoldStorage(object, api, own, torch, source.held, must_copy));
  if (must_copy) {
    // On a GPU the clone would come after the export, which is what is awaited.
    return own.view.device == Device{} && own.view.dtype == rep.view.dtype &&
                   own.view.shape == rep.view.shape &&
                   own.view.byte_strides == rep.view.byte_strides
               ? OpenClone(object, api, torch, require)
               : CannotHold({.copy = Copy::kNever});
  }
  NDBRIDGE_ASSIGN_OR_RETURN(source.held.tensor,
                            Alias(source.held.tensor, view));
  TensorAccess::Get(source.held.tensor)->handle_offset = rep.handle_offset;
  return source;
}

// The first definition of `name` among the bases of `type`, borrowed, or null.
PyObject* Definition(PyObject* type, const char* name) {
  PyObject* bases = reinterpret_cast<PyTypeObject*>(type)->tp_mro;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bases); ++i) {
    PyObject* members =
        reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(bases, i))->tp_dict;
    if (PyObject* found =
            members ? PyDict_GetItemString(members, name) : nullptr) {
      return found;
    }
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<const TorchMethods*> FindTorchMethods() {
  if (torch_methods != nullptr) return torch_methods.load();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef type,
                            ImportAttribute("torch", "Tensor"));
  TorchMethods torch;
  for (const auto& [method, name] :
       {std::pair(&torch.untyped_storage, "untyped_storage"),
        std::pair(&torch.storage_offset, "storage_offset"),
        std::pair(&torch.is_conj, "is_conj"),
        std::pair(&torch.is_neg, "is_neg")}) {
    NDBRIDGE_ASSIGN_OR_RETURN(method->object, Attribute(type.get(), name));
    method->direct = FunctionOfMethod(method->object.get());
  }
  NDBRIDGE_ASSIGN_OR_RETURN(torch.requires_grad,
                            Attribute(type.get(), "requires_grad"));
  if (Py_TYPE(torch.requires_grad.get())->tp_descr_get == nullptr) {
    return TypeError("torch.Tensor.requires_grad is not a property");
  }
  torch.direct_requires_grad = FunctionsOfProperty(torch.requires_grad.get());
  NDBRIDGE_ASSIGN_OR_RETURN(torch.is_grad_enabled,
                            ImportAttribute("torch", "is_grad_enabled"));
  // Private: the C function under `autograd.graph.increment_version`. A caster
  // calls it where an interrupt that Python code noticed could not be raised.
  static constinit Name native("torch._C");
  torch.increment_version = LoadedAttribute(native, "_increment_version");
  if (!torch.increment_version) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        torch.increment_version,
        ImportAttribute("torch.autograd.graph", "increment_version"));
  }
  torch.abi =
      TorchAbi(reinterpret_cast<const void*>(torch.untyped_storage.direct));
  torch.tensor_type = PyRef::NewRef(type.get());
  NDBRIDGE_ASSIGN_OR_RETURN(torch.can_hold_memory, PrepareTorchMemory());
  return torch_methods = new TorchMethods(std::move(torch));
}

absl::StatusOr<bool> HasOwnProtocol(PyTypeObject* type) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef tensor,
                            ImportAttribute("torch", "Tensor"));
  // Its `__torch_function__` is the one that means "none".
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef parameter,
                            ImportAttribute("torch.nn", "Parameter"));
  for (const char* name :
       {"__dlpack__", "__dlpack_c_exchange_api__", "__torch_function__"}) {
    const PyObject* own = Definition(reinterpret_cast<PyObject*>(type), name);
    if (own != Definition(tensor.get(), name) &&
        own != Definition(parameter.get(), name)) {
      return true;
    }
  }
  return false;
}

absl::Status HoldTorchTensor(PyObject* object, const DLPackExchangeAPI& api,
                             const TorchMethods& torch, LocalTensor& held) {
  bool must_copy = false;
  absl::Status status = HoldChecked(object, api, torch, held, must_copy);
  if (!must_copy || !status.ok()) [[likely]]
    return status;
  return CannotHold({.copy = Copy::kNever});
}

absl::StatusOr<Source> OpenTorchTensor(PyObject* object,
                                       const DLPackExchangeAPI& api,
                                       const TorchMethods& torch,
                                       const Require& require) {
  absl::StatusOr<Source> source(kEmplace);  // Built in place, for speed.
  bool must_copy = false;
  absl::Status status =
      HoldChecked(object, api, torch, source->held, must_copy);
  if (!status.ok()) [[unlikely]] {
    source = std::move(status);
  } else if (must_copy) [[unlikely]] {
    source = OpenClone(object, api, torch, require);
  }
  return source;
}

Tensor AllocateInTorch(const TorchMethods& torch, DType dtype,
                       absl::Span<const int64_t> shape, Order order,
                       PyRef& object) {
  if (!torch.can_hold_memory) return {};
  int64_t strides[kMaxRank];
  int64_t byte_strides[kMaxRank];
  FillDenseStrides(shape, 1, order, strides);
  FillDenseStrides(shape, Info(dtype).itemsize(), order, byte_strides);
  void* data = nullptr;
  PyRef made = PyRef::Steal(torch.abi.Allocate(dtype, shape, strides, data));
  if (!made) return {};
  Tensor tensor = WrapNewTorchTensor(
      made.get(), {.data = data,
                   .dtype = dtype,
                   .writable = true,
                   .shape = shape,
                   .byte_strides = {byte_strides, shape.size()}});
  if (tensor) object = std::move(made);
  return tensor;
}

absl::StatusOr<Source> CheckTorchExport(PyObject* object,
                                        const DLPackExchangeAPI& api,
                                        const TorchMethods& torch,
                                        const Require& require,
                                        absl::StatusOr<Source> exported) {
  // A refusal in the subclass's own words stands.
  if (KeptException(exported.status()) != nullptr) return exported;
  // Private, but the only way to ask a subclass for its storage without its
  // `__torch_function__`, which may refuse or answer for another tensor.
  // Without it, such a subclass is refused.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                            Checked(PyImport_ImportModule("torch._C")));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef plain,
      CallMethod(module.get(), "DisableTorchFunctionSubclass"));
  NDBRIDGE_RETURN_IF_ERROR(CallMethod(plain.get(), "__enter__").status());
  absl::StatusOr<Source> source = CatchNoMemory([&] {
    return CheckAsPlainTensor(object, api, torch, require, std::move(exported));
  });
  NDBRIDGE_RETURN_IF_ERROR(
      CallMethod(plain.get(), "__exit__", "OOO", Py_None, Py_None, Py_None)
          .status());
  return source;
}

bool IsPlainTorchTensorAt(const void* data, PyObject* object,
                          const DLPackExchangeAPI& api,
                          const TorchMethods& torch) {
  if (reinterpret_cast<PyObject*>(Py_TYPE(object)) != torch.tensor_type.get())
    return false;
  DLTensor described;
  TorchAbi::Facts facts;
  const bool is_there =
      (torch.abi.Describe(object, described, facts) ||
       api.dltensor_from_py_object_no_sync(object, &described) == 0) &&
      reinterpret_cast<uintptr_t>(described.data) + described.byte_offset ==
          reinterpret_cast<uintptr_t>(data) &&
      RequiresGrad(object, torch) == 0;
  PyErr_Clear();
  return is_there;
}

absl::StatusOr<PyRef> ViewInTorch(PyObject* object, DType dtype) {
  static constinit Name torch("torch");
  const PyRef type = LoadedAttribute(torch, Info(dtype).name);
  if (!type) return BufferError("torch has no type for ", Info(dtype).name);
  return CallMethod(object, "view", "O", type.get());
}

absl::Status NoteWrite(PyObject* object) {
  // It has been imported, so torch's methods are known if it is torch's.
  const TorchMethods* torch = torch_methods;
  if (torch == nullptr ||
      !PyObject_TypeCheck(
          object, reinterpret_cast<PyTypeObject*>(torch->tensor_type.get()))) {
    return absl::OkStatus();
  }
  return Checked(PyObject_CallFunction(torch->increment_version.get(), "((O))",
                                       object))
      .status();
}

}  // namespace ndbridge::inline v1::internal
