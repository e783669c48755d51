#include "ndbridge/convert/internal/tiling.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>

#include "ndbridge/convert/internal/copy_pool.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/processor.h"
#include "ndbridge/platform/internal/system.h"

namespace ndbridge::inline v1::internal {
namespace {

// A destination this large would only evict itself from the caches.
constexpr int64_t kStreamBytes = int64_t{16} << 20;
// One this small stays in the second-level cache.
constexpr int64_t kCachedBytes = int64_t{512} << 10;
constexpr int64_t kHugePageBytes = int64_t{2} << 20;
constexpr int64_t kWholeElements = int64_t{64} << 10;
// A tile that passes through a buffer stays in the first-level cache, and a
// transposed one in the second.
constexpr int64_t kTileBytes = int64_t{16} << 10;
constexpr int64_t kTransposedTileBytes = int64_t{256} << 10;

bool IsProduct(int64_t value, int64_t a, int64_t b) {
  int64_t product = 0;
  return !MulOverflows(a, b, &product) && product == value;
}

Axis TakeAxis(CopyJob& job, size_t index) {
  const Axis axis = job.axes[index];
  std::copy(job.axes + index + 1, job.axes + job.rank--, job.axes + index);
  return axis;
}

// Cuts an axis into pieces. The first is short by `skew`, so that the others
// start on a cache line.
struct Cuts {
  int64_t count() const { return (length + skew + piece - 1) / piece; }
  int64_t start(int64_t index) const {
    return std::clamp<int64_t>(index * piece - skew, 0, length);
  }

  int64_t length;
  int64_t piece;
  int64_t skew = 0;
};

Cuts CutAtLines(int64_t length, int64_t piece, const char* data, int itemsize) {
  if (length <= piece) return {length, length};
  const auto offset =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(data) % kCacheLine);
  return {length, piece, piece * itemsize > kCacheLine ? offset / itemsize : 0};
}

// Columns are the destination's densest axis. Rows are the source's, or if
// that is the same axis, the destination's next.
class Tiling {
 public:
  // `job` must be simplified.
  Tiling(CopyJob& job, const Converter& converter);

  int threads() const { return threads_; }
  int64_t tile_count() const { return tile_count_; }

  CopyResult Run(int64_t first_tile, int64_t end_tile) const;

 private:
  void ChooseAxes();
  void ChooseTiles(int64_t elements);
  bool Convert(Plane to, Plane from, int64_t rows, int64_t columns,
               int64_t channel, char* scratch) const;
  void WriteLines(Plane to, Plane buffer, Plane source, int64_t rows,
                  int64_t first, int64_t end) const;

  // Rows of a buffer. A power of two would map them to the same cache sets.
  int64_t Pitch(int64_t columns, int itemsize) const {
    const int64_t bytes = columns * itemsize;
    return transposes_ && bytes >= 256 ? InWholeLines(bytes) | kCacheLine
                                       : bytes;
  }

