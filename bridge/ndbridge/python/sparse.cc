#include "ndbridge/python/sparse.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "ndbridge/convert/internal/sparse.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/views.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/scipy.h"
#include "ndbridge/python/internal/frameworks/torch/refusals.h"
#include "ndbridge/python/internal/frameworks/torch/tracers.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/release/shared_state.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::Status NotSparseError(PyObject* object) {
  return TypeError("expected a sparse matrix of SciPy's or torch's, got a ",
                   BelongsToTorch(object) ? "dense " : "", TypeName(object));
}

// Reads the last two lengths of an array that must have `rank` axes.
absl::Status ReadLastLengths(const absl::StatusOr<PyRef>& array, int rank,
                             int64_t& rows, int64_t& columns) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shape, Attribute(array, "shape"));
  if (!PyTuple_Check(shape.get()) || PyTuple_GET_SIZE(shape.get()) != rank) {
    return ValueError("expected a sparse matrix with two axes, got the shape ",
                      Str(shape.get()));
  }
  rows = PyLong_AsLongLong(PyTuple_GET_ITEM(shape.get(), rank - 2));
  if (PyErr_Occurred() == nullptr)
    columns = PyLong_AsLongLong(PyTuple_GET_ITEM(shape.get(), rank - 1));
  return PyErr_Occurred() != nullptr ? StatusFromPythonError()
                                     : absl::OkStatus();
}

// One import. It never asks the object whether its indices are sorted or valid,
// since both libraries remember answers that are no longer true.
class SparseImport {
 public:
  explicit SparseImport(const SparseRequire& require) : require_(require) {}

  absl::StatusOr<SparseMatrix> Run(PyObject* object) {
    const bool is_torch = BelongsToTorch(object);
    if (!is_torch && !IsScipySparse(Py_TYPE(object)))
      return NotSparseError(object);
    NDBRIDGE_ASSIGN_OR_RETURN(SparseMatrix matrix,
                              is_torch ? FromTorch(object) : FromScipy(object));
    if (matrix.copy_reason == CopyReason::kNone) matrix.copy_reason = copied_;
    if (require_.copy == Copy::kAlways) return matrix;
    NDBRIDGE_ASSIGN_OR_RETURN(matrix.indptr, ReadOnly(matrix.indptr));
    NDBRIDGE_ASSIGN_OR_RETURN(matrix.indices, ReadOnly(matrix.indices));
    if (require_.writable) {
      NDBRIDGE_RETURN_IF_ERROR(NoteWrite(object));
    } else {
      NDBRIDGE_ASSIGN_OR_RETURN(matrix.values, ReadOnly(matrix.values));
    }
    return matrix;
  }

