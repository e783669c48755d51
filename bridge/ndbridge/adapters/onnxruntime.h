// Converting between Tensor and the OrtValue of ONNX Runtime's C API. This
// needs no Python, so link only ndbridge::convert. Each function takes `api`,
// the table from OrtGetApiBase or Ort::GetApi. The ONNX Runtime library must
// stay loaded while any result lives.

#ifndef NDBRIDGE_ADAPTERS_ONNXRUNTIME_H_
#define NDBRIDGE_ADAPTERS_ONNXRUNTIME_H_

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/adapters/internal/runtimes.h"
#include "ndbridge/adapters/runtime_options.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/platform/internal/mutex.h"

static_assert(ORT_API_VERSION >= 23,
              "ndbridge needs ONNX Runtime 1.23 or later");

namespace ndbridge::inline v1 {

// Owns an OrtValue. Any thread may destroy it.
using OnnxRuntimeValue = std::unique_ptr<OrtValue, void (*)(OrtValue*)>;

// Returns an OrtValue over the memory of `tensor`. ONNX Runtime keeps the
// tensor alive until its last user is done, and may drop it on any thread. A
// quantized type is passed as the integers that store it.
// Strings need a copy. So does data that is read-only, misaligned or not in C
// order, and so do sub-byte elements that are not packed.
//
// May be called on any thread. Waits for the tensor's ReadyEvent, and returns
// the event's error. Fails as Conform does, and with InvalidArgument for memory
// that the CPU cannot read, a dtype that ONNX Runtime lacks, or a tensor that
// has a scale. To pass the stored integers, use `Stored(tensor)`.
inline absl::StatusOr<OnnxRuntimeValue> ToOnnxRuntime(
    const OrtApi& api, const Tensor& tensor, RuntimeOptions options = {});

// Returns a tensor over the memory of `value`, and takes ownership of
// `value`. It is released exactly once: when the tensor's last reference is
// dropped, or during this call if the call fails or copies. If `value` only
// borrows its memory, you must keep that memory valid while the tensor lives.
// Sub-byte elements stay packed. Strings need a copy. The tensor is writable,
// unless its memory is a read-only input that ToOnnxRuntime shared.
//
// May be called on any thread. Fails as Conform does, and with InvalidArgument
// if `value` is null, is not a dense tensor, or is not in CPU memory.
inline absl::StatusOr<Tensor> FromOnnxRuntime(const OrtApi& api,
                                              OrtValue* value,
                                              Copy copy = Copy::kIfNeeded);

// Implementation details follow.

namespace internal {

template <class T>
using OrtOwned = std::unique_ptr<T, void (*)(T*)>;

// Takes over `status`, which is null on success.
inline absl::Status CheckOrt(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return absl::OkStatus();
  const OrtOwned<OrtStatus> owner(status, api.ReleaseStatus);
  const char* message = api.GetErrorMessage(status);
  return api.GetErrorCode(status) == ORT_INVALID_ARGUMENT
             ? ValueError("ONNX Runtime: ", message)
             : RuntimeError("ONNX Runtime: ", message);
}

// ONNX Runtime's number for `info`, or -1. It is ONNX's but for three types,
// and there are no complex tensors. The library may be newer than its header.
constexpr int OrtTypeOf(const DTypeInfo& info) {
  if (info.kind == DTypeKind::kComplex) return -1;
  return DetailsOf(info.dtype).onnxruntime.value_or(info.onnx);
}

inline absl::StatusOr<DType> DTypeOfOrt(int type) {
  for (const DTypeInfo& info : AllDTypes()) {
    if (OrtTypeOf(info) == type) return info.dtype;
  }
  return TypeError("no tensor dtype matches ONNX Runtime's element type ",
                   type);
}

struct OrtLayout {
  DType dtype;
  std::vector<int64_t> shape;
};

inline absl::StatusOr<OrtLayout> LayoutOfOrt(const OrtApi& api,
                                             const OrtValue* value) {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  NDBRIDGE_RETURN_IF_ERROR(
      CheckOrt(api, api.GetTensorTypeAndShape(value, &info)));
  const OrtOwned<OrtTensorTypeAndShapeInfo> owner(
      info, api.ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  NDBRIDGE_RETURN_IF_ERROR(
      CheckOrt(api, api.GetTensorElementType(info, &type)));
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, DTypeOfOrt(type));
  size_t rank = 0;
  NDBRIDGE_RETURN_IF_ERROR(CheckOrt(api, api.GetDimensionsCount(info, &rank)));
  std::vector<int64_t> shape(rank);
  NDBRIDGE_RETURN_IF_ERROR(
      CheckOrt(api, api.GetDimensions(info, shape.data(), rank)));
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, shape));
  return OrtLayout{dtype, std::move(shape)};
}

