#include "ndbridge/operators/internal/sum.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/element_types.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1::internal {
namespace {

// The narrowest type that AddTerms takes and that holds `dtype`.
DType TermFor(DType dtype) {
  if (IsWideFloat(PartOf(dtype))) return dtype;
  switch (Info(dtype).kind) {
    case DTypeKind::kFloat:
      return dtype == DType::kFloat64 ? dtype : DType::kFloat32;
    case DTypeKind::kComplex:
      return dtype == DType::kComplex128 ? dtype : DType::kComplex64;
    case DTypeKind::kSigned:
      return DType::kInt64;
    default:
      return DType::kUInt64;
  }
}

// NOLINTBEGIN(google-runtime-float)
absl::Status AddLongDoubles(DType term, char* totals, const char* terms,
                            int64_t rows, int64_t columns) {
  if (kBuiltInDType<long double> != static_cast<int32_t>(term) + 1)
    return TypeError("this platform cannot add ", Info(term).name);
  const auto* next = reinterpret_cast<const long double*>(terms);
  for (; rows > 0; --rows) {
    for (int64_t i = 0; i < columns; ++i)
      reinterpret_cast<long double*>(totals)[i] += *next++;
  }
  return absl::OkStatus();
}
// NOLINTEND(google-runtime-float)

absl::Status AddTerms(DType term, char* totals, const char* terms, int64_t rows,
                      int64_t columns) {
  const int64_t parts = Info(term).kind == DTypeKind::kComplex ? 2 : 1;
  if (IsWideFloat(PartOf(term)))
    return AddLongDoubles(PartOf(term), totals, terms, rows, columns * parts);
  return ActiveLoops().add_rows(PartOf(term), totals, terms, rows,
                                columns * parts)
             ? absl::OkStatus()
             : OverflowError("the sum does not fit ", Info(term).name);
}

}  // namespace

Sum::Sum(const TensorView& output, absl::Span<const int64_t> whole,
         size_t batch_rank)
    : output_(&output),
      batch_rank_(batch_rank),
      term_(TermFor(output.dtype)),
      total_(term_ == DType::kFloat32     ? DType::kFloat64
             : term_ == DType::kComplex64 ? DType::kComplex128
                                          : term_),
      strides_(batch_rank) {
  for (const int64_t length : whole.subspan(batch_rank)) item_ *= length;
  const size_t added = whole.size() - output.rank();
  int64_t stride = item_ * Info(total_).itemsize();
  for (size_t axis = batch_rank; axis-- > added;) {
    const int64_t length = output.shape[axis - added];
    if (length != 1) strides_[axis] = stride;
    stride *= length;
  }
}

absl::StatusOr<Tensor> Sum::BeginTask(int64_t task, int64_t items,
                                      size_t alignment) {
  NDBRIDGE_ASSIGN_OR_RETURN(totals_[task],
                            Tensor::Allocate(total_, output_->shape));
  if (total_bytes() != 0)
    std::memset(totals_[task].view().data, 0, total_bytes());
  return Tensor::Allocate(output_->dtype, {items, item_},
                          {.alignment = alignment});
}

absl::Status Sum::AddRows(char* totals, const char* terms, int64_t rows,
                          int64_t columns) const {
  if (output_->dtype == term_)
    return AddTerms(term_, totals, terms, rows, columns);
  const Converter converter(output_->dtype, term_, {});
  // A tile of the terms at a time is cast, and then added.
  constexpr int64_t kTile = 2048;
  alignas(64) char tile[kTile * sizeof(int64_t)];
  const int64_t size = Info(output_->dtype).itemsize();
  const int64_t width = std::min(columns, kTile / 4);
  for (int64_t row = 0; row < rows; row += kTile / width) {
    const int64_t height = std::min(kTile / width, rows - row);
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t count = std::min(width, columns - column);
      const int64_t runs = count == columns ? 1 : height;
      for (int64_t i = 0; i < runs; ++i) {
        converter.Run(terms + ((row + i) * columns + column) * size,
                      tile + i * count * Info(term_).itemsize(),
                      count * height / runs, 0, 0);
      }
      NDBRIDGE_RETURN_IF_ERROR(
          AddTerms(term_, totals + column * Info(total_).itemsize(), tile,
                   height, count));
    }
  }
  return absl::OkStatus();
}

absl::Status Sum::Add(int64_t task, const int64_t* first,
                      const TensorView& terms) {
  if (terms.size() == 0) return absl::OkStatus();
  if (!terms.HasOrder(Order::kC)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Tensor borrowed, WrapView(0, terms));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Tensor dense,
        ConformSource(borrowed, {.order = Order::kC}, {}, RunDirectly));
    return Add(task, first, dense.view());
  }
  const DefaultFloatMode float_mode;
  // The last axes that are kept make a row, and those before them that are
  // summed make the rows. A piece has all of each axis after its first long
  // one.
  size_t outer = batch_rank_;
  int64_t columns = item_;
  int64_t rows = 1;
  for (; outer > 0 && (strides_[outer - 1] != 0 || terms.shape[outer - 1] == 1);
       --outer)
    columns *= terms.shape[outer - 1];
  for (; outer > 0 && strides_[outer - 1] == 0; --outer)
    rows *= terms.shape[outer - 1];
  char* start = static_cast<char*>(totals_[task].view().data);
  for (size_t axis = 0; axis < batch_rank_; ++axis)
    start += first[axis] * strides_[axis];
  const char* next = static_cast<const char*>(terms.data);
  for (int64_t group = 0; group < terms.size() / (rows * columns); ++group) {
    char* totals = start;
    int64_t rest = group;
    for (size_t axis = outer; axis-- > 0; rest /= terms.shape[axis])
      totals += rest % terms.shape[axis] * strides_[axis];
    NDBRIDGE_RETURN_IF_ERROR(AddRows(totals, next, rows, columns));
    next += rows * columns * Info(terms.dtype).itemsize();
  }
  return absl::OkStatus();
}

absl::Status Sum::Finish() {
  const DefaultFloatMode float_mode;
  const TensorView& all = totals_[0].view();
  for (const Tensor& more : absl::MakeSpan(totals_).subspan(1)) {
    NDBRIDGE_RETURN_IF_ERROR(
        AddTerms(total_, static_cast<char*>(all.data),
                 static_cast<const char*>(more.view().data), 1, all.size()));
  }
  return CopyIntoView(*output_, all, {}, RunDirectly);
}

}  // namespace ndbridge::inline v1::internal
