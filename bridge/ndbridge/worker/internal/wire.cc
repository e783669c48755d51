#include "ndbridge/worker/internal/wire.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1::internal {
namespace {

enum TensorFlags : uint8_t {
  kWireWritable = 1,
  kWirePacked = 2,
  kWireByHandle = 4,
  kWireCopied = 8,
  kWireScaled = 16,
  kWireUnknown = 32,  // And all above it.
};

// A small tensor that is not shared travels in the message. It then keeps no
// arena of a process that may be long gone.
constexpr int64_t kLargestCarried = 16 << 10;
constexpr size_t kMostCarried = 1 << 20;

template <class T>
std::string_view BytesIn(const T* data, size_t count) {
  return {reinterpret_cast<const char*>(data), count * sizeof(T)};
}

template <class T>
std::vector<T> VectorFrom(std::string_view bytes) {
  std::vector<T> items(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
  return items;
}

absl::Status AsMalformed(const absl::Status& status) {
  return status.ok() ? status : absl::DataLossError(status.message());
}

// Points `view` at `offset` into `memory`, if all its elements are then inside.
absl::Status PlaceIn(absl::Span<char> memory, uint64_t offset,
                     TensorView& view) {
  if (offset <= memory.size()) {
    view.data = memory.data() + offset;
    NDBRIDGE_RETURN_IF_ERROR(AsMalformed(CheckMemory(view)));
    if (Extent::Of(memory.data(), memory.size()).Contains(ExtentOf(view)))
      return absl::OkStatus();
  }
  if (NDBRIDGE_FAULT("received_tensor_not_checked")) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat(Summary(view), " lies outside its memory"));
}

// The number of a record or a time means nothing to another process. This one
// says that the dtype's name follows.
constexpr uint8_t kNamedDType = 255;

}  // namespace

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

void WireWriter::PutHead(const TensorView& view, uint8_t flags) {
  if (IsInTable(view.dtype)) {
    Put(static_cast<uint8_t>(view.dtype));
  } else {
    const std::string_view name = Info(view.dtype).name;
    Put(kNamedDType);
    Put(static_cast<uint32_t>(name.size()));
    Append(name);
  }
  Put(flags);
  Put(static_cast<uint8_t>(view.rank()));
  for (const int64_t length : view.shape) Put(length);
}

absl::Status WireWriter::PutStrings(const TensorView& view) {
  if (std::cmp_greater(view.size(), kMaxMessageBytes / 4))
    return ValueError(Summary(view), " is too large for a message");
  if (!view.device.host_readable()) {
    return BufferError("the host cannot read memory on ",
                       DeviceName(view.device));
  }
  PutHead(view, kWireCopied);
  if (view.size() == 0) return absl::OkStatus();
  return PutCells(view, 0, static_cast<const char*>(view.data));
}

absl::Status WireWriter::PutCells(const TensorView& view, size_t axis,
                                  const char* first) {
  if (axis == view.rank())
    return PutText(*reinterpret_cast<const std::string_view*>(first));
  for (int64_t i = 0; i < view.shape[axis]; ++i) {
    NDBRIDGE_RETURN_IF_ERROR(
        PutCells(view, axis + 1, first + i * view.byte_strides[axis]));
  }
  return absl::OkStatus();
}

absl::Status WireWriter::PutScale(const Quantization& scale) {
  Put<int32_t>(scale.axis.value_or(-1));
  NDBRIDGE_RETURN_IF_ERROR(
      PutText(BytesIn(scale.scales.data(), scale.scales.size())));
  return PutText(BytesIn(scale.zero_points.data(), scale.zero_points.size()));
}

absl::Status WireWriter::PutTensor(const Tensor& tensor) {
  NDBRIDGE_RETURN_IF_ERROR(tensor.Wait());
  if (tensor.view().dtype == DType::kString) return PutStrings(tensor.view());
  // The name of a record can be long.
  NDBRIDGE_RETURN_IF_ERROR(
      CheckRoom(std::strlen(Info(tensor.view().dtype).name)));
  // The elements need no measuring: few are carried, and the rest are shared.
  if (!measured_.has_value()) NDBRIDGE_RETURN_IF_ERROR(PutNumbers(tensor));
  if (tensor.quantization() == nullptr) return absl::OkStatus();
  return PutScale(*tensor.quantization());
}

