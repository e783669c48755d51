#include "ndbridge/convert/internal/transfer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/slab.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/staging.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1::internal {
namespace {

bool OnGpu(const TensorView& view) { return IsGpuMemory(view.device); }

// Copies strided elements as they are. One call to the driver copies runs of
// bytes along one axis. Each index of the other axes takes a call of its own.
class PitchedCopy {
 public:
  // For valid views of one shape and one size of element, neither empty nor
  // packed. Each is on a GPU, or pinned.
  PitchedCopy(const TensorView& destination, const TensorView& source)
      : to_device_(destination.device),
        from_device_(source.device),
        width_(Info(destination.dtype).itemsize()) {
    const Slab slab(destination, source);
    const TensorView to = slab.gpu();
    const TensorView from = slab.other();
    to_ = to.data;
    from_ = from.data;
    for (size_t i = to.rank(); i-- > 0;) {
      const Axis axis = {to.shape[i], to.byte_strides[i], from.byte_strides[i]};
      Axis* inner = rank_ != 0 ? &others_[rank_ - 1] : nullptr;
      if (axis.to == width_ && axis.from == width_) {
        width_ *= axis.length;
      } else if (inner != nullptr && axis.to % inner->length == 0 &&
                 axis.to / inner->length == inner->to &&
                 axis.from % inner->length == 0 &&
                 axis.from / inner->length == inner->from) {
        inner->length *= axis.length;
      } else {
        others_[rank_++] = axis;
      }
    }
    Axis* longest = nullptr;
    for (Axis& axis : absl::MakeSpan(others_, rank_)) {
      if (std::min(axis.to, axis.from) >= width_ &&
          std::max(axis.to, axis.from) <= kMaxPitch &&
          (longest == nullptr || axis.length > longest->length)) {
        longest = &axis;
      }
    }
    if (longest != nullptr) rows_ = std::exchange(*longest, {});
  }

  int64_t calls() const {
    int64_t count = 1;
    for (size_t axis = 0; axis < rank_; ++axis) count *= others_[axis].length;
    return count;
  }

  // Puts them all on `stream`.
  absl::Status Run(Gpu& gpu, Stream stream) const {
    const auto gpu_of = [](Device device) -> absl::StatusOr<Gpu*> {
      return IsGpuMemory(device) ? GpuOf(device) : nullptr;
    };
    NDBRIDGE_ASSIGN_OR_RETURN(Gpu * to, gpu_of(to_device_));
    NDBRIDGE_ASSIGN_OR_RETURN(Gpu * from, gpu_of(from_device_));
    return RunFrom(0, {to, to_, static_cast<size_t>(rows_.to)},
                   {from, from_, static_cast<size_t>(rows_.from)}, gpu, stream);
  }

 private:
  struct Axis {
    int64_t length = 1;
    int64_t to = 0;
    int64_t from = 0;
  };

  absl::Status RunFrom(size_t axis, Rows to, Rows from, Gpu& gpu,
                       Stream stream) const {
    if (axis == rank_) return gpu.Copy(to, from, width_, rows_.length, stream);
    const Axis& along = others_[axis];
    const auto moved = [](Rows rows, int64_t bytes) {
      rows.data = static_cast<char*>(rows.data) + bytes;
      return rows;
    };
    for (int64_t i = 0; i < along.length; ++i) {
      NDBRIDGE_RETURN_IF_ERROR(RunFrom(axis + 1, moved(to, i * along.to),
                                       moved(from, i * along.from), gpu,
                                       stream));
    }
    return absl::OkStatus();
  }

