// Reading a signature's text.

#include "ndbridge/python/internal/kernels/signature.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {
namespace {

class SignatureParser {
 public:
  explicit SignatureParser(absl::string_view text) : text_(text), rest_(text) {}

  absl::StatusOr<KernelSignature> Parse() && {
    if (!Take("->")) {
      NDBRIDGE_RETURN_IF_ERROR(ParseList(/*outputs=*/false));
      if (rest_.empty()) return std::move(signature_);
      if (!Take("->")) return Expected("',' or '->'");
    }
    NDBRIDGE_RETURN_IF_ERROR(ParseList(/*outputs=*/true));
    if (!rest_.empty()) return Expected("','");
    return std::move(signature_);
  }

 private:
  void SkipSpaces() { rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  bool Take(absl::string_view token) {
    SkipSpaces();
    return absl::ConsumePrefix(&rest_, token);
  }

  std::string TakeWord() {
    SkipSpaces();
    size_t size = 0;
    while (size < rest_.size() &&
           (absl::ascii_isalnum(rest_[size]) || rest_[size] == '_')) {
      ++size;
    }
    return std::string(
        std::exchange(rest_, rest_.substr(size)).substr(0, size));
  }

  absl::Status Expected(const std::string& what) const {
    return ValueError("the signature \"", text_, "\" needs ", what, " after ",
                      text_.size() - rest_.size(), " characters");
  }

  absl::Status ParseList(bool outputs) {
    do {
      auto& all = signature_.parameters;
      if (all.size() == kMaxOperands)
        return Expected(absl::StrCat("at most ", kMaxOperands, " arrays"));
      SkipSpaces();
      const absl::string_view start = rest_;
      KernelParameter parameter = {.name = TakeWord(), .output = outputs};
      if (parameter.name.empty() ||
          std::ranges::count(all, parameter.name, &KernelParameter::name) != 0)
        return Expected("the name of a new array");
      if (Take("[")) NDBRIDGE_RETURN_IF_ERROR(ParseShape(parameter));
      parameter.text =
          std::string(start.substr(0, start.size() - rest_.size()));
      all.push_back(std::move(parameter));
    } while (Take(","));
    return absl::OkStatus();
  }

  absl::Status ParseShape(KernelParameter& parameter) {
    parameter.any_shape = false;
    parameter.batched = Take("...");
    while (!Take("]")) {
      if (parameter.batched || !parameter.dimensions.empty()) Take(",");
      if (parameter.dimensions.size() == kMaxRank) return Expected("']'");
      NDBRIDGE_ASSIGN_OR_RETURN(const auto dimension, ParseDimension());
      parameter.dimensions.push_back(dimension);
      if (!Take("?")) {
        if (++parameter.required != parameter.dimensions.size())
          return Expected("'?', since the dimension before it has one,");
      } else if (parameter.batched || dimension.name < 0) {
        return Expected("no '?' on a number, or beside '...',");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<KernelParameter::Dimension> ParseDimension() {
    const std::string word = TakeWord();
    KernelParameter::Dimension dimension = {-1, 0};
    if (word.empty()) return Expected("a dimension or ']'");
    if (absl::ascii_isdigit(word[0])) {
      if (!absl::SimpleAtoi(word, &dimension.length))
        return Expected("a length");
      return dimension;
    }
    auto& names = signature_.names;
    const size_t name = std::ranges::find(names, word) - names.begin();
    if (name == kMaxDimensionNames) {
      return Expected(
          absl::StrCat("at most ", kMaxDimensionNames, " names of dimensions"));
    }
    if (name == names.size()) names.push_back(word);
    dimension.name = static_cast<int>(name);
    return dimension;
  }

  absl::string_view text_;
  absl::string_view rest_;
  KernelSignature signature_;
};

}  // namespace

absl::StatusOr<KernelSignature> ParseSignature(std::string_view text) {
  return SignatureParser({text.data(), text.size()}).Parse();
}

}  // namespace ndbridge::inline v1::internal
