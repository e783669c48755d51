#include "ndbridge/convert/internal/runs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/element_moves.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/platform/internal/processor.h"

namespace ndbridge::inline v1::internal {
namespace {

// A few buffers of this size stay in the first-level cache.
constexpr int64_t kRunBufferBytes = 8 << 10;
// A shorter run is not worth handing out alone.
constexpr int64_t kShortRun = 32;
// A transposed tensor is read this many lines of the cache at a time.
constexpr int64_t kTransposedRun = 128;

absl::Status CheckRunOperands(absl::Span<const Runs::Operand> operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const TensorView& view = operands[i].view;
    const auto refuse = [&](const auto&... why) {
      return ValueError("operand ", i, ", ", Summary(view), ", ", why...);
    };
    if (!view.device.host_readable())
      return refuse("is on ", DeviceName(view.device));
    if (view.packed) return refuse("is packed");
    if (!operands[i].writes) continue;
    if (!view.writable) return refuse("is read-only");
    if (OverlapsItself(view)) return refuse("overlaps itself");
    for (size_t k = 0; k < operands.size(); ++k) {
      if (k != i && Overlap(view, operands[k].view) &&
          (operands[k].writes || !Coincide(view, operands[k].view))) {
        return refuse("is written, and overlaps operand ", k);
      }
    }
  }
  return absl::OkStatus();
}

void MoveTile(DType dtype, Plane to, Plane from, int64_t rows,
              int64_t columns) {
  if (IsInTable(dtype))
    return ActiveLoops().move(Info(dtype).itemsize())(to, from, rows, columns);
  for (int64_t r = 0; r < rows; ++r) {
    MoveElements(dtype, to.data + r * to.row, to.column,
                 from.data + r * from.row, from.column, columns);
  }
}

}  // namespace

absl::Status Runs::Broadcast(absl::Span<const Operand> operands) {
  for (const Operand& operand : operands)
    rank_ = std::max(rank_, operand.view.rank());
  int64_t lengths[kMaxRank];
  for (size_t a = 0; a < rank_; ++a) {
    Axis& axis = axes_[a];
    axis.length = 1;
    size_t longest = 0;
    for (size_t i = 0; i < count_; ++i) {
      const TensorView& view = operands[i].view;
      axis.strides[i] = 0;
      if (a >= view.rank() || view.shape[view.rank() - 1 - a] == 1) continue;
      const int64_t length = view.shape[view.rank() - 1 - a];
      if (axis.length != 1 && axis.length != length) {
        return ValueError("cannot broadcast operand ", longest, ", ",
                          Summary(operands[longest].view), ", with operand ", i,
                          ", ", Summary(view), ": axis -", a + 1,
                          " has the lengths ", axis.length, " and ", length);
      }
      axis.length = length;
      axis.strides[i] = view.byte_strides[view.rank() - 1 - a];
      longest = i;
    }
    lengths[rank_ - 1 - a] = axis.length;
  }
  const absl::Span<const int64_t> shape(lengths, rank_);
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(DType::kUInt8, shape));
  const int64_t size = TensorView{.shape = shape}.size();
  for (size_t i = 0; i < count_; ++i) {
    if (operands[i].writes && operands[i].view.size() != size) {
      return ValueError("operand ", i, ", ", Summary(operands[i].view),
                        ", is written, so it cannot be broadcast to shape ",
                        FormatDims(shape));
    }
  }
  ended_ = size == 0;
  return absl::OkStatus();
}

// Puts the axes in the order in which `leader` lies in memory, and joins those
// that continue each other. At least two are left.
void Runs::Simplify(size_t leader) {
  const auto move = [this](size_t to, size_t from) {
    if (to == from) return;
    axes_[to].length = axes_[from].length;
    std::copy_n(axes_[from].strides, count_, axes_[to].strides);
  };
  size_t kept = 0;
  for (size_t a = 0; a < rank_; ++a) {
    if (axes_[a].length == 1) continue;
    if (axes_[a].strides[leader] < 0) {
      for (size_t i = 0; i < count_; ++i) {
        cursors_[i].data += (axes_[a].length - 1) * axes_[a].strides[i];
        axes_[a].strides[i] = -axes_[a].strides[i];
      }
    }
    move(kept++, a);
  }
  // A stride of 0 comes last.
  const auto key = [leader](const Axis& axis) {
    return static_cast<uint64_t>(axis.strides[leader]) - 1;
  };
  if (!std::ranges::is_sorted(axes_, axes_ + kept, {}, key))
    std::ranges::sort(axes_, axes_ + kept, {}, key);
  rank_ = 0;
  for (size_t a = 0; a < kept; ++a) {
    Axis& last = axes_[rank_ == 0 ? 0 : rank_ - 1];
    bool continues = rank_ != 0;
    for (size_t i = 0; continues && i < count_; ++i) {
      continues = static_cast<uint64_t>(last.strides[i]) * last.length ==
                  static_cast<uint64_t>(axes_[a].strides[i]);
    }
    if (continues) {
      last.length *= axes_[a].length;
    } else {
      move(rank_++, a);
    }
  }
  for (; rank_ < 2; ++rank_) {
    axes_[rank_].length = 1;
    for (size_t i = 0; i < count_; ++i)
      axes_[rank_].strides[i] = cursors_[i].itemsize;
  }
}

