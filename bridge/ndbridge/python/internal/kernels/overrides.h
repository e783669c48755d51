// Arguments that override `__array_ufunc__`, and so give arithmetic a meaning
// of their own, as a quantity with a unit does. A kernel sees only their
// numbers. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_KERNELS_OVERRIDES_H_
#define NDBRIDGE_PYTHON_INTERNAL_KERNELS_OVERRIDES_H_

#include <Python.h>

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// Either member may be null.
struct AxisLabels {
  PyRef name;
  PyRef index;
};

// Checks the arguments of one call, one after another.
class UfuncOverrides {
 public:
  // Fails if `argument` has an override, unless that is known to pair elements
  // by their positions, as a kernel does. Those of polars, CuPy and dask do.
  // Those of pandas and xarray do while all the arguments' labels agree.
  absl::Status Check(PyObject* argument);

  // The same for everything in a list or a tuple, to any depth. Import it
  // first, which refuses lists that would take for ever to walk.
  absl::Status CheckItems(PyObject* sequence, size_t depth = 0);

 private:
  absl::Status Align(PyObject* argument, std::vector<AxisLabels> axes);

  std::vector<AxisLabels> axes_;  // The last comes first, as in broadcasting.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_KERNELS_OVERRIDES_H_
