#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "ndbridge/core/dlpack.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/platform/internal/arithmetic.h"

namespace ndbridge::inline v1 {
namespace internal {

absl::Status CheckDLPackVersion(const DLManagedTensorVersioned& managed) {
  if (managed.version.major != kDLPackVersion.major) {
    return BufferError("DLPack major version ", managed.version.major,
                       " is unknown; ndbridge reads ", kDLPackVersion.major);
  }
  return absl::OkStatus();
}

absl::Status DLPackLayout::ReadPrototype(const DLTensor& tensor, bool padded) {
  if (tensor.ndim < 0 || std::cmp_greater(tensor.ndim, kMaxRank)) {
    return ValueError("DLPack ndim is ", tensor.ndim, ", outside the limit of ",
                      kMaxRank, " axes");
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) {
    return ValueError("DLPack shape is null at ndim ", tensor.ndim);
  }
  const Device device = {static_cast<DeviceType>(tensor.device.device_type),
                         tensor.device.device_id};
  if (static_cast<int32_t>(device.type) <= 0 || device.index < 0) {
    return ValueError("DLPack device (", static_cast<int32_t>(device.type),
                      ", ", device.index, ") is not valid");
  }
  const DLDataType type = tensor.dtype;
  const std::optional<DType> dtype = DTypeFromDLPack(type.code, type.bits);
  if (!dtype.has_value() || type.lanes == 0) {
    return BufferError("no tensor dtype matches DLPack's code ", +type.code,
                       " with ", +type.bits, " bits and ", type.lanes,
                       " lanes");
  }
  const bool packed = Info(*dtype).sub_byte() && !padded;
  size_t rank = tensor.ndim;
  std::copy_n(tensor.shape, rank, shape_);
  if (type.lanes > 1) {
    if (!packed || rank == 0) {
      shape_[rank++] = type.lanes;
    } else if (type.bits * type.lanes % 8 != 0) {
      return BufferError("DLPack vectors of ", type.lanes, " x ", +type.bits,
                         " bits do not fill whole bytes");
    } else if (MulOverflows(shape_[rank - 1], type.lanes, &shape_[rank - 1])) {
      return ValueError("the length of axis ", rank - 1, " overflows int64");
    }
  }
  view = {.dtype = *dtype,
          .packed = packed,
          .device = device.type == DeviceType::kCpu ? Device{} : device,
          .shape = {shape_, rank},
          .byte_strides = {strides_, rank}};
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(view.dtype, view.shape));
  FillDenseStrides(view.shape, Info(*dtype).itemsize(), Order::kC, strides_);
  return absl::OkStatus();
}

bool DLPackLayout::ReadPlain(const DLTensor& tensor, uint64_t flags) {
  const auto rank = static_cast<size_t>(tensor.ndim);
  const std::optional<DType> dtype =
      DTypeFromDLPack(tensor.dtype.code, tensor.dtype.bits);
  if (!dtype.has_value() || tensor.dtype.bits < 8 || tensor.dtype.lanes != 1 ||
      static_cast<int>(tensor.device.device_type) != kDLCPU ||
      tensor.device.device_id != 0 || tensor.byte_offset != 0 ||
      rank > kMaxRank || tensor.shape == nullptr || tensor.strides == nullptr) {
    return false;
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    shape_[axis] = tensor.shape[axis];
    if (MulOverflows(tensor.strides[axis], tensor.dtype.bits / 8,
                     &strides_[axis])) {
      return false;
    }
  }
  view = {.data = tensor.data,
          .dtype = *dtype,
          .writable = (flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0,
          .shape = {shape_, rank},
          .byte_strides = {strides_, rank}};
  return IsSurelyValid(view.data, view.shape, view.byte_strides);
}

absl::Status DLPackLayout::Read(const DLTensor& tensor, uint64_t flags) {
  if (ReadPlain(tensor, flags)) [[likely]]
    return absl::OkStatus();
  NDBRIDGE_RETURN_IF_ERROR(ReadPrototype(
      tensor, (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0));
  const int64_t unit =
      int64_t{Info(view.dtype).itemsize()} * tensor.dtype.lanes;
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis) {
    // Where a stride means nothing, producers put anything.
    if (tensor.shape[axis] == 1 || view.size() == 0) continue;
    // Packed lanes lengthened the last axis, and so do not scale its stride.
    const bool lengthened = view.packed && axis == tensor.ndim - 1;
    if (MulOverflows(tensor.strides[axis], lengthened ? 1 : unit,
                     &strides_[axis])) {
      return ValueError("the stride of axis ", axis, ", ", tensor.strides[axis],
                        " elements, overflows int64");
    }
  }
  uintptr_t address = 0;
  if (tensor.data != nullptr &&
      AddOverflows(reinterpret_cast<uintptr_t>(tensor.data), tensor.byte_offset,
                   &address)) {
    return ValueError("DLPack byte_offset ", tensor.byte_offset,
                      " runs off the address space");
  }
  if (tensor.data != nullptr && !view.device.host_readable()) {
    handle_offset = tensor.byte_offset;
  }
  view.data = reinterpret_cast<void*>(address);
  view.writable = (flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
  return CheckMemory(view);
}

absl::Status DLPackLayout::Read(const DLManagedTensorVersioned& managed) {
  NDBRIDGE_RETURN_IF_ERROR(CheckDLPackVersion(managed));
  return Read(managed.dl_tensor, managed.flags);
}

absl::Status DLPackLayout::Read(const DLManagedTensor& managed) {
  return Read(managed.dl_tensor, DLPACK_FLAG_BITMASK_READ_ONLY);
}

namespace {

template <class Managed>
absl::StatusOr<Tensor> Import(Managed* managed) {
  if (managed == nullptr) return ValueError("the DLPack tensor is null");
  OwnedDLPack<Managed> owner(managed);
  DLPackLayout layout;
  NDBRIDGE_RETURN_IF_ERROR(layout.Read(*managed));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            WrapView(std::move(owner), layout.view));
  TensorAccess::Get(tensor)->handle_offset = layout.handle_offset;
  return tensor;
}

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed) {
  return internal::CatchNoMemory([&] { return internal::Import(managed); });
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed) {
  return internal::CatchNoMemory([&] { return internal::Import(managed); });
}

}  // namespace ndbridge::inline v1
