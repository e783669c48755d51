#include "ndbridge/core/dtype.h"

#include <algorithm>
#include <optional>
#include <string_view>

namespace ndbridge::inline v1 {
namespace {

static_assert(std::ranges::all_of(internal::kDTypeTable,
                                  [](const DTypeInfo& row) {
                                    return &Info(row.dtype) == &row;
                                  }),
              "rows must follow the order of the enumerators");
static_assert(Info(DType::kString).itemsize() == sizeof(std::string_view));

template <class Predicate>
std::optional<DType> Find(Predicate matches) {
  for (const DTypeInfo& row : AllDTypes()) {
    if (matches(row)) return row.dtype;
  }
  return std::nullopt;
}

}  // namespace

std::optional<DType> DTypeFromName(std::string_view name) {
  return Find([&](const DTypeInfo& row) { return row.name == name; });
}

std::optional<DType> DTypeFromDLPack(int code, int bits) {
  return Find([&](const DTypeInfo& row) {
    return row.dlpack == code && row.bits == bits && code >= 0;
  });
}

std::optional<DType> DTypeFromTensorFlow(int data_type) {
  return Find([&](const DTypeInfo& row) {
    return row.tensorflow == data_type && data_type >= 0;
  });
}

std::optional<DType> DTypeFromOnnx(int data_type) {
  return Find([&](const DTypeInfo& row) {
    return row.onnx == data_type && data_type >= 0;
  });
}

std::optional<DType> DTypeFromSafetensors(std::string_view name) {
  return Find([&](const DTypeInfo& row) {
    return row.safetensors != nullptr && row.safetensors == name;
  });
}

}  // namespace ndbridge::inline v1