absl::Status Runs::PlanTiles() {
  const int64_t length = axes_[0].length;
  const bool short_rows = length < kShortRun && axes_[1].length > 1;
  bool rows_join = true;  // In each operand that is not buffered.
  bool transposed = false;
  int64_t widest = 0;
  uint32_t buffered = 0;
  for (size_t i = 0; i < count_; ++i) {
    const int64_t itemsize = cursors_[i].itemsize;
    const bool dense = axes_[0].strides[i] == itemsize;
    for (size_t a = 1; a < rank_ && !dense && !transposed; ++a) {
      transposed = axes_[0].strides[i] != 0 && axes_[a].length > 1 &&
                   axes_[a].strides[i] == itemsize;
      if (transposed) std::swap(axes_[1], axes_[a]);
    }
  }
  for (size_t i = 0; i < count_; ++i) {
    const int64_t itemsize = cursors_[i].itemsize;
    const bool joins = axes_[1].strides[i] == length * itemsize;
    if (!cursors_[i].aligned || axes_[0].strides[i] != itemsize ||
        (short_rows && !joins)) {
      buffered |= 1U << i;
      widest = std::max(widest, itemsize);
    } else {
      rows_join = rows_join && joins;
    }
  }
  whole_tiles_ = rows_join;
  most_columns_ = length;
  most_rows_ = axes_[1].length;
  if (buffered == 0) return absl::OkStatus();
  const int64_t room = std::max<int64_t>(kRunBufferBytes / widest, 1);
  most_columns_ = std::min({length, room, transposed ? kTransposedRun : room});
  // A run that is a tile has whole rows.
  whole_tiles_ = whole_tiles_ && most_columns_ == length;
  most_rows_ = std::min(most_rows_, room / most_columns_);
  const int64_t bytes = InWholeLines(most_rows_ * most_columns_ * widest);
  buffers_.reset(static_cast<char*>(std::malloc(count_ * bytes + kCacheLine)));
  if (buffers_ == nullptr) return NoMemory();
  char* next = buffers_.get() + ToNextLine(buffers_.get());
  for (size_t i = 0; i < count_; ++i) {
    if ((buffered >> i & 1) == 0) continue;
    if (!cursors_[i].reads)
      std::memset(next, 0, bytes);  // It may be left unwritten.
    cursors_[i].buffer = std::exchange(next, next + bytes);
  }
  return absl::OkStatus();
}

absl::Status Runs::Start(absl::Span<const Operand> operands) {
  NDBRIDGE_RETURN_IF_ERROR(CheckRunOperands(operands));
  count_ = operands.size();
  NDBRIDGE_RETURN_IF_ERROR(Broadcast(operands));
  if (ended_) return absl::OkStatus();
  size_t leader = 0;
  for (size_t i = 0; i < count_; ++i) {
    const auto& [view, reads, writes] = operands[i];
    cursors_[i] = {.data = static_cast<char*>(view.data),
                   .itemsize = Info(view.dtype).itemsize(),
                   .dtype = view.dtype,
                   .reads = reads,
                   .writes = writes,
                   .aligned = ElementsAreAligned(view)};
    if (std::pair(writes, view.size()) >
        std::pair(operands[leader].writes, operands[leader].view.size())) {
      leader = i;
    }
  }
  Simplify(leader);
  NDBRIDGE_RETURN_IF_ERROR(PlanTiles());
  for (size_t a = 0; a < rank_; ++a) axes_[a].index = 0;
  return absl::OkStatus();
}

void Runs::WriteBack() {
  for (size_t i = 0; i < count_ && row_ != 0; ++i) {
    const Cursor& cursor = cursors_[i];
    if (cursor.buffer == nullptr || !cursor.writes) continue;
    MoveTile(cursor.dtype,
             {cursor.tile, axes_[1].strides[i], axes_[0].strides[i]},
             {cursor.buffer, columns_ * cursor.itemsize, cursor.itemsize}, row_,
             columns_);
  }
  row_ = 0;
}

bool Runs::NextTile() {
  WriteBack();
  for (size_t a = 0; rows_ != 0; ++a) {
    if (a == rank_) return false;
    axes_[a].index += a == 0 ? columns_ : a == 1 ? rows_ : 1;
    if (axes_[a].index < axes_[a].length) break;
    axes_[a].index = 0;
  }
  const std::pair before(rows_, columns_);
  columns_ = std::min(most_columns_, axes_[0].length - axes_[0].index);
  rows_ = std::min(most_rows_, axes_[1].length - axes_[1].index);
  for (size_t i = 0; i < count_; ++i) {
    Cursor& cursor = cursors_[i];
    char* tile = cursor.data;
    for (size_t a = 0; a < rank_; ++a)
      tile += axes_[a].index * axes_[a].strides[i];
    // A broadcast tile may be in its buffer already.
    const bool same = std::exchange(cursor.tile, tile) == tile &&
                      before == std::pair(rows_, columns_) && !cursor.writes;
    if (cursor.buffer == nullptr || !cursor.reads || same) continue;
    MoveTile(cursor.dtype,
             {cursor.buffer, columns_ * cursor.itemsize, cursor.itemsize},
             {tile, axes_[1].strides[i], axes_[0].strides[i]}, rows_, columns_);
  }
  return true;
}

int64_t Runs::Next(void** data) {
  if (ended_ || (row_ == rows_ && !NextTile())) {
    ended_ = true;
    return 0;
  }
  for (size_t i = 0; i < count_; ++i) {
    const Cursor& cursor = cursors_[i];
    data[i] = cursor.buffer != nullptr
                  ? cursor.buffer + row_ * columns_ * cursor.itemsize
                  : cursor.tile + row_ * axes_[1].strides[i];
  }
  const int64_t rows = whole_tiles_ ? rows_ : 1;
  row_ += rows;
  return rows * columns_;
}

}  // namespace ndbridge::inline v1::internal
