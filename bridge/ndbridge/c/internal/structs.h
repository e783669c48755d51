// The table's structs as the runtime's types, and back. The readers check all
// that a caller can get wrong, short of a wild pointer. Any thread.

#ifndef NDBRIDGE_C_INTERNAL_STRUCTS_H_
#define NDBRIDGE_C_INTERNAL_STRUCTS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/c_api.h"
#include "ndbridge/convert/internal/c_readers.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/operators/internal/signature.h"

namespace ndbridge::inline v1::internal::c {

// Whether `view` has the size of some version, as the fast paths need.
inline bool HasKnownSize(const ndb_view* view) {
  return view != nullptr && (view->struct_size == sizeof *view ||
                             view->struct_size == kFirstSize<ndb_view>);
}

// The flags of such a view.
inline uint64_t FlagsOf(const ndb_view& view) {
  return view.struct_size >= sizeof view ? view.flags : 0;
}

// Writes as much of `ours` as `destination` has room for, and zeros after it.
void WriteStruct(void* destination, const void* ours, size_t known);

// Whether WriteStruct can write to `given`.
template <class Struct>
absl::Status CheckOutput(const Struct* given, const char* name) {
  return CheckStruct(given, kFirstSize<Struct>, sizeof(Struct), /*input=*/false,
                     name);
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

// Gives a parameter of the signature `text` its requirement and its flags.
absl::Status ReadKernelParameter(const ndb_require* given, uint32_t flags,
                                 const char* text, KernelParameter& parameter);

// For a `destination` that is null, or has passed CheckOutput.
void WriteView(ndb_view* destination, const TensorView& view);

}  // namespace ndbridge::inline v1::internal::c

#endif  // NDBRIDGE_C_INTERNAL_STRUCTS_H_
