// Reading the C tables' structs, as far as a requirement needs. The readers
// check all that a caller can get wrong, short of a wild pointer. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_C_READERS_H_
#define NDBRIDGE_CONVERT_INTERNAL_C_READERS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/c_api.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal::c {

// The error for a null argument, or OK.
template <class T>
absl::Status NotNull(T* pointer, const char* name) {
  return pointer != nullptr ? absl::OkStatus()
                            : ValueError("`", name, "` is NULL");
}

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

// Fails unless `given` begins with a size from `first` up to a limit. An
// `input` must be zero after the `known` bytes.
absl::Status CheckStruct(const void* given, size_t first, size_t known,
                         bool input, const char* name);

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

struct FullRequire {
  Require require;
  bool same_device = false;
};
absl::StatusOr<FullRequire> ReadRequire(const ndb_require* given);

}  // namespace ndbridge::inline v1::internal::c

#endif  // NDBRIDGE_CONVERT_INTERNAL_C_READERS_H_
