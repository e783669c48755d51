// What a caller needs of a tensor. Plain values, safe on any thread.

#ifndef NDBRIDGE_CONVERT_REQUIRE_H_
#define NDBRIDGE_CONVERT_REQUIRE_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ndbridge/core/device.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/dtype_set.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1 {

// Whether a conversion may copy. With kNever, a conversion that needs a copy
// fails with FailedPrecondition. With kAlways, it copies even if it could share
// the source's memory.
enum class Copy : uint8_t { kNever, kIfNeeded, kAlways };

// What your code needs of a tensor, for Conform and FromPython. They copy a
// tensor only if it does not meet the requirement. The default accepts any
// tensor whose elements are aligned and in native byte order, so set only the
// fields that matter to you:
//
//   Require{.dtype = DType::kFloat32, .shape = Dims{-1, 3}, .order = Order::kC}
struct Require {
  // A tensor of another dtype is cast to this dtype. The cast must keep its
  // kind, or move right in the list bool, integer, float, complex. An integer
  // that does not fit is an error. A change between a quantized type and its
  // storage type needs no copy. Records are converted by the names of their
  // fields, and times to another unit only if that is exact.
  std::optional<DType> dtype = {};
  // A tensor on another device is copied to this device. Pinned and managed
  // memory count as being on the CPU, and managed memory also as on any GPU.
  std::optional<Device> device = {};
  // A length of -1 accepts any length. A tensor of another shape is an error.
  std::optional<Dims> shape = {};
  Order order = Order::kAny;
  // The alignment of the first element in bytes: a power of two up to 2 MiB.
  // The default asks only for the alignment of the dtype.
  size_t alignment = 0;
  // Set this if you will write to the tensor. Writes to a copy would not reach
  // the source, so a copy is then refused unless `copy` is Copy::kAlways. A
  // source whose elements overlap, as broadcast ones do, needs such a copy.
  bool writable = false;
  // Whether elements of fewer than 8 bits must share bytes (true) or have a
  // byte each (false). Other dtypes ignore this. Packed data is in C order.
  std::optional<bool> packed = {};
  Copy copy = Copy::kIfNeeded;
  // The stream on which you will use a result that is on a GPU. Work that you
  // queue on this stream afterwards sees the values, and anything else must
  // call Wait() first. Transfers run on this stream. It also chooses the rule
  // by which the memory is released (see Stream).
  Stream stream = {};
  // Accepts any of these dtypes as it is. Another dtype is cast to the
  // narrowest of them that holds its values exactly or, if none does, to the
  // widest of the nearest kind.
  DTypeSet dtypes = {};
  // A rank outside this range is an error.
  int min_rank = 0;
  int max_rank = kMaxRank;
  // Relaxes `order`, so that only the fastest axis must be contiguous. The
  // other axes may have gaps, as the rows of a region of an image do.
  bool any_pitch = false;
  // Requires shared memory, which other processes can map. It is CPU memory.
  bool shared = false;
  // Makes a copy from a GPU to the CPU go to pinned memory, and lets the call
  // return before the copy is complete. Call Wait() on the result before you
  // read it. It also lets an upload return before it has read a pinned source.
  // Call Wait() on the result before you write to that.
  bool non_blocking = false;
  // Set this if your code applies the tensor's scale. Without it, a tensor that
  // has a scale is refused where `dtype` or `dtypes` asks for a dtype that is
  // not quantized, such as int8, since its elements are not its values. The
  // result keeps the scale in any case.
  bool accept_scale = false;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CONVERT_REQUIRE_H_
