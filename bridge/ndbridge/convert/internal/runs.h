// Walking several tensors together, in runs that are dense in all of them.

#ifndef NDBRIDGE_CONVERT_INTERNAL_RUNS_H_
#define NDBRIDGE_CONVERT_INTERNAL_RUNS_H_

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// The most tensors in one walk, or in one call of a kernel.
inline constexpr size_t kMaxOperands = 16;

// The two fastest axes are cut into tiles. A tensor that is not dense along the
// fastest has each tile copied to a buffer, and back if it is written. It
// borrows the tensors' memory. Thread-compatible.
class Runs {
 public:
  Runs() {}  // NOLINT(modernize-use-equals-default): not zeroed.
  Runs(const Runs&) = delete;
  ~Runs() { WriteBack(); }

  struct Operand {
    TensorView view;  // It is valid.
    bool reads;
    bool writes;
  };

  // Broadcasts at most kMaxOperands. Call it once.
  absl::Status Start(absl::Span<const Operand> operands);

  // Gives each operand's next run, and returns its length, or 0 at the end.
  int64_t Next(void** data);

 private:
  struct Axis {
    int64_t length;
    int64_t index;
    int64_t strides[kMaxOperands];
  };

  // Where the walk is in one operand.
  struct Cursor {
    char* data;    // Of the first element.
    char* tile;    // Of the first element of this tile.
    char* buffer;  // Null if its runs lie in the tensor itself.
    int64_t itemsize;
    DType dtype;
    bool reads;
    bool writes;
    bool aligned;
  };

  absl::Status Broadcast(absl::Span<const Operand> operands);
  void Simplify(size_t leader);
  absl::Status PlanTiles();
  bool NextTile();
  void WriteBack();

  size_t count_ = 0;
  size_t rank_ = 0;
  int64_t most_rows_ = 0;  // Of a tile.
  int64_t most_columns_ = 0;
  bool whole_tiles_ = false;  // A run is a tile, and not one row of it.
  bool ended_ = true;
  int64_t rows_ = 0;  // Of this tile, or 0 if there is none.
  int64_t columns_ = 0;
  int64_t row_ = 0;  // The next one to hand out.
  std::unique_ptr<char, void (*)(void*)> buffers_{nullptr, std::free};
  Cursor cursors_[kMaxOperands];
  Axis axes_[kMaxRank];  // The fastest comes first.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_RUNS_H_
