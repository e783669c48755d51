#include "ndbridge/python/internal/kernels/overrides.h"

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"

namespace ndbridge::inline v1::internal {
namespace {

// The `__array_ufunc__` of the type of `object`, unless that is ndarray's. None
// does not count in a type with `__dlpack__`, which says that it is a tensor.
absl::StatusOr<PyRef> UfuncOverrideOf(PyObject* object) {
  if (PyArray_IsAnyScalar(object) &&
      !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE)) {
    return PyRef();
  }
  static constinit Name name("__array_ufunc__");
  static constinit Name dlpack("__dlpack__");
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef own, OptionalAttribute(type, name));
  if (!own) return own;
  if (own.get() == Py_None && !PyArray_Check(object)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef tensor,
                              OptionalAttribute(type, dlpack));
    if (tensor) return PyRef();
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef usual,
      OptionalAttribute(reinterpret_cast<PyObject*>(&PyArray_Type), name));
  return own.get() == usual.get() ? PyRef() : std::move(own);
}

absl::StatusOr<PyRef> TupleIn(PyObject* object, Name& name) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef items, OptionalAttribute(object, name));
  return Checked(items ? PySequence_Tuple(items.get()) : PyTuple_New(0));
}

// Whether two labels, of which either may be null, are known to differ.
absl::StatusOr<bool> LabelsDiffer(const PyRef& a, const PyRef& b,
                                  bool indexes) {
  if (!a || !b || a.get() == b.get()) return false;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const bool equal,
      IsTruthy(indexes
                   ? CallMethod(a.get(), "equals", "(O)", b.get())
                   : Checked(PyObject_RichCompare(a.get(), b.get(), Py_EQ))));
  return !equal;
}

absl::StatusOr<std::vector<AxisLabels>> AxesInPandas(PyObject* argument) {
  static constinit Name name("axes");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef indexes, TupleIn(argument, name));
  std::vector<AxisLabels> axes;
  for (Py_ssize_t i = PyTuple_GET_SIZE(indexes.get()); i-- > 0;)
    axes.push_back({{}, PyRef::NewRef(PyTuple_GET_ITEM(indexes.get(), i))});
  return axes;
}

absl::StatusOr<std::vector<AxisLabels>> AxesInXarray(PyObject* argument) {
  static constinit Name dims("dims");
  static constinit Name indexes_name("indexes");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef names, TupleIn(argument, dims));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef indexes,
                            OptionalAttribute(argument, indexes_name));
  std::vector<AxisLabels> axes;
  for (Py_ssize_t i = PyTuple_GET_SIZE(names.get()); i-- > 0;) {
    PyObject* name = PyTuple_GET_ITEM(names.get(), i);
    axes.push_back({PyRef::NewRef(name), {}});
    if (!indexes) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef index,
                              CallMethod(indexes.get(), "get", "(O)", name));
    if (index.get() != Py_None) axes.back().index = std::move(index);
  }
  return axes;
}

}  // namespace

absl::Status UfuncOverrides::Check(PyObject* argument) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method, UfuncOverrideOf(argument));
  if (!method) return absl::OkStatus();
  static constinit Name module_name("__module__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                            OptionalAttribute(method.get(), module_name));
  const std::string library = module ? Str(module.get()) : "";
  static constinit Name cupy("cupy");
  if (library.starts_with("polars.") ||
      IsLoadedSubtype(Py_TYPE(argument), cupy, "ndarray")) {
    return absl::OkStatus();
  }
  // The others wrap an array, which may have a unit.
  static constinit Name in_pandas("array");
  static constinit Name in_xarray("data");
  // Private, but Dask's only way to show its chunks' class without computing.
  static constinit Name in_dask("_meta");
  Name* wrapped = &in_dask;
  std::vector<AxisLabels> axes;
  if (library.starts_with("pandas.")) {
    wrapped = &in_pandas;
    NDBRIDGE_ASSIGN_OR_RETURN(axes, AxesInPandas(argument));
  } else if (library.starts_with("xarray.")) {
    wrapped = &in_xarray;
    NDBRIDGE_ASSIGN_OR_RETURN(axes, AxesInXarray(argument));
  } else if (!library.starts_with("dask.array.")) {
    return TypeError("a ", TypeName(argument),
                     " overrides __array_ufunc__, so its numbers may have a "
                     "unit or another meaning that a kernel would ignore; "
                     "pass a plain array of them");
  }
  NDBRIDGE_RETURN_IF_ERROR(Align(argument, std::move(axes)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef inner,
                            OptionalAttribute(argument, *wrapped));
  if (!inner && wrapped == &in_dask) {
    return TypeError(
        "this Dask cannot say whether an array has a unit; pass its "
        ".compute()");
  }
  // The labels of what is wrapped have no say.
  return inner && Py_TYPE(inner.get()) != Py_TYPE(argument)
             ? UfuncOverrides().Check(inner.get())
             : absl::OkStatus();
}

absl::Status UfuncOverrides::CheckItems(PyObject* sequence, size_t depth) {
  if (depth == kMaxRank || !(PyList_Check(sequence) || PyTuple_Check(sequence)))
    return absl::OkStatus();
  for (Py_ssize_t i = 0; i < Py_SIZE(sequence); ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef held,
                              Checked(PySequence_GetItem(sequence, i)));
    PyObject* item = held.get();
    if (!PyList_CheckExact(item)) NDBRIDGE_RETURN_IF_ERROR(Check(item));
    NDBRIDGE_RETURN_IF_ERROR(CheckItems(item, depth + 1));
  }
  return absl::OkStatus();
}

absl::Status UfuncOverrides::Align(PyObject* argument,
                                   std::vector<AxisLabels> axes) {
  if (axes_.size() < axes.size()) axes_.resize(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    for (PyRef AxisLabels::* label : {&AxisLabels::name, &AxisLabels::index}) {
      PyRef& known = axes_[i].*label;
      NDBRIDGE_ASSIGN_OR_RETURN(
          const bool differ,
          LabelsDiffer(known, axes[i].*label, label == &AxisLabels::index));
      if (differ) {
        return ValueError(
            "axis -", i + 1, " of this ", TypeName(argument),
            " has other labels than that of an earlier argument, but a kernel "
            "pairs elements by position; align the arguments, or pass their "
            ".to_numpy()");
      }
      if (!known) known = std::move(axes[i].*label);
    }
  }
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