 private:
  absl::StatusOr<Tensor> Part(const absl::StatusOr<PyRef>& array,
                              bool is_values = false) {
    if (!array.ok()) return array.status();
    const Require require = {.device = Device{},
                             .writable = is_values && require_.writable &&
                                         require_.copy != Copy::kAlways,
                             .copy = std::min(require_.copy, Copy::kIfNeeded)};
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor part,
                              ImportTensor(array->get(), &require));
    if (copied_ == CopyReason::kNone) copied_ = part.copy_reason();
    return part;
  }

  absl::Status ReadShapeOf(PyObject* object) {
    return ReadLastLengths(PyRef::NewRef(object), 2, rows_, columns_);
  }

  absl::StatusOr<SparseMatrix> Compressed(bool by_row, Tensor indptr,
                                          Tensor indices,
                                          const absl::StatusOr<PyRef>& values) {
    SparseMatrix matrix = {by_row ? SparseFormat::kCsr : SparseFormat::kCsc,
                           rows_, columns_, std::move(indptr),
                           std::move(indices)};
    NDBRIDGE_ASSIGN_OR_RETURN(matrix.values, Part(values, /*is_values=*/true));
    return ConformCompressed(matrix, require_, WithoutGil);
  }

  absl::Status CheckMayConvert(const std::string& format) const {
    return CheckEntriesMayMove(absl::StrCat("a sparse matrix in the format ",
                                            format, " must be converted")
                                   .c_str(),
                               require_);
  }

  absl::StatusOr<SparseMatrix> FromScipy(PyObject* object) {
    NDBRIDGE_RETURN_IF_ERROR(ReadShapeOf(object));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef name, Attribute(object, "format"));
    const std::string format = Str(name.get());
    if (format == "csr" || format == "csc") {
      NDBRIDGE_ASSIGN_OR_RETURN(Tensor indptr,
                                Part(Attribute(object, "indptr")));
      NDBRIDGE_ASSIGN_OR_RETURN(Tensor indices,
                                Part(Attribute(object, "indices")));
      return Compressed(format == "csr", std::move(indptr), std::move(indices),
                        Attribute(object, "data"));
    }
    NDBRIDGE_RETURN_IF_ERROR(CheckMayConvert(format));
    const absl::StatusOr<PyRef> coo =
        format == "coo" ? PyRef::NewRef(object) : CallMethod(object, "tocoo");
    SparseEntries entries = {rows_, columns_};
    NDBRIDGE_ASSIGN_OR_RETURN(entries.row, Part(Attribute(coo, "row")));
    NDBRIDGE_ASSIGN_OR_RETURN(entries.column, Part(Attribute(coo, "col")));
    NDBRIDGE_ASSIGN_OR_RETURN(entries.values, Part(Attribute(coo, "data")));
    return ConformEntries(entries, require_, WithoutGil);
  }

  absl::StatusOr<SparseMatrix> FromTorch(PyObject* object) {
    NDBRIDGE_ASSIGN_OR_RETURN(const std::string layout,
                              TorchAttributeText(object, "layout"));
    if (!layout.starts_with("torch.sparse_")) return NotSparseError(object);
    const std::string format = layout.substr(layout.find('_') + 1);
    NDBRIDGE_RETURN_IF_ERROR(CheckTorchMatrix(object));
    if (format != "csr" && format != "csc")
      NDBRIDGE_RETURN_IF_ERROR(CheckMayConvert(format));
    if (format == "coo") return FromTorchCoo(object);

    const bool by_row = format.ends_with('r');
    NDBRIDGE_ASSIGN_OR_RETURN(
        Tensor indptr,
        Part(CallMethod(object, by_row ? "crow_indices" : "ccol_indices")));
    NDBRIDGE_ASSIGN_OR_RETURN(
        Tensor indices,
        Part(CallMethod(object, by_row ? "col_indices" : "row_indices")));
    const absl::StatusOr<PyRef> values = CallMethod(object, "values");
    if (format.starts_with('c'))
      return Compressed(by_row, std::move(indptr), std::move(indices), values);

    // torch converts blocks without a look at their indices, so those are
    // checked first, as a matrix with one entry for each block.
    int64_t height = 0;
    int64_t width = 0;
    NDBRIDGE_RETURN_IF_ERROR(ReadLastLengths(values, 3, height, width));
    NDBRIDGE_RETURN_IF_ERROR(
        ConformCompressed(
            {by_row ? SparseFormat::kCsr : SparseFormat::kCsc,
             rows_ / std::max<int64_t>(height, 1),
             columns_ / std::max<int64_t>(width, 1), indptr, indices, indices},
            {}, WithoutGil)
            .status());
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef coo, CallMethod(object, "to_sparse"));
    return FromTorchCoo(coo.get());
  }

  absl::Status CheckTorchMatrix(PyObject* object) {
    NDBRIDGE_RETURN_IF_ERROR(CheckNotTracedByTorch(object));
    // The parts of a tensor that requires grad need not say so themselves.
    NDBRIDGE_ASSIGN_OR_RETURN(const bool tracked,
                              IsTruthy(Attribute(object, "requires_grad")));
    if (tracked) {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef torch,
                                Checked(PyImport_ImportModule("torch")));
      NDBRIDGE_ASSIGN_OR_RETURN(
          const bool enabled,
          IsTruthy(CallMethod(torch.get(), "is_grad_enabled")));
      if (enabled) return Unshareable(1, "requires grad", "detach");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const bool hybrid,
                              IsTruthy(CallMethod(object, "dense_dim")));
    return hybrid ? ValueError("expected a sparse matrix of scalars, got a ",
                               "hybrid tensor, which has dense axes")
                  : ReadShapeOf(object);
  }

  // The methods without an underscore refuse a tensor that is not coalesced.
  absl::StatusOr<SparseMatrix> FromTorchCoo(PyObject* object) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Tensor both,
                              Part(CallMethod(object, "_indices")));
    SparseEntries entries = {rows_, columns_};
    NDBRIDGE_ASSIGN_OR_RETURN(entries.row, Slice(both, {Index::At(0)}));
    NDBRIDGE_ASSIGN_OR_RETURN(entries.column, Slice(both, {Index::At(1)}));
    NDBRIDGE_ASSIGN_OR_RETURN(entries.values,
                              Part(CallMethod(object, "_values")));
    return ConformEntries(entries, require_, WithoutGil);
  }

  SparseRequire require_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  CopyReason copied_ = CopyReason::kNone;
};

