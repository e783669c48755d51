// One summed output of one call. The function writes its terms for a piece of
// "..." at a time, and they are added to totals of 64 bits.

#ifndef NDBRIDGE_OPERATORS_INTERNAL_SUM_H_
#define NDBRIDGE_OPERATORS_INTERNAL_SUM_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// Each task has totals of its own, so tasks may run at once.
class Sum {
 public:
  // `whole` is the shape of all the terms, whose first `batch_rank` axes are
  // "...". It broadcasts from that of `output`. Both are borrowed.
  Sum(const TensorView& output, absl::Span<const int64_t> whole,
      size_t batch_rank);

  // The size of the terms of one item, and of the totals of one task.
  int64_t item_bytes() const { return item_ * Info(output_->dtype).itemsize(); }
  int64_t total_bytes() const {
    return output_->size() * Info(total_).itemsize();
  }

  // Call it first.
  void SetTasks(int64_t count) { totals_.resize(count); }

  // Clears the task's totals, and returns room for the terms of `items` items.
  absl::StatusOr<Tensor> BeginTask(int64_t task, int64_t items,
                                   size_t alignment);

  // Adds the `terms` of the piece that begins at position `first`. It fails if
  // an integer overflows.
  absl::Status Add(int64_t task, const int64_t* first, const TensorView& terms);

  // Stores the sum of every task's totals in the output. It fails if an integer
  // does not fit.
  absl::Status Finish();

 private:
  // Adds dense terms of the output's dtype, as Loops::add_rows does.
  absl::Status AddRows(char* totals, const char* terms, int64_t rows,
                       int64_t columns) const;

  const TensorView* output_;
  size_t batch_rank_;
  int64_t item_ = 1;  // Its number of elements.
  DType term_;        // What the terms are cast to on their way.
  DType total_;
  // For each axis of "...", the step between totals in bytes. Zero is a sum.
  std::vector<int64_t> strides_;
  std::vector<Tensor> totals_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_OPERATORS_INTERNAL_SUM_H_
