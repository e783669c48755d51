// A kernel's signature, such as "x[... d], gain[d] -> out[... d]", and matching
// shapes to it. Any thread.

#ifndef NDBRIDGE_OPERATORS_INTERNAL_SIGNATURE_H_
#define NDBRIDGE_OPERATORS_INTERNAL_SIGNATURE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/c_api.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

// The most names of dimensions in one signature.
inline constexpr size_t kMaxDimensionNames = 32;

// The most scalars in one signature.
inline constexpr size_t kMaxScalars = 16;

// One array of a signature.
struct KernelParameter {
  struct Dimension {
    int name;  // An index into the signature's names, or -1 for `length`.
    int64_t length;
  };

  bool SharesDType(const KernelParameter& other) const {
    return this == &other || (common_dtype && other.common_dtype &&
                              require.dtypes == other.require.dtypes);
  }

  // The dtypes that it takes as they are. An empty set stands for all.
  DTypeSet dtypes() const {
    return require.dtype.has_value() ? DTypeSet{*require.dtype}
                                     : require.dtypes;
  }

  // The requirement that limits the shape which the function sees.
  const Require& seen() const { return terms.has_value() ? *terms : require; }

  std::string name;
  std::string text;  // Its part of the signature.
  bool output = false;
  bool any_shape = true;  // It has no brackets.
  bool batched = false;   // It begins with "...".
  // An output that the function sees with "..." before it, and the caller gets
  // as a sum over the axes that it lacks.
  bool summed = false;
  // An output without brackets has the shape of this input. Unless it is that
  // input's gradient, the shape is the one after broadcasting.
  size_t like = 0;
  bool gradient = false;
  std::vector<Dimension> dimensions;
  size_t required = 0;  // The dimensions after this many may be absent.

  // The text does not give these.
  Require require;
  // The limits that a summed output's type puts on the shape. They are not in
  // `require`, since they apply to the terms and not to the sum.
  std::optional<Require> terms;
  bool in_place = false;
  bool common_dtype = false;
  bool items = false;  // The order is required only of the named dimensions.
};

// A number that an operator takes.
struct ScalarParameter {
  std::string name;
  DType dtype;      // kBool, kFloat64 or an integer.
  size_t position;  // Among all the inputs.
  std::optional<ndb_scalar> fallback;
  int dimension = -1;  // The name whose length it gives, if there is one.
};

struct KernelSignature {
  std::vector<KernelParameter> parameters;  // The inputs come first.
  std::vector<ScalarParameter> scalars;
  std::vector<std::string> names;
  size_t inputs = 0;  // How many of the parameters are inputs.
  bool is_operator = false;
};

// For an operator, `types` has an item for each name in `text`: the dtype of a
// scalar, or nothing for an array. For a kernel it is empty.
absl::StatusOr<KernelSignature> ParseSignature(
    std::string_view text, absl::Span<const std::optional<DType>> types = {});

// Fails unless `value` is one that the scalar accepts.
absl::Status CheckScalar(const ScalarParameter& scalar, ndb_scalar value);

// FormatDims, with "?" for a symbol.
std::string FormatSymbolic(absl::Span<const int64_t> shape);

// The lengths that one call has given to a signature. An error names the
// argument, the dimension and both lengths.
//
// A length below kAbsent is a symbol, for one that is not yet known. It matches
// any other, and gives way to a known one.
class CallShapes {
 public:
  // `scalars` have passed CheckScalar. It is null if there are none.
  CallShapes(const KernelSignature& signature, const ndb_scalar* scalars)
      : signature_(signature) {
    if (scalars != nullptr) TakeLengths(scalars);
  }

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

  // The shape of a parameter with brackets, over the whole batch, in `room`. A
  // length that no argument gives is kAbsent.
  static constexpr int64_t kAbsent = -1;
  using Room = int64_t[2 * kMaxRank];
  absl::Span<const int64_t> ShapeOf(size_t parameter, Room& room) const;

  // The same for any output. `like` is the shape of the input that it names.
  absl::Span<const int64_t> OutputShape(size_t parameter,
                                        absl::Span<const int64_t> like,
                                        Room& room) const {
    const KernelParameter& own = signature_.parameters[parameter];
    if (!own.any_shape) return ShapeOf(parameter, room);
    return own.gradient || !signature_.parameters[own.like].batched
               ? like
               : ShapeOf(own.like, room);
  }

  // Fails unless the arguments give every length of a parameter.
  absl::Status CheckLengthsAreGiven(size_t parameter) const;

  // Fails unless a matched output has the shape that OutputShape gives.
  absl::Status CheckOutput(size_t parameter, absl::Span<const int64_t> shape,
                           absl::Span<const int64_t> like) const;

 private:
  static bool IsSymbol(int64_t length) { return length < kAbsent; }
  // The origin of a length that a scalar gave.
  static constexpr uint8_t kScalar = 255;

  void TakeLengths(const ndb_scalar* scalars);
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

#endif  // NDBRIDGE_OPERATORS_INTERNAL_SIGNATURE_H_
