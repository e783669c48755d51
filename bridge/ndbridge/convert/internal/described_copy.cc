#include "ndbridge/convert/internal/described_copy.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/copy_pool.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/fixed_text.h"
#include "ndbridge/convert/internal/strided_casts.h"
#include "ndbridge/convert/internal/times.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/element_moves.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"

namespace ndbridge::inline v1::internal {

namespace {

constexpr int64_t kBufferBytes = 4 << 10;

// What becomes of a whole element, or of one field with all of its sub-array.
class Part {
 public:
  // Neighbouring fields that are treated alike are joined, unless `explains`.
  Part(DType from, DType to, const Conversion& conversion, bool explains);

  // For `count` of the elements, or of the records that have this field.
  bool Run(char* to, int64_t to_stride, const char* from, int64_t from_stride,
           int64_t count) const;

  // For one element, or one record that has this field. OK if it fits.
  absl::Status Explain(const char* from, const std::string& place,
                       std::string path) const;

 private:
  enum class Way : uint8_t { kBytes, kNumbers, kTimes, kText, kFields };

  void PlanFields(bool explains);
  bool Join(const Part& next);
  bool RunItems(char* to, int64_t to_stride, const char* from,
                int64_t from_stride, int64_t count) const;
  bool IsBuffered() const {
    return way_ == Way::kNumbers || way_ == Way::kTimes;
  }
  // Each of the `count` places has a `group` of items, which fit in a buffer.
  bool RunBuffered(char* to, int64_t to_stride, const char* from,
                   int64_t from_stride, int64_t count, int64_t group) const;
  bool RunDense(const char* from, char* to, int64_t count) const;
  absl::Status ExplainItem(const char* item, const std::string& place) const;