// Whether Python may write to `part` without C++ seeing it through a tensor.
bool MayGiveAway(const Tensor& part) {
  return part.view().writable && IsLastReference(TensorAccess::Get(part));
}

// SciPy would make a matrix of a narrow type, which then fails when it is used.
absl::Status CheckScipyDType(DType dtype) {
  const DTypeInfo& info = Info(dtype);
  const int fewest_bits = info.kind == DTypeKind::kComplex ? 64
                          : info.kind == DTypeKind::kFloat ? 32
                                                           : 8;
  if (info.bits >= fewest_bits) return absl::OkStatus();
  return TypeError("SciPy has no sparse matrices of ", info.name,
                   "; widen the values, or return the matrix to torch");
}

absl::StatusOr<PyRef> ExportSparse(const SparseMatrix& given, PyObject* like) {
  const bool shares = MayGiveAway(given.indptr) && MayGiveAway(given.indices) &&
                      MayGiveAway(given.values);
  // These are the only index types that the two libraries have.
  const DType index =
      Info(given.indices.view().dtype).bits <= 32 &&
              Info(given.indptr.view().dtype).bits <= 32 &&
              std::max({given.rows, given.columns,
                        given.indices.view().size()}) <= INT32_MAX
          ? DType::kInt32
          : DType::kInt64;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const SparseMatrix matrix,
      ConformCompressed(given,
                        {.index_dtype = index,
                         .copy = shares ? Copy::kIfNeeded : Copy::kAlways},
                        WithoutGil));
  PyTypeObject* type = like == nullptr ? &PyArray_Type
                       : PyType_Check(like)
                           ? reinterpret_cast<PyTypeObject*>(like)
                           : Py_TYPE(like);
  if (like == nullptr || IsScipySparse(type)) like = AsObject(&PyArray_Type);
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef values,
                            ToPythonLike(like, matrix.values));
  const bool is_torch = BelongsToTorch(values.get());
  if (!is_torch && !PyArray_Check(values.get())) {
    return TypeError("only SciPy and torch can be given a sparse matrix, but ",
                     "`like` asks for a ", TypeName(values.get()));
  }
  if (!is_torch)
    NDBRIDGE_RETURN_IF_ERROR(CheckScipyDType(matrix.values.view().dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef indptr,
                            ToPythonLike(like, matrix.indptr));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef indices,
                            ToPythonLike(like, matrix.indices));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shape,
                            TupleOf({matrix.rows, matrix.columns}));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef arguments,
      Checked(is_torch ? PyTuple_Pack(4, indptr.get(), indices.get(),
                                      values.get(), shape.get())
                       : Py_BuildValue("(OOO)O", values.get(), indices.get(),
                                       indptr.get(), shape.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef keywords,
      Checked(is_torch ? Py_BuildValue("{sssO}", "device", "cpu",
                                       "check_invariants", Py_False)
                       : PyDict_New()));
  const char* format = matrix.format == SparseFormat::kCsr ? "csr" : "csc";
  const std::string name =
      is_torch ? absl::StrCat("sparse_", format, "_tensor")
               : absl::StrCat(format, IsOfScipy(type, "spmatrix") ? "_matrix"
                                                                  : "_array");
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef make,
      ImportAttribute(is_torch ? "torch" : "scipy.sparse", name.c_str()));
  return Checked(PyObject_Call(make.get(), arguments.get(), keywords.get()));
}

}  // namespace
}  // namespace internal

absl::StatusOr<SparseMatrix> SparseFromPython(PyObject* object,
                                              const SparseRequire& require) {
  if (object == nullptr) return internal::ImportAnything(object, {}).status();
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  return internal::CatchNoMemory(
      [&] { return internal::SparseImport(require).Run(object); });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it counts references.
absl::StatusOr<PyRef> SparseToPython(SparseMatrix matrix, PyObject* like) {
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  return internal::CatchNoMemory(
      [&] { return internal::ExportSparse(matrix, like); });
}

}  // namespace ndbridge::inline v1
