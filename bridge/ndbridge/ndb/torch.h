// Lets you import and export libtorch's at::Tensor as `ndb::As<at::Tensor>`,
// which shares the memory of the Python array. Only CPU tensors are supported.
// Your module must link the libraries torch_cpu and c10, but does not need
// torch's Python bindings.
//
// An imported at::Tensor keeps its memory alive by itself, and is not part of
// any autograd graph. An export follows the rules of torch's own `numpy()`: it
// refuses a tensor that requires a gradient, and the storage of an exported
// tensor can never be resized again. A view of read-only memory is exported as
// read-only, although at::Tensor has no such flag.
//
// torch frees an at::Tensor's memory on the thread that drops the last
// reference, and may take the GIL there if the memory came from Python.

#ifndef NDBRIDGE_NDB_TORCH_H_
#define NDBRIDGE_NDB_TORCH_H_

#include <Python.h>  // Python must come before the standard headers.

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <cstddef>
#include <cstdint>

#include "ndbridge/ndb/as.h"

template <>
inline constexpr int32_t ndbridge::internal::kBuiltInDType<c10::Half> =
    NDB_FLOAT16;
template <>
inline constexpr int32_t ndbridge::internal::kBuiltInDType<c10::BFloat16> =
    NDB_BFLOAT16;

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

template <>
struct Adapter<at::Tensor> {
  static constexpr Kind kKind = Kind::kHandle;

  static constexpr std::pair<int32_t, at::ScalarType> kTypes[] = {
      {NDB_FLOAT32, at::kFloat},
      {NDB_FLOAT64, at::kDouble},
      {NDB_FLOAT16, at::kHalf},
      {NDB_BFLOAT16, at::kBFloat16},
      {NDB_BOOL, at::kBool},
      {NDB_INT8, at::kChar},
      {NDB_INT16, at::kShort},
      {NDB_INT32, at::kInt},
      {NDB_INT64, at::kLong},
      {NDB_UINT8, at::kByte},
      {NDB_UINT16, at::kUInt16},
      {NDB_UINT32, at::kUInt32},
      {NDB_UINT64, at::kUInt64},
      {NDB_COMPLEX32, at::kComplexHalf},
      {NDB_COMPLEX64, at::kComplexFloat},
      {NDB_COMPLEX128, at::kComplexDouble},
      {NDB_FLOAT8_E4M3FN, at::kFloat8_e4m3fn},
      {NDB_FLOAT8_E4M3FNUZ, at::kFloat8_e4m3fnuz},
      {NDB_FLOAT8_E5M2, at::kFloat8_e5m2},
      {NDB_FLOAT8_E5M2FNUZ, at::kFloat8_e5m2fnuz},
      {NDB_FLOAT8_E8M0FNU, at::kFloat8_e8m0fnu}};

  static void Constrain(Require& require) {
    DTypeSet dtypes;
    for (const auto& [ours, theirs] : kTypes) dtypes.insert(ours);
    require.dtypes(dtypes);
  }

  static Result<at::Tensor> Borrow(Tensor& tensor, bool writes) {
    Layout layout;
    if (Error error = layout.Read<int64_t>(tensor, NDB_C_ORDER, writes, 0);
        !error.ok()) {
      return error;
    }
    const auto* type = kTypes;
    while (type->first != layout.dtype()) ++type;
    const auto rank = static_cast<size_t>(layout.rank());
    return at::for_blob(layout.data<void>(), {layout.view().shape, rank})
        .strides(at::IntArrayRef(layout.strides(), rank))
        .context(new Tensor(tensor), Release)
        .options(type->second)
        .target_device(at::Device(at::kCPU))
        .make_tensor();
  }

  static const void* DataOf(const at::Tensor& tensor) {
    return Obstacle(tensor) == nullptr ? tensor.const_data_ptr() : nullptr;
  }
  // `from_blob` without a deleter leaves the storage without a context.
  static bool Owns(const at::Tensor& tensor) {
    return DataOf(tensor) == nullptr ||
           tensor.storage().data_ptr().get_context() != nullptr;
  }

  // `set_` on another handle cannot reach an alias.
  static void Pin(at::Tensor& tensor) {
    if (Obstacle(tensor) == nullptr) tensor = tensor.alias();
  }

  static Error Describe(const at::Tensor& tensor, Spec& spec) {
    if (const char* obstacle = Obstacle(tensor))
      return Error(NDB_BUFFER_ERROR, obstacle);
    for (const auto& [ours, theirs] : kTypes) {
      if (theirs == tensor.scalar_type()) spec.dtype = ours;
    }
    if (spec.dtype == NDB_ANY_DTYPE) {
      return Error(NDB_TYPE_ERROR,
                   c10::str("an at::Tensor of the type ", tensor.scalar_type(),
                            " cannot be shared; view it as bytes")
                       .c_str());
    }
    // torch has no read-only flag, but every view has the imported storage.
    if (const auto* imported =
            tensor.storage().data_ptr().cast_context<Tensor>(Release);
        imported != nullptr && imported->view().writable == 0) {
      spec.writable = false;
    }
    spec.data = tensor.mutable_data_ptr();
    tensor.storage().unsafeGetStorageImpl()->set_resizable(false);
    spec.shape = tensor.sizes();
    spec.byte_strides = tensor.strides();
    for (int32_t axis = 0; axis < spec.byte_strides.size(); ++axis)
      spec.byte_strides.data()[axis] *= tensor.element_size();
    return {};
  }

 private:
  static void Release(void* tensor) { delete static_cast<Tensor*>(tensor); }

  // Why the tensor's memory is not simply its values, or null.
  static const char* Obstacle(const at::Tensor& tensor) {
    if (!tensor.defined()) return "the at::Tensor is undefined";
    if (!tensor.is_cpu()) return "the at::Tensor is not on the CPU";
    if (tensor.layout() != at::kStrided || tensor.is_nested() ||
        !tensor.has_storage() || tensor._is_zerotensor())
      return "the at::Tensor is not dense";
    if (tensor.requires_grad())
      return "the at::Tensor requires a gradient; detach() it";
    if (tensor.is_conj() || tensor.is_neg()) {
      return "the at::Tensor is a lazy conjugate or negation; call "
             "resolve_conj() and resolve_neg()";
    }
    return nullptr;
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_TORCH_H_
