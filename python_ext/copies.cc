// copy_into, and the settings of the copy engine.

#include <Python.h>

#include <algorithm>

#include "ndbridge/convert/copy.h"
#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "python_ext/arguments.h"
#include "python_ext/functions.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::Source;

absl::StatusOr<Source> OpenDestination(PyObject* object) {
  static const Require kInPlace = {.copy = Copy::kNever};
  absl::StatusOr<Source> to = OpenAsItIs(object, kInPlace);
  const CopyReason copied =
      to.ok() ? to->facts.copied : RequiredCopyReason(to.status());
  if (copied == CopyReason::kNone) return to;
  return internal::CopyRequiredError(
      copied, absl::StrCat("the destination, a ", internal::TypeName(object),
                           copied == CopyReason::kByteOrder
                               ? ", has fields in both byte orders"
                               : ", has no memory of numbers to write to"));
}

absl::StatusOr<Rounding> ParseRounding(PyObject* value) {
  if (value == Py_None) return Rounding::kNone;
  if (IsText(value, "nearest")) return Rounding::kNearest;
  if (IsText(value, "trunc")) return Rounding::kTrunc;
  if (IsText(value, "up")) return Rounding::kUp;
  return internal::ValueError(
      "round must be 'nearest', 'trunc', 'up' or None, not ",
      internal::Str(value));
}

absl::StatusOr<PyRef> CopyIntoFunction(const Call& call) {
  static constinit Name names[] = {"destination", "source", "saturate",
                                   "round"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("copy_into", call, names, {2, 2, 2}));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool saturate,
                            ParseBool(values[2], "saturate"));
  NDBRIDGE_ASSIGN_OR_RETURN(const Rounding round, ParseRounding(values[3]));
  if (DType to{}, from{}; internal::IsExactArray(values[0]) &&
                          internal::IsExactArray(values[1]) &&
                          internal::IsPlainArray(values[0], to) &&
                          internal::IsPlainArray(values[1], from)) {
    // Small copies are mostly overhead: the caller keeps these two alive.
    int64_t dims[2][2 * kMaxRank];
    NDBRIDGE_RETURN_IF_ERROR(internal::CopyIntoView(
        internal::ViewWithDimsAt(internal::ViewOfArray(values[0], to), dims[0]),
        internal::ViewWithDimsAt(internal::ViewOfArray(values[1], from),
                                 dims[1]),
        {.saturate = saturate, .round = round}, WithoutGil));
    return PyRef::NewRef(Py_None);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Source to, OpenDestination(values[0]));
  TensorView destination = to.held.tensor.view();
  Require hint;
  hint.dtype = destination.dtype;
  NDBRIDGE_ASSIGN_OR_RETURN(const Source from, OpenAsItIs(values[1], hint));
  TensorView source = from.held.tensor.view();
  if (source.scaled && destination.scaled) {
    if (*to.held.tensor.quantization() != *from.held.tensor.quantization()) {
      return internal::ValueError(
          "the source and the destination have different scales or zero "
          "points");
    }
    // The stored values mean the same on both sides, unless a cast rounds them.
    if (source.dtype == destination.dtype ||
        std::max(Info(source.dtype).kind, Info(destination.dtype).kind) <
            DTypeKind::kFloat) {
      source.scaled = destination.scaled = false;
    }
  }
  NDBRIDGE_RETURN_IF_ERROR(
      internal::CopyIntoView(destination, source,
                             {.swap_source = from.facts.byte_swapped,
                              .swap_destination = to.facts.byte_swapped,
                              .saturate = saturate,
                              .round = round},
                             WithoutGil));
  NDBRIDGE_RETURN_IF_ERROR(internal::NoteWrite(values[0]));
  return PyRef::NewRef(Py_None);
}

absl::StatusOr<PyRef> SetThreads(const Call& call) {
  static constinit Name names[] = {"n"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("set_num_threads", call, names, {0, 1, 1}));
  int count = 0;
  if (PyArg_Parse(values[0], "i", &count) == 0) return StatusFromPythonError();
  NDBRIDGE_RETURN_IF_ERROR(SetNumThreads(count));
  return PyRef::NewRef(Py_None);
}

// For tests: switches to the nth SIMD target, and returns its name or None.
PyObject* UseTarget(PyObject* /*module*/, PyObject* number) {
  const size_t index = PyLong_AsSize_t(number);
  if (PyErr_Occurred() != nullptr) return nullptr;
  const auto targets = internal::SupportedLoops();
  if (index >= targets.size()) Py_RETURN_NONE;
  internal::SetActiveLoops(targets[index]);
  return PyUnicode_FromString(targets[index]->target);
}

}  // namespace

PyMethodDef copy_functions[] = {
    Method<CopyIntoFunction>(
        "copy_into",
        R"(copy_into(destination, source, /, *, saturate=False, round=None)
--

Casts and reorders `source` into `destination`, which has the same shape.

The two may overlap. An integer that does not fit raises OverflowError, and
leaves `destination` as it was. `saturate` clamps overflow in fp8 types.

Floats become integers only if `round` is 'nearest', with ties to even, or
'trunc'. `saturate` then clamps them too, and makes NaN 0. float8_e8m0fnu takes
those two roundings, and 'up'.)"),
    Method<SetThreads>("set_num_threads", R"(set_num_threads(n)
--

Sets the most threads that one of this package's large copies may use.)"),
    {"_use_target", UseTarget, METH_O, nullptr},
    {}};

}  // namespace ndbridge::python_ext
