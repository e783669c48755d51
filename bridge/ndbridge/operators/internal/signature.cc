// Reading a signature's text.

#include "ndbridge/operators/internal/signature.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"

namespace ndbridge::inline v1::internal {
namespace {

class SignatureParser {
 public:
  SignatureParser(absl::string_view text,
                  absl::Span<const std::optional<DType>> types)
      : text_(text), rest_(text), types_(types) {
    signature_.is_operator = !types.empty();
  }

  absl::StatusOr<KernelSignature> Parse() && {
    bool outputs = Take("->");
    if (!outputs) {
      NDBRIDGE_RETURN_IF_ERROR(ParseList(/*outputs=*/false));
      signature_.inputs = signature_.parameters.size();
      outputs = Take("->");
    }
    if (outputs) NDBRIDGE_RETURN_IF_ERROR(ParseList(/*outputs=*/true));
    if (!rest_.empty()) return Expected(outputs ? "','" : "',' or '->'");
    if (signature_.is_operator && seen_.size() != types_.size()) {
      return ValueError("the signature \"", text_, "\" has ", seen_.size(),
                        " parameters, but the function has ", types_.size());
    }
    for (ScalarParameter& scalar : signature_.scalars) {
      const auto& names = signature_.names;
      const auto name = std::ranges::find(names, scalar.name);
      if (name != names.end() && IsInteger(scalar.dtype))
        scalar.dimension = static_cast<int>(name - names.begin());
    }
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
      SkipSpaces();
      const absl::string_view start = rest_;
      const std::string name = TakeWord();
      if (name.empty())
        return Expected("a name, as in \"x[... n], w[n] -> out[...]\",");
      if (std::ranges::count(seen_, name) != 0)
        return Expected("the name of a new array");
      const std::optional<DType> scalar =
          seen_.size() < types_.size() ? types_[seen_.size()] : std::nullopt;
      NDBRIDGE_RETURN_IF_ERROR(scalar.has_value()
                                   ? ParseScalar(name, *scalar, outputs)
                                   : ParseArray(name, start, outputs));
      seen_.push_back(name);
    } while (Take(","));
    return absl::OkStatus();
  }

  absl::Status ParseArray(const std::string& name, absl::string_view start,
                          bool output) {
    if (signature_.parameters.size() == kMaxOperands)
      return Expected(absl::StrCat("at most ", kMaxOperands, " arrays"));
    KernelParameter parameter = {.name = name, .output = output};
    if (Take("[")) NDBRIDGE_RETURN_IF_ERROR(ParseShape(parameter));
    parameter.text = std::string(start.substr(0, start.size() - rest_.size()));
    signature_.parameters.push_back(std::move(parameter));
    if (!Take("=")) return absl::OkStatus();
    return Expected(signature_.is_operator
                        ? "no default, since the function takes an array there,"
                        : "no default, which only an operator can have,");
  }

  absl::Status ParseScalar(const std::string& name, DType dtype, bool output) {
    if (output || Take("["))
      return Expected("no array, since the function takes a number there,");
    if (signature_.scalars.size() == kMaxScalars)
      return Expected(absl::StrCat("at most ", kMaxScalars, " scalars"));
    ScalarParameter scalar = {name, dtype, seen_.size()};
    if (Take("=")) {
      const size_t end =
          std::min({rest_.find(','), rest_.find("->"), rest_.size()});
      const absl::string_view word =
          absl::StripAsciiWhitespace(rest_.substr(0, end));
      ndb_scalar value = {word == "True" || word == "true" ? 1 : 0};
      if (dtype == DType::kBool) {
        if (value.integer == 0 && word != "False" && word != "false")
          return Expected("True or False");
      } else if (dtype == DType::kFloat64) {
        if (!absl::SimpleAtod(word, &value.real)) return Expected("a number");
      } else if (!absl::SimpleAtoi(word, &value.integer) ||
                 !CheckScalar(scalar, value).ok()) {
        return Expected(
            absl::StrCat("an integer that fits ", Info(dtype).name));
      }
      rest_.remove_prefix(end);
      scalar.fallback = value;
    }
    signature_.scalars.push_back(std::move(scalar));
    return absl::OkStatus();
  }

  absl::Status ParseShape(KernelParameter& parameter) {
    parameter.any_shape = false;
    parameter.batched = Take("...");
    parameter.summed = !parameter.batched && Take("+");
    if (parameter.summed && !(parameter.output && signature_.is_operator))
      return Expected("no '+', which only an operator's output can have,");
    while (!Take("]")) {
      if (parameter.batched || parameter.summed ||
          !parameter.dimensions.empty())
        Take(",");
      if (parameter.dimensions.size() == kMaxRank) return Expected("']'");
      NDBRIDGE_ASSIGN_OR_RETURN(const auto dimension, ParseDimension());
      parameter.dimensions.push_back(dimension);
      if (!Take("?")) {
        if (++parameter.required != parameter.dimensions.size())
          return Expected("'?', since the dimension before it has one,");
      } else if (parameter.batched || parameter.summed || dimension.name < 0) {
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
  absl::Span<const std::optional<DType>> types_;
  std::vector<std::string> seen_;  // The names of the parameters so far.
  KernelSignature signature_;
};

}  // namespace

absl::StatusOr<KernelSignature> ParseSignature(
    std::string_view text, absl::Span<const std::optional<DType>> types) {
  return SignatureParser({text.data(), text.size()}, types).Parse();
}

absl::Status CheckScalar(const ScalarParameter& scalar, ndb_scalar value) {
  if (scalar.dtype == DType::kFloat64) return absl::OkStatus();
  if (scalar.dimension >= 0 && value.integer < 0) {
    return ValueError("argument '", scalar.name,
                      "' is a length, so it cannot be ", value.integer);
  }
  const IntegerRange range =
      scalar.dtype == DType::kBool ? IntegerRange{0, 1} : RangeOf(scalar.dtype);
  if (value.integer >= range.min &&
      std::cmp_less_equal(value.integer, range.max))
    return absl::OkStatus();
  return OverflowError("argument '", scalar.name, "': ", value.integer,
                       " does not fit ", Info(scalar.dtype).name);
}

}  // namespace ndbridge::inline v1::internal
