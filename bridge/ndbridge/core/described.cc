#include "ndbridge/core/described.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1 {

namespace internal {

constinit std::atomic<const DTypeInfo*> described[kMaxDescribed] = {};

namespace {

constexpr int64_t kMaxElementBytes = int64_t{1} << 27;
constexpr size_t kMaxNameBytes = size_t{1} << 20;
constexpr size_t kMaxBytesOfAllNames = size_t{64} << 20;

// Lists that only grow, so that neither a lookup nor a fork meets a lock.
constinit std::atomic<const Description*> by_name[4096] = {};
constinit std::atomic<size_t> described_count = 0;
constinit std::atomic<size_t> bytes_of_all_names = 0;

std::unique_ptr<Description> NewDescription(std::string name, DTypeKind kind,
                                            int64_t size, int alignment,
                                            const char* numpy) {
  auto fresh = std::make_unique<Description>();
  fresh->text = std::move(name);
  static_cast<DTypeInfo&>(*fresh) = {.name = fresh->text.c_str(),
                                     .kind = kind,
                                     .bits = static_cast<int>(size * 8),
                                     .numpy = numpy,
                                     .dlpack = -1,
                                     .tensorflow = -1,
                                     .onnx = -1,
                                     .own_alignment = alignment};
  return fresh;
}

// The dtype that has the name of `fresh`, which describes it if it is new.
absl::StatusOr<DType> Intern(std::unique_ptr<Description> fresh) {
  const std::string& name = fresh->text;
  auto& list = by_name[std::hash<std::string>()(name) % std::size(by_name)];
  Description* own = nullptr;
  const Description* first = list.load();
  do {
    for (const Description* old = first; old != nullptr; old = old->next) {
      if (old->text == name) return old->dtype;
    }
    if (own == nullptr) {
      const size_t slot = described_count++;
      const size_t bytes = bytes_of_all_names += name.size();
      if (bytes > kMaxBytesOfAllNames || slot >= kMaxDescribed) {
        return MemoryError("this process has reached the limit of ",
                           kMaxDescribed, " different dtypes of records and ",
                           "times, or of ", kMaxBytesOfAllNames,
                           " bytes in their names");
      }
      own = fresh.release();
      own->dtype = own->storage = static_cast<DType>(kFirstDescribed + slot);
      if (IsInTable(own->layout)) own->layout = own->dtype;
      described[slot] = own;  // It stays there, even if another thread wins.
    }
    own->next = first;
  } while (!list.compare_exchange_weak(first, own));
  return own->dtype;
}

int64_t BytesOf(const RecordField& field) {
  return CountOf(field) * Info(field.dtype).itemsize();
}

absl::Status CheckField(const RecordField& field, int64_t size) {
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(field.dtype, field.shape));
  if (Info(field.dtype).kind == DTypeKind::kOpaque) {
    return TypeError("a record cannot hold a ", Info(field.dtype).name,
                     "; give it a fixed length, as char[8] has");
  }
  if (field.name.find('\0') != std::string_view::npos)
    return ValueError("its name contains a NUL");
  if (field.offset < 0 || BytesOf(field) > size - field.offset) {
    return ValueError("its ", BytesOf(field), " bytes from offset ",
                      field.offset, " do not lie in a record of ", size);
  }
  if (!IsInTable(field.dtype) &&
      DescriptionOf(field.dtype).depth >= kMaxRecordDepth) {
    return ValueError("records nest deeper than the limit of ",
                      kMaxRecordDepth);
  }
  return absl::OkStatus();
}

absl::Status CheckFields(absl::Span<const RecordField> fields, int64_t size) {
  if (fields.empty() || size < 1 || size > kMaxElementBytes) {
    return ValueError("a record needs a field, and from 1 to ",
                      kMaxElementBytes, " bytes, but this one has ",
                      fields.size(), " fields and ", size, " bytes");
  }
  std::vector<std::string_view> names;
  size_t name_bytes = 0;
  for (const RecordField& field : fields) {
    if (const absl::Status status = CheckField(field, size); !status.ok()) {
      return WithContext(status,
                         absl::StrCat("field '", std::string(field.name), "'"));
    }
    name_bytes += field.name.size() + field.shape.size() +
                  std::string_view(Info(field.dtype).name).size();
    if (name_bytes > kMaxNameBytes) {
      return ValueError("the names of a record's fields and of their dtypes ",
                        "exceed the limit of ", kMaxNameBytes, " bytes");
    }
    names.push_back(field.name);
  }
  std::ranges::sort(names);
  const auto twice = std::ranges::adjacent_find(names);
  if (twice == names.end()) return absl::OkStatus();
  return ValueError("two fields have the name '", std::string(*twice), "'");
}

// A record in which a field is misaligned anyway may lie at any address.
int AlignmentOf(absl::Span<const RecordField> fields, int64_t size) {
  int most = 1;
  for (const RecordField& field : fields) {
    const int own = Info(field.dtype).alignment();
    if (field.offset % own != 0 || size % own != 0) return 1;
    most = std::max(most, own);
  }
  return most;
}

void KeepFields(absl::Span<const RecordField> fields, Description& record) {
  for (const RecordField& field : fields) {
    record.field_names.append(field.name).push_back('\0');
    record.field_lengths.insert(record.field_lengths.end(), field.shape.begin(),
                                field.shape.end());
  }
  const char* name = record.field_names.data();
  const int64_t* lengths = record.field_lengths.data();
  record.fields.assign(fields.begin(), fields.end());
  for (RecordField& field : record.fields) {
    field.name = {name, field.name.size()};
    field.shape = {lengths, field.shape.size()};
    name += field.name.size() + 1;
    lengths += field.shape.size();
    record.by_name.push_back(&field);
  }
  std::ranges::sort(record.by_name, {}, &RecordField::name);
}

bool AreAlike(absl::Span<const RecordField> a,
              absl::Span<const RecordField> b) {
  return std::ranges::equal(
      a, b, [](const RecordField& x, const RecordField& y) {
        return x.name == y.name && x.dtype == y.dtype && x.offset == y.offset;
      });
}

absl::StatusOr<DType> MakeRecord(absl::Span<const RecordField> fields,
                                 int64_t size) {
  NDBRIDGE_RETURN_IF_ERROR(CheckFields(fields, size));
  std::vector<RecordField> other(fields.begin(), fields.end());
  const bool natural =
      LayOutNaturally(absl::MakeSpan(other)) == size && AreAlike(other, fields);
  std::unique_ptr<Description> record =
      NewDescription(RecordName(fields, size, natural), DTypeKind::kRecord,
                     size, AlignmentOf(fields, size), "numpy.void");
  KeepFields(fields, *record);
  other = record->fields;
  std::ranges::sort(other, {}, [](const RecordField& field) {
    return std::pair(field.offset, field.name);
  });
  int64_t end = 0;
  for (RecordField& field : other) {
    record->padded |= field.offset > end || IsPadded(field.dtype);
    record->holds_bool |= HoldsBool(field.dtype);
    record->overlaps |= field.offset < end && BytesOf(field) != 0;
    end = std::max(end, field.offset + BytesOf(field));
    if (IsInTable(field.dtype)) continue;
    record->depth = std::max(record->depth, DescriptionOf(field.dtype).depth);
    field.dtype = DescriptionOf(field.dtype).layout;
  }
  ++record->depth;
  record->padded |= end < size;
  record->holds_bool &= !record->overlaps;
  if (!AreAlike(other, fields)) {
    NDBRIDGE_ASSIGN_OR_RETURN(record->layout, MakeRecord(other, size));
  }
  return Intern(std::move(record));
}

}  // namespace

