// The names of dtypes, which described.h shows by example. Pickles hold them,
// so every name that a release has written must still be read.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"

namespace ndbridge::inline v1 {

namespace internal {
namespace {

std::optional<DType> FindInTable(std::string_view name) {
  static constexpr auto kNames = [] {
    std::array<std::string_view, kDTypeCount> names;
    std::ranges::transform(kDTypeTable, names.begin(), &DTypeInfo::name);
    return names;
  }();
  const auto row = std::ranges::find(kNames, name) - kNames.begin();
  return row < std::ssize(kNames) ? std::optional(static_cast<DType>(row))
                                  : std::nullopt;
}

bool IsWordLetter(char letter) {
  return absl::ascii_isalnum(letter) || letter == '_';
}

// A field's name stands in quotes unless it is a word. A quote in it is
// doubled.
void AppendFieldName(std::string_view name, std::string& text) {
  if (!name.empty() && std::ranges::all_of(name, IsWordLetter)) {
    text += name;
    return;
  }
  text += '"';
  for (const char letter : name) text.append(letter == '"' ? 2 : 1, letter);
  text += '"';
}

class NameReader {
 public:
  explicit NameReader(std::string_view name) : whole_(name), rest_(name) {}

  absl::StatusOr<DType> ReadAll() {
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadType(0));
    if (!rest_.empty()) return Unknown();
    return dtype;
  }

 private:
  absl::Status Unknown() const {
    constexpr size_t kShown = 200;
    const size_t place = whole_.size() - rest_.size();
    return TypeError("unknown dtype '", std::string(whole_.substr(0, kShown)),
                     whole_.size() > kShown ? "...'" : "'",
                     whole_.starts_with('{')
                         ? absl::StrCat(", which is wrong near byte ", place)
                         : "");
  }

  // Takes `letter` if it is next, with the spaces on both sides.
  bool Take(char letter) {
    const size_t at = rest_.find_first_not_of(' ');
    if (at == std::string_view::npos || rest_[at] != letter) return false;
    rest_.remove_prefix(
        std::min(rest_.find_first_not_of(' ', at + 1), rest_.size()));
    return true;
  }

  std::string_view ReadWord() {
    const std::string_view word = rest_.substr(
        0, std::ranges::find_if_not(rest_, IsWordLetter) - rest_.begin());
    rest_.remove_prefix(word.size());
    return word;
  }

  bool ReadNumber(int64_t& number) {
    const auto [end, error] =
        std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    rest_.remove_prefix(end - rest_.data());
    return error == std::errc();
  }

  bool ReadFieldName(std::string& name) {
    if (!rest_.starts_with('"')) return !(name = ReadWord()).empty();
    while (rest_.starts_with('"')) {
      const size_t end = rest_.find('"', 1);
      if (end == std::string_view::npos) return false;
      name += rest_.substr(1, end - 1);
      rest_.remove_prefix(end + 1);
      if (rest_.starts_with('"')) name += '"';
    }
    return true;
  }

  bool ReadShape(std::vector<int64_t>& shape) {
    if (!Take('[')) return true;
    do {
      if (!ReadNumber(shape.emplace_back())) return false;
    } while (Take(','));
    return Take(']');
  }

  absl::StatusOr<DType> ReadRecord(int depth) {
    std::vector<RecordField> fields;
    std::deque<std::string> names;
    std::deque<std::vector<int64_t>> shapes;
    size_t offsets = 0;
    do {
      if (!ReadFieldName(names.emplace_back()) ||
          !ReadShape(shapes.emplace_back()) || !Take(':')) {
        return Unknown();
      }
      NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadType(depth));
      fields.push_back({names.back(), 0, dtype, shapes.back()});
      if (!Take('@')) continue;
      if (!ReadNumber(fields.back().offset)) return Unknown();
      ++offsets;
    } while (Take(','));
    int64_t size = 0;
    if (offsets == 0) {
      size = LayOutNaturally(absl::MakeSpan(fields));
    } else if (offsets != fields.size() || !Take(';') || !ReadNumber(size)) {
      return Unknown();
    }
    if (!Take('}')) return Unknown();
    return RecordDType(fields, size);
  }

  absl::StatusOr<DType> ReadTime(DTypeKind kind) {
    if (!Take('[')) return TimeDType(kind, TimeUnit::kGeneric);
    int64_t count = 1;
    if (!rest_.empty() && absl::ascii_isdigit(rest_[0]) && !ReadNumber(count))
      return Unknown();
    const auto unit = static_cast<TimeUnit>(
        std::ranges::find(kTimeUnitNames, ReadWord()) - kTimeUnitNames);
    if (unit >= TimeUnit::kGeneric || !Take(']')) return Unknown();
    return TimeDType(kind, unit, count);
  }

  absl::StatusOr<DType> ReadType(int depth) {
    if (depth < kMaxRecordDepth && Take('{')) return ReadRecord(depth + 1);
    const std::string_view word = ReadWord();
    if (const std::optional<DType> dtype = FindInTable(word)) return *dtype;
    if (word == "datetime64") return ReadTime(DTypeKind::kDatetime);
    if (word == "timedelta64") return ReadTime(DTypeKind::kTimedelta);
    const auto* found = std::ranges::find(kCharacterNames, word);
    int64_t count = 0;
    if (found == std::end(kCharacterNames) || !Take('[') ||
        !ReadNumber(count) || !Take(']')) {
      return Unknown();
    }
    return CharactersDType(static_cast<Character>(found - kCharacterNames),
                           count);
  }

  std::string_view whole_;
  std::string_view rest_;
};

}  // namespace

std::string RecordName(absl::Span<const RecordField> fields, int64_t size,
                       bool natural) {
  std::string text = "{";
  for (const RecordField& field : fields) {
    if (&field != fields.data()) text += ", ";
    AppendFieldName(field.name, text);
    if (!field.shape.empty())
      absl::StrAppend(&text, "[", absl::StrJoin(field.shape, ", "), "]");
    absl::StrAppend(&text, ": ", Info(field.dtype).name);
    if (!natural) absl::StrAppend(&text, " @", field.offset);
  }
  if (!natural) absl::StrAppend(&text, "; ", size);
  return text + "}";
}

absl::StatusOr<DType> ParseDTypeName(std::string_view name) {
  if (const std::optional<DType> dtype = FindInTable(name)) return *dtype;
  return CatchNoMemory([&] { return NameReader(name).ReadAll(); });
}

}  // namespace internal

std::optional<DType> DTypeFromName(std::string_view name) {
  const absl::StatusOr<DType> dtype = internal::ParseDTypeName(name);
  return dtype.ok() ? std::optional(*dtype) : std::nullopt;
}

}  // namespace ndbridge::inline v1
