// The entries with which a binding layer passes a user's own tensor classes.

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/borrowing.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal::c {
namespace {

// Whether ndbridge allocated or imported the memory, and so holds it itself.
bool HoldsItsMemory(TensorRep* rep) {
  const TensorRep* root = RootOf(rep);
  return root->kind == OwnerKind::kPython || root->tracing != Tracing::kNever;
}

absl::StatusOr<Tensor> WithParent(const Tensor& tensor, PyObject* parent) {
  const TensorRep& source = *TensorAccess::Get(tensor);
  // A parent that is not needed would only make a cycle of `x.data += 1`.
  if (HoldsItsMemory(TensorAccess::Get(tensor))) return tensor;
  if (parent == nullptr) {
    return TypeError(
        "the policy reference_internal has no `self` to keep alive");
  }
  struct Owners {
    PyRef parent;
    Tensor tensor;
  };
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor kept,
      WrapView(Owners{PyRef::NewRef(parent), tensor}, source.view));
  TensorRep& rep = *TensorAccess::Get(kept);
  rep.handle_offset = source.handle_offset;
  rep.SetScale(source.quantization);
  rep.ready = source.ready;
  return IsGuarded(tensor) ? Guarded(std::move(kept)) : kept;
}

constexpr char kLostWrite[] =
    "the function gave an output new memory, instead of writing to it; its "
    "result has another shape or dtype";

// A destructor cannot raise, so Python is told to, as for a signal. That takes
// a class and no message, so the class has the message.
void RaiseLostWrite(uint64_t thread) {
  if (PyErr_Occurred() != nullptr) return;  // The call fails anyway.
  static PyMethodDef text = {"__str__",
                             [](PyObject* /*self*/, PyObject* /*unused*/) {
                               return PyUnicode_FromString(kLostWrite);
                             },
                             METH_NOARGS, nullptr};
  const PyRef members = PyRef::Steal(
      Py_BuildValue("{sN}", "__str__", PyCFunction_New(&text, nullptr)));
  const PyRef type = PyRef::Steal(
      members ? PyErr_NewException("ndbridge.LostWriteError",
                                   PyExc_RuntimeError, members.get())
              : nullptr);
  if (!type) PyErr_Clear();  // Memory ran out.
  PyThreadState_SetAsyncExc(thread, type ? type.get() : PyExc_MemoryError);
}

void ReportLostWrite(uint64_t thread) {
  if (Py_IsInitialized() == 0 || IsFinalizing()) return;
  if (thread == PyThread_get_thread_ident()) {
    // A call guard may have released the GIL.
    ParkIfEnded([thread] {
      const PyGILState_STATE gil = EnsureGil();
      RaiseLostWrite(thread);
      PyGILState_Release(gil);
    });
    return;
  }
  // Nobody is waiting for this thread's errors.
  const auto warn = [](ReleaseNode* node) {
    delete node;
    const PendingErrorSaved saved;
    PyErr_SetString(PyExc_RuntimeError, kLostWrite);
    PyErr_WriteUnraisable(nullptr);
  };
  if (auto* node = new (std::nothrow) ReleaseNode{nullptr, warn})
    RunLater(node);
}

}  // namespace

void AddClassEntries(ndb_api& api) {
  api.contains = [](const ndb_tensor* tensor, const void* address) -> int32_t {
    return tensor != nullptr &&
                   Contains(BorrowedTensor(RepOf(tensor)).get(), address)
               ? 1
               : 0;
  };
  api.may_write = [](const ndb_tensor* tensor) -> int32_t {
    return tensor != nullptr && RepOf(tensor)->view.writable &&
                   !OverlapsItself(RepOf(tensor)->view)
               ? 1
               : 0;
  };
  api.replace_borrowed = [](const ndb_tensor* tensor, const ndb_tensor* lender,
                            ndb_tensor** result) {
    return TensorEntry(tensor, result, [&](Tensor own) {
      return lender != nullptr ? ViewOfLender(std::move(own), TensorOf(lender))
                               : CopyOfBorrowed(std::move(own));
    });
  };
  api.check_adopted = [](const ndb_tensor* tensor, const void* pointers,
                         size_t size, int32_t keeps_scale) {
    return Entry([&]() -> absl::Status {
      NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
      if (size != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(pointers, "pointers"));
      return CheckAdopted(BorrowedTensor(RepOf(tensor)).get(), pointers, size,
                          keeps_scale != 0);
    });
  };
  api.report_lost_write = ReportLostWrite;
  api.keep_alive = [](const ndb_tensor* tensor, PyObject* parent,
                      ndb_tensor** result) {
    return TensorEntry(result, [&]() -> absl::StatusOr<Tensor> {
      NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
      NDBRIDGE_RETURN_IF_ERROR(EnsureInitialized());
      return WithParent(TensorOf(tensor), parent);
    });
  };
}

}  // namespace ndbridge::inline v1::internal::c
