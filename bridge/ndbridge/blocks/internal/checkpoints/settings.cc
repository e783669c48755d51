#include "ndbridge/blocks/internal/checkpoints/settings.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {
namespace {

class JsonReader {
 public:
  JsonReader(std::string_view json, std::string_view prefix)
      : json_(json), key_(prefix) {}

  absl::StatusOr<Settings> Read() && {
    if (!Take('{')) return Expected("'{'");
    NDBRIDGE_RETURN_IF_ERROR(ReadItems('}', 1));
    SkipSpace();
    if (at_ != json_.size()) return Expected("the end");
    return std::move(settings_);
  }

 private:
  static constexpr int kMaxDepth = 32;
  // Each value has a copy of its key, so this bounds the memory.
  static constexpr size_t kMaxKeyBytes = 4096;

  absl::Status Expected(const char* what) const {
    return ValueError("expected ", what, " at byte ", at_, " of the JSON");
  }

  void SkipSpace() {
    at_ = std::min(json_.find_first_not_of(" \t\r\n", at_), json_.size());
  }

  bool Take(char mark) {
    SkipSpace();
    if (at_ == json_.size() || json_[at_] != mark) return false;
    ++at_;
    return true;
  }

  // What follows an opening quote.
  absl::StatusOr<std::string_view> ReadString() {
    for (const size_t start = at_; at_ < json_.size(); ++at_) {
      if (json_[at_] == '"') return json_.substr(start, at_++ - start);
      if (json_[at_] == '\\' && at_ + 1 < json_.size()) ++at_;
    }
    return Expected("the end of a string");
  }

  // What follows the opening bracket of an object or a list.
  absl::Status ReadItems(char close, int depth) {
    if (depth > kMaxDepth)
      return ValueError("the JSON is nested more than ", kMaxDepth, " deep");
    if (Take(close)) return absl::OkStatus();
    const size_t length = key_.size();
    for (size_t index = 0; index == 0 || Take(','); ++index) {
      if (close == ']') {
        absl::StrAppend(&key_, index);
      } else {
        if (!Take('"')) return Expected("a name");
        NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name, ReadString());
        if (!Take(':')) return Expected("':'");
        key_ += name;
      }
      if (key_.size() > kMaxKeyBytes) {
        return ValueError("a name in the JSON, with those around it, is above ",
                          "the limit of ", kMaxKeyBytes, " bytes");
      }
      NDBRIDGE_RETURN_IF_ERROR(ReadValue(depth));
      key_.resize(length);
    }
    if (Take(close)) return absl::OkStatus();
    return Expected("',' or a closing bracket");
  }

  absl::Status ReadValue(int depth) {
    if (const char close = Take('{') ? '}' : Take('[') ? ']' : '\0') {
      key_ += '.';
      return ReadItems(close, depth + 1);
    }
    if (Take('"')) {
      NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view text, ReadString());
      settings_.emplace(key_, text);
      return absl::OkStatus();
    }
    const std::string word(
        json_.substr(at_, json_.find_first_of(" \t\r\n,]}", at_) - at_));
    // Numbers include NaN and Infinity, which Python writes into such files.
    if (double number = 0; word != "null" && word != "true" &&
                           word != "false" &&
                           !absl::SimpleAtod(word, &number)) {
      return Expected("a value");
    }
    at_ += word.size();
    if (word != "null") settings_.emplace(key_, word);
    return absl::OkStatus();
  }

  std::string_view json_;
  size_t at_ = 0;
  std::string key_;
  Settings settings_;
};

}  // namespace

absl::StatusOr<Settings> ParseSettings(std::string_view json,
                                       std::string_view prefix) {
  return JsonReader(json, prefix).Read();
}

Settings SettingsUnder(const Settings& settings, std::string_view key) {
  const std::string prefix = std::string(key) + ".";
  Settings nested;
  for (auto each = settings.lower_bound(prefix);
       each != settings.end() && each->first.starts_with(prefix); ++each) {
    nested.emplace(each->first.substr(prefix.size()), each->second);
  }
  return nested;
}

}  // namespace ndbridge::inline v1::internal
