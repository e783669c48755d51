#include "ndbridge/python/internal/frameworks/torch.h"

#include <algorithm>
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
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/torch_abi.h"
#include "ndbridge/python/internal/release/objects.h"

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

  Method untyped_storage;
  Method storage_offset;
  Method is_conj;
  Method is_neg;
  PyRef requires_grad;
  const PyGetSetDef* direct_requires_grad = nullptr;  // If it is written in C.
  PyRef is_grad_enabled;
  PyRef increment_version;
  TorchAbi abi;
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

NDBRIDGE_COLD absl::Status Unshareable(int answer, const char* what,
                                       const char* cure) {
  if (answer < 0) return StatusFromPythonError();
  return BufferError("cannot share a torch tensor that ", what, "; call .",
                     cure, "() first");
}

// As torch's own `.numpy()` decides.
absl::Status CheckNoGradient(PyObject* object, DType dtype,
                             const TorchMethods& torch) {
  if (Info(dtype).kind < DTypeKind::kFloat) return absl::OkStatus();
  PyObject* property = torch.requires_grad.get();
  const PyGetSetDef* direct = torch.direct_requires_grad;
  int tracked = IsYes(direct != nullptr ? direct->get(object, direct->closure)
                                        : Py_TYPE(property)->tp_descr_get(
                                              property, object, nullptr));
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

NDBRIDGE_COLD absl::Status NoMemoryOfItsOwn(PyObject* object) {
  return BufferError("cannot share a torch ", TypeName(object),
                     " that has no memory of its own; if it wraps other "
                     "tensors, pass those, or its dense values");
}

// Makes `held` a tensor of `layout` that owns the object's storage, unless the
// memory is not simply the values. A subclass that wraps other tensors has a
// storage at address 0, and any storage can be shrunk. `known` may be null.
absl::Status HoldStorage(PyObject* object, const DLPackLayout& layout,
                         const TorchMethods& torch, LocalTensor& held,
                         const TorchAbi::Facts* known = nullptr) {
  const TensorView& view = layout.view;
  PyObject* storage = torch.untyped_storage(object);
  if (storage == nullptr) return StatusFromPythonError();
  held.tensor = WrapObject(storage, view);
  TorchAbi::Facts facts;
  auto& [offset, bytes, conjugate, negated] = facts;
  if (known != nullptr) {
    facts = *known;
  } else if (!torch.abi.Ask(object, facts)) {
    facts = {};
    bytes = PyMapping_Size(storage);  // `len` would look a method up first.
    if (PyObject* number = bytes < 0 ? nullptr : torch.storage_offset(object)) {
      offset = PyLong_AsLongLong(number);
      Py_DECREF(number);
    }
  }
  Py_DECREF(storage);
  if (offset < 0) return StatusFromPythonError();
  if (!held.tensor) return NoMemory();
  // torch counts packed fp4 in pairs, which fill a byte each.
  const uint64_t start =
      static_cast<uint64_t>(offset) * Info(view.dtype).itemsize();
  if (const Extent extent = ExtentOf(view); extent.end != extent.begin) {
    if (extent.begin == start) return NoMemoryOfItsOwn(object);
    if (start + (extent.end - extent.begin) > static_cast<uint64_t>(bytes)) {
      return BufferError("cannot share a torch tensor, ", Summary(view),
                         ", that lies outside its storage of ", bytes,
                         " bytes");
    }
  }
  TensorAccess::Get(held.tensor)->handle_offset = layout.handle_offset;
  // Last, because it lets go of the GIL.
  return conjugate || negated ? CheckNotLazy(object, view.dtype, torch)
                              : absl::OkStatus();
}

// `str(object.name)`, or nothing if torch will not say.
std::string Describe(PyObject* object, const char* name) {
  const absl::StatusOr<PyRef> value = Attribute(object, name);
  return value.ok() ? Str(value->get()) : std::string();
}

// One line for a tensor that torch could not describe. Its own error may name
// an internal detail, and end in a page of C++ frames.
NDBRIDGE_COLD absl::Status ExplainRefusal(PyObject* object,
                                          const absl::Status& refusal) {
  if (!IsOrdinaryError(refusal)) return refusal;
  if (Describe(object, "is_meta") == "True") {
    return BufferError("a torch tensor on the meta device has no memory");
  }
  if (Describe(object, "is_quantized") == "True") {
    return Unshareable(1, "is quantized", "dequantize() or .int_repr");
  }
  if (Describe(object, "is_nested") == "True") {
    return Unshareable(1, "is nested", "unbind");
  }
  if (const std::string layout = Describe(object, "layout");
      !layout.empty() && layout != "torch.strided") {
    return Unshareable(1, ("has the layout " + layout).c_str(), "to_dense");
  }
  const absl::string_view text = refusal.message();
  if (text.find("data pointer") != text.npos) return NoMemoryOfItsOwn(object);
  return BufferError("cannot share a torch tensor of ",
                     Describe(object, "dtype"), ": ",
                     text.substr(0, text.find('\n')));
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
  const std::string name = Describe(object, "dtype");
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

// CheckTorchExport, with the subclass's `__torch_function__` switched off.
absl::StatusOr<Source> CheckAsPlainTensor(PyObject* object,
                                          const DLPackExchangeAPI& api,
                                          const TorchMethods& torch,
                                          absl::StatusOr<Source> exported) {
  if (!exported.ok()) return ExplainRefusal(object, exported.status());
  const TensorRep& rep = *TensorAccess::Get(exported->held.tensor);
  DLPackLayout own;
  if (absl::Status read = ReadLayout(object, api, own);
      !read.ok() || own.view.data != rep.view.data) {
    if (read.ok() || IsOrdinaryError(read)) return exported;
    return read;
  }
  Source source;
  NDBRIDGE_RETURN_IF_ERROR(HoldStorage(object, own, torch, source.held));
  NDBRIDGE_ASSIGN_OR_RETURN(source.held.tensor,
                            Alias(source.held.tensor, rep.view));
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

// Null unless `object`, which has been imported, is a torch tensor.
const TorchMethods* MethodsIfTorch(PyObject* object) {
  const TorchMethods* torch = torch_methods;
  static constinit Name module("torch");
  return torch != nullptr &&
                 (KnownExchangeTable(Py_TYPE(object)).torch != nullptr ||
                  IsLoadedSubtype(Py_TYPE(object), module, "Tensor"))
             ? torch
             : nullptr;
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
    if (PyObject* object = method->object.get();
        Py_IS_TYPE(object, &PyMethodDescr_Type)) {
      const PyMethodDef& c =
          *reinterpret_cast<PyMethodDescrObject*>(object)->d_method;
      if (c.ml_flags == METH_NOARGS) method->direct = c.ml_meth;
    }
  }
  NDBRIDGE_ASSIGN_OR_RETURN(torch.requires_grad,
                            Attribute(type.get(), "requires_grad"));
  if (Py_TYPE(torch.requires_grad.get())->tp_descr_get == nullptr) {
    return TypeError("torch.Tensor.requires_grad is not a property");
  }
  if (Py_IS_TYPE(torch.requires_grad.get(), &PyGetSetDescr_Type)) {
    torch.direct_requires_grad =
        reinterpret_cast<PyGetSetDescrObject*>(torch.requires_grad.get())
            ->d_getset;
  }
  NDBRIDGE_ASSIGN_OR_RETURN(torch.is_grad_enabled,
                            ImportAttribute("torch", "is_grad_enabled"));
  // The C function under `autograd.graph.increment_version`. A caster calls it
  // where an interrupt that Python code noticed could not be raised.
  NDBRIDGE_ASSIGN_OR_RETURN(torch.increment_version,
                            ImportAttribute("torch._C", "_increment_version"));
  torch.abi =
      TorchAbi(reinterpret_cast<const void*>(torch.untyped_storage.direct));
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
  if (absl::Status status =
          HoldStorage(object, layout, torch, held, known ? &facts : nullptr);
      !status.ok()) [[unlikely]] {
    if (KeptException(status) == nullptr) return status;
    return ExplainRefusal(object, status);
  }
  return CheckNoGradient(object, layout.view.dtype, torch);
}

absl::StatusOr<Source> OpenTorchTensor(PyObject* object,
                                       const DLPackExchangeAPI& api,
                                       const TorchMethods& torch) {
  absl::StatusOr<Source> source(kEmplace);  // Built in place, for speed.
  if (absl::Status status = HoldTorchTensor(object, api, torch, source->held);
      !status.ok()) [[unlikely]] {
    source = std::move(status);
  }
  return source;
}

Tensor AllocateInTorch(const TorchMethods& torch, DType dtype,
                       absl::Span<const int64_t> shape, Order order,
                       PyRef& object) {
  int64_t strides[kMaxRank];
  int64_t byte_strides[kMaxRank];
  FillDenseStrides(shape, 1, order, strides);
  FillDenseStrides(shape, Info(dtype).itemsize(), order, byte_strides);
  void* data = nullptr;
  PyRef made = PyRef::Steal(torch.abi.Allocate(dtype, shape, strides, data));
  if (!made) return {};
  Tensor tensor =
      WrapObject(made.get(), {.data = data,
                              .dtype = dtype,
                              .writable = true,
                              .shape = shape,
                              .byte_strides = {byte_strides, shape.size()}});
  if (tensor) object = std::move(made);
  return tensor;
}

void HoldStorageInstead(TensorRep* rep, PyObject* object) {
  if (rep->kind == OwnerKind::kAlias)
    rep = TensorAccess::Get(*rep->owner<Tensor>());
  const TorchMethods* torch = KnownExchangeTable(Py_TYPE(object)).torch;
  if (torch == nullptr || rep->release != ReleaseObject ||
      *rep->owner<PyObject*>() != object)
    return;
  if (PyObject* storage = torch->untyped_storage(object)) {
    Py_SETREF(*rep->owner<PyObject*>(), storage);
  } else {
    PyErr_Clear();
  }
}

absl::StatusOr<Source> CheckTorchExport(PyObject* object,
                                        const DLPackExchangeAPI& api,
                                        const TorchMethods& torch,
                                        absl::StatusOr<Source> exported) {
  // A refusal in the subclass's own words stands.
  if (KeptException(exported.status()) != nullptr) return exported;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                            Checked(PyImport_ImportModule("torch._C")));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef plain,
      Checked(PyObject_CallMethod(module.get(), "DisableTorchFunctionSubclass",
                                  nullptr)));
  NDBRIDGE_RETURN_IF_ERROR(
      Checked(PyObject_CallMethod(plain.get(), "__enter__", nullptr)).status());
  absl::StatusOr<Source> source = CatchNoMemory([&] {
    return CheckAsPlainTensor(object, api, torch, std::move(exported));
  });
  NDBRIDGE_RETURN_IF_ERROR(
      Checked(PyObject_CallMethod(plain.get(), "__exit__", "OOO", Py_None,
                                  Py_None, Py_None))
          .status());
  return source;
}

