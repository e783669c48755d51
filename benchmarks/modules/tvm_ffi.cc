// The crossings through tvm-ffi. Its results are its own tensors, which Python
// then gives to NumPy.

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <memory>

#include "benchmarks/modules/common.h"

namespace {

namespace ffi = tvm::ffi;

struct SharedBuffer {
  void AllocData(DLTensor* tensor) const { tensor->data = buffer.get(); }
  void FreeData(DLTensor* /*tensor*/) const {}

  std::shared_ptr<float[]> buffer;
};

constexpr DLDataType kFloat32 = {kDLFloat, 32, 1};

ffi::Tensor Export() {
  return ffi::Tensor::FromNDAlloc(SharedBuffer{bench::kTensor.buffer}, {16, 16},
                                  kFloat32, {kDLCPU, 0});
}

void Own(const ffi::Tensor& tensor) { bench::Use(tensor); }

void OwnChecked(const ffi::Tensor& tensor) {
  TVM_FFI_CHECK(tensor.dtype() == kFloat32 && tensor.IsContiguous(), TypeError);
  bench::Use(tensor);
}

void Borrow(ffi::TensorView view) { bench::Use(view); }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(export_tensor, Export)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(own, Own)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(own_checked, OwnChecked)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(borrow, Borrow)
// NOLINTEND(bugprone-reserved-identifier)
