// Converting between Tensor and the TF_Tensor of TensorFlow's C API. This needs
// no Python, so link only ndbridge::convert and TensorFlow.

#ifndef NDBRIDGE_ADAPTERS_TENSORFLOW_H_
#define NDBRIDGE_ADAPTERS_TENSORFLOW_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/adapters/internal/runtimes.h"
#include "ndbridge/adapters/runtime_options.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/tensor.h"
#include "tensorflow/c/tf_datatype.h"
#include "tensorflow/c/tf_tensor.h"
#include "tensorflow/c/tf_tstring.h"

namespace ndbridge::inline v1 {

// Owns a TF_Tensor. Any thread may destroy it.
using TensorFlowTensor = std::unique_ptr<TF_Tensor, void (*)(TF_Tensor*)>;

// Returns a TF_Tensor over the memory of `tensor`. TensorFlow keeps the tensor
// alive until its last user is done, and may drop it on any thread. TensorFlow
// never reuses that memory for an op's result, and only the Inplace ops write
// to it.
//
// Strings need a copy. So does data that is packed, read-only, not in C order,
// or not aligned to TF_TensorDefaultAlignment(). ndbridge makes that copy and
// counts it in its statistics, so TensorFlow never makes a hidden copy.
//
// May be called on any thread. Waits for the tensor's ReadyEvent, and returns
// the event's error. Fails as Conform does, and with InvalidArgument for memory
// that the CPU cannot read, a dtype that the loaded TensorFlow lacks, or a
// tensor that has a scale. To pass the stored integers, use `Stored(tensor)`.
inline absl::StatusOr<TensorFlowTensor> ToTensorFlow(
    const Tensor& tensor, RuntimeOptions options = {});

// Returns a tensor over the CPU memory of `tensor`, and takes ownership of the
// TF_Tensor. It is deleted exactly once: when the result's last reference is
// dropped, or during this call if the call fails or copies. Strings need a
// copy. The result is read-only if anything else shares the memory, such as a
// variable, a constant or a live TFE_TensorHandle.
//
// May be called on any thread. Fails as Conform does, and with InvalidArgument
// if `tensor` is null, is a resource or a variant, or has more than kMaxRank
// axes.
inline absl::StatusOr<Tensor> FromTensorFlow(TF_Tensor* tensor,
                                             Copy copy = Copy::kIfNeeded);

// Implementation details follow.

namespace internal {

// TensorFlow calls the deallocator exactly once, on failure too.
inline absl::StatusOr<TensorFlowTensor> NewTensorFlowTensor(
    const TensorView& layout, Tensor memory) {
  const TensorView& view = memory.view();
  TensorFlowTensor result(
      TF_NewTensor(
          static_cast<TF_DataType>(Info(layout.dtype).tensorflow),
          layout.shape.data(), static_cast<int>(layout.rank()),
          DataOrDummy(view), view.nbytes(),
          [](void* /*data*/, size_t /*bytes*/, void* rep) {
            TensorAccess::Adopt(static_cast<TensorRep*>(rep));
          },
          TensorAccess::Take(memory)),
      TF_DeleteTensor);
  if (!result) return RuntimeError("TF_NewTensor refused ", Summary(layout));
  return result;
}

// Owns the text of an array of cells.
class TensorFlowStrings {
 public:
  // Each cell gets its own text, because ops copy a borrowing cell as it is,
  // into results that outlive their input.
  TensorFlowStrings(Tensor cells, absl::Span<const std::string_view> strings)
      : cells_(std::move(cells)) {
    auto* cell = static_cast<TF_TString*>(cells_.view().data);
    for (const std::string_view text : strings) {
      TF_StringInit(cell);
      if (!text.empty()) TF_StringCopy(cell, text.data(), text.size());
      ++cell;
    }
  }
  TensorFlowStrings(TensorFlowStrings&&) = default;
  ~TensorFlowStrings() {
    if (!cells_) return;
    auto* cell = static_cast<TF_TString*>(cells_.view().data);
    for (int64_t i = 0; i < cells_.view().shape[0]; ++i) {
      TF_StringDealloc(cell + i);
    }
  }

