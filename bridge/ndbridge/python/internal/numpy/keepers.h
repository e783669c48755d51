// Finding what really keeps an array's memory valid. An import holds that, and
// not the array, so that a loop of round trips builds no chain of owners.
// Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_KEEPERS_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_KEEPERS_H_

#include <Python.h>

#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// A part of Initialize. `hold` gets the object that an array has its memory
// from, and a view of that memory. It returns a tensor that keeps the memory
// valid if a reference to the object would not, and otherwise null. It may run
// Python code, and sets no exception.
void AttachBaseHolder(Tensor (*hold)(PyObject* base, const TensorView& view));

// A tensor over `view` of `array`, whose memory belongs to another object. Null
// if memory ran out. Python code may run once `view` has been read.
Tensor WrapBorrowedMemory(PyObject* array, const TensorView& view);

// The keeper behind an object that any member may have made, borrowed, or null.
PyObject* KeeperOfObject(PyObject* object);

// This binary's entry in Member.
PyObject* KeeperOfOwnObject(PyObject* object);

// What the `tp_traverse` of an object that holds `tensor` may visit: the object
// that it refers to through holders that nothing else shares, or null. A thread
// that will release the GIL and then copy that tensor must copy it first, so
// that a collection never sees a holder appear.
PyObject* CollectableKeeper(const Tensor& tensor);

// Whether that could ever be an object which the collector knows.
bool MayBeInCycle(const Tensor& tensor);

// The object whose buffer `array` has locked, borrowed, if destroying the array
// would unlock it and run no user's code. Otherwise null.
PyObject* QuietExporter(PyObject* array);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_KEEPERS_H_
