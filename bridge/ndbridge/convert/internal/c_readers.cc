#include "ndbridge/convert/internal/c_readers.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1::internal::c {
namespace {

// A larger size is surely a field that was never set.
constexpr size_t kMaxStructSize = 4096;

static_assert(NDB_MAX_RANK == kMaxRank);
static_assert(NDB_C_ORDER == static_cast<int>(Order::kC) &&
              NDB_F_ORDER == static_cast<int>(Order::kF));
static_assert(NDB_BOOL == NumberOf(DType::kBool));

absl::Status CheckRank(int32_t rank) {
  if (rank >= 0 && rank <= NDB_MAX_RANK) return absl::OkStatus();
  return ValueError("the rank is ", rank, ", outside the limit of ",
                    NDB_MAX_RANK, " axes");
}

}  // namespace

absl::Status CheckStruct(const void* given, size_t first, size_t known,
                         bool input, const char* name) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(given, name));
  const size_t size = *static_cast<const size_t*>(given);
  if (size < first || size > kMaxStructSize) {
    return ValueError("the struct_size of `", name, "` is ", size,
                      "; set it to the struct's sizeof");
  }
  const auto* bytes = static_cast<const char*>(given);
  if (input && size > known &&
      std::any_of(bytes + known, bytes + size,
                  [](char byte) { return byte != 0; })) {
    return ValueError("`", name,
                      "` sets a field that ndbridge " NDB_VERSION
                      " does not know; upgrade ndbridge");
  }
  return absl::OkStatus();
}

absl::StatusOr<DType> ReadDType(int32_t dtype) {
  if (!IsKnown(DTypeNumbered(dtype))) return UnknownDTypeError(dtype);
  return DTypeNumbered(dtype);
}

absl::StatusOr<Order> ReadOrder(int32_t order) {
  if (order < 0 || order > NDB_F_ORDER)
    return ValueError("unknown order ", order);
  return static_cast<Order>(order);
}

absl::StatusOr<Copy> ReadCopy(int32_t copy) {
  if (copy == NDB_COPY_IF_NEEDED) return Copy::kIfNeeded;
  if (copy == NDB_COPY_NEVER) return Copy::kNever;
  if (copy == NDB_COPY_ALWAYS) return Copy::kAlways;
  return ValueError("unknown copy mode ", copy);
}

absl::StatusOr<Device> ReadDevice(ndb_device device) {
  if (device.type < 0 || device.index < 0 ||
      (device.type <= NDB_CPU && device.index != 0)) {
    return ValueError("device (", device.type, ", ", device.index,
                      ") is not valid");
  }
  return Device{
      static_cast<DeviceType>(std::max<int32_t>(device.type, NDB_CPU)),
      device.index};
}

absl::StatusOr<Dims> ReadShape(int32_t rank, const int64_t* shape) {
  NDBRIDGE_RETURN_IF_ERROR(CheckRank(rank));
  if (rank != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(shape, "shape"));
  return Dims(absl::MakeSpan(shape, rank));
}

absl::Status CheckFlags(uint64_t flags, uint64_t known, const char* name) {
  if ((flags & ~known) == 0) return absl::OkStatus();
  return ValueError("`", name, "` has the flags 0x", absl::Hex(flags & ~known),
                    ", which this call does not take");
}

absl::StatusOr<FullRequire> ReadRequire(const ndb_require* given) {
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_require c, ReadStruct(given, "require"));
  constexpr uint32_t kPacking = NDB_REQUIRE_PACKED | NDB_REQUIRE_PADDED;
  NDBRIDGE_RETURN_IF_ERROR(
      CheckFlags(c.flags,
                 kPacking | NDB_REQUIRE_SAME_DEVICE | NDB_REQUIRE_ANY_PITCH |
                     NDB_REQUIRE_LOCK_STORAGE | NDB_REQUIRE_SHARED |
                     NDB_REQUIRE_NON_BLOCKING | NDB_REQUIRE_ACCEPT_SCALE,
                 "require"));
  if ((c.flags & kPacking) == kPacking)
    return ValueError("`require` asks for both packed and padded data");
  FullRequire full = {.same_device = (c.flags & NDB_REQUIRE_SAME_DEVICE) != 0};
  Require& require = full.require;
  if (c.dtype != NDB_ANY_DTYPE) {
    NDBRIDGE_ASSIGN_OR_RETURN(require.dtype, ReadDType(c.dtype));
  }
  if (c.device.type != 0 || c.device.index != 0 || full.same_device) {
    NDBRIDGE_ASSIGN_OR_RETURN(require.device, ReadDevice(c.device));
  }
  if (c.rank == NDB_SCALAR) {
    require.shape.emplace();
  } else if (c.rank != 0) {
    int64_t any[kMaxRank];
    if (c.shape == nullptr) std::ranges::fill(any, -1);
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Dims shape,
        ReadShape(c.rank, c.shape != nullptr ? c.shape : any));
    require.shape.emplace(shape.span());
  } else if (c.shape != nullptr) {
    return ValueError("`require` has a shape, but its rank is not set");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(require.order, ReadOrder(c.order));
  NDBRIDGE_ASSIGN_OR_RETURN(require.copy, ReadCopy(c.copy));
  require.alignment = c.alignment;
  require.writable = c.writable != 0;
  if ((c.flags & kPacking) != 0)
    require.packed = (c.flags & NDB_REQUIRE_PACKED) != 0;
  require.stream = ReadStream(c.stream);
  if ((c.dtypes & NDB_DTYPE_BIT(NDB_ANY_DTYPE)) != 0) {
    return ValueError(
        "`dtypes` is not a set of dtypes; join the NDB_DTYPE_BIT of each");
  }
  for (uint64_t rest = c.dtypes; rest != 0; rest &= rest - 1) {
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype,
                              ReadDType(std::countr_zero(rest)));
    require.dtypes.insert(dtype);
  }
  if ((c.min_rank | c.max_rank) != 0) {
    NDBRIDGE_RETURN_IF_ERROR(CheckRank(c.min_rank));
    NDBRIDGE_RETURN_IF_ERROR(CheckRank(c.max_rank));
    require.min_rank = c.min_rank;
    if (c.max_rank != 0) require.max_rank = c.max_rank;
  }
  require.any_pitch = (c.flags & NDB_REQUIRE_ANY_PITCH) != 0;

  require.shared = (c.flags & NDB_REQUIRE_SHARED) != 0;
  require.non_blocking = (c.flags & NDB_REQUIRE_NON_BLOCKING) != 0;
  require.accept_scale = (c.flags & NDB_REQUIRE_ACCEPT_SCALE) != 0;
  return full;
}

}  // namespace ndbridge::inline v1::internal::c