const RecordField* FindField(DType dtype, std::string_view name) {
  if (IsInTable(dtype)) return nullptr;
  const auto& sorted = DescriptionOf(dtype).by_name;
  const auto found =
      std::ranges::lower_bound(sorted, name, {}, &RecordField::name);
  return found != sorted.end() && (*found)->name == name ? *found : nullptr;
}

int64_t CountOf(const RecordField& field) {
  return TensorView{.shape = field.shape}.size();
}

int64_t LayOutNaturally(absl::Span<RecordField> fields) {
  int64_t end = 0;
  int64_t most = 1;
  for (RecordField& field : fields) {
    if (!CheckShape(field.dtype, field.shape).ok()) continue;
    const int64_t alignment = Info(field.dtype).alignment();
    field.offset = (end + alignment - 1) / alignment * alignment;
    end = field.offset + std::min(BytesOf(field), kMaxElementBytes + 1);
    most = std::max(most, alignment);
  }
  return (end + most - 1) / most * most;
}

absl::StatusOr<DType> RecordOfC(absl::Span<const ndb_field> fields,
                                size_t size) {
  return CatchNoMemory([&]() -> absl::StatusOr<DType> {
    std::vector<RecordField> own;
    for (const ndb_field& c : fields) {
      if (c.name == nullptr || c.rank < 0 || (c.rank > 0 && c.shape == nullptr))
        return ValueError("field ", own.size(), " lacks its name or its shape");
      own.push_back({c.name,
                     c.offset,
                     DTypeNumbered(c.dtype),
                     {c.shape, static_cast<size_t>(c.rank)}});
    }
    return MakeRecord(own, static_cast<int64_t>(size));
  });
}

