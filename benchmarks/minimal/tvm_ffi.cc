// examples/minimal/twice.cc on tvm-ffi.

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <cstdint>

static tvm::ffi::Tensor Twice(tvm::ffi::Tensor tensor) {
  const DLDataType float32 = {kDLFloat, 32, 1};
  TVM_FFI_CHECK(tensor.dtype() == float32 && tensor.IsContiguous(), TypeError);
  auto* values = static_cast<float*>(tensor.data_ptr());
  for (int64_t i = 0; i < tensor.numel(); ++i) values[i] *= 2;
  return tensor;
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(twice,
                              Twice)  // NOLINT(bugprone-reserved-identifier)
