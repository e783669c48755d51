// Importing torch's tensors. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_IMPORT_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_IMPORT_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

// Attributes of torch, kept for ever.
struct TorchMethods;
absl::StatusOr<const TorchMethods*> FindTorchMethods();

// Whether `type`, a subclass of torch.Tensor, has its own say in an export. Its
// `__dlpack__` must then be asked, which the exchange table would bypass.
absl::StatusOr<bool> HasOwnProtocol(PyTypeObject* type);

// A tensor that owns the memory of `object`, after the checks that torch's
// exchange table skips. The table's own export would hold only the tensor,
// whose memory `module.half()` or `resize_` frees. If the memory cannot be
// held, the source is a copy, and this fails if `require` forbids that.
absl::StatusOr<Source> OpenTorchTensor(PyObject* object,
                                       const DLPackExchangeAPI& api,
                                       const TorchMethods& torch,
                                       const Require& require);

// The same for `exported`, which the object's own protocol gave. If that is not
// the object's own memory, it is returned as it is.
absl::StatusOr<Source> CheckTorchExport(PyObject* object,
                                        const DLPackExchangeAPI& api,
                                        const TorchMethods& torch,
                                        const Require& require,
                                        absl::StatusOr<Source> exported);

// Whether the torch tensor `object` has its first element at `data`, and is
// neither of a subclass nor one that requires grad. It sets no exception.
bool IsPlainTorchTensorAt(const void* data, PyObject* object,
                          const DLPackExchangeAPI& api,
                          const TorchMethods& torch);

// `object.view(dtype)`, for a torch tensor.
absl::StatusOr<PyRef> ViewInTorch(PyObject* object, DType dtype);

// OpenTorchTensor, into `held`, where a copy is forbidden.
absl::Status HoldTorchTensor(PyObject* object, const DLPackExchangeAPI& api,
                             const TorchMethods& torch, LocalTensor& held);

// A writable tensor on the CPU, of a valid shape, whose memory is that of the
// new torch tensor `object`. Null if torch has no quick way to make one.
Tensor AllocateInTorch(const TorchMethods& torch, DType dtype,
                       absl::Span<const int64_t> shape, Order order,
                       PyRef& object);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_IMPORT_H_