absl::Status LockTorchStorage(PyObject* object, Device device) {
  const TorchMethods* torch = MethodsIfTorch(object);
  if (torch == nullptr) return absl::OkStatus();
  if (!device.host_readable()) {
    return BufferError("torch cannot lock a storage on ", DeviceName(device));
  }
  // torch has no call for this alone, but does it in `numpy()`. That refuses
  // many dtypes, so it is given the storage as bytes.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef storage,
                            Checked(torch->untyped_storage(object)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef bytes,
      CallImported("torch", "ByteTensor", PyRef::NewRef(storage.get())));
  return Checked(PyObject_CallMethod(bytes.get(), "numpy", nullptr)).status();
}

absl::StatusOr<PyRef> ViewInTorch(PyObject* object, DType dtype) {
  static constinit Name torch("torch");
  const PyRef type = LoadedAttribute(torch, Info(dtype).name);
  if (!type) return BufferError("torch has no type for ", Info(dtype).name);
  return Checked(PyObject_CallMethod(object, "view", "O", type.get()));
}

absl::Status NoteWrite(PyObject* object) {
  const TorchMethods* torch = MethodsIfTorch(object);
  if (torch == nullptr) return absl::OkStatus();
  return Checked(PyObject_CallFunction(torch->increment_version.get(), "((O))",
                                       object))
      .status();
}

}  // namespace ndbridge::inline v1::internal
