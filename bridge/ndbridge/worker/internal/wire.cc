#include "ndbridge/worker/internal/wire.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {

absl::Status CheckMessageLength(size_t bytes) {
  if (bytes <= kMaxMessageBytes) return absl::OkStatus();
  return ValueError("the message is longer than the limit of ",
                    kMaxMessageBytes, " bytes");
}

absl::Status WireWriter::CheckRoom(size_t more_bytes) const {
  return CheckMessageLength(measured_.value_or(bytes_.size()) + more_bytes);
}

absl::Status WireWriter::PutMeasured(
    absl::FunctionRef<absl::Status(WireWriter&)> put) {
  WireWriter trial(rules_);
  trial.measured_ = bytes_.size();
  NDBRIDGE_RETURN_IF_ERROR(put(trial));
  // The rest is for what follows, so that a long message is not moved for it.
  constexpr size_t kSpare = 128;
  bytes_.reserve(*trial.measured_ + kSpare);
  return put(*this);
}

absl::Status WireWriter::PutText(std::string_view text) {
  NDBRIDGE_RETURN_IF_ERROR(CheckRoom(text.size()));
  Put(static_cast<uint32_t>(text.size()));
  Append(text);
  return absl::OkStatus();
}

absl::Status WireWriter::PutValue(const Value& value) {
  size_t values = 0;
  return PutNested(value, 0, values);
}

absl::Status WireWriter::PutNested(const Value& value, int depth,
                                   size_t& values) {
  Put(static_cast<uint8_t>(value.index()));
  const auto put = [&]<class T>(const T& held) -> absl::Status {
    if constexpr (std::is_arithmetic_v<T>) {
      Put(held);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return PutText(held);
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return PutTensor(held);
    } else if constexpr (!std::is_same_v<T, std::monostate>) {
      NDBRIDGE_RETURN_IF_ERROR(CheckContainer(held.size(), depth, values));
      Put(static_cast<uint32_t>(held.size()));
      for (const auto& item : held) {
        if constexpr (std::is_same_v<T, Dict>) {
          NDBRIDGE_RETURN_IF_ERROR(PutText(item.first));
          NDBRIDGE_RETURN_IF_ERROR(PutNested(item.second, depth + 1, values));
        } else {
          NDBRIDGE_RETURN_IF_ERROR(PutNested(item, depth + 1, values));
        }
      }
    }
    return absl::OkStatus();
  };
  return std::visit(put, static_cast<const ValueVariant&>(value));
}

absl::Status WireReader::Truncated() {
  return absl::DataLossError("it ends too soon");
}

absl::Status WireReader::CheckEnd() const {
  return rest_.empty() ? absl::OkStatus()
                       : absl::DataLossError("it goes on after its end");
}

absl::StatusOr<size_t> WireReader::GetCount(size_t item_bytes) {
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, Get<uint32_t>());
  if (count > rest_.size() / item_bytes) return Truncated();
  return count;
}

absl::StatusOr<std::string_view> WireReader::GetText() {
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t size, GetCount(1));
  const std::string_view text = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return text;
}

absl::StatusOr<Value> WireReader::GetValue() {
  size_t values = 0;
  return GetNested(0, values);
}

absl::StatusOr<size_t> WireReader::GetItemCount(int depth, size_t& values) {
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, GetCount(1));
  const absl::Status status = CheckContainer(count, depth, values);
  if (!status.ok()) return absl::DataLossError(status.message());
  return count;
}

template <class Items>
absl::StatusOr<Value> WireReader::GetItems(int depth, size_t& values) {
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, GetItemCount(depth, values));
  Items items(count);
  for (Value& item : items) {
    NDBRIDGE_ASSIGN_OR_RETURN(item, GetNested(depth + 1, values));
  }
  return Value(std::move(items));
}

absl::StatusOr<Value> WireReader::GetDict(int depth, size_t& values) {
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, GetItemCount(depth, values));
  Dict entries(count);
  for (auto& entry : entries) {
    NDBRIDGE_ASSIGN_OR_RETURN(entry.first, GetText());
    NDBRIDGE_ASSIGN_OR_RETURN(entry.second, GetNested(depth + 1, values));
  }
  return Value(std::move(entries));
}

absl::StatusOr<Value> WireReader::GetNested(int depth, size_t& values) {
  const auto wrap = [](auto held) -> absl::StatusOr<Value> {
    if (!held.ok()) return held.status();
    return Value(*std::move(held));
  };
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t index, Get<uint8_t>());
  switch (index) {
    case kIndexOf<std::monostate>:
      return Value();
    case kIndexOf<bool>: {
      NDBRIDGE_ASSIGN_OR_RETURN(const auto byte, Get<uint8_t>());
      return Value(byte != 0);
    }
    case kIndexOf<int64_t>:
      return wrap(Get<int64_t>());
    case kIndexOf<double>:
      return wrap(Get<double>());
    case kIndexOf<std::string>:
      return wrap(GetText());
    case kIndexOf<Tensor>:
      return wrap(GetTensor());
    case kIndexOf<Tuple>:
      return GetItems<Tuple>(depth, values);
    case kIndexOf<List>:
      return GetItems<List>(depth, values);
    case kIndexOf<Dict>:
      return GetDict(depth, values);
    default:
      return absl::DataLossError("a value is of no known kind");
  }
}

}  // namespace ndbridge::inline v1::internal
