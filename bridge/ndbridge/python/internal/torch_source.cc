#include "ndbridge/python/internal/torch_source.h"

#include <atomic>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/objects.h"

namespace ndbridge::inline v1::internal {

// Looking these up on every tensor would take a tenth of an import's time.
struct TorchMethods {
  PyRef untyped_storage;
  PyRef requires_grad;
  PyRef is_conj;
  PyRef is_neg;
};

namespace {

absl::Status RefuseIf(PyObject* answer, const char* what, const char* cure) {
  if (answer == nullptr) return StatusFromPythonError();
  const bool refused = answer != Py_False;
  Py_DECREF(answer);
  if (!refused) return absl::OkStatus();
  return BufferError("cannot share a torch tensor that ", what, "; call .",
                     cure, "() first");
}

PyObject* CallOn(PyObject* object, const PyRef& method) {
  return PyObject_Vectorcall(method.get(), &object, 1, nullptr);
}

// torch's table exports these without a word, and the last two with wrong
// values.
absl::Status CheckTorchTensor(PyObject* object, DTypeKind kind,
                              const TorchMethods& torch) {
  if (kind >= DTypeKind::kFloat) {
    PyObject* property = torch.requires_grad.get();
    NDBRIDGE_RETURN_IF_ERROR(
        RefuseIf(Py_TYPE(property)->tp_descr_get(property, object, nullptr),
                 "requires grad", "detach"));
  }
  if (kind == DTypeKind::kComplex) {
    NDBRIDGE_RETURN_IF_ERROR(RefuseIf(CallOn(object, torch.is_conj),
                                      "is a conjugate view", "resolve_conj"));
  }
  return RefuseIf(CallOn(object, torch.is_neg), "is a negated view",
                  "resolve_neg");
}

}  // namespace

absl::StatusOr<const TorchMethods*> FindTorchMethods() {
  static constinit std::atomic<const TorchMethods*> known = nullptr;
  if (known != nullptr) return known.load();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef type,
                            ImportAttribute("torch", "Tensor"));
  TorchMethods torch;
  for (const auto& [member, name] :
       {std::pair(&torch.untyped_storage, "untyped_storage"),
        std::pair(&torch.requires_grad, "requires_grad"),
        std::pair(&torch.is_conj, "is_conj"),
        std::pair(&torch.is_neg, "is_neg")}) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        *member, Checked(PyObject_GetAttrString(type.get(), name)));
  }
  if (Py_TYPE(torch.requires_grad.get())->tp_descr_get == nullptr) {
    return TypeError("torch.Tensor.requires_grad is not a property");
  }
  return known = new TorchMethods(std::move(torch));
}

absl::StatusOr<Source> OpenTorchTensor(PyObject* object,
                                       const DLPackExchangeAPI& api,
                                       const TorchMethods& torch) {
  const PyRef storage = PyRef::Steal(CallOn(object, torch.untyped_storage));
  DLTensor described;  // Valid only until Python code runs.
  if (!storage || api.dltensor_from_py_object_no_sync(object, &described) != 0)
    return StatusFromPythonError();
  DLPackLayout layout;
  NDBRIDGE_RETURN_IF_ERROR(layout.Read(described, /*flags=*/0));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckTorchTensor(object, Info(layout.view.dtype).kind, torch));
  Tensor tensor = WrapObject(storage.get(), layout.view);
  if (!tensor) return NoMemoryForBlock();
  TensorAccess::Get(tensor)->handle_offset = layout.handle_offset;
  return Source{LocalTensor(std::move(tensor))};
}

}  // namespace ndbridge::inline v1::internal
