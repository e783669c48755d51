// The functions that each file adds to the module. Everything needs the GIL.

#ifndef PYTHON_EXT_FUNCTIONS_H_
#define PYTHON_EXT_FUNCTIONS_H_

#include <Python.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "python_ext/arguments.h"

namespace ndbridge::python_ext {

extern PyMethodDef copy_functions[];
extern PyMethodDef quantize_functions[];
extern PyMethodDef block_functions[];
extern PyMethodDef pickle_functions[];
extern PyMethodDef sharing_functions[];

// The helpers of `aligned_allocations`.
absl::Status AddAllocatorFunctions(PyObject* module);

// _keep_offers(unclaimed, parent, on_ready), which is all that the process of
// ndbridge._handover does. It needs neither Initialize nor NumPy.
absl::StatusOr<PyRef> KeepOffers(const Call& call);

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_FUNCTIONS_H_
