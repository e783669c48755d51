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
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/staging.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1::internal {
namespace {

bool OnGpu(const TensorView& view) { return IsGpuMemory(view.device); }

// Whether the destination gets the source's bytes, in the source's order.
bool IsVerbatim(const TensorView& destination, const TensorView& source,
                const Conversion& conversion) {
  return Info(destination.dtype).storage == Info(source.dtype).storage &&
         destination.packed == source.packed && !conversion.swap_source &&
         !conversion.swap_destination && !conversion.saturate &&
         Slab(destination, source).alike();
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
absl::Status UploadStaged(Gpu& gpu, Slab& slab, const Conversion& conversion,
                          Stream stream) {
  return slab.ForEachPiece(kStagingBytes, [&]() -> absl::Status {
    StagingBuffer buffer(gpu);
    NDBRIDGE_RETURN_IF_ERROR(buffer.Take(slab.runs().bytes, /*may_wait=*/true));
    const TensorView staged =
        slab.Staged(buffer.data(), slab.gpu().byte_strides.data());
    NDBRIDGE_RETURN_IF_ERROR(
        RunCopy(staged, slab.other(), conversion, RunDirectly));
    return buffer.Use(stream, [&] {
      return gpu.Copy(slab.gpu().data, staged.data, staged.nbytes(), stream);
    });
  });
}

// Puts the runs of `slab` end to end in `buffer`, with one call for each plane,
// and sets the `strides` between them.
absl::Status FetchRuns(Gpu& gpu, const Slab& slab, char* buffer,
                       int64_t (&strides)[kMaxRank], Stream stream) {
  const Slab::Runs runs = slab.runs();
  const TensorView view = slab.gpu();
  if (runs.first_axis == 0) {
    return gpu.Copy(buffer, view.data, runs.width, stream);
  }
  const auto sparse = view.shape.first(runs.first_axis);
  const size_t rows = std::ranges::max_element(sparse) - sparse.begin();
  // The buffer has the rows of a plane next to each other.
  strides[rows] = runs.width;
  const int64_t plane_bytes = runs.width * sparse[rows];
  int64_t bytes = plane_bytes;
  for (size_t axis = 0; axis < sparse.size(); ++axis) {
    if (axis != rows)
      strides[axis] = std::exchange(bytes, bytes * sparse[axis]);
  }
  for (int64_t at = 0; at < bytes; at += plane_bytes) {
    const char* from = static_cast<const char*>(view.data);
    for (size_t axis = 0; axis < sparse.size(); ++axis) {
      if (axis == rows) continue;
      from += at / strides[axis] % sparse[axis] * view.byte_strides[axis];
    }
    NDBRIDGE_RETURN_IF_ERROR(gpu.DownloadRows(buffer + at, from, runs.width,
                                              view.byte_strides[rows],
                                              sparse[rows], stream));
  }
  return absl::OkStatus();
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
    return buffer_.Use(stream, [&] {
      return FetchRuns(gpu_, piece, buffer_.data(), strides_, stream);
    });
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
  if (IsVerbatim(destination, source, conversion)) {
    int64_t length = 0;
    return Transfer(gpu, BytesOf(destination, length), BytesOf(source, length),
                    {}, stream);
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

}  // namespace

bool IsTransfer(Device destination, Device source) {
  const bool to_gpu = IsGpuMemory(destination);
  const bool from_gpu = IsGpuMemory(source);
  return (to_gpu && (from_gpu || source.host_readable())) ||
         (from_gpu && destination.host_readable());
}

absl::StatusOr<Gpu*> GpuOfTransfer(Device destination, Device source) {
  return GpuOf(IsGpuMemory(destination) ? destination : source);
}

bool ReadsLater(const TensorView& destination, const TensorView& source,
                const Conversion& conversion) {
  return source.size() != 0 &&
         (OnGpu(source) ||
          (IsVerbatim(destination, source, conversion) && IsPinned(source)));
}

absl::Status CheckTransfer(const TensorView& destination,
                           const TensorView& source,
                           const Conversion& conversion) {
  if (Info(source.dtype).kind == DTypeKind::kOpaque) {
    return TypeError("GPU memory holds numbers, not ", Info(source.dtype).name);
  }
  if (!OnGpu(destination) || source.size() == 0) return absl::OkStatus();
  if (OnGpu(source) &&
      (conversion.swap_source || conversion.swap_destination)) {
    return BufferError("cannot change the byte order of ", Summary(source),
                       " on ", DeviceName(source.device));
  }
  if (OnGpu(source) && !IsVerbatim(destination, source, conversion)) {
    return BufferError(
        "ndbridge runs no GPU kernels, so it cannot cast or reorder ",
        Summary(source), " with strides ", FormatDims(source.byte_strides),
        " on ", DeviceName(source.device), " into ", Summary(destination),
        " with strides ", FormatDims(destination.byte_strides), " on ",
        DeviceName(destination.device),
        "; do that in the framework that made it, or by way of the host");
  }
  if (Slab(destination, source).dense()) return absl::OkStatus();
  return BufferError("a destination on ", DeviceName(destination.device),
                     " must be dense, but ", Summary(destination),
                     " has strides ", FormatDims(destination.byte_strides));
}

absl::Status Transfer(Gpu& gpu, const TensorView& destination,
                      const TensorView& source, const Conversion& conversion,
                      Stream stream) {
  if (source.size() == 0) return absl::OkStatus();
  if (destination.packed || source.packed) {
    return TransferPacked(gpu, destination, source, conversion, stream);
  }
  if (OnGpu(destination)) {
    Slab slab(destination, source);
    if (!ReadsLater(destination, source, conversion)) {
      return UploadStaged(gpu, slab, conversion, stream);
    }
    if (!OnGpu(source) || source.device == destination.device) {
      return gpu.Copy(slab.gpu().data, slab.other().data, source.nbytes(),
                      stream);
    }
    NDBRIDGE_ASSIGN_OR_RETURN(Gpu * peer, GpuOf(source.device));
    return gpu.CopyFromPeer(slab.gpu().data, *peer, slab.other().data,
                            source.nbytes(), stream);
  }
  Slab slab(source, destination);
  if (!IsVerbatim(destination, source, conversion) || !IsPinned(destination)) {
    return DownloadStaged(gpu, slab, conversion, stream);
  }
  NDBRIDGE_RETURN_IF_ERROR(
      gpu.Copy(slab.other().data, slab.gpu().data, source.nbytes(), stream));
  if (NDBRIDGE_FAULT("pinned_download_not_awaited")) return absl::OkStatus();
  return AwaitStream(gpu, stream);
}

absl::Status AwaitStream(Gpu& gpu, Stream stream) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Event done, gpu.Record(stream));
  return done->Wait();
}

}  // namespace ndbridge::inline v1::internal
