// The dtypes of records, times and fixed strings, which are made from a
// description while the program runs. Such a dtype serves wherever an
// enumerator of DType does, except in a DTypeSet and on a GPU.
//
// DTypeOf in access.h gives the dtype of a C++ type. DTypeFromName gives it for
// a name, which is also how a dtype is stored, or sent to another binary:
//
//   datetime64[ns]    timedelta64[15m]    As in NumPy.
//   char[8]    char32[8]    byte[8]       NumPy's S8, U8 and V8.
//   {at[3]: float64, "p.id": int32}       A record, laid out as C would.
//   {tag: int8 @0, x: float64 @1; 9}      A record with offsets, and its size.
//
// Equal descriptions give the same dtype, which is never freed. Everything here
// may be called on any thread.

#ifndef NDBRIDGE_CORE_DESCRIBED_H_
#define NDBRIDGE_CORE_DESCRIBED_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/described_types.h"

namespace ndbridge::inline v1 {

// One field of a record. It borrows its name and its shape.
struct RecordField {
  std::string_view name;
  int64_t offset;  // In bytes, from the start of the record.
  DType dtype;
  absl::Span<const int64_t> shape = {};  // Of a sub-array, which is in C order.
};

// Returns the dtype of records of `size` bytes that have `fields`. For a C++
// struct, NDB_RECORD does this. Fails with InvalidArgument if a name is
// repeated, or a field lies outside the record or has the dtype kString. Fails
// with ResourceExhausted if the program has made too many dtypes:
// docs/limits.md has the limits.
absl::StatusOr<DType> RecordDType(absl::Span<const RecordField> fields,
                                  int64_t size);

// Returns the fields of a record, which are never freed. Any other dtype has
// none.
absl::Span<const RecordField> FieldsOf(DType dtype);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_DESCRIBED_H_
