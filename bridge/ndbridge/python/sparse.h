// Converting sparse matrices to and from those of SciPy and torch. Both
// functions need the GIL, and may run any Python code.

#ifndef NDBRIDGE_PYTHON_SPARSE_H_
#define NDBRIDGE_PYTHON_SPARSE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/convert/sparse.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

// Imports a sparse matrix in any format of SciPy's or torch's, as ConformSparse
// does, and keeps alive the memory that it shares. Unless `require` has
// Copy::kAlways, the indices are read-only, and so are values that it does not
// require to be writable. Python can still write to shared indices, so ask for
// a copy of a matrix that you keep.
//
// Fails as FromPython and ConformSparse do, and with InvalidArgument for a
// dense array, or for a sparse one that is not a matrix of scalars.
absl::StatusOr<SparseMatrix> SparseFromPython(
    PyObject* object, const SparseRequire& require = {});

// Returns a `csr_array` or a `csc_array` of SciPy's. `like` is null, or what
// ToPythonLike takes. If it stands for torch, the result is torch's. If it is a
// `scipy.sparse.spmatrix`, or such a class, the result is one too.
//
// Both libraries change a matrix's parts in place. So the result shares them
// only if they are writable, and `matrix` has the last reference to each: pass
// it with std::move. Otherwise the result is a copy.
//
// Fails as ConformSparse does, with the library's errors, for a dtype that the
// library lacks, and if `like` stands for another framework.
absl::StatusOr<PyRef> SparseToPython(SparseMatrix matrix,
                                     PyObject* like = nullptr);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_SPARSE_H_
