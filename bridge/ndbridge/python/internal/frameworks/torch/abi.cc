#include "ndbridge/python/internal/frameworks/torch/abi.h"

#include <cstdint>
#include <iterator>
#include <optional>

#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/libraries.h"

namespace ndbridge::inline v1::internal {

TorchAbi::TorchAbi(const void* address) {
  const auto find = [address]<class F>(F& function, const char* name) {
    function = reinterpret_cast<F>(SymbolSeenFrom(address, name));
    return function != nullptr;
  };
  const auto constant = [&](int32_t& number, const char* name) {
    int32_t (*function)() = nullptr;
    if (find(function, name)) number = function();
    return function != nullptr;
  };
  usable_ = find(open_, "torch_tensor_from_pyobject") &&
            find(close_, "aoti_torch_delete_tensor_object") &&
            find(wrap_, "torch_tensor_to_pyobject") &&
            find(empty_, "aoti_torch_empty_strided") &&
            find(offset_, "aoti_torch_get_storage_offset") &&
            find(bytes_, "aoti_torch_get_storage_size") &&
            find(is_conj_, "torch_is_conj") && find(is_neg_, "torch_is_neg") &&
            find(device_type_, "aoti_torch_get_device_type") &&
            find(layout_, "aoti_torch_get_layout") &&
            find(dtype_, "aoti_torch_get_dtype") &&
            find(rank_, "aoti_torch_get_dim") &&
            find(shape_, "aoti_torch_get_sizes") &&
            find(strides_, "aoti_torch_get_strides") &&
            find(data_, "aoti_torch_get_data_ptr") &&
            constant(cpu_, "aoti_torch_device_type_cpu") &&
            constant(strided_, "aoti_torch_layout_strided");
  for (const DTypeInfo& info : AllDTypes()) {
    int32_t number = 0;
    if (usable_ && info.dlpack >= 0 && !info.sub_byte() &&
        info.storage == info.dtype &&
        constant(number,
                 absl::StrCat("aoti_torch_dtype_", info.name).c_str()) &&
        static_cast<uint32_t>(number) < std::size(dtypes_)) {
      numbers_[static_cast<int>(info.dtype)] = number;
      dtypes_[number] = {static_cast<uint8_t>(info.dlpack),
                         static_cast<uint8_t>(info.bits), 1};
    }
  }
}

bool TorchAbi::AskHandle(void* handle, Facts& facts) const {
  return offset_(handle, &facts.storage_offset) == 0 &&
         bytes_(handle, &facts.storage_bytes) == 0 &&
         is_conj_(handle, &facts.conjugate) == 0 &&
         is_neg_(handle, &facts.negated) == 0;
}

bool TorchAbi::Ask(PyObject* tensor, Facts& facts) const {
  void* handle = nullptr;
  if (!usable_ || open_(tensor, &handle) != 0) return false;
  const bool answered = AskHandle(handle, facts);
  close_(handle);
  return answered;
}

bool TorchAbi::Describe(PyObject* tensor, DLTensor& layout,
                        Facts& facts) const {
  void* handle = nullptr;
  if (!usable_ || open_(tensor, &handle) != 0) return false;
  int32_t device = 0;
  int32_t form = 0;
  int32_t dtype = 0;
  int64_t rank = 0;
  const bool answered = device_type_(handle, &device) == 0 && device == cpu_ &&
                        layout_(handle, &form) == 0 && form == strided_ &&
                        dtype_(handle, &dtype) == 0 &&
                        static_cast<uint32_t>(dtype) < std::size(dtypes_) &&
                        dtypes_[dtype].bits != 0 && rank_(handle, &rank) == 0 &&
                        shape_(handle, &layout.shape) == 0 &&
                        strides_(handle, &layout.strides) == 0 &&
                        data_(handle, &layout.data) == 0 &&
                        AskHandle(handle, facts);
  close_(handle);
  if (!answered) return false;
  layout.device = {kDLCPU, 0};
  layout.ndim = static_cast<int32_t>(rank);
  layout.dtype = dtypes_[dtype];
  layout.byte_offset = 0;
  return true;
}

PyObject* TorchAbi::Allocate(DType dtype, absl::Span<const int64_t> shape,
                             const int64_t* strides, void*& data) const {
  const std::optional<int32_t> number = numbers_[static_cast<int>(dtype)];
  void* handle = nullptr;
  if (!number.has_value() || empty_(std::ssize(shape), shape.data(), strides,
                                    *number, cpu_, 0, &handle) != 0) {
    return nullptr;
  }
  void* object = nullptr;
  // No Python code runs here, so the error is no interrupt. The caller's other
  // way to allocate finds the cause again.
  if (data_(handle, &data) != 0 || wrap_(handle, nullptr, &object) != 0)
    PyErr_Clear();
  close_(handle);
  return static_cast<PyObject*>(object);
}

}  // namespace ndbridge::inline v1::internal