  DType from_;
  DType to_;
  Conversion conversion_;
  Way way_;
  int64_t from_size_;
  int64_t to_size_;
  int64_t from_offset_ = 0;
  int64_t to_offset_ = 0;
  int64_t items_ = 1;                   // With kBytes, they count as one.
  const RecordField* field_ = nullptr;  // Of the source.
  std::vector<Part> fields_;
  std::optional<Converter> numbers_;
  StridedCast strided_ = nullptr;  // For all the items of a field.
  std::optional<TimeConverter> times_;
};

Part::Part(DType from, DType to, const Conversion& conversion, bool explains)
    : from_(from),
      to_(to),
      conversion_(conversion),
      from_size_(Info(from).itemsize()),
      to_size_(Info(to).itemsize()) {
  const bool record = Info(to).kind == DTypeKind::kRecord;
  // A field of single bytes has no byte order.
  conversion_.swap_source &= record || Info(from).alignment() > 1;
  conversion_.swap_destination &= record || Info(to).alignment() > 1;
  if (StoredAlike(from, to) && !IsPadded(to) &&
      conversion_.swap_source == conversion_.swap_destination) {
    way_ = Way::kBytes;
  } else if (record) {
    way_ = Way::kFields;
    PlanFields(explains);
  } else if (IsTextDType(to)) {
    way_ = Way::kText;
  } else if (IsTime(to)) {
    way_ = Way::kTimes;
    times_.emplace(from, to);
  } else {
    way_ = Way::kNumbers;
    numbers_.emplace(from, to, conversion_);
    if (numbers_->is_identity()) way_ = Way::kBytes;
  }
}

void Part::PlanFields(bool explains) {
  std::vector<const RecordField*> wanted = DescriptionOf(to_).by_name;
  std::ranges::sort(wanted, {}, &RecordField::offset);
  for (const RecordField* field : wanted) {
    const RecordField* given = FindField(from_, field->name);
    Part part(given->dtype, field->dtype, conversion_, explains);
    part.field_ = given;
    part.from_offset_ = given->offset;
    part.to_offset_ = field->offset;
    part.items_ = CountOf(*field);
    if (part.way_ == Way::kBytes) {
      if (conversion_.dry_run) continue;
      part.to_size_ *= std::exchange(part.items_, 1);
      part.from_size_ = part.to_size_;
    }
    if (explains || fields_.empty() || !fields_.back().Join(part))
      fields_.push_back(std::move(part));
  }
  for (Part& part : fields_) {
    part.strided_ =
        FindStridedCast(part.from_, part.to_, part.items_, part.conversion_);
  }
}

bool Part::Join(const Part& next) {
  if (way_ != next.way_ || to_offset_ + items_ * to_size_ != next.to_offset_ ||
      from_offset_ + items_ * from_size_ != next.from_offset_) {
    return false;
  }
  if (way_ == Way::kBytes) {
    from_size_ = to_size_ += next.to_size_;
    return true;
  }
  if (from_ != next.from_ || to_ != next.to_) return false;
  items_ += next.items_;
  return true;
}

bool Part::Run(char* to, int64_t to_stride, const char* from,
               int64_t from_stride, int64_t count) const {
  to += to_offset_;
  from += from_offset_;
  if (strided_ != nullptr &&
      (to_stride != items_ * to_size_ || from_stride != items_ * from_size_))
    return strided_(to, to_stride, from, from_stride, count);
  if (IsBuffered() && items_ != 0 &&
      items_ * std::max(from_size_, to_size_) <= kBufferBytes)
    return RunBuffered(to, to_stride, from, from_stride, count, items_);
  // The inner loop goes along the longer of the two.
  const bool across = count >= items_;
  for (int64_t i = 0; i < (across ? items_ : count); ++i) {
    if (across ? !RunItems(to + i * to_size_, to_stride, from + i * from_size_,
                           from_stride, count)
               : !RunItems(to + i * to_stride, to_size_, from + i * from_stride,
                           from_size_, items_)) {
      return false;
    }
  }
  return true;
}

bool Part::RunItems(char* to, int64_t to_stride, const char* from,
                    int64_t from_stride, int64_t count) const {
  if (way_ == Way::kBytes) {
    if (!conversion_.dry_run)
      MoveBytes(to_size_, to, to_stride, from, from_stride, count);
    return true;
  }
  if (IsBuffered())
    return RunBuffered(to, to_stride, from, from_stride, count, 1);
  if (way_ == Way::kText) {
    for (int64_t i = 0; i < count; ++i) {
      if (ConvertText(from_, from + i * from_stride, to_, to + i * to_stride,
                      conversion_) != nullptr)
        return false;
    }
    return true;
  }
  // With one part, there is no second pass to keep a batch for.
  if (fields_.size() == 1)
    return fields_[0].Run(to, to_stride, from, from_stride, count);
  // Each field of a batch of records finds the batch in the first-level cache.
  constexpr int64_t kBatchBytes = 8 << 10;
  const int64_t batch =
      std::max<int64_t>(kBatchBytes / std::max(from_size_, to_size_), 16);
  for (int64_t done = 0; done < count; done += batch) {
    for (const Part& part : fields_) {
      if (!part.Run(to + done * to_stride, to_stride, from + done * from_stride,
                    from_stride, std::min(batch, count - done)))
        return false;
    }
  }
  return true;
}

// Not inlined, so that nested records do not each have buffers on the stack.
NDBRIDGE_NOINLINE bool Part::RunBuffered(char* to, int64_t to_stride,
                                         const char* from, int64_t from_stride,
                                         int64_t count, int64_t group) const {
  alignas(64) char buffers[2][kBufferBytes];
  const int64_t from_size = group * from_size_;
  const int64_t to_size = group * to_size_;
  const bool gathers = from_stride != from_size;
  const bool scatters = to_stride != to_size || conversion_.dry_run;
  const int64_t batch =
      gathers || scatters ? kBufferBytes / std::max(from_size, to_size) : count;
  for (int64_t done = 0; done < count; done += batch) {
    const int64_t n = std::min(batch, count - done);
    char* out = to + done * to_stride;
    const char* in = from + done * from_stride;
    if (gathers)
      MoveBytes(from_size, buffers[0], from_size, in, from_stride, n);
    if (!RunDense(gathers ? buffers[0] : in, scatters ? buffers[1] : out,
                  n * group))
      return false;
    if (scatters && !conversion_.dry_run)
      MoveBytes(to_size, out, to_stride, buffers[1], to_size, n);
  }
  return true;
}

bool Part::RunDense(const char* from, char* to, int64_t count) const {
  if (numbers_.has_value()) return numbers_->Run(from, to, count, 0, 0);
  const auto swap = [to, count](const char* source) {
    for (int64_t i = 0; i < 8 * count; i += 8) {
      char time[8];
      std::reverse_copy(source + i, source + i + 8, time);
      std::memcpy(to + i, time, 8);
    }
    return to;
  };
  if (conversion_.swap_source) from = swap(from);
  if (!times_.has_value() || !times_->Run(from, to, count)) return false;
  if (conversion_.swap_destination) swap(to);
  return true;
}

absl::Status Part::ExplainItem(const char* item,
                               const std::string& place) const {
  if (way_ == Way::kText) {
    const char* why = ConvertText(from_, item, to_, nullptr, conversion_);
    return ValueError("the string", place, " does not fit in ", Info(to_).name,
                      ": it ", why);
  }
  if (!times_.has_value()) {
    return ValueDoesNotFit({.data = const_cast<char*>(item), .dtype = from_},
                           conversion_.swap_source, place, to_);
  }
  int64_t time = 0;
  auto* bytes = reinterpret_cast<char*>(&time);
  std::memcpy(bytes, item, sizeof time);
  if (conversion_.swap_source) std::reverse(bytes, bytes + sizeof time);
  const std::string what =
      absl::StrCat("the time", place, ", which counts ", time, " steps of ",
                   Info(from_).name, ", is ");
  if (!times_->IsBetweenSteps(time))
    return OverflowError(what, "outside the range of ", Info(to_).name);
  return ValueError(what, "not exact in ", Info(to_).name,
                    "; round it first, for example with NumPy's astype");
}

absl::Status Part::Explain(const char* from, const std::string& place,
                           std::string path) const {
  if (field_ != nullptr)
    absl::StrAppend(&path, path.empty() ? "" : ".", std::string(field_->name));
  for (int64_t i = 0; i < items_; ++i) {
    const char* item = from + from_offset_ + i * from_size_;
    // A dry run writes nothing.
    if (RunItems(const_cast<char*>(item), 0, item, 0, 1)) continue;
    if (field_ != nullptr && !field_->shape.empty())
      absl::StrAppend(&path, "[", i, "]");
    for (const Part& part : fields_)
      NDBRIDGE_RETURN_IF_ERROR(part.Explain(item, place, path));
    return ExplainItem(item, field_ != nullptr
                                 ? absl::StrCat(" in field '", path, "'", place)
                                 : place);
  }
  return absl::OkStatus();
}

// Elements `first` to `end` of a simplified job, in the order of its axes.
bool RunElements(const CopyJob& job, const Part& part, int64_t first,
                 int64_t end) {
  const Axis inner = job.rank > 0 ? job.axes[job.rank - 1] : Axis{1, 0, 0, 0};
  while (first < end) {
    char* to = job.to;
    const char* from = job.from;
    int64_t rest = first;
    for (size_t k = job.rank; k-- > 0; rest /= job.axes[k].length) {
      to += rest % job.axes[k].length * job.axes[k].to;
      from += rest % job.axes[k].length * job.axes[k].from;
    }
    const int64_t count =
        std::min(end - first, inner.length - first % inner.length);
    if (!part.Run(to, inner.to, from, inner.from, count)) return false;
    first += count;
  }
  return true;
}

}  // namespace

CopyResult RunDescribed(CopyJob& job, DType from, DType to,
                        const Conversion& conversion) {
  std::optional<Part> part;
  const absl::Status planned = CatchNoMemory([&] {
    Conversion cached = conversion;
    cached.may_stream = false;  // A result may be in a buffer.
    part.emplace(from, to, cached, /*explains=*/false);
    return absl::OkStatus();
  });
  if (!planned.ok() || !part.has_value()) return CopyResult::kNoMemory;
  SimplifyAxes(job);
  int64_t size = 1;
  for (size_t i = 0; i < job.rank; ++i) size *= job.axes[i].length;
  const int64_t share = std::max<int64_t>(
      kBytesPerThread / std::max(job.from_size, job.to_size), 1);
  const auto threads =
      static_cast<int>(std::min<int64_t>(size / share, ThreadCount()));
  std::atomic<bool> fits = true;
  if (threads <= 1) {
    fits = RunElements(job, *part, 0, size);
  } else {
    ParallelFor((size - 1) / share + 1, threads, [&](int64_t task) {
      const int64_t first = task * share;
      if (fits && !RunElements(job, *part, first,
                               first + std::min(share, size - first)))
        fits = false;
    });
  }
  return fits ? CopyResult::kDone : CopyResult::kOverflow;
}

absl::Status MisfitErrorOf(const char* element, DType from, DType to,
                           Conversion conversion, const std::string& place) {
  conversion.dry_run = true;
  absl::Status status =
      Part(from, to, conversion, /*explains=*/true).Explain(element, place, "");
  return status.ok() ? RuntimeError("the source changed while it was copied")
                     : status;
}

}  // namespace ndbridge::inline v1::internal
