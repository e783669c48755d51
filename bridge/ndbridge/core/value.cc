#include "ndbridge/core/value.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "ndbridge/core/access.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/wide_floats.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr const char* kAlternativeNames[std::variant_size_v<ValueVariant>] = {
    "None",     "a bool",  "an int", "a float", "a str",
    "a tensor", "a tuple", "a list", "a dict"};

// A real number, in each of the two types that holds it exactly.
struct Number {
  static Number Of(int64_t integer) {
    const auto real = static_cast<double>(integer);
    if (real < 0x1p63 && static_cast<int64_t>(real) == integer) {
      return {integer, real};
    }
    return {integer, std::nullopt};
  }
  static Number Of(uint64_t integer) {
    if (std::in_range<int64_t>(integer))
      return Of(static_cast<int64_t>(integer));
    if (integer % 2048 != 0) return {};  // A double has 53 of its 64 bits.
    return {std::nullopt, static_cast<double>(integer)};
  }
  static Number Of(double real) {
    if (real >= -0x1p63 && real < 0x1p63 && std::trunc(real) == real) {
      return {static_cast<int64_t>(real), real};
    }
    return {std::nullopt, real};
  }
  static Number Of(const WideValue& wide) {
    using Double = BinaryFloat<DType::kFloat64>;
    double real = 0;
    Double::Store(wide, &real);
    if (!wide.finite || Double::Load(&real) == wide) return Of(real);
    if (wide.exponent < 0 || wide.exponent > 62 ||
        (wide.digits << (wide.exponent + 1)) != 0) {
      return {};
    }
    const auto size =
        static_cast<int64_t>(wide.digits >> (127 - wide.exponent));
    return Of(wide.negative ? -size : size);
  }

  std::optional<int64_t> integer;
  std::optional<double> real;
};

template <class T>
T LoadElement(const char* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

Number ReadReal(DType dtype, const char* element) {
  if (dtype == DType::kFloat64) return Number::Of(LoadElement<double>(element));
  if (dtype == DType::kFloat32) {
    return Number::Of(double{LoadElement<float>(element)});
  }
  if (dtype == DType::kFloat80)
    return Number::Of(BinaryFloat<DType::kFloat80>::Load(element));
  if (dtype == DType::kBinary128)
    return Number::Of(BinaryFloat<DType::kBinary128>::Load(element));
  const DTypeInfo& info = Info(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, element, info.itemsize());
  const int spare = 64 - info.bits;
  bits = bits << spare >> spare;
  if (info.kind == DTypeKind::kFloat) {
    return Number::Of(DecodeFloat(FormatOf(dtype), static_cast<int>(bits)));
  }
  if (info.kind == DTypeKind::kSigned) {
    return Number::Of(static_cast<int64_t>(bits << spare) >> spare);
  }
  return Number::Of(info.kind == DTypeKind::kBool ? uint64_t{bits != 0} : bits);
}

// The one element of `view`. A complex one is real if its other part is zero.
Number ReadNumber(const TensorView& view) {
  const char* element = static_cast<const char*>(view.data);
  const DType part = PartOf(view.dtype);
  if (part != view.dtype &&
      ReadReal(part, element + Info(part).itemsize()).integer != 0) {
    return {};
  }
  return ReadReal(part, element);
}

absl::StatusOr<Value> NumberAs(Number number, size_t wanted, const char* held) {
  if (wanted == kIndexOf<double> && number.real) return Value(*number.real);
  if (wanted == kIndexOf<int64_t> && number.integer) {
    return Value(*number.integer);
  }
  if (wanted == kIndexOf<bool> &&
      (number.integer == 0 || number.integer == 1)) {
    return Value(number.integer == 1);
  }
  return TypeError("expected ", kAlternativeNames[wanted], ", got ", held,
                   " whose value that cannot hold");
}

template <class T>
absl::StatusOr<Value> ScalarTensor(T value) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(kDTypeOf<T>, {}));
  std::memcpy(tensor.view().data, &value, sizeof value);
  return Value(std::move(tensor));
}

