// What the runtime knows of the dtypes of described.h. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_DESCRIPTIONS_H_
#define NDBRIDGE_CORE_INTERNAL_DESCRIPTIONS_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/described.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

enum class TimeUnit : uint8_t {
  kYear,
  kMonth,
  kWeek,
  kDay,
  kHour,
  kMinute,
  kSecond,
  kMillisecond,
  kMicrosecond,
  kNanosecond,
  kPicosecond,
  kFemtosecond,
  kAttosecond,
  kGeneric,  // NumPy's type for a time that has no unit yet.
};
inline constexpr std::string_view kTimeUnitNames[] = {
    "Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as", ""};

// A time is an int64 that counts its unit, and this one is "not a time".
inline constexpr int64_t kNaT = INT64_MIN;

enum class Character : uint8_t { kChar, kChar32, kByte };
inline constexpr std::string_view kCharacterNames[] = {"char", "char32",
                                                       "byte"};

// Records nest no deeper than this.
inline constexpr int kMaxRecordDepth = 32;

// It never changes once it has a dtype, and is never freed.
struct Description : DTypeInfo {
  std::string text;  // Holds the name.

  TimeUnit unit = TimeUnit::kGeneric;
  Character character = Character::kChar;
  int64_t count = 1;  // Of the unit in one step, or of the characters.

  std::vector<RecordField> fields;
  std::vector<const RecordField*> by_name;  // Sorted.
  std::string field_names;  // Holds them, each with a NUL after it.
  std::vector<int64_t> field_lengths;
  // The dtype that differs only in listing all fields by their offsets.
  DType layout = {};
  int depth = 0;
  bool padded = false;      // Some byte belongs to no field.
  bool overlaps = false;    // Some byte belongs to two fields.
  bool holds_bool = false;  // In a field that shares no byte with another.

  const Description* next = nullptr;  // With a name of a like hash.
  // NumPy's descriptor, which the Python layer makes on first need.
  mutable std::atomic<PyObject*> descriptor = nullptr;
};

// For a known dtype that is not in the table.
inline const Description& DescriptionOf(DType dtype) {
  return static_cast<const Description&>(Info(dtype));
}

// The next three take known dtypes.
inline bool IsPadded(DType dtype) {
  return IsInTable(dtype)
             ? dtype == DType::kFloat80 || dtype == DType::kComplex160
             : DescriptionOf(dtype).padded;
}
inline bool HoldsBool(DType dtype) {
  return IsInTable(dtype) ? dtype == DType::kBool
                          : DescriptionOf(dtype).holds_bool;
}
// Whether the bytes of one are the bytes of the other, with the same values.
inline bool StoredAlike(DType a, DType b) {
  if (IsInTable(a) || IsInTable(b)) return Info(a).storage == Info(b).storage;
  return DescriptionOf(a).layout == DescriptionOf(b).layout;
}

inline bool IsTime(DType dtype) {
  return Info(dtype).kind == DTypeKind::kDatetime ||
         Info(dtype).kind == DTypeKind::kTimedelta;
}

// Whether `wanted`, which need not be known, is the kind of time that `given`
// is, and names no unit.
inline bool LeavesUnitOpen(DType given, DType wanted) {
  return FindDescribed(wanted) != nullptr && IsTime(wanted) &&
         Info(wanted).kind == Info(given).kind &&
         DescriptionOf(wanted).unit == TimeUnit::kGeneric;
}

// Null if the known `dtype` has no such field.
const RecordField* FindField(DType dtype, std::string_view name);

// The number of elements in a field of a record.
int64_t CountOf(const RecordField& field);

// These fail as RecordDType does. `kind` is kDatetime or kTimedelta.
absl::StatusOr<DType> TimeDType(DTypeKind kind, TimeUnit unit,
                                int64_t count = 1);
absl::StatusOr<DType> CharactersDType(Character character, int64_t count);

// RecordDType for the C table's fields, which it checks.
absl::StatusOr<DType> RecordOfC(absl::Span<const ndb_field> fields,
                                size_t size);

// DTypeFromName, with the reason for a failure.
absl::StatusOr<DType> ParseDTypeName(std::string_view name);

// The name of a record. Offsets are left out if the layout is `natural`.
std::string RecordName(absl::Span<const RecordField> fields, int64_t size,
                       bool natural);

// Gives fields the offsets that C would, and returns the size of their record.
// The result is meaningless for fields that RecordDType refuses.
int64_t LayOutNaturally(absl::Span<RecordField> fields);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_DESCRIPTIONS_H_
