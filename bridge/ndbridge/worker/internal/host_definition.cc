#include "ndbridge/worker/internal/host_definition.h"

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {

namespace {

std::pair<int64_t, uint64_t> LimitsOf(int32_t dtype) {
  const DTypeInfo& info = Info(static_cast<DType>(dtype - 1));
  const bool is_signed = info.kind == DTypeKind::kSigned;
  const uint64_t max = UINT64_MAX >> (64 - info.bits + (is_signed ? 1 : 0));
  return {is_signed ? -1 - static_cast<int64_t>(max) : 0, max};
}

HostDefinition DefinitionOf(std::string name, HostFunction function) {
  HostDefinition definition = {std::move(name)};
  if (!function) return definition;
  definition.run =
      [function = std::move(function)](absl::Span<const ObjectLike> arguments)
      -> absl::StatusOr<ObjectLike> {
    Tuple values;
    values.reserve(arguments.size());
    for (const ObjectLike& argument : arguments)
      values.push_back(*RepAccess::ValueOf(argument));
    NDBRIDGE_ASSIGN_OR_RETURN(Value result, function(values));
    return ObjectLike(std::move(result));
  };
  return definition;
}

}  // namespace

static_assert(NDB_IS_TENSOR == kIndexOf<Tensor> &&
              NDB_IS_DICT == kIndexOf<Dict>);

absl::Status CheckKind(int32_t kind, int32_t dtype) {
  if (kind == NDB_IS_NONE)
    return ValueError("`kind` is not set; NDB_IS_ANY takes any value");
  if (kind < NDB_IS_NONE || kind > NDB_IS_ANY)
    return ValueError("nothing can be converted to the kind ", kind);
  if (dtype == 0 ||
      (kind == NDB_IS_INTEGER && dtype >= NDB_INT8 && dtype <= NDB_UINT64)) {
    return absl::OkStatus();
  }
  return ValueError("only an integer has a `dtype`, from int8 to uint64",
                    kind == NDB_IS_TENSOR
                        ? "; cast a tensor with `require` or `conform`"
                        : "");
}

bool FitsIn(int64_t number, int32_t dtype) {
  const auto [min, max] = LimitsOf(dtype != 0 ? dtype : NDB_INT64);
  return number >= min && std::cmp_less_equal(number, max);
}

absl::StatusOr<Value> ValueAsKind(Value value, int32_t kind, int32_t dtype) {
  if (dtype != 0) {
    const auto [min, max] = LimitsOf(dtype);
    return IntegerWithin(value, min, max);
  }
  if (kind == NDB_IS_ANY || std::cmp_equal(kind, value.index())) return value;
  return ConvertValue(value, kind);
}

std::vector<HostDefinition> DefinitionsOf(
    std::map<std::string, HostFunction> functions) {
  std::vector<HostDefinition> definitions;
  definitions.reserve(functions.size());
  for (auto& [name, function] : functions)
    definitions.push_back(DefinitionOf(name, std::move(function)));
  return definitions;
}

}  // namespace ndbridge::inline v1::internal