  Device to_device_;
  Device from_device_;
  void* to_ = nullptr;
  void* from_ = nullptr;
  int64_t width_;
  Axis rows_;
  size_t rank_ = 0;
  Axis others_[kMaxRank];
};

// Each call takes the driver some microseconds.
constexpr int64_t kMostCalls = 1 << 16;

bool KeepsBits(const TensorView& destination, const TensorView& source,
               const Conversion& conversion) {
  return Info(destination.dtype).storage == Info(source.dtype).storage &&
         destination.packed == source.packed && !conversion.swap_source &&
         !conversion.swap_destination && !conversion.saturate;
}

// A packed view as plain bytes. It points to `length`.
TensorView BytesOf(const TensorView& view, int64_t& length) {
  static constexpr int64_t kOne = 1;
  length = view.nbytes();
  return {.data = view.data,
          .dtype = DType::kUInt8,
          .device = view.device,
          .shape = {&length, 1},
          .byte_strides = {&kOne, 1}};
}

// Each piece is converted while the one before it travels.
absl::StatusOr<Event> UploadStaged(Gpu& gpu, Slab& slab,
                                   const Conversion& conversion,
                                   Stream stream) {
  Event last;
  NDBRIDGE_RETURN_IF_ERROR(
      slab.ForEachPiece(kStagingBytes, [&]() -> absl::Status {
        const TensorView piece = slab.gpu();
        StagingBuffer buffer(gpu);
        NDBRIDGE_RETURN_IF_ERROR(
            buffer.Take(piece.nbytes(), /*may_wait=*/true));
        int64_t strides[kMaxRank];
        FillDenseStrides(piece.shape, Info(piece.dtype).itemsize(), Order::kC,
                         strides);
        const TensorView staged = slab.Staged(buffer.data(), strides);
        NDBRIDGE_RETURN_IF_ERROR(
            RunCopy(staged, slab.other(), conversion, RunDirectly));
        NDBRIDGE_ASSIGN_OR_RETURN(last, buffer.Use(stream, [&] {
          return TransferDirectly(gpu, piece, staged, stream);
        }));
        return absl::OkStatus();
      }));
  return last;
}

// Puts the runs of `slab` end to end in `buffer`, and sets the `strides`
// between them.
absl::Status FetchRuns(Gpu& gpu, const Slab& slab, char* buffer,
                       int64_t (&strides)[kMaxRank], Stream stream) {
  const Slab::Runs runs = slab.runs();
  const TensorView view = slab.gpu();
  const size_t rank = runs.first_axis + 1;
  int64_t shape[kMaxRank];
  int64_t sparse[kMaxRank];
  int64_t dense[kMaxRank];
  std::copy_n(view.shape.begin(), runs.first_axis, shape);
  std::copy_n(view.byte_strides.begin(), runs.first_axis, sparse);
  shape[runs.first_axis] = runs.width;
  sparse[runs.first_axis] = 1;
  FillDenseStrides({shape, rank}, 1, Order::kC, dense);
  std::copy_n(dense, runs.first_axis, strides);
  const TensorView from = {.data = view.data,
                           .dtype = DType::kUInt8,
                           .device = view.device,
                           .shape = {shape, rank},
                           .byte_strides = {sparse, rank}};
  const TensorView to = {.data = buffer,
                         .dtype = DType::kUInt8,
                         .shape = from.shape,
                         .byte_strides = {dense, rank}};
  return TransferDirectly(gpu, to, from, stream);
}

// One piece of a download, from its request to its conversion.
class Arrival {
 public:
  explicit Arrival(Gpu& gpu) : gpu_(gpu), buffer_(gpu) {}

  // Does nothing if no buffer is free, unless it `may_wait` for one.
  absl::Status Start(const Slab& piece, bool may_wait, Stream stream) {
    NDBRIDGE_RETURN_IF_ERROR(buffer_.Take(piece.runs().bytes, may_wait));
    if (buffer_.data() == nullptr) return absl::OkStatus();
    piece_ = piece;
    std::ranges::copy(piece.gpu().byte_strides, strides_);
    return buffer_
        .Use(stream,
             [&] {
               return FetchRuns(gpu_, piece, buffer_.data(), strides_, stream);
             })
        .status();
  }

  bool started() const { return piece_.has_value(); }

