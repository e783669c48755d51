// The entries that copy and quantize.

#include <cstdint>
#include <memory>
#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/copy.h"
#include "ndbridge/convert/quantize.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/cuda/allocate.h"

namespace ndbridge::inline v1::internal::c {
namespace {

static_assert(NDB_RANGE_SCALED_NARROW ==
              static_cast<int>(RangeMode::kScaledNarrow));
static_assert(NDB_ROUND_NEAREST == static_cast<int>(Rounding::kNearest) &&
              NDB_ROUND_TRUNC == static_cast<int>(Rounding::kTrunc) &&
              NDB_ROUND_UP == static_cast<int>(Rounding::kUp));

ndb_error* ConformTensor(const ndb_tensor* tensor, const ndb_require* given,
                         ndb_tensor** result) {
  return TensorEntry(result, [&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    NDBRIDGE_ASSIGN_OR_RETURN(const FullRequire full, ReadRequire(given));
    if (full.same_device)
      return CheckFlags(NDB_REQUIRE_SAME_DEVICE, 0, "require");
    return Conform(TensorOf(tensor), full.require);
  });
}

ndb_error* CopyBetweenViews(const ndb_view* destination, const ndb_view* source,
                            const ndb_copy_options* given) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(const ndb_copy_options options,
                              ReadStruct(given, "options"));
    NDBRIDGE_RETURN_IF_ERROR(CheckFlags(
        options.flags, NDB_COPY_SATURATE | NDB_COPY_SCALED, "options"));
    if (options.round < 0 || options.round > NDB_ROUND_UP)
      return ValueError("unknown rounding ", options.round);
    const auto round = static_cast<Rounding>(options.round);
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorSpec to,
                              ReadView(destination, "destination"));
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorSpec from,
                              ReadView(source, "source"));
    NDBRIDGE_RETURN_IF_ERROR(CheckSpec(to));
    NDBRIDGE_RETURN_IF_ERROR(CheckSpec(from));
    if ((options.flags & NDB_COPY_SCALED) != 0)
      return ScaleLostError(from.dtype, "a copy of its elements");
    int64_t strides[2][kMaxRank];
    return CopyInto(ViewOf(to, strides[0]), ViewOf(from, strides[1]),
                    {.saturate = (options.flags & NDB_COPY_SATURATE) != 0,
                     .stream = ReadStream(options.stream),
                     .round = round});
  });
}

ndb_error* QuantizeTensor(const ndb_tensor* tensor, int32_t number,
                          const ndb_quantization* given, ndb_tensor** result) {
  return TensorEntry(result, [&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadDType(number));
    NDBRIDGE_ASSIGN_OR_RETURN(const Quantization scale,
                              ReadQuantization(given));
    return Quantize(TensorOf(tensor), dtype, scale);
  });
}

ndb_error* DequantizeTensor(const ndb_tensor* tensor, int32_t number,
                            ndb_tensor** result) {
  return TensorEntry(result, [&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadDType(number));
    return Dequantize(TensorOf(tensor), dtype);
  });
}

ndb_error* ScaleFromRange(float min, float max, int32_t number, int32_t mode,
                          float* scale, int32_t* zero_point) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(scale, "scale"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(zero_point, "zero_point"));
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadDType(number));
    if (mode < 0 || mode > NDB_RANGE_SCALED_NARROW)
      return ValueError("unknown range mode ", mode);
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Quantization found,
        QuantizationFromRange(min, max, dtype, static_cast<RangeMode>(mode)));
    *scale = found.scales[0];
    *zero_point = found.zero_points.empty() ? 0 : found.zero_points[0];
    return absl::OkStatus();
  });
}

class UsersExecutor final : public Executor {
 public:
  explicit UsersExecutor(const ndb_executor& executor) : executor_(executor) {}
  ~UsersExecutor() override {
    if (executor_.release != nullptr) executor_.release(executor_.context);
  }

  void Schedule(void (*task)(void*), void* argument) override {
    executor_.schedule(executor_.context, task, argument);
  }

 private:
  ndb_executor executor_;
};

ndb_error* UseExecutor(const ndb_executor* given) {
  return Entry([&]() -> absl::Status {
    std::shared_ptr<Executor> ours;
    if (given != nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(const ndb_executor executor,
                                ReadStruct(given, "executor"));
      NDBRIDGE_RETURN_IF_ERROR(NotNull(executor.schedule, "schedule"));
      ours = std::make_shared<UsersExecutor>(executor);
    }
    SetExecutor(std::move(ours));
    return absl::OkStatus();
  });
}

}  // namespace

void AddCopyEntries(ndb_api& api) {
  api.conform = ConformTensor;
  api.copy_into = CopyBetweenViews;
  api.quantize = QuantizeTensor;
  api.dequantize = DequantizeTensor;
  api.quantization_from_range = ScaleFromRange;
  api.set_num_threads = [](int32_t count) {
    return NewError(SetNumThreads(count));
  };
  api.set_executor = UseExecutor;
  api.drain_cuda_releases = DrainCudaReleases;
}

}  // namespace ndbridge::inline v1::internal::c