// Whether a tensor that is created as `asked` says that it is `reported`.
inline bool OrtCreates(const OrtApi& api, const OrtMemoryInfo* location,
                       int asked, int reported) {
  uint64_t element = 0;
  OrtValue* value = nullptr;
  const absl::Status status =
      CheckOrt(api, api.CreateTensorWithDataAsOrtValue(
                        location, &element, sizeof element, nullptr, 0,
                        static_cast<ONNXTensorElementDataType>(asked), &value));
  if (!status.ok()) return false;
  const OnnxRuntimeValue owner(value, api.ReleaseValue);
  const absl::StatusOr<OrtLayout> layout = LayoutOfOrt(api, value);
  return layout.ok() && OrtTypeOf(Info(layout->dtype)) == reported;
}

// The number that creates a tensor of `info`, or -1. Version 1.24 reports its
// own numbers for the 2-bit types, but creates them by ONNX's: its own number
// for int2 would give uint2. So for every type after fp4, the library in use is
// asked.
inline int OrtTypeToCreate(const OrtApi& api, const OrtMemoryInfo* location,
                           const DTypeInfo& info) {
  const int own = OrtTypeOf(info);
  if (own <= Info(DType::kFloat4E2M1Fn).onnx) return own;
  for (const int candidate : {own, info.onnx}) {
    if (OrtCreates(api, location, candidate, own)) return candidate;
  }
  return -1;
}

// The read-only memory that ONNX Runtime holds. A model may return its input.
struct OrtReadOnly {
  static OrtReadOnly& Get() {
    static auto* const shared = new OrtReadOnly;
    return *shared;
  }
  static bool Has(const void* data) {
    OrtReadOnly& held = Get();
    const MutexLock lock(held.mutex);
    return held.addresses.contains(data);
  }

  Mutex mutex;
  std::multiset<const void*> addresses ABSL_GUARDED_BY(mutex);
};

// The deleter of one OrtValue, which frees itself with the memory.
struct OrtLender : OrtAllocator {
  OrtLender(Tensor lent, OrtOwned<OrtMemoryInfo> where)
      : OrtAllocator{}, tensor(std::move(lent)), location(std::move(where)) {
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator*, size_t) -> void* { return nullptr; };
    Free = [](OrtAllocator* self, void* /*data*/) {
      delete static_cast<OrtLender*>(self);
    };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const OrtLender*>(self)->location.get();
    };
    if (tensor.view().writable) return;
    OrtReadOnly& held = OrtReadOnly::Get();
    const MutexLock lock(held.mutex);
    held.addresses.insert(tensor.view().data);
  }
  ~OrtLender() {
    if (tensor.view().writable) return;
    OrtReadOnly& held = OrtReadOnly::Get();
    const MutexLock lock(held.mutex);
    held.addresses.erase(held.addresses.find(tensor.view().data));
  }

  Tensor tensor;
  OrtOwned<OrtMemoryInfo> location;
};

inline absl::StatusOr<OnnxRuntimeValue> StringsToOrt(const OrtApi& api,
                                                     const Tensor& tensor,
                                                     Copy copy) {
  NDBRIDGE_ASSIGN_OR_RETURN(const auto strings, StringsToCopy(tensor, copy));
  const TensorView& view = tensor.view();
  OrtAllocator* allocator = nullptr;
  NDBRIDGE_RETURN_IF_ERROR(
      CheckOrt(api, api.GetAllocatorWithDefaultOptions(&allocator)));
  OrtValue* value = nullptr;
  NDBRIDGE_RETURN_IF_ERROR(CheckOrt(
      api, api.CreateTensorAsOrtValue(allocator, view.shape.data(), view.rank(),
                                      ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING,
                                      &value)));
  OnnxRuntimeValue result(value, api.ReleaseValue);
  for (size_t i = 0; i < strings.size(); ++i) {
    // FillStringTensor would stop at a NUL.
    char* text = nullptr;
    NDBRIDGE_RETURN_IF_ERROR(
        CheckOrt(api, api.GetResizedStringTensorElementBuffer(
                          value, i, strings[i].size(), &text)));
    strings[i].copy(text, strings[i].size());
  }
  CountStringCopy(strings);
  return result;
}

inline absl::StatusOr<Tensor> StringsFromOrt(const OrtApi& api,
                                             const OrtValue* value,
                                             const Dims& shape, size_t count,
                                             Copy copy) {
  NDBRIDGE_RETURN_IF_ERROR(CheckStringCopy(copy));
  size_t bytes = 0;
  NDBRIDGE_RETURN_IF_ERROR(
      CheckOrt(api, api.GetStringTensorDataLength(value, &bytes)));
  std::string text(bytes, '\0');
  std::vector<size_t> starts(count + 1, bytes);
  NDBRIDGE_RETURN_IF_ERROR(
      CheckOrt(api, api.GetStringTensorContent(value, text.data(), bytes,
                                               starts.data(), count)));
  std::vector<std::string_view> strings(count);
  for (size_t i = 0; i < count; ++i) {
    strings[i] = {text.data() + starts[i], starts[i + 1] - starts[i]};
  }
  return CopyOfStrings(strings, shape, copy);
}