 private:
  Tensor cells_;
};

inline absl::StatusOr<TensorFlowTensor> StringsToTensorFlow(
    const Tensor& tensor, Copy copy) {
  NDBRIDGE_ASSIGN_OR_RETURN(const auto strings, StringsToCopy(tensor, copy));
  const Dims shape = {strings.size(), sizeof(TF_TString)};
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor cells,
      Tensor::Allocate(DType::kUInt8, shape,
                       {.alignment = TF_TensorDefaultAlignment()}));
  const TensorSpec spec(cells.view().data, DType::kUInt8, shape);
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor memory,
      Tensor::Wrap(TensorFlowStrings(std::move(cells), strings), spec));
  CountStringCopy(strings);
  return NewTensorFlowTensor(tensor.view(), std::move(memory));
}

inline absl::StatusOr<DType> DTypeOfTensorFlow(TF_DataType type) {
  if (type == TF_RESOURCE || type == TF_VARIANT) {
    return TypeError("a ", type == TF_RESOURCE ? "TF_RESOURCE" : "TF_VARIANT",
                     " tensor holds live C++ objects, which have no tensor "
                     "form");
  }
  const std::optional<DType> dtype = DTypeFromTensorFlow(type);
  if (dtype.has_value()) return *dtype;
  return TypeError("no tensor dtype matches TF_DataType ",
                   static_cast<int>(type));
}

}  // namespace internal

inline absl::StatusOr<TensorFlowTensor> ToTensorFlow(const Tensor& tensor,
                                                     RuntimeOptions options) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<TensorFlowTensor> {
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckForRuntime(tensor, "TensorFlow"));
    const DTypeInfo& info = Info(tensor.view().dtype);
    if (info.dtype == DType::kString) {
      return internal::StringsToTensorFlow(tensor, options.copy);
    }
    if (info.dtype == DType::kResource) {
      return internal::TypeError(
          "a resource is a serialized handle, and a TF_Tensor holds a live "
          "one");
    }
    // The size is 0 for a type that came after the TensorFlow in use.
    if (info.tensorflow < 0 ||
        std::cmp_not_equal(
            TF_DataTypeSize(static_cast<TF_DataType>(info.tensorflow)),
            info.itemsize())) {
      return internal::TypeError("this TensorFlow has no type for ", info.name);
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        Tensor dense,
        internal::DenseNumbers(tensor, TF_TensorDefaultAlignment(),
                               /*packed=*/false, options));
    return internal::NewTensorFlowTensor(tensor.view(), std::move(dense));
  });
}

inline absl::StatusOr<Tensor> FromTensorFlow(TF_Tensor* tensor, Copy copy) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Tensor> {
    if (tensor == nullptr) return internal::ValueError("the TF_Tensor is null");
    TensorFlowTensor owner(tensor, TF_DeleteTensor);
    NDBRIDGE_ASSIGN_OR_RETURN(
        const DType dtype, internal::DTypeOfTensorFlow(TF_TensorType(tensor)));
    std::vector<int64_t> shape(TF_NumDims(tensor));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = TF_Dim(tensor, static_cast<int>(axis));
    }
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckShape(dtype, shape));
    const auto count = static_cast<size_t>(TF_TensorElementCount(tensor));
    // An empty tensor may have no buffer to ask about.
    void* data = count != 0 ? TF_TensorData(tensor) : nullptr;
    const size_t bytes = count != 0 ? TF_TensorByteSize(tensor) : 0;
    const size_t itemsize =
        dtype == DType::kString ? sizeof(TF_TString) : Info(dtype).itemsize();
    if (bytes / itemsize < count) {
      return internal::ValueError("a TF_Tensor of ", bytes,
                                  " bytes cannot hold ", Info(dtype).name,
                                  " of shape ", internal::FormatDims(shape));
    }
    if (dtype == DType::kString) {
      NDBRIDGE_RETURN_IF_ERROR(internal::CheckStringCopy(copy));
      std::vector<std::string_view> strings(count);
      const auto* cell = static_cast<const TF_TString*>(data);
      for (std::string_view& text : strings) {
        text = {TF_StringGetDataPointer(cell), TF_StringGetSize(cell)};
        ++cell;
      }
      return internal::CopyOfStrings(strings, shape, copy);
    }
    TensorSpec spec(data, dtype, shape);
    // Despite its name, this only asks whether the memory has no other user.
    spec.writable = count == 0 || TF_TensorMaybeMove(tensor) != nullptr;
    return internal::AdoptNumbers(std::move(owner), spec, copy);
  });
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_ADAPTERS_TENSORFLOW_H_
