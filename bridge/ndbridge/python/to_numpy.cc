#include "ndbridge/python/to_numpy.h"

#include <cstddef>
#include <cstdint>
#include <utility>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/dtypes.h"
#include "ndbridge/python/internal/numpy/new_array.h"
#include "ndbridge/python/internal/numpy/strings.h"
#include "ndbridge/python/internal/release/new_releaser.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/internal/release/tracing.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::StatusOr<PyRef> ViewTensor(Tensor& tensor, PyObject* descriptor) {
  Releaser* releaser = AllocateReleaser(sizeof(Tensor), nullptr);
  if (releaser == nullptr) return NoMemory();
  const TensorView& view = tensor.view();
  TraceIfAllocated(tensor);
  new (releaser->owner<Tensor>()) Tensor(std::move(tensor));
  return Checked(NewArray(releaser, descriptor, view.data, view.shape,
                          view.byte_strides.data(), view.writable));
}

// Stored integers show that they are not the values, as in TensorFlow. Stored
// floats would pass for them.
absl::Status CheckShowable(DType dtype, bool scaled) {
  return scaled && Info(dtype).kind == DTypeKind::kFloat
             ? ScaleLostError(dtype, "a NumPy array")
             : absl::OkStatus();
}

NDBRIDGE_NOINLINE absl::StatusOr<PyRef> ConvertThenView(Tensor tensor,
                                                        NumpyOptions options) {
  if (!tensor) return NullTensorError();
  NDBRIDGE_RETURN_IF_ERROR(
      CheckShowable(tensor.view().dtype, tensor.view().scaled));
  LocalTensor source(std::move(tensor));
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(source.tensor, WithoutGil));
  const TensorView& view = source.tensor.view();
  const Require require = {
      .device = Device{}, .packed = false, .copy = options.copy};
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef descriptor,
                            NewDescriptor(view.dtype, options.tagged));
  if (view.dtype == DType::kString && view.device.host_readable()) {
    NDBRIDGE_RETURN_IF_ERROR(
        CheckCopyAllowed(CopyReason::kStrings, view, require));
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef array,
                              StringsToNumpy(source.tensor, options.text));
    if (options.copy != Copy::kAlways)
      PyArray_CLEARFLAGS(AsArray(array.get()), NPY_ARRAY_WRITEABLE);
    return array;
  }
  const bool resource = view.dtype == DType::kResource;
  if (!resource && !view.packed && view.device.host_readable() &&
      options.copy != Copy::kAlways) {
    return ViewTensor(source.tensor, descriptor.get());
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor copy, ConformSource(source.tensor, require,
                                 {.must_copy = resource ? CopyReason::kStrings
                                                        : CopyReason::kNone},
                                 WithoutGil));
  // Writes to a copy that nobody asked for would be lost.
  if (options.copy != Copy::kAlways)
    TensorAccess::Get(copy)->view.writable = false;
  return ViewTensor(copy, descriptor.get());
}

absl::StatusOr<PyRef> CheckThenFinish(Releaser* releaser,
                                      const TensorSpec& spec,
                                      NumpyOptions options) {
  ReleaserGuard guard(releaser);
  NDBRIDGE_RETURN_IF_ERROR(CheckSpec(spec));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckShowable(spec.dtype, spec.quantization != nullptr));
  if (spec.ready != nullptr) {
    NDBRIDGE_RETURN_IF_ERROR(WithoutGil([&] { return spec.ready->Wait(); }));
  }
  int64_t dense_strides[kMaxRank];
  const TensorView view = ViewOf(spec, dense_strides);
  if (options.copy != Copy::kAlways && !view.packed &&
      view.device.host_readable() &&
      Info(view.dtype).kind != DTypeKind::kOpaque) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef descriptor,
                              NewDescriptor(view.dtype, options.tagged));
    return Checked(NewArray(guard.release(), descriptor.get(), view.data,
                            view.shape, view.byte_strides.data(),
                            view.writable));
  }
  Tensor tensor = WrapObject(&releaser->header, view);
  if (!tensor) return NoMemory();
  return ConvertThenView(std::move(tensor), options);
}

NDBRIDGE_NOINLINE absl::StatusOr<PyRef> FinishAnyArray(
    Releaser* releaser, const TensorSpec& spec, const NumpyOptions& options) {
  return CatchNoMemory(
      [&] { return CheckThenFinish(releaser, spec, options); });
}

// Calls its function when it is destroyed.
class ReleaseCall {
 public:
  explicit ReleaseCall(absl::AnyInvocable<void() &&> call)
      : call_(std::move(call)) {}
  ReleaseCall(ReleaseCall&& other) noexcept
      : call_(std::exchange(other.call_, nullptr)) {}
  ~ReleaseCall() {
    if (call_) ParkIfEnded([this] { std::move(call_)(); });
  }

 private:
  absl::AnyInvocable<void() &&> call_;
};

}  // namespace

Releaser* NewReleaser(size_t owner_bytes, void (*destroy)(Releaser*),
                      absl::Status& error) {
  if (absl::Status status = EnsureInitialized(); !status.ok()) [[unlikely]] {
    error = std::move(status);
    return nullptr;
  }
  Releaser* releaser = AllocateReleaser(owner_bytes, destroy);
  if (releaser == nullptr) [[unlikely]] {
    error = NoMemory();
  }
  return releaser;
}

absl::StatusOr<PyRef> FinishArray(Releaser* releaser, const TensorSpec& spec,
                                  const NumpyOptions& options) {
  PyObject* descriptor = options.tagged ? nullptr : KnownDescriptor(spec.dtype);
  if (descriptor == nullptr || options.copy == Copy::kAlways ||
      spec.device != Device{} || spec.ready != nullptr || !IsSurelyValid(spec))
      [[unlikely]] {
    return FinishAnyArray(releaser, spec, options);
  }
  const absl::Span<const int64_t> strides = spec.byte_strides.span();
  return Checked(NewArray(releaser, descriptor, spec.data, spec.shape.span(),
                          strides.empty() ? nullptr : strides.data(),
                          spec.writable));
}

absl::StatusOr<PyRef> FinishArray(Releaser* releaser,
                                  const absl::StatusOr<TensorSpec>& spec,
                                  const NumpyOptions& options) {
  if (spec.ok()) return FinishArray(releaser, *spec, options);
  const ReleaserGuard dropped(releaser);
  return spec.status();
}

}  // namespace internal

absl::StatusOr<PyRef> ToNumpy(Tensor tensor, NumpyOptions options) {
  NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
  if (tensor && options.copy != Copy::kAlways) [[likely]] {
    const TensorView& view = tensor.view();
    PyObject* descriptor =
        options.tagged ? nullptr : internal::KnownDescriptor(view.dtype);
    if (descriptor != nullptr && !view.packed && !view.scaled &&
        view.device == Device{} &&
        internal::TensorAccess::Get(tensor)->ready == nullptr) {
      return internal::ViewTensor(tensor, descriptor);
    }
  }
  return internal::CatchNoMemory(
      [&] { return internal::ConvertThenView(std::move(tensor), options); });
}

absl::StatusOr<PyRef> ArrayFromMemory(const TensorSpec& spec,
                                      absl::AnyInvocable<void() &&> release) {
  internal::ReleaseCall owner(std::move(release));
  absl::Status error;
  internal::Releaser* releaser = internal::MoveIntoReleaser(owner, error);
  if (releaser == nullptr) return error;
  return internal::FinishArray(releaser, spec, {.copy = Copy::kNever});
}

}  // namespace ndbridge::inline v1
