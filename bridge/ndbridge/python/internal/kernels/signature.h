// A kernel's signature, such as "x[... d], gain[d] -> out[... d]", and matching
// shapes to it. Any thread.

#ifndef NDBRIDGE_PYTHON_INTERNAL_KERNELS_SIGNATURE_H_
#define NDBRIDGE_PYTHON_INTERNAL_KERNELS_SIGNATURE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

// The most names of dimensions in one signature.
inline constexpr size_t kMaxDimensionNames = 32;

struct KernelParameter {
  struct Dimension {
    int name;  // An index into the signature's names, or -1 for `length`.
    int64_t length;
  };

  bool SharesDType(const KernelParameter& other) const {
    return this == &other || (common_dtype && other.common_dtype &&
                              require.dtypes == other.require.dtypes);
  }

  std::string name;
  std::string text;  // Its part of the signature.
  bool output = false;
  bool any_shape = true;  // It has no brackets.
  bool batched = false;   // It begins with "...".
  std::vector<Dimension> dimensions;
  size_t required = 0;  // The dimensions after this many may be absent.

  // The text does not give these.
  Require require;
  bool in_place = false;
  bool common_dtype = false;
  bool items = false;  // The order is required only of the named dimensions.
};

struct KernelSignature {
  std::vector<KernelParameter> parameters;
  std::vector<std::string> names;
};

absl::StatusOr<KernelSignature> ParseSignature(std::string_view text);

// The lengths that one call has given to a signature. An error names the
// argument, the dimension and both lengths.
class CallShapes {
 public:
  explicit CallShapes(const KernelSignature& signature)
      : signature_(signature) {}

  // Takes in the shape of an argument.
  absl::Status Match(size_t parameter, absl::Span<const int64_t> shape);

  // `shape`, which ends in 0, with the fewest more axes that make it match. It
  // is unchanged if none do.
  Dims CompleteEmpty(size_t parameter, absl::Span<const int64_t> shape) const;

  // What "..." stands for, once every shape has been matched.
  absl::Span<const int64_t> batch() const {
    return {batch_ + kMaxRank - batch_rank_, batch_rank_};
  }

  // Fails unless a matched shape has the whole batch, as one that is written
  // must.
  absl::Status CheckWhole(size_t parameter,
                          absl::Span<const int64_t> shape) const;

  // Whether some matched shape has less than the whole batch.
  bool broadcasts() const { return broadcasts_; }

  // The shape of a parameter with brackets, over the whole batch.
  absl::StatusOr<Dims> ShapeOf(size_t parameter) const;

  // The same in `room`. A length that no argument gives is kAbsent.
  static constexpr int64_t kAbsent = -1;
  absl::Span<const int64_t> ShapeOf(size_t parameter,
                                    int64_t (&room)[2 * kMaxRank]) const;

 private:
  absl::Status MatchBatch(size_t parameter, absl::Span<const int64_t> shape,
                          size_t batch_rank);
  NDBRIDGE_COLD NDBRIDGE_NOINLINE absl::Status Mismatch(
      size_t parameter, absl::Span<const int64_t> shape,
      const std::string& dimension, int64_t length, int64_t expected,
      size_t origin) const;

  const KernelSignature& signature_;
  uint32_t bound_ = 0;  // One bit for each name.
  bool has_batch_ = false;
  bool broadcasts_ = false;
  size_t batch_rank_ = 0;
  int64_t lengths_[kMaxDimensionNames];
  int64_t batch_[kMaxRank];  // It is filled from its end.
  // The parameters that gave those lengths.
  uint8_t origins_[kMaxDimensionNames];
  uint8_t batch_origins_[kMaxRank];
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_KERNELS_SIGNATURE_H_
