// What the adapters for runtimes with dense host tensors have in common.

#ifndef NDBRIDGE_ADAPTERS_INTERNAL_RUNTIMES_H_
#define NDBRIDGE_ADAPTERS_INTERNAL_RUNTIMES_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/adapters/runtime_options.h"
#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// Neither runtime's tensor has a scale, and we give it only host memory.
inline absl::Status CheckForRuntime(const Tensor& tensor, const char* runtime) {
  if (!tensor) return NullTensorError();
  const TensorView& view = tensor.view();
  NDBRIDGE_RETURN_IF_ERROR(CheckUnscaled(view, runtime));
  if (view.device.host_readable()) return absl::OkStatus();
  return BufferError(runtime, "'s adapter takes only host memory, got ",
                     Summary(view), " on ", DeviceName(view.device));
}

// The numbers of `tensor`, finished and in C order.
inline absl::StatusOr<Tensor> DenseNumbers(const Tensor& tensor,
                                           size_t alignment, bool packed,
                                           RuntimeOptions options) {
  NDBRIDGE_RETURN_IF_ERROR(tensor.Wait());
  const TensorView& view = tensor.view();
  const bool exposed =
      !view.writable && !options.share_read_only && view.size() != 0;
  return ConformSource(
      tensor,
      {.order = Order::kC,
       .alignment = alignment,
       .packed = packed,
       .copy = options.copy},
      {.must_copy = exposed ? CopyReason::kReadOnly : CopyReason::kNone},
      RunDirectly);
}

// The first element of a dense view. Both runtimes treat null apart, so an
// empty tensor gets an address that suits any alignment they ask for.
inline void* DataOrDummy(const TensorView& view) {
  alignas(256) static char nothing;
  return view.size() != 0 ? view.data : &nothing;
}

inline absl::Status CheckStringCopy(Copy copy) {
  if (copy != Copy::kNever) return absl::OkStatus();
  return CopyRequiredError(CopyReason::kStrings,
                           "strings cross only by a copy, and a copy is "
                           "forbidden");
}

inline void CountStringCopy(absl::Span<const std::string_view> strings) {
  size_t bytes = 0;
  for (const std::string_view text : strings) bytes += text.size();
  CountCopy(bytes);
}

// The finished strings of `tensor` in C order, for a runtime to copy. They
// borrow its text.
inline absl::StatusOr<std::vector<std::string_view>> StringsToCopy(
    const Tensor& tensor, Copy copy) {
  NDBRIDGE_RETURN_IF_ERROR(CheckStringCopy(copy));
  NDBRIDGE_RETURN_IF_ERROR(tensor.Wait());
  const TensorView& view = tensor.view();
  std::vector<std::string_view> strings(view.size());
  for (size_t i = 0; i < strings.size(); ++i) {
    const char* cell = static_cast<const char*>(view.data);
    auto rest = static_cast<int64_t>(i);
    for (size_t axis = view.rank(); axis-- > 0; rest /= view.shape[axis]) {
      cell += rest % view.shape[axis] * view.byte_strides[axis];
    }
    strings[i] = *reinterpret_cast<const std::string_view*>(cell);
  }
  return strings;
}

// A counted copy of a runtime's strings.
inline absl::StatusOr<Tensor> CopyOfStrings(
    absl::Span<const std::string_view> strings, const Dims& shape, Copy copy) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromStrings(strings, shape));
  TensorAccess::Get(tensor)->copy_reason =
      copy == Copy::kAlways ? CopyReason::kRequested : CopyReason::kStrings;
  CountStringCopy(strings);
  return tensor;
}

// A runtime's numbers, shared where `copy` and their alignment allow.
template <class Owner>
absl::StatusOr<Tensor> AdoptNumbers(Owner owner, const TensorSpec& spec,
                                    Copy copy) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor tensor,
                            Tensor::Wrap(std::move(owner), spec));
  return Conform(tensor, {.copy = copy});
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_ADAPTERS_INTERNAL_RUNTIMES_H_
