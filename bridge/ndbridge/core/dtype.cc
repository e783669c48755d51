#include "ndbridge/core/dtype.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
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

std::optional<DType> DTypeFromDLPack(int code, int bits) {
  // Every import through DLPack asks, so it does not search.
  static constexpr auto kRows = [] {
    constexpr size_t kCodes =
        std::ranges::max(internal::kDTypeTable, {}, &DTypeInfo::dlpack).dlpack +
        1;
    constexpr size_t kWidths = Info(DType::kComplex128).bits + 1;
    // Each is a DType plus 1, or 0.
    std::array<std::array<uint8_t, kWidths>, kCodes> rows = {};
    for (const DTypeInfo& row : internal::kDTypeTable) {
      if (row.dlpack < 0 || row.quantized()) continue;
      rows[row.dlpack][row.bits] = static_cast<uint8_t>(row.dtype) + 1;
    }
    return rows;
  }();
  if (static_cast<size_t>(code) >= kRows.size() ||
      static_cast<size_t>(bits) >= kRows[0].size() || kRows[code][bits] == 0) {
    return std::nullopt;
  }
  return static_cast<DType>(kRows[code][bits] - 1);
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