  CopyJob& job_;
  const Converter& converter_;
  const Loops& loops_ = ActiveLoops();
  Axis row_ = {1, 0, 0, 0};
  Axis column_;
  Cuts row_cuts_;
  Cuts column_cuts_;
  bool transposes_ = false;
  bool streams_ = false;  // Transposed tiles are written past the caches.
  // If the rows do not all start alike within a line, each tile has this many
  // columns of the next, to fill the last line of each row.
  int64_t overlap_ = 0;
  bool gathers_ = false;   // The source goes through a buffer.
  bool scatters_ = false;  // The destination does.
  int64_t gather_bytes_ = 0;
  int64_t scatter_bytes_ = 0;
  int threads_ = 1;
  int64_t tile_count_;
};

Tiling::Tiling(CopyJob& job, const Converter& converter)
    : job_(job), converter_(converter) {
  int64_t elements = 1;
  for (size_t i = 0; i < job.rank; ++i) elements *= job.axes[i].length;
  ChooseAxes();
  ChooseTiles(elements);
  tile_count_ = row_cuts_.count() * column_cuts_.count();
  for (size_t i = 0; i < job.rank; ++i) tile_count_ *= job.axes[i].length;
}

void Tiling::ChooseAxes() {
  column_ = job_.rank > 0 ? TakeAxis(job_, job_.rank - 1)
                          : Axis{1, job_.to_size, job_.from_size, 0};
  if (job_.rank == 0) return;
  size_t partner = job_.rank - 1;
  int64_t densest = std::abs(column_.from);
  for (size_t i = 0; i < job_.rank; ++i) {
    const int64_t stride = std::abs(job_.axes[i].from);
    if (stride != 0 && stride < densest) {
      densest = stride;
      partner = i;
      transposes_ = true;
    }
  }
  row_ = TakeAxis(job_, partner);
  if (transposes_ && row_.from < 0 && row_.channel == 0) {
    job_.to += (row_.length - 1) * row_.to;
    job_.from += (row_.length - 1) * row_.from;
    row_ = {row_.length, -row_.to, -row_.from, 0};
  }
}

void Tiling::ChooseTiles(int64_t elements) {
  const int widest = std::max(job_.to_size, job_.from_size);
  if (const int64_t shares = elements / (kBytesPerThread / widest);
      shares > 1) {
    threads_ = static_cast<int>(std::min<int64_t>(shares, ThreadCount()));
  }
  const bool identity = converter_.is_identity();
  const bool dense_source = column_.from == job_.from_size;
  const bool dense_destination = column_.to == job_.to_size;
  const bool dense_rows = row_.to == column_.length * column_.to;
  const bool short_rows = column_.length < 32 && row_.length > 1;
  const bool squares = transposes_ && row_.length > 4 && column_.length > 4;
  // A transposed tile goes through a buffer, and then out in whole cache lines.
  bool writes_lines = false;
  if (squares && dense_destination && !job_.dry_run) {
    const int64_t bytes = elements * job_.to_size;
    const bool straddles = row_.to % kCacheLine != 0;
    // A diagonal walk is not enough in huge pages, where such rows conflict in
    // every cache. Nor is it for the many rows of a narrow element's square,
    // which conflict even if they are a few bytes off a multiple.
    const bool exactly = row_.to % kConflictingStride == 0;
    const bool nearly =
        (std::abs(row_.to) + 5) % (2 * kConflictingStride) <= 10;
    const bool conflicts = job_.to_size < 4 ? exactly || nearly
                                            : exactly && job_.to_size < 8 &&
                                                  bytes > kHugePageBytes;
    // Intel's cores wait for each store that straddles two uncached lines, one
    // after another. For AMD's the buffer costs more than it saves.
    const bool stalls = straddles && NDBRIDGE_X86 && !IsAmd();
    streams_ = bytes >= kStreamBytes;
    writes_lines = streams_ || (identity && (conflicts || stalls));
    if (writes_lines && straddles)
      overlap_ = (kCacheLine + job_.to_size - 1) / job_.to_size;
  }
  gathers_ = !identity && (!dense_source || short_rows);
  scatters_ =
      writes_lines || job_.dry_run ||
      (!identity && (!dense_destination || (short_rows && !dense_rows)));

  int64_t columns = std::min(column_.length, kTileBytes / widest);
  int64_t rows = 0;
  if (squares) {
    // The bytes of one run on each side, by measurement.
    int to_run = std::min(512 * job_.to_size, 1024);
    int from_run = 1024;
    if (identity && streams_) {
      to_run = from_run = job_.to_size < 4 ? 512 : 1024;
    } else if (identity && overlap_ != 0 && job_.to_size >= 4 &&
               column_.from % kConflictingStride != 0) {
      // Only for Intel's cores, which write long runs best.
      to_run = 512 * job_.to_size;
      from_run = 2 * kCacheLine;
    } else if (identity && scatters_) {
      to_run = 512;
      from_run = IsAmd() && job_.to_size == 1 ? 128 : 256;
    } else if (identity) {
      to_run = IsAmd() ? 1024 : 2048;
      // So few rows keep their half-written lines in the first-level cache.
      if (IsAmd()) from_run = std::min(256 * job_.from_size, 1024);
    }
    columns = to_run / job_.to_size;
    rows = from_run / job_.from_size;
    if (!identity) {
      rows = std::min(rows, kTransposedTileBytes / columns /
                                (job_.from_size + job_.to_size));
    }
    // A narrow plane gets tiles of a useful size too.
    columns = std::max(
        columns, kTileBytes / widest / row_.length / kCacheLine * kCacheLine);
  } else if (!gathers_ && !scatters_ && !short_rows &&
             (!transposes_ || (dense_destination && row_.length <= 4))) {
    // Nothing is read twice: one tile for each thread.
    const int64_t share = (elements + threads_ - 1) / threads_;
    rows = transposes_ ? row_.length
                       : std::max<int64_t>(share / column_.length, 1);
    columns = (share + rows - 1) / rows;
    if (transposes_) columns = std::min(columns, kCachedBytes / 8 / widest);
  } else if (transposes_ && row_.length <= 4) {
    rows = row_.length;
    columns = kTileBytes / widest / rows / kCacheLine * kCacheLine;
  } else {
    rows = kTileBytes / widest / columns;
  }
  column_cuts_ = CutAtLines(column_.length, columns, job_.to, job_.to_size);
  row_cuts_ = squares ? CutAtLines(row_.length, rows, job_.from, job_.from_size)
                      : Cuts{row_.length, std::min(rows, row_.length)};
  const auto buffer_bytes = [&](int itemsize) {
    return InWholeLines(row_cuts_.piece *
                        Pitch(column_cuts_.piece + overlap_, itemsize));
  };
  if (gathers_) gather_bytes_ = buffer_bytes(job_.from_size);
  if (scatters_) scatter_bytes_ = buffer_bytes(job_.to_size);
}

CopyResult Tiling::Run(int64_t first_tile, int64_t end_tile) const {
  std::unique_ptr<char, decltype(&std::free)> memory(nullptr, std::free);
  char* scratch = nullptr;
  if (gathers_ || scatters_) {
    memory.reset(static_cast<char*>(
        std::malloc(gather_bytes_ + scatter_bytes_ + kCacheLine)));
    if (memory == nullptr) return CopyResult::kNoMemory;
    scratch = memory.get() + ToNextLine(memory.get());
  }
  const int64_t column_tiles = column_cuts_.count();
  const int64_t row_tiles = row_cuts_.count();
  bool fits = true;
  for (int64_t tile = first_tile; tile < end_tile && fits; ++tile) {
    // Tiles follow one another in the source.
    const int64_t i = (transposes_ ? tile : tile / column_tiles) % row_tiles;
    const int64_t j = (transposes_ ? tile / row_tiles : tile) % column_tiles;
    const int64_t r = row_cuts_.start(i);
    const int64_t c = column_cuts_.start(j);
    Plane to = {job_.to + r * row_.to + c * column_.to, row_.to, column_.to};
    Plane from = {job_.from + r * row_.from + c * column_.from, row_.from,
                  column_.from};
    int64_t channel = job_.channel + r * row_.channel + c * column_.channel;
    int64_t outer = tile / column_tiles / row_tiles;
    for (size_t k = job_.rank; k-- > 0; outer /= job_.axes[k].length) {
      const int64_t index = outer % job_.axes[k].length;
      to.data += index * job_.axes[k].to;
      from.data += index * job_.axes[k].from;
      channel += index * job_.axes[k].channel;
    }
    const int64_t rows = row_cuts_.start(i + 1) - r;
    const int64_t end = column_cuts_.start(j + 1);
    const int64_t columns = std::min(end + overlap_, column_.length) - c;
    const Plane out = scatters_
                          ? Plane{scratch + gather_bytes_,
                                  Pitch(columns, job_.to_size), job_.to_size}
                          : to;
    fits = Convert(out, from, rows, columns, channel, scratch);
    if (!fits || !scatters_ || job_.dry_run) continue;
    if (streams_ || overlap_ != 0) {
      WriteLines(to, out, from, rows, c, end);
    } else {
      loops_.move(job_.to_size)(to, out, rows, columns);
    }
  }
  if (streams_) loops_.fence();
  return fits ? CopyResult::kDone : CopyResult::kOverflow;
}

bool Tiling::Convert(Plane to, Plane from, int64_t rows, int64_t columns,
                     int64_t channel, char* scratch) const {
  const int from_size = job_.from_size;
  if (converter_.is_identity()) {
    loops_.move(from_size)(to, from, rows, columns);
    return true;
  }
  if (gathers_) {
    const Plane buffer = {scratch, Pitch(columns, from_size), from_size};
    loops_.move(from_size)(buffer, from, rows, columns);
    from = buffer;
  }
  const bool one_run = from.row == columns * from_size &&
                       to.row == columns * job_.to_size && row_.channel == 0 &&
                       column_.channel == 0;
  for (int64_t r = 0; r < (one_run ? 1 : rows); ++r) {
    if (!converter_.Run(from.data + r * from.row, to.data + r * to.row,
                        one_run ? rows * columns : columns,
                        channel + r * row_.channel, column_.channel)) {
      return false;
    }
  }
  return true;
}

// Writes the buffered tile of columns [first, end), and meanwhile asks for the
// next one's source: memory that is only written to, or only read, is half
// idle. With an overlap, each row's part begins and ends at the next line.
void Tiling::WriteLines(Plane to, Plane buffer, Plane source, int64_t rows,
                        int64_t first, int64_t end) const {
  const int64_t columns = end - first;
  const int64_t bytes = columns * job_.to_size;
  const int64_t most = (column_.length - first) * job_.to_size;
  const int64_t step = to.row == buffer.row && to.row == bytes ? 16 : 1;
  const int64_t run = source.row == job_.from_size ? rows * source.row : 0;
  const uintptr_t next = reinterpret_cast<uintptr_t>(source.data) + run;
  for (int64_t r = 0, c = 0; r < rows; r += step) {
    const int64_t count = std::min(step, rows - r);
    for (; c * rows < (r + count) * columns; ++c) {
      for (int64_t i = 0; i < run; i += kCacheLine) {
        PrefetchLineForLater(next + c * source.column + i);
      }
    }
    char* out = to.data + r * to.row;
    const auto cut = [&](int64_t at) {
      if (overlap_ == 0) return at;
      return std::min(at + ToNextLine(out + at), most);
    };
    const int64_t start = first == 0 ? 0 : cut(0);
    const int64_t size = (count - 1) * bytes + cut(bytes) - start;
    const char* in = buffer.data + r * buffer.row + start;
    if (streams_) {
      loops_.stream(out + start, in, size);
    } else {
      std::memcpy(out + start, in, size);
    }
  }
}

// A small job that is one call of a loop. Planning would take a tenth of its
// time. Returns nothing for any other.
std::optional<CopyResult> RunWhole(const CopyJob& job,
                                   const Converter& converter) {
  if (job.rank == 0 || job.rank > 2 || job.dry_run) return std::nullopt;
  const Axis column = job.axes[job.rank - 1];
  const Axis row = job.rank == 2 ? job.axes[0] : Axis{1, 0, 0, 0};
  const int64_t most = std::min(kWholeElements, kCachedBytes / 2 / job.to_size);
  if (row.length * column.length > most || row.from < 0) return std::nullopt;
  if (converter.is_identity()) {
    ActiveLoops().move(job.to_size)({job.to, row.to, column.to},
                                    {job.from, row.from, column.from},
                                    row.length, column.length);
    return CopyResult::kDone;
  }
  if (job.rank == 2 || column.to != job.to_size || column.from != job.from_size)
    return std::nullopt;
  return converter.Run(job.from, job.to, column.length, job.channel,
                       column.channel)
             ? CopyResult::kDone
             : CopyResult::kOverflow;
}

}  // namespace

