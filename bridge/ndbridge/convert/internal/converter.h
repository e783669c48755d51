// Turns dense runs of one dtype into another, through a short chain of loops.

#ifndef NDBRIDGE_CONVERT_INTERNAL_CONVERTER_H_
#define NDBRIDGE_CONVERT_INTERNAL_CONVERTER_H_

#include <cstdint>

#include "ndbridge/convert/copy.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// What happens to each element, beside the change of dtype.
struct Conversion {
  bool swap_source = false;
  bool swap_destination = false;
  bool saturate = false;
  // Only find out whether every integer fits; write nothing.
  bool dry_run = false;
  // If set, the source is quantized, unless the field `dequantize` is true.
  const float* scales = nullptr;
  const int32_t* zero_points = nullptr;
  int axis = -1;  // Along which those two advance.
  Rounding round = Rounding::kNone;
  bool dequantize = false;
  // A large result may be written past the caches. That is slower for new
  // memory, which the system has just zeroed in them.
  bool may_stream = false;
};

// Immutable, so threads can share one.
class Converter {
 public:
  // For a cast that CheckCast allows, or a scaled one.
  Converter(DType from, DType to, const Conversion& conversion);

  // Whether the bytes stay as they are. Then Run must not be called.
  bool is_identity() const { return step_count_ == 0; }

  // The first element has scale number `channel`, and each next one
  // `channel_step` more: 0 or 1. Returns false if a Step does.
  bool Run(const char* source, char* destination, int64_t count,
           int64_t channel, int64_t channel_step) const;

 private:
  static constexpr int kMaxSteps = 7;

  struct Link {
    Step step;
    int bits;   // As in StepParameters.
    int parts;  // How many of the step's elements make one of the copy's.
  };

  void Add(Step step, int bits = 0);
  DType AddDecode(DType from);
  void AddRound(DType to, DType from);
  void AddCastTo(DType to, DType from);

  const Loops& loops_;
  int source_size_;
  int destination_size_;
  StepParameters parameters_;
  bool wide_;  // Whether a step has floats of 16 bytes.
  int step_count_ = 0;
  int parts_ = 1;  // Of the last step.
  Link steps_[kMaxSteps];
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_CONVERTER_H_
