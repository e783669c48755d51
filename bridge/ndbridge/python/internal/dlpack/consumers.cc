#include "ndbridge/python/internal/dlpack/consumers.h"

#include <Python.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

bool HasStrides(const TensorView& view, Strides strides) {
  if (strides == Strides::kAny || view.HasOrder(Order::kC)) return true;
  if (strides == Strides::kC) return false;
  absl::InlinedVector<std::pair<int64_t, int64_t>, 8> axes;
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1)
      axes.emplace_back(view.byte_strides[axis], view.shape[axis]);
  }
  std::ranges::sort(axes);
  int64_t dense = Info(view.dtype).itemsize();
  for (const auto& [stride, length] : axes) {
    if (strides == Strides::kForward ? stride < 0 : stride != dense)
      return false;
    dense *= length;
  }
  return true;
}

}  // namespace

absl::Status CheckWidth(const Consumer& consumer, DType dtype) {
  if (consumer.wide_setting == nullptr || !Info(dtype).numeric() ||
      Info(PartOf(dtype)).bits < 64)
    return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const bool wide,
      IsTruthy(Attribute(ImportAttribute(consumer.module, "config"),
                         consumer.wide_setting)));
  if (wide) return absl::OkStatus();
  return NarrowingError(consumer.module, dtype, consumer.wide_setting);
}

const Consumer& CallingConsumer(Device device) {
  PyObject* globals = PyEval_GetGlobals();
  PyObject* name =
      globals != nullptr ? PyDict_GetItemString(globals, "__name__") : nullptr;
  if (name != nullptr && PyUnicode_Check(name)) {
    const std::string_view module = Utf8(name).value_or("");
    for (const Consumer* known :
         {&kTorch, &kJax, &kTensorFlow, &kPaddle, &kCupy}) {
      if (module.substr(0, module.find('.')) == known->module) return *known;
    }
  }
  return IsGpuMemory(device) ? kCupy : kNumpy;
}

absl::StatusOr<CopyReason> ObstacleFor(const Consumer& consumer,
                                       const TensorView& view, Copy copy) {
  NDBRIDGE_RETURN_IF_ERROR(CheckExportable(view));
  NDBRIDGE_RETURN_IF_ERROR(CheckWidth(consumer, view.dtype));
  if (consumer.needs_packed && Info(view.dtype).sub_byte() && !view.packed)
    return CopyReason::kPacking;
  if (consumer.writes_to_read_only && !view.writable && copy != Copy::kNever)
    return CopyReason::kReadOnly;
  if (!HasStrides(view, consumer.strides)) return CopyReason::kOrder;
  if (view.size() != 0 &&
      reinterpret_cast<uintptr_t>(view.data) % consumer.alignment != 0)
    return CopyReason::kAlignment;
  return ExportObstacle(view, /*legacy=*/false);
}

absl::StatusOr<Tensor> SuitTo(const Consumer& consumer, const Tensor& tensor,
                              Require require) {
  const TensorView& view = tensor.view();
  NDBRIDGE_ASSIGN_OR_RETURN(const CopyReason obstacle,
                            ObstacleFor(consumer, view));
  if (obstacle == CopyReason::kNone && !view.device.host_readable())
    return tensor;
  if (consumer.strides == Strides::kC) require.order = Order::kC;
  require.packed = consumer.needs_packed || view.packed;
  return ConformSource(tensor, require, {.must_copy = obstacle}, WithoutGil);
}

absl::Status NarrowingError(const char* who, DType dtype, const char* setting) {
  return TypeError(
      who, " would narrow ", Info(dtype).name,
      " values; give it a narrower dtype",
      setting != nullptr ? absl::StrCat(", or set ", setting) : "");
}

}  // namespace ndbridge::inline v1::internal
