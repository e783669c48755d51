// What the casters of both C++ interfaces ask of the runtime. Everything needs
// the GIL, unless it says otherwise.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TENTATIVE_IMPORT_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TENTATIVE_IMPORT_H_

#include <Python.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// A refusal in the pass without conversion, where nobody reads the message.
inline absl::Status NeedsConversion() {
  return absl::Status(absl::StatusCode::kInvalidArgument, "");
}

// One import for an overload that may yet be passed over.
class TentativeImport {
 public:
  TentativeImport() = default;
  TentativeImport(TentativeImport&&) = default;
  ~TentativeImport() {
    if (producer_ || watched_) SettleObjects();
  }

  // Without `convert`, takes only what meets `require` as it is. The Python
  // caller never sees a copy, so one is read-only unless `require` asks for it.
  absl::StatusOr<Tensor> Run(PyObject* object, const Require& require,
                             bool convert);

  // The tensor is going to the function. Any thread.
  void MarkUsed() { used_ = true; }

  // The function may write to `object`, which Run imported. It does if
  // it is called, and `writes` or MarkWritten says so.
  void WatchWrites(PyObject* object, bool writes) {
    if (IsBuffer(object)) return;  // No torch tensor is one.
    watched_ = PyRef::NewRef(object);
    writes_ = writes;
  }
  void MarkWritten() { writes_ = true; }  // Any thread.

  // Whether destroying this object has anything to do.
  bool has_work() const { return producer_ || watched_ || held_; }

 private:
  static bool IsBuffer(PyObject* object) {
    const PyBufferProcs* procs = Py_TYPE(object)->tp_as_buffer;
    return procs != nullptr && procs->bf_getbuffer != nullptr;
  }

  void SettleObjects();
  absl::StatusOr<Tensor> RunCarefully(PyObject* object, const Require* require,
                                      bool convert);
  absl::StatusOr<Tensor> FromBareProducer(PyObject* object,
                                          const Require* require, bool convert);

  PyRef producer_;  // Null unless KeptExports may have its tensor.
  PyRef watched_;
  Tensor held_;  // Null unless the caller's object does not hold the memory.
  bool used_ = false;
  bool writes_ = false;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TENTATIVE_IMPORT_H_
