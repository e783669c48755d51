// The table's structs as the runtime's types, and back. The readers check all
// that a caller can get wrong, short of a wild pointer. Any thread.

#ifndef NDBRIDGE_C_INTERNAL_STRUCTS_H_
#define NDBRIDGE_C_INTERNAL_STRUCTS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/c_api.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/operators/internal/signature.h"

namespace ndbridge::inline v1::internal::c {

// The size that each struct had in version 1. When one grows, give it its old
// size here.
template <class Struct>
inline constexpr size_t kFirstSize = sizeof(Struct);
template <>
inline constexpr size_t kFirstSize<ndb_view> = offsetof(ndb_view, flags);
template <>
inline constexpr size_t kFirstSize<ndb_wrap_options> =
    offsetof(ndb_wrap_options, handle_offset);
template <>
inline constexpr size_t kFirstSize<ndb_call_options> =
    offsetof(ndb_call_options, same_thread);

// Whether `view` has the size of some version, as the fast paths need.
inline bool HasKnownSize(const ndb_view* view) {
  return view != nullptr && (view->struct_size == sizeof *view ||
                             view->struct_size == kFirstSize<ndb_view>);
}

// The flags of such a view.
inline uint64_t FlagsOf(const ndb_view& view) {
  return view.struct_size >= sizeof view ? view.flags : 0;
}

// Fails unless `given` begins with a size from `first` up to a limit. An
// `input` must be zero after the `known` bytes.
absl::Status CheckStruct(const void* given, size_t first, size_t known,
                         bool input, const char* name);

// Writes as much of `ours` as `destination` has room for, and zeros after it.
void WriteStruct(void* destination, const void* ours, size_t known);

// A copy in this version's size. Null gives the default.
template <class Struct>
absl::StatusOr<Struct> ReadStruct(const Struct* given, const char* name) {
  Struct ours = {sizeof(Struct)};
  if (given == nullptr) return ours;
  if (given->struct_size == sizeof ours) return *given;
  NDBRIDGE_RETURN_IF_ERROR(CheckStruct(given, kFirstSize<Struct>, sizeof ours,
                                       /*input=*/true, name));
  std::memcpy(&ours, given, std::min(given->struct_size, sizeof ours));
  ours.struct_size = sizeof ours;
  return ours;
}

// Whether WriteStruct can write to `given`.
template <class Struct>
absl::Status CheckOutput(const Struct* given, const char* name) {
  return CheckStruct(given, kFirstSize<Struct>, sizeof(Struct), /*input=*/false,
                     name);
}

absl::StatusOr<DType> ReadDType(int32_t dtype);
absl::StatusOr<Order> ReadOrder(int32_t order);
absl::StatusOr<Copy> ReadCopy(int32_t copy);
absl::StatusOr<Device> ReadDevice(ndb_device device);
absl::StatusOr<Dims> ReadShape(int32_t rank, const int64_t* shape);
absl::Status CheckFlags(uint64_t flags, uint64_t known, const char* name);
inline Stream ReadStream(uintptr_t stream) {
  if ((stream & NDB_AND_ANY_STREAM) != 0) return {stream & ~NDB_AND_ANY_STREAM};
  return stream == 0 ? Stream::Current() : Stream::Ordered(stream);
}

// Its layout is not yet validated. A view of a tensor that has a scale is
// refused, unless the caller keeps the scale in another way.
absl::StatusOr<TensorSpec> ReadView(const ndb_view* given, const char* name,
                                    bool accept_scale = false);
// A view that has been validated. The result points into `dims`.
absl::StatusOr<TensorView> ReadValidView(const ndb_view* given,
                                         int64_t (&dims)[2 * kMaxRank]);
absl::StatusOr<Quantization> ReadQuantization(const ndb_quantization* given);

absl::StatusOr<CallOptions> ReadCallOptions(const ndb_call_options* given);

struct FullRequire {
  Require require;
  bool same_device = false;
};
absl::StatusOr<FullRequire> ReadRequire(const ndb_require* given);

// Gives a parameter of the signature `text` its requirement and its flags.
absl::Status ReadKernelParameter(const ndb_require* given, uint32_t flags,
                                 const char* text, KernelParameter& parameter);

// For a `destination` that is null, or has passed CheckOutput.
void WriteView(ndb_view* destination, const TensorView& view);

}  // namespace ndbridge::inline v1::internal::c

#endif  // NDBRIDGE_C_INTERNAL_STRUCTS_H_