absl::StatusOr<DType> TimeDType(DTypeKind kind, TimeUnit unit, int64_t count) {
  const bool is_date = kind == DTypeKind::kDatetime;
  if (unit == TimeUnit::kGeneric) count = 1;
  // Each import of times asks, and nearly all have a count of 1.
  static constinit std::atomic<DType> usual[2][std::size(kTimeUnitNames)] = {};
  std::atomic<DType>& known = usual[is_date ? 1 : 0][static_cast<size_t>(unit)];
  if (const DType dtype = known; count == 1 && !IsInTable(dtype)) return dtype;
  if (count < 1 || count > INT32_MAX) {
    return ValueError("a time's step must be from 1 to ", INT32_MAX,
                      " units, not ", count);
  }
  std::string name = is_date ? "datetime64" : "timedelta64";
  if (unit != TimeUnit::kGeneric) {
    absl::StrAppend(&name, "[", count == 1 ? "" : absl::StrCat(count),
                    std::string(kTimeUnitNames[static_cast<size_t>(unit)]),
                    "]");
  }
  std::unique_ptr<Description> time =
      NewDescription(std::move(name), kind, 8, 8,
                     is_date ? "numpy.datetime64" : "numpy.timedelta64");
  time->unit = unit;
  time->count = count;
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, Intern(std::move(time)));
  if (count == 1) known = dtype;
  return dtype;
}

absl::StatusOr<DType> CharactersDType(Character character, int64_t count) {
  static constexpr const char* kNumpy[] = {"numpy.bytes_", "numpy.str_",
                                           "numpy.void"};
  const auto index = static_cast<size_t>(character);
  const int width = character == Character::kChar32 ? 4 : 1;
  std::string name =
      absl::StrCat(std::string(kCharacterNames[index]), "[", count, "]");
  if (count < 1 || count > kMaxElementBytes / width) {
    return ValueError(name, " does not have from 1 to ", kMaxElementBytes,
                      " bytes");
  }
  std::unique_ptr<Description> text =
      NewDescription(std::move(name), DTypeKind::kCharacters, count * width,
                     width, kNumpy[index]);
  text->character = character;
  text->count = count;
  return Intern(std::move(text));
}

}  // namespace internal

absl::StatusOr<DType> RecordDType(absl::Span<const RecordField> fields,
                                  int64_t size) {
  return internal::CatchNoMemory(
      [&] { return internal::MakeRecord(fields, size); });
}

absl::Span<const RecordField> FieldsOf(DType dtype) {
  if (internal::FindDescribed(dtype) == nullptr) return {};
  return internal::DescriptionOf(dtype).fields;
}

}  // namespace ndbridge::inline v1