absl::StatusOr<Value> TensorAs(const Tensor& tensor, size_t wanted) {
  NDBRIDGE_RETURN_IF_ERROR(tensor.Wait());
  const TensorView& view = tensor.view();
  const bool text = wanted == kIndexOf<std::string>;
  const bool scaled =
      tensor.quantization() != nullptr || Info(view.dtype).quantized();
  if (view.rank() != 0 || scaled || !view.device.host_readable() ||
      (text ? view.dtype != DType::kString : !Info(view.dtype).numeric())) {
    return TypeError("expected ", kAlternativeNames[wanted], ", got a ",
                     scaled ? "quantized " : "", "tensor of ", Summary(view),
                     " on ", DeviceName(view.device));
  }
  if (text) {
    return Value(
        LoadElement<std::string_view>(static_cast<const char*>(view.data)));
  }
  return NumberAs(ReadNumber(view), wanted, "a tensor");
}

absl::StatusOr<Value> Convert(const Value& value, size_t wanted) {
  const char* held = kAlternativeNames[value.index()];
  const bool to_number = wanted == kIndexOf<bool> ||
                         wanted == kIndexOf<int64_t> ||
                         wanted == kIndexOf<double>;
  const bool to_tensor = wanted == kIndexOf<Tensor>;
  if (const auto* flag = std::get_if<bool>(&value)) {
    if (to_number) return NumberAs(Number::Of(int64_t{*flag}), wanted, held);
    if (to_tensor) return ScalarTensor(*flag);
  } else if (const auto* integer = std::get_if<int64_t>(&value)) {
    if (to_number) return NumberAs(Number::Of(*integer), wanted, held);
    if (to_tensor) return ScalarTensor(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    if (to_number) return NumberAs(Number::Of(*real), wanted, held);
    if (to_tensor) return ScalarTensor(*real);
  } else if (const auto* tensor = std::get_if<Tensor>(&value)) {
    if (to_number || wanted == kIndexOf<std::string>) {
      return TensorAs(*tensor, wanted);
    }
  } else if (const auto* tuple = std::get_if<Tuple>(&value)) {
    if (wanted == kIndexOf<List>)
      return Value(List(tuple->begin(), tuple->end()));
  } else if (const auto* list = std::get_if<List>(&value)) {
    if (wanted == kIndexOf<Tuple>)
      return Value(Tuple(list->begin(), list->end()));
  }
  return TypeError("expected ", kAlternativeNames[wanted], ", got ", held);
}

}  // namespace

absl::StatusOr<Value> ConvertValue(const Value& value, size_t wanted) {
  return InDefaultFloatMode([&] { return Convert(value, wanted); });
}

absl::StatusOr<int64_t> IntegerWithin(const Value& value, int64_t min,
                                      uint64_t max) {
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t integer, value.As<int64_t>());
  if (integer >= min && std::cmp_less_equal(integer, max)) return integer;
  return TypeError("expected an int from ", min, " to ", max, ", got ",
                   integer);
}

absl::Status KeyError(std::string_view key, const absl::Status& status) {
  return CatchNoMemory([&] {
    const std::string quoted = absl::StrCat("key '", std::string(key), "'");
    return status.ok() ? absl::NotFoundError("the dict has no " + quoted)
                       : WithContext(status, quoted);
  });
}

}  // namespace ndbridge::inline v1::internal

namespace ndbridge::inline v1 {

const Value* Dict::Find(std::string_view key) const {
  for (const auto& [name, value] : *this) {
    if (name == key) return &value;
  }
  return nullptr;
}

Value* Dict::Find(std::string_view key) {
  return const_cast<Value*>(std::as_const(*this).Find(key));
}

absl::Status internal::CheckContainer(size_t items, int depth, size_t& values) {
  if (depth >= kMaxNesting)
    return ValueError("nesting is deeper than the limit of ", kMaxNesting);
  values += items;
  if (values > kMaxValues)
    return ValueError("there are more values than the limit of ", kMaxValues);
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1