  absl::Status Finish(const Conversion& conversion) {
    if (!piece_.has_value()) return absl::OkStatus();
    if (!NDBRIDGE_FAULT("staged_download_not_awaited")) {
      NDBRIDGE_RETURN_IF_ERROR(buffer_.Wait());
    }
    NDBRIDGE_RETURN_IF_ERROR(RunCopy(piece_->other(),
                                     piece_->Staged(buffer_.data(), strides_),
                                     conversion, RunDirectly));
    piece_.reset();
    buffer_.GiveBack();
    return absl::OkStatus();
  }

 private:
  Gpu& gpu_;
  StagingBuffer buffer_;
  std::optional<Slab> piece_;
  int64_t strides_[kMaxRank];
};

// Each piece is converted while the one after it travels.
absl::Status DownloadStaged(Gpu& gpu, Slab& slab, const Conversion& conversion,
                            Stream stream) {
  Arrival arrivals[] = {Arrival(gpu), Arrival(gpu)};
  Arrival* earlier = &arrivals[0];
  Arrival* later = &arrivals[1];
  NDBRIDGE_RETURN_IF_ERROR(
      slab.ForEachPiece(kStagingBytes, [&]() -> absl::Status {
        NDBRIDGE_RETURN_IF_ERROR(
            later->Start(slab, /*may_wait=*/false, stream));
        NDBRIDGE_RETURN_IF_ERROR(earlier->Finish(conversion));
        std::swap(earlier, later);
        if (earlier->started()) return absl::OkStatus();
        return earlier->Start(slab, /*may_wait=*/true, stream);
      }));
  return earlier->Finish(conversion);
}

// Pieces of packed data would end within bytes, so the host converts it whole.
absl::Status TransferPacked(Gpu& gpu, const TensorView& destination,
                            const TensorView& source,
                            const Conversion& conversion, Stream stream) {
  if (KeepsBits(destination, source, conversion)) {
    int64_t length = 0;
    return TransferThroughHost(gpu, BytesOf(destination, length),
                               BytesOf(source, length), {}, stream)
        .status();
  }
  const TensorView& like = OnGpu(source) ? source : destination;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor whole,
      Tensor::Allocate(like.dtype, like.shape, {.packed = like.packed}));
  if (OnGpu(source)) {
    NDBRIDGE_RETURN_IF_ERROR(Transfer(gpu, whole.view(), source, {}, stream));
    return RunCopy(destination, whole.view(), conversion, RunDirectly);
  }
  NDBRIDGE_RETURN_IF_ERROR(
      RunCopy(whole.view(), source, conversion, RunDirectly));
  return Transfer(gpu, destination, whole.view(), {}, stream);
}

// The error of one piece counts its index from the start of that piece.
absl::Status ForWholeSource(absl::Status status, Gpu& gpu, DType to,
                            const TensorView& source,
                            const Conversion& conversion, Stream stream) {
  if (!absl::IsOutOfRange(status)) return status;
  if (!OnGpu(source)) return OverflowErrorOf(source, to, conversion);
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor whole,
                            Tensor::Allocate(source.dtype, source.shape));
  NDBRIDGE_RETURN_IF_ERROR(Transfer(gpu, whole.view(), source, {}, stream));
  return OverflowErrorOf(whole.view(), to, conversion);
}

}  // namespace

bool IsTransfer(Device destination, Device source) {
  const bool to_gpu = IsGpuMemory(destination);
  const bool from_gpu = IsGpuMemory(source);
  return (to_gpu && (from_gpu || source.host_readable())) ||
         (from_gpu && destination.host_readable());
}

bool DriverCanCopy(const TensorView& destination, const TensorView& source,
                   const Conversion& conversion) {
  return KeepsBits(destination, source, conversion) &&
         (source.packed || source.size() == 0 ||
          PitchedCopy(destination, source).calls() <= kMostCalls);
}