absl::Status WireWriter::PutNumbers(const Tensor& tensor) {
  const TensorView& given = tensor.view();
  const bool copied = !IsShared(given);
  const bool carried = copied && given.nbytes() <= kLargestCarried &&
                       bytes_.size() < kMostCarried;
  Tensor sent = tensor;
  if (carried && given.device == Device{} && given.HasOrder(Order::kC) &&
      !IsPadded(given.dtype)) {
    CountCopy(given.nbytes());
  } else if (copied) {
    const bool f = !given.HasOrder(Order::kC) && given.HasOrder(Order::kF);
    NDBRIDGE_ASSIGN_OR_RETURN(
        sent, Conform(tensor, {.device = Device{},
                               .order = f ? Order::kF : Order::kC,
                               .copy = Copy::kAlways,
                               .shared = !carried}));
  }
  const TensorView& view = sent.view();
  const bool writable =
      given.writable && !(copied && rules_.copies_are_read_only);
  made_read_only_ |= given.writable && !writable;
  PutHead(view, (writable ? kWireWritable : 0) |
                    (view.packed ? kWirePacked : 0) |
                    (carried ? 0 : kWireByHandle) | (copied ? kWireCopied : 0) |
                    (tensor.quantization() != nullptr ? kWireScaled : 0));
  for (const int64_t stride : view.byte_strides) Put(stride);
  if (carried) {
    NDBRIDGE_RETURN_IF_ERROR(
        PutText(BytesIn(static_cast<const char*>(view.data), view.nbytes())));
  } else {
    NDBRIDGE_ASSIGN_OR_RETURN(SharedLoan loan,
                              LendShared(view, rules_.lending));
    Put(loan.handle);
    Put(loan.offset);
    lent_.push_back({std::move(loan.hold), ExtentOf(view), writable});
  }
  return absl::OkStatus();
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

template <class Items>
absl::StatusOr<Value> WireReader::GetItems(int depth, size_t& values) {
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, GetCount(1));
  NDBRIDGE_RETURN_IF_ERROR(AsMalformed(CheckContainer(count, depth, values)));
  Items items(count);
  for (auto& item : items) {
    if constexpr (std::is_same_v<Items, Dict>) {
      NDBRIDGE_ASSIGN_OR_RETURN(item.first, GetText());
      NDBRIDGE_ASSIGN_OR_RETURN(item.second, GetNested(depth + 1, values));
    } else {
      NDBRIDGE_ASSIGN_OR_RETURN(item, GetNested(depth + 1, values));
    }
  }
  return Value(std::move(items));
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
      return GetItems<Dict>(depth, values);
    default:
      return absl::DataLossError("a value is of no known kind");
  }
}

absl::Status WireReader::GetDims(size_t rank, int64_t* dims) {
  for (size_t axis = 0; axis < rank; ++axis) {
    NDBRIDGE_ASSIGN_OR_RETURN(dims[axis], Get<int64_t>());
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> WireReader::GetStrings(const TensorView& view) {
  if (std::cmp_greater(view.size(), rest_.size() / 4)) return Truncated();
  std::vector<std::string_view> cells(view.size());
  for (std::string_view& cell : cells) {
    NDBRIDGE_ASSIGN_OR_RETURN(cell, GetText());
  }
  return Tensor::FromStrings(cells, view.shape);
}

absl::StatusOr<Tensor> WireReader::GetCarried(TensorView view) {
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view bytes, GetText());
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor memory,
      Tensor::Allocate(DType::kUInt8, {static_cast<int64_t>(bytes.size())}));
  auto* data = static_cast<char*>(memory.view().data);
  bytes.copy(data, bytes.size());
  NDBRIDGE_RETURN_IF_ERROR(PlaceIn({data, bytes.size()}, 0, view));
  return Alias(memory, view);
}

absl::StatusOr<Tensor> WireReader::GetShared(TensorView view) {
  NDBRIDGE_ASSIGN_OR_RETURN(const auto handle, Get<SharedHandle>());
  NDBRIDGE_ASSIGN_OR_RETURN(const auto offset, Get<uint64_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(SharedHold hold, ClaimShared(handle, patience_));
  NDBRIDGE_RETURN_IF_ERROR(PlaceIn(*hold, offset, view));
  return WrapView(std::move(hold), view);
}

absl::Status WireReader::GetScale(const Tensor& tensor) {
  NDBRIDGE_ASSIGN_OR_RETURN(const auto axis, Get<int32_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view scales, GetText());
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view zero_points, GetText());
  auto scale = std::make_shared<Quantization>(Quantization{
      VectorFrom<float>(scales), VectorFrom<int32_t>(zero_points)});
  if (axis != -1) scale->axis = axis;
  NDBRIDGE_RETURN_IF_ERROR(AsMalformed(
      CheckQuantization(*scale, tensor.view().dtype, tensor.view().shape)));
  TensorAccess::Get(tensor)->SetScale(std::move(scale));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> WireReader::GetTensor() {
  NDBRIDGE_ASSIGN_OR_RETURN(const auto number, Get<uint8_t>());
  absl::StatusOr<DType> dtype = static_cast<DType>(number);
  if (number == kNamedDType) {
    NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name, GetText());
    dtype = ParseDTypeName(name);
    if (absl::IsResourceExhausted(dtype.status())) return dtype.status();
    NDBRIDGE_RETURN_IF_ERROR(AsMalformed(dtype.status()));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const auto flags, Get<uint8_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t rank, Get<uint8_t>());
  if (rank > kMaxRank || flags >= kWireUnknown)
    return absl::DataLossError("a tensor has a wrong rank or wrong flags");
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank];
  NDBRIDGE_RETURN_IF_ERROR(GetDims(rank, shape));
  const TensorView view = {.dtype = *dtype,
                           .writable = (flags & kWireWritable) != 0,
                           .packed = (flags & kWirePacked) != 0,
                           .shape = {shape, rank},
                           .byte_strides = {strides, rank}};
  NDBRIDGE_RETURN_IF_ERROR(AsMalformed(CheckShape(view.dtype, view.shape)));
  const bool strings = view.dtype == DType::kString;
  if (!strings) NDBRIDGE_RETURN_IF_ERROR(GetDims(rank, strides));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, strings ? GetStrings(view)
                                           : (flags & kWireByHandle) != 0
                                               ? GetShared(view)
                                               : GetCarried(view));
  if ((flags & kWireScaled) != 0) NDBRIDGE_RETURN_IF_ERROR(GetScale(tensor));
  if ((flags & kWireCopied) != 0) {
    TensorAccess::Get(tensor)->copy_reason =
        strings ? CopyReason::kStrings : CopyReason::kShared;
  }
  return tensor;
}

}  // namespace ndbridge::inline v1::internal
