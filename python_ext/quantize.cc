// quantize, dequantize and quantization_from_range.

#include "ndbridge/convert/quantize.h"

#include <Python.h>

#include <optional>
#include <string_view>
#include <utility>

#include "ndbridge/blocks/internal/codec.h"
#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/float_mode.h"
#include "ndbridge/python/internal/block_fields.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "python_ext/arguments.h"
#include "python_ext/functions.h"
#include "python_ext/quantization_type.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::Source;

absl::StatusOr<PyRef> QuantizeFunction(const Call& call) {
  static constinit Name names[] = {"x", "scale", "zero_point", "dtype", "axis"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("quantize", call, names, {0, 2, 3}));
  const auto [x, scale, zero_point, dtype_object, axis] = values;
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype,
                            ParseQuantizedDType(dtype_object, scale));
  NDBRIDGE_ASSIGN_OR_RETURN(const Source source, OpenAsItIs(x, Require()));
  TensorView result = source.held.tensor.view();
  result.dtype = dtype;
  NDBRIDGE_ASSIGN_OR_RETURN(auto quantization,
                            ParseQuantization(scale, zero_point, axis, result));
  return NewTensorObject(internal::QuantizeWith(
      source.held.tensor, result.dtype, std::move(quantization),
      source.facts.byte_swapped, WithoutGil));
}

// A null tensor for None.
absl::StatusOr<Tensor> OpenOut(PyObject* out, std::optional<DType> dtype) {
  if (out == Py_None) return Tensor();
  absl::StatusOr<Tensor> tensor =
      Import(out, {.dtype = dtype, .writable = true, .packed = false});
  if (!tensor.ok()) return internal::WithContext(tensor.status(), "out");
  if (tensor->quantization() != nullptr)
    return internal::TypeError("out has a scale");
  NDBRIDGE_RETURN_IF_ERROR(internal::AwaitReady(*tensor, WithoutGil));
  return tensor;
}

absl::StatusOr<Tensor> DequantizeBlockObject(PyObject* object, DType dtype,
                                             const Tensor& out) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef fields,
                            internal::Attribute(object, "_fields"));
  NDBRIDGE_ASSIGN_OR_RETURN(const BlockTensor blocks,
                            internal::BlocksOfFields(fields.get()));
  if (!out) return internal::DecodeBlocks(blocks, dtype, WithoutGil);
  NDBRIDGE_RETURN_IF_ERROR(
      internal::DecodeBlocksInto(out.view(), blocks, WithoutGil));
  return out;
}

// `tensor` with that scale. Fails if it has another one already.
absl::StatusOr<Tensor> WithGivenScale(const Tensor& tensor, PyObject* scale,
                                      PyObject* zero_point, PyObject* axis) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      Quantization given,
      ParseQuantization(scale, zero_point, axis, tensor.view()));
  if (tensor.quantization() == nullptr)
    return WithQuantization(tensor, std::move(given));
  Quantization own = *tensor.quantization();
  own.zero_points.resize(own.scales.size());
  if (own == given) return tensor;
  return internal::ValueError(
      "the tensor has a scale and a zero point of its own, which differ from "
      "those given; leave them out, or pass the tensor's stored() to replace "
      "its own");
}

absl::StatusOr<PyRef> DequantizeFunction(const Call& call) {
  static constinit Name names[] = {"tensor", "scale", "zero_point",
                                   "dtype",  "axis",  "out"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("dequantize", call, names, {0, 1, 3}));
  const auto [object, scale, zero_point, dtype_object, axis, out_object] =
      values;
  NDBRIDGE_ASSIGN_OR_RETURN(const auto named, ParseOptionalDType(dtype_object));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor out, OpenOut(out_object, named));
  const DType dtype = out ? out.view().dtype : named.value_or(DType::kFloat32);
  static constinit Name blocks_module("ndbridge._blocks");
  if (!Py_IS_TYPE(object, &tensor_type) && !internal::IsExactArray(object) &&
      internal::IsLoadedSubtype(Py_TYPE(object), blocks_module,
                                "BlockTensor")) {
    if (scale != Py_None || zero_point != Py_None || axis != Py_None)
      return internal::TypeError("a BlockTensor has its own scales");
    return NewTensorObject(DequantizeBlockObject(object, dtype, out));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, Import(object, Require()));
  if (scale != Py_None) {
    NDBRIDGE_ASSIGN_OR_RETURN(tensor,
                              WithGivenScale(tensor, scale, zero_point, axis));
  } else if (zero_point != Py_None || axis != Py_None) {
    return internal::TypeError("zero_point and axis need a scale");
  }
  return NewTensorObject(
      internal::DequantizeWith(tensor, dtype, WithoutGil, out));
}

absl::StatusOr<RangeMode> ParseMode(PyObject* mode, bool narrow) {
  std::string_view name = "MIN_COMBINED";
  if (mode != Py_None) {
    NDBRIDGE_ASSIGN_OR_RETURN(name, internal::Utf8(mode));
  }
  if (name == "SCALED")
    return narrow ? RangeMode::kScaledNarrow : RangeMode::kScaled;
  if (name != "MIN_COMBINED" && name != "MIN_FIRST") {
    return internal::ValueError(
        "mode must be MIN_COMBINED, MIN_FIRST or SCALED");
  }
  if (narrow) return internal::ValueError("narrow_range needs the mode SCALED");
  return RangeMode::kMinFirst;
}

absl::StatusOr<PyRef> FromRangeFunction(const Call& call) {
  static constinit Name names[] = {"min", "max", "dtype", "mode",
                                   "narrow_range"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values, Bind("quantization_from_range",
                                                    call, names, {0, 2, 2}));
  const internal::DefaultFloatMode float_mode;
  float min = 0;
  float max = 0;
  if (PyArg_Parse(values[0], "f", &min) == 0 ||
      PyArg_Parse(values[1], "f", &max) == 0) {
    return StatusFromPythonError();
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const auto dtype, ParseOptionalDType(values[2]));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool narrow,
                            ParseBool(values[4], "narrow_range"));
  NDBRIDGE_ASSIGN_OR_RETURN(const RangeMode mode, ParseMode(values[3], narrow));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Quantization result,
      QuantizationFromRange(min, max, dtype.value_or(DType::kQInt8), mode));
  return RangeObject(result);
}

}  // namespace

PyMethodDef quantize_functions[] = {
    Method<QuantizeFunction>(
        "quantize",
        R"(quantize(x, scale, zero_point=0, *, dtype=None, axis=None)
--

A Tensor of clamp(round(x / scale) + zero_point), with ties to even.

With `axis`, `scale` and `zero_point` may hold a value for each index along it.
`scale` may also be a whole Quantization. The result carries one.

`dtype` is by default that of the Quantization, or else qint8. It may be an fp8,
fp6 or fp4 type, which has no zero point. If it has no NaN, a NaN is refused.)"),
    Method<DequantizeFunction>(
        "dequantize",
        R"(dequantize(tensor, scale=None, zero_point=None, *, dtype='float32', axis=None, out=None)
--

A Tensor of (tensor - zero_point) * scale, or of the values of a BlockTensor.

With `out`, the values are written there, in its dtype, and the result shares it.

`scale` is for a tensor that has none, and may be a whole Quantization. One that
contradicts the tensor's own is refused.)"),
    Method<FromRangeFunction>(
        "quantization_from_range",
        R"(quantization_from_range(min, max, *, dtype='qint8', mode='MIN_COMBINED', narrow_range=False)
--

The Quantization for a range and mode of tf.quantization.quantize.

It remembers `dtype`, and is refused for any other.)"),
    {}};

}  // namespace ndbridge::python_ext
