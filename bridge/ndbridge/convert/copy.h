// Copies into memory that the caller already has.

#ifndef NDBRIDGE_CONVERT_COPY_H_
#define NDBRIDGE_CONVERT_COPY_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1 {

// How a cast rounds a float to an integer, or to float8_e8m0fnu, whose values
// are all powers of two.
enum class Rounding : uint8_t {
  // Refuses a cast from a float to an integer. Casts between floats still work.
  kNone,
  // Rounds to the nearest value, with ties to even.
  kNearest,
  // Rounds towards zero.
  kTrunc,
  // Rounds up. Only float8_e8m0fnu allows this.
  kUp,
};

struct CopyOptions {
  // Clamps values that the destination cannot hold. A value too large for an
  // fp8 type, including infinity, becomes that type's largest finite value
  // instead of infinity or NaN. float8_e8m0fnu has no zero, so zero becomes its
  // smallest value. With `round`, a float outside the range of an integer type
  // becomes the nearest integer in the range, and NaN becomes 0.
  bool saturate = false;
  // If either side is on a GPU, the copy runs after the work on this stream.
  Stream stream = {};
  // Set this to allow a cast from a float to an integer.
  Rounding round = Rounding::kNone;
};

// Copies `source` into `destination`, casting and reordering in one pass. The
// two views must have the same shape. In CPU memory they may be misaligned, and
// they may overlap, at the cost of a temporary buffer. May be called on any
// thread. A view has no ReadyEvent, so call Wait() on the tensors first.
//
// The copy is complete when CopyInto returns, unless both views are on a GPU
// and `options.stream` chooses stream order. The copy is then only queued on
// that stream, as a GPU kernel would be.
//
// Fails with InvalidArgument for a bad view, a view of a tensor that has a
// scale (see Stored) or a cast that is not allowed, and with OutOfRange for a
// value that the destination's integer type cannot hold. After either error,
// `destination` is unchanged. It can also fail with ResourceExhausted, or as
// AllocateOn does.
absl::Status CopyInto(const TensorView& destination, const TensorView& source,
                      CopyOptions options = {});

// Sets how many threads a large copy may use, for the copies that this binary
// makes. The default is the number of usable cores, but no more than 8, the
// container's CPU quota or OMP_NUM_THREADS. May be called on any thread. Fails
// with InvalidArgument unless `count` is from 1 to 256.
absl::Status SetNumThreads(int count);

// Implement this interface, and pass it to SetExecutor, to run large copies on
// your own thread pool. A forked child process does not use the executor.
class Executor {
 public:
  virtual ~Executor() = default;

  // Arranges for `task(argument)` to be called once, on any thread. Several
  // threads may call Schedule at once, and it may throw only std::bad_alloc. It
  // is fine to start a task late, because a copy never waits for a task that
  // has not started.
  virtual void Schedule(void (*task)(void*), void* argument) = 0;
};

// Makes this binary's large copies run their tasks on `executor`, instead of on
// ndbridge's own threads. Pass null to go back to ndbridge's threads. A copy in
// progress may keep the previous executor alive until it finishes. May be
// called on any thread, and cannot fail.
void SetExecutor(std::shared_ptr<Executor> executor);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CONVERT_COPY_H_