inline absl::Status CheckOrtHostTensor(const OrtApi& api,
                                       const OrtValue* value) {
  int present = 0;
  int is_tensor = 0;
  NDBRIDGE_RETURN_IF_ERROR(CheckOrt(api, api.HasValue(value, &present)));
  NDBRIDGE_RETURN_IF_ERROR(CheckOrt(api, api.IsTensor(value, &is_tensor)));
  if (present == 0) return TypeError("the OrtValue is an empty optional");
  if (is_tensor == 0) {
    return TypeError(
        "the OrtValue is a sequence, a map, or sparse or opaque data, where a "
        "dense tensor is required");
  }
  const OrtMemoryInfo* location = nullptr;
  NDBRIDGE_RETURN_IF_ERROR(
      CheckOrt(api, api.GetTensorMemoryInfo(value, &location)));
  OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_CPU;
  api.MemoryInfoGetDeviceType(location, &device);
  if (device == OrtMemoryInfoDeviceType_CPU ||
      api.MemoryInfoGetDeviceMemType(location) ==
          OrtDeviceMemoryType_HOST_ACCESSIBLE) {
    return absl::OkStatus();
  }
  const char* name = nullptr;
  NDBRIDGE_RETURN_IF_ERROR(
      CheckOrt(api, api.MemoryInfoGetName(location, &name)));
  return BufferError(
      "ONNX Runtime's adapter takes only host memory, got an OrtValue on ",
      name);
}

}  // namespace internal

inline absl::StatusOr<OnnxRuntimeValue> ToOnnxRuntime(const OrtApi& api,
                                                      const Tensor& tensor,
                                                      RuntimeOptions options) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<OnnxRuntimeValue> {
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckForRuntime(tensor, "ONNX Runtime"));
    const DTypeInfo& info = Info(tensor.view().dtype);
    if (info.dtype == DType::kString) {
      return internal::StringsToOrt(api, tensor, options.copy);
    }
    OrtMemoryInfo* host = nullptr;
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckOrt(
        api,
        api.CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host)));
    internal::OrtOwned<OrtMemoryInfo> location(host, api.ReleaseMemoryInfo);
    const int type = internal::OrtTypeToCreate(api, host, info);
    if (type < 0) {
      return internal::TypeError("ONNX Runtime has no type for ", info.name);
    }
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor dense,
                              internal::DenseNumbers(tensor, /*alignment=*/0,
                                                     /*packed=*/true, options));
    auto lender = std::make_unique<internal::OrtLender>(std::move(dense),
                                                        std::move(location));
    const TensorView& view = lender->tensor.view();
    OrtValue* value = nullptr;
    // A failure does not call Free, so the lender is ours until this succeeds.
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckOrt(
        api, api.CreateTensorWithDataAndDeleterAsOrtValue(
                 lender.get(), internal::DataOrDummy(view), view.nbytes(),
                 view.shape.data(), view.rank(),
                 static_cast<ONNXTensorElementDataType>(type), &value)));
    [[maybe_unused]] const OrtAllocator* const given = lender.release();
    return OnnxRuntimeValue(value, api.ReleaseValue);
  });
}

inline absl::StatusOr<Tensor> FromOnnxRuntime(const OrtApi& api,
                                              OrtValue* value, Copy copy) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Tensor> {
    using internal::CheckOrt;
    if (value == nullptr) return internal::ValueError("the OrtValue is null");
    OnnxRuntimeValue owner(value, api.ReleaseValue);
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckOrtHostTensor(api, value));
    NDBRIDGE_ASSIGN_OR_RETURN(const internal::OrtLayout layout,
                              internal::LayoutOfOrt(api, value));
    const auto& [dtype, shape] = layout;
    if (dtype == DType::kString) {
      const size_t count = TensorView{.shape = shape}.size();
      return internal::StringsFromOrt(api, value, shape, count, copy);
    }
    void* data = nullptr;
    NDBRIDGE_RETURN_IF_ERROR(
        CheckOrt(api, api.GetTensorMutableData(value, &data)));
    TensorSpec spec(data, dtype, shape);
    spec.packed = Info(dtype).sub_byte();
    spec.writable = !internal::OrtReadOnly::Has(data);
    return internal::AdoptNumbers(std::move(owner), spec, copy);
  });
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_ADAPTERS_ONNXRUNTIME_H_