bool IsDirect(Gpu& gpu, const TensorView& destination, const TensorView& source,
              const Conversion& conversion) {
  if (source.size() == 0 || (OnGpu(destination) && OnGpu(source))) return true;
  // The host gathers short runs faster than the driver does.
  return KeepsBits(destination, source, conversion) &&
         (source.packed || Slab(destination, source).alike()) &&
         (OnGpu(source) ? IsPinned(gpu, destination, /*writable=*/true)
                        : IsPinned(gpu, source, /*writable=*/false));
}

absl::Status CheckTransfer(const TensorView& destination,
                           const TensorView& source,
                           const Conversion& conversion) {
  if (!Info(source.dtype).numeric()) {
    return TypeError("GPU memory holds numbers, not ", Info(source.dtype).name);
  }
  if (!OnGpu(destination) || source.size() == 0) return absl::OkStatus();
  if (OverlapsItself(destination)) {
    return ValueError("the elements of the destination, with strides ",
                      FormatDims(destination.byte_strides),
                      ", overlap each other");
  }
  if (!OnGpu(source) || DriverCanCopy(destination, source, conversion))
    return absl::OkStatus();
  if (conversion.swap_source || conversion.swap_destination) {
    return BufferError("cannot change the byte order of ", Summary(source),
                       " on ", DeviceName(source.device));
  }
  return BufferError(
      "ndbridge runs no GPU kernels, so it cannot cast or reorder ",
      Summary(source), " with strides ", FormatDims(source.byte_strides),
      " on ", DeviceName(source.device), " into ", Summary(destination),
      " with strides ", FormatDims(destination.byte_strides), " on ",
      DeviceName(destination.device),
      "; do that in the framework that made it, or by way of the host");
}

absl::Status NotCapturable(const TensorView& destination,
                           const TensorView& source) {
  return RuntimeError("cannot copy ", Summary(source), " from ",
                      DeviceName(source.device), " to ",
                      DeviceName(destination.device),
                      " while its stream is being captured in a CUDA graph, "
                      "because the host would take part");
}

absl::Status TransferDirectly(Gpu& gpu, const TensorView& destination,
                              const TensorView& source, Stream stream) {
  if (source.size() == 0) return absl::OkStatus();
  if (!source.packed) return PitchedCopy(destination, source).Run(gpu, stream);
  int64_t length = 0;
  return TransferDirectly(gpu, BytesOf(destination, length),
                          BytesOf(source, length), stream);
}

absl::StatusOr<Event> TransferThroughHost(Gpu& gpu,
                                          const TensorView& destination,
                                          const TensorView& source,
                                          const Conversion& conversion,
                                          Stream stream) {
  if (destination.packed || source.packed) {
    NDBRIDGE_RETURN_IF_ERROR(
        TransferPacked(gpu, destination, source, conversion, stream));
    return Event();
  }
  absl::StatusOr<Event> done = Event();
  if (OnGpu(destination)) {
    Slab slab(destination, source);
    done = UploadStaged(gpu, slab, conversion, stream);
  } else {
    Slab slab(source, destination);
    absl::Status status = DownloadStaged(gpu, slab, conversion, stream);
    if (!status.ok()) done = std::move(status);
  }
  if (done.ok()) return done;
  return ForWholeSource(done.status(), gpu, destination.dtype, source,
                        conversion, stream);
}

absl::Status Transfer(Gpu& gpu, const TensorView& destination,
                      const TensorView& source, const Conversion& conversion,
                      Stream stream) {
  if (!IsDirect(gpu, destination, source, conversion)) {
    return TransferThroughHost(gpu, destination, source, conversion, stream)
        .status();
  }
  NDBRIDGE_RETURN_IF_ERROR(TransferDirectly(gpu, destination, source, stream));
  if (OnGpu(destination) || NDBRIDGE_FAULT("pinned_download_not_awaited"))
    return absl::OkStatus();
  return AwaitStream(gpu, stream);
}

absl::Status AwaitStream(Gpu& gpu, Stream stream) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Event done, gpu.Record(stream));
  return done->Wait();
}

}  // namespace ndbridge::inline v1::internal
