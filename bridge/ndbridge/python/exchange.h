// Exporting tensors to other frameworks. To import their tensors, use
// FromPython. Every function needs the GIL. To export an object of a class with
// TensorTraits, pass it through Tensor::Wrap first.

#ifndef NDBRIDGE_PYTHON_EXCHANGE_H_
#define NDBRIDGE_PYTHON_EXCHANGE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

struct CapsuleOptions {
  // Makes a legacy "dltensor" capsule, which TensorFlow and JAX need. That
  // format has no flags, so read-only data needs a copy, and so do sub-byte
  // elements that are not packed.
  bool legacy = false;
  Copy copy = Copy::kIfNeeded;
  // The stream on which the consumer will use a tensor that is on a GPU.
  Stream stream = {};
};

// Returns a DLPack capsule that keeps `tensor` alive. A consumer of the capsule
// takes that reference over. If the tensor has a ReadyEvent, `options.stream`
// is made to wait for it where possible. Otherwise this thread waits, without
// the GIL.
//
// Fails as ToDLPack does, except that a layout which DLPack cannot express is
// copied if `options.copy` allows.
absl::StatusOr<PyRef> ToCapsule(const Tensor& tensor,
                                CapsuleOptions options = {});

// Returns an `ndbridge.Tensor` that holds `tensor`, with its scale, its
// ReadyEvent and its copy reason. It copies, and waits for, only strings. Fails
// if the ndbridge package cannot be imported.
absl::StatusOr<PyRef> ToPython(Tensor tensor);

// Allocates a writable, uninitialized tensor for a result that you will return
// with ToPythonLike. The tensor is on the same device as `like`, and comes from
// the allocator of `like`'s framework if it offers one, as NumPy and torch do.
// On a GPU the tensor follows stream order, on the current stream. The caller
// keeps its reference to `like`.
//
// Fails as FromPython does for `like`, and as AllocateOn does.
absl::StatusOr<Tensor> AllocateLike(PyObject* like, DType dtype,
                                    const Dims& shape,
                                    const AllocateOptions& options = {});

// Returns `tensor` as an array of the framework that `like` stands for: NumPy,
// torch, JAX, TensorFlow, CuPy, Paddle, pyarrow, ndbridge, or any other that
// has DLPack's C exchange API or follows the array API standard. `like` is an
// array of that framework, or its array class, its module or its name. Other
// data, such as a list or a data frame, gives a NumPy array. The caller keeps
// its reference to `like`.
//
// The result shares the tensor's memory, except in two cases that need a copy:
// the framework cannot take the layout, or the tensor is read-only and the
// framework is not known to respect that. If `tensor` is an unchanged import of
// `like`, the result is `like` itself, provided that this is a plain ndarray,
// an ndbridge.Tensor, or a torch tensor on the CPU that requires no gradient.
//
// Fails as ToCapsule does, and with the framework's errors. Also fails if
// `like` stands for no framework, or if the framework would narrow the dtype,
// as JAX does without `jax_enable_x64`. Only ndbridge takes a tensor that has a
// scale.
absl::StatusOr<PyRef> ToPythonLike(PyObject* like, Tensor tensor);

namespace internal {

// What Python receives for a tensor wherever nobody has named a form: as an
// argument, a result or a part of a Value. That is an ndarray if it loses
// neither a scale nor a device, and otherwise an ndbridge.Tensor.
inline bool FitsInArray(const TensorView& view) {
  return !view.scaled && view.device.host_readable();
}
absl::StatusOr<PyRef> ToArrayOrTensor(Tensor tensor);

}  // namespace internal

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_EXCHANGE_H_
