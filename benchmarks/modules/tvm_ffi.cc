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

// The kernel of scale.h, with the checks that its signature stands for.
void Scale(ffi::TensorView x, ffi::TensorView gain, ffi::TensorView out) {
  for (const ffi::TensorView& one : {x, gain, out})
    TVM_FFI_CHECK(one.dtype() == kFloat32 && one.IsContiguous(), TypeError);
  TVM_FFI_CHECK(x.ndim() == 2 && gain.ndim() == 1 && out.ndim() == 2,
                ValueError);
  const int64_t n = x.size(0);
  const int64_t d = x.size(1);
  TVM_FFI_CHECK(gain.size(0) == d && out.size(0) == n && out.size(1) == d,
                ValueError);
  const auto* rows = static_cast<const float*>(x.data_ptr());
  const auto* weights = static_cast<const float*>(gain.data_ptr());
  auto* result = static_cast<float*>(out.data_ptr());
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < d; ++j)
      result[i * d + j] = rows[i * d + j] * weights[j];
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(export_tensor, Export)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(own, Own)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(own_checked, OwnChecked)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(borrow, Borrow)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(scale, Scale)
// NOLINTEND(bugprone-reserved-identifier)