void SimplifyAxes(CopyJob& job) {
  size_t rank = 0;
  for (size_t i = 0; i < job.rank; ++i) {
    Axis axis = job.axes[i];
    if (axis.length == 1) continue;
    if (axis.to < 0 && axis.channel == 0) {
      job.to += (axis.length - 1) * axis.to;
      job.from += (axis.length - 1) * axis.from;
      axis = {axis.length, -axis.to, -axis.from, 0};
    }
    size_t place = rank++;
    for (; place > 0 && job.axes[place - 1].to < axis.to; --place) {
      job.axes[place] = job.axes[place - 1];
    }
    job.axes[place] = axis;
  }
  job.rank = 0;
  for (size_t i = 0; i < rank; ++i) {
    const Axis inner = job.axes[i];
    Axis* outer = job.rank > 0 ? &job.axes[job.rank - 1] : nullptr;
    if (outer != nullptr && outer->channel == 0 && inner.channel == 0 &&
        IsProduct(outer->to, inner.to, inner.length) &&
        IsProduct(outer->from, inner.from, inner.length)) {
      *outer = {outer->length * inner.length, inner.to, inner.from, 0};
    } else {
      job.axes[job.rank++] = inner;
    }
  }
}

CopyResult RunTiles(CopyJob& job, const Converter& converter) {
  SimplifyAxes(job);
  if (const auto result = RunWhole(job, converter)) return *result;
  const Tiling tiling(job, converter);
  const int64_t tiles = tiling.tile_count();
  if (tiling.threads() == 1) return tiling.Run(0, tiles);
  // More tasks than threads, so that a late thread holds nobody up.
  const int64_t tasks = std::min<int64_t>(tiles, 4 * tiling.threads());
  std::atomic<CopyResult> result = CopyResult::kDone;
  ParallelFor(tasks, tiling.threads(), [&](int64_t task) {
    const auto boundary = [&](int64_t t) {
      return tiles / tasks * t + std::min(t, tiles % tasks);
    };
    const CopyResult own = tiling.Run(boundary(task), boundary(task + 1));
    if (own != CopyResult::kDone) result = own;
  });
  return result;
}

}  // namespace ndbridge::inline v1::internal
