// The stable C functions of libtorch, which answer several times faster than a
// tensor's Python methods. They are found while running. A torch before 2.16
// lacks some, and every method then declines. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_ABI_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_ABI_H_

#include <Python.h>

#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/dlpack.h"

namespace ndbridge::inline v1::internal {

class TorchAbi {
 public:
  struct Facts {
    int64_t storage_offset = -1;  // In elements.
    int64_t storage_bytes = -1;
    bool conjugate = true;
    bool negated = true;
  };

  TorchAbi() = default;
  // `address` lies in torch's Python library.
  explicit TorchAbi(const void* address);

  // For a tensor that has a storage. Returns false if torch cannot say.
  bool Ask(PyObject* tensor, Facts& facts) const;

  // The same with the layout, for a strided tensor of a common dtype on the
  // CPU. `layout` points into the tensor, and is valid until Python code runs.
  bool Describe(PyObject* tensor, DLTensor& layout, Facts& facts) const;

  // A new reference to a tensor on the CPU, whose elements start at `data`.
  // Null, with no exception set, if torch cannot make one in this way.
  PyObject* Allocate(DType dtype, absl::Span<const int64_t> shape,
                     const int64_t* strides, void*& data) const;

 private:
  template <class T>
  using Getter = int32_t (*)(void*, T*);

  bool AskHandle(void* handle, Facts& facts) const;

  bool usable_ = false;
  Getter<void*> open_ = nullptr;
  int32_t (*close_)(void*) = nullptr;
  int32_t (*wrap_)(void* handle, void* type, void** object) = nullptr;
  int32_t (*empty_)(int64_t rank, const int64_t* shape, const int64_t* strides,
                    int32_t dtype, int32_t device_type, int32_t device_index,
                    void** handle) = nullptr;
  Getter<int64_t> offset_ = nullptr;
  Getter<int64_t> bytes_ = nullptr;
  Getter<bool> is_conj_ = nullptr;
  Getter<bool> is_neg_ = nullptr;
  Getter<int32_t> device_type_ = nullptr;
  Getter<int32_t> layout_ = nullptr;
  Getter<int32_t> dtype_ = nullptr;
  Getter<int64_t> rank_ = nullptr;
  Getter<int64_t*> shape_ = nullptr;
  Getter<int64_t*> strides_ = nullptr;
  Getter<void*> data_ = nullptr;
  // torch's own numbers. A dtype that it has no number for has no bits.
  int32_t cpu_ = 0;
  int32_t strided_ = 0;
  std::optional<int32_t> numbers_[kDTypeCount] = {};
  DLDataType dtypes_[64] = {};
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_ABI_H_
