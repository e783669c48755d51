#include "ndbridge/python/internal/frameworks/tentative_import.h"

#include <utility>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/cpython/private_api.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/frameworks/kept_beside.h"

namespace ndbridge::inline v1::internal {
namespace {

// What a producer exported for an overload that was not called. It may be
// unable to export twice, so the tensor waits here for the next attempt, until
// it is used or the producer dies.
using KeptExports = KeptBeside<Tensor>;

// Shares the memory in whatever form it has.
absl::StatusOr<Tensor> ImportAsItIs(PyObject* object, const Require* require) {
  Require any_form = *require;
  any_form.dtype.reset();
  any_form.device.reset();
  any_form.shape.reset();
  any_form.dtypes = {};
  any_form.order = Order::kAny;
  any_form.alignment = 0;
  any_form.writable = false;
  any_form.packed.reset();
  any_form.copy = Copy::kNever;
  return ImportTensor(object, &any_form);
}

// Whether `object` offers DLPack and is no array of a framework, whose
// exports can be repeated.
absl::StatusOr<bool> IsBareProducer(PyObject* object) {
  static constinit Name dunder_array("__array__");
  static constinit Name dunder_dlpack("__dlpack__");
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef method,
      OptionalAttribute(reinterpret_cast<PyObject*>(Py_TYPE(object)),
                        dunder_array));
  if (method) return false;
  NDBRIDGE_ASSIGN_OR_RETURN(method, OptionalAttribute(object, dunder_dlpack));
  return static_cast<bool>(method);
}

// Applies `require` to a tensor that shares its source's memory.
absl::StatusOr<Tensor> FinishImport(Tensor tensor, const Require* require,
                                    bool convert) {
  if (Meets(tensor.view(), *require)) return tensor;
  if (!convert) {
    // A copy that the class always wants is no conversion.
    if (require->copy != Copy::kAlways) return NeedsConversion();
    Require layout = *require;
    layout.copy = Copy::kNever;
    if (!Meets(tensor.view(), layout)) return NeedsConversion();
  }
  return ConformSource(tensor, *require, {}, WithoutGil);
}

}  // namespace

absl::StatusOr<Tensor> TentativeImport::Run(PyObject* object,
                                            const Require& require,
                                            bool convert) {
  // Arrays are buffers, and a buffer can be asked any number of times.
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            convert && IsBuffer(object)
                                ? ImportTensor(object, &require)
                                : RunCarefully(object, &require, convert));
  const CopyReason reason = tensor.copy_reason();
  if (reason != CopyReason::kNone && require.copy != Copy::kAlways &&
      tensor.view().writable) {
    NDBRIDGE_ASSIGN_OR_RETURN(tensor, ReadOnly(tensor));
    TensorAccess::Get(tensor)->copy_reason = reason;
  }
  if (reason != CopyReason::kNone || producer_) held_ = tensor;
  return tensor;
}

void TentativeImport::SettleObjects() {
  if (used_ && producer_) KeptExports::Take(producer_.get());
  if (used_ && watched_ && writes_ && HoldsGil()) {
    const PendingErrorSaved saved;
    ParkIfEnded([this] {
      CatchNoMemory([this] { return NoteWrite(watched_.get()); }).IgnoreError();
    });
  }
}

absl::StatusOr<Tensor> TentativeImport::RunCarefully(PyObject* object,
                                                     const Require* require,
                                                     bool convert) {
  PyRef twin;
  if (PyCapsule_CheckExact(object)) {
    NDBRIDGE_ASSIGN_OR_RETURN(twin, ShareCapsule(object));
    object = twin.get();
  } else if (object == Py_None || PyList_Check(object) ||
             PyTuple_Check(object) || PyUnicode_Check(object) ||
             PyLong_Check(object) || PyFloat_CheckExact(object)) {
    if (!convert) return NeedsConversion();
  } else if (!IsBuffer(object)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool bare, IsBareProducer(object));
    if (bare) return FromBareProducer(object, require, convert);
  }
  if (convert) return ImportTentatively(object, require);
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, ImportAsItIs(object, require));
  return FinishImport(std::move(tensor), require, convert);
}

absl::StatusOr<Tensor> TentativeImport::FromBareProducer(PyObject* object,
                                                         const Require* require,
                                                         bool convert) {
  producer_ = PyRef::NewRef(object);
  // A kept tensor that refers to its producer would keep it alive for ever.
  // DLPack does not say whether it does, so only the count can tell.
  const Py_ssize_t references = ReferenceCount(object);
  absl::StatusOr<Tensor> tensor = ImportAsItIs(object, require);
  const bool holds_producer =
      tensor.ok() && ReferenceCount(object) > references;
  if (IsOrdinaryError(tensor.status())) {
    if (Tensor kept = KeptExports::Take(object)) {
      tensor = std::move(kept);
    } else if (convert) {
      return ImportTensor(object, require);  // It may be able to copy.
    }
  }
  if (!tensor.ok()) return tensor;
  if (!holds_producer) KeptExports::Keep(object, *tensor);
  const bool on_host = tensor->view().device.host_readable();
  tensor = FinishImport(*std::move(tensor), require, convert);
  if (convert && !on_host && IsOrdinaryError(tensor.status())) {
    return ImportTensor(object, require);  // It may be able to download.
  }
  return tensor;
}

}  // namespace ndbridge::inline v1::internal
