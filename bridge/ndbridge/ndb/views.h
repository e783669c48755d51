// A part of ndb.h: tensors that show the memory of a parent tensor in a new
// layout.
//
// None of these functions copies or reads an element, so they work on any
// device. The result keeps the parent's memory alive, and inherits its
// read-only flag, readiness, packing and scale. If the new layout is impossible
// without a copy, the function fails with NDB_COPY_REQUIRED_ERROR. The entry of
// the same name in c_api.h has each function's other limits. All may be called
// on any thread.

#ifndef NDBRIDGE_NDB_VIEWS_H_
#define NDBRIDGE_NDB_VIEWS_H_

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDBRIDGE_BEGIN_NAMESPACE

// One item of an index for Slice. It is a plain value, with the same meaning as
// in NumPy.
struct Index : ndb_index {
  // Stands for an omitted start, stop or step: `Range(kOpen, 3)` is `:3`.
  static constexpr int64_t kOpen = NDB_OPEN;

  // The range `start:stop:step`.
  static constexpr Index Range(int64_t start = kOpen, int64_t stop = kOpen,
                               int64_t step = 1) {
    return {{NDB_INDEX_RANGE, start, stop, step}};
  }
  // A single position, which removes the axis from the result.
  static constexpr Index At(int64_t position) {
    return {{NDB_INDEX_AT, position, 0, 0}};
  }
  // NumPy's `None`, which inserts an axis of length 1.
  static constexpr Index NewAxis() { return {{NDB_INDEX_NEW_AXIS, 0, 0, 0}}; }
  // NumPy's `...`, which stands for all remaining axes.
  static constexpr Index Ellipsis() { return {{NDB_INDEX_ELLIPSIS, 0, 0, 0}}; }
};

namespace internal {

template <class Entry, class... Arguments>
Result<Tensor> ViewBy(Entry ndb_api::* entry, const Tensor& tensor,
                      Arguments... arguments) {
  return MakeBy<Tensor>(tensor.api(), entry, tensor.get(), arguments...);
}

}  // namespace internal

// Returns `tensor[indices]`. You may pass the indices in braces, or in a
// container such as a std::vector. This call gives `tensor[1:, 0]`:
//
//   ndb::Slice(tensor, {ndb::Index::Range(1), ndb::Index::At(0)})
inline Result<Tensor> Slice(const Tensor& tensor,
                            std::initializer_list<Index> indices) {
  static_assert(sizeof(Index) == sizeof(ndb_index));
  return internal::ViewBy(&ndb_api::slice, tensor, indices.begin(),
                          indices.size());
}
template <class Container>
Result<Tensor> Slice(const Tensor& tensor, const Container& indices) {
  const Index* first = indices.data();
  return internal::ViewBy(&ndb_api::slice, tensor, first, indices.size());
}

// Gives the elements a new shape. One length may be -1, and is then computed
// from the others.
inline Result<Tensor> Reshape(const Tensor& tensor, const Dims& shape) {
  return internal::ViewBy(&ndb_api::reshape, tensor, shape.size(),
                          shape.data());
}

// Reverses the axes.
inline Result<Tensor> Transpose(const Tensor& tensor) {
  return internal::ViewBy(&ndb_api::transpose, tensor, 0, nullptr);
}

// Permutes the axes: axis `i` of the result is axis `axes[i]` of `tensor`.
inline Result<Tensor> Transpose(const Tensor& tensor, const Dims& axes) {
  return internal::ViewBy(&ndb_api::transpose, tensor, axes.size(),
                          axes.data());
}

// Broadcasts the tensor to `shape` by NumPy's rules. The result is read-only.
inline Result<Tensor> BroadcastTo(const Tensor& tensor, const Dims& shape) {
  return internal::ViewBy(&ndb_api::broadcast_to, tensor, shape.size(),
                          shape.data());
}

// Reinterprets the tensor's bits as `dtype`. If the two dtypes differ in size,
// the last axis must be contiguous, and its length changes to fit. `packed`
// says whether result elements of fewer than 8 bits share bytes. By default,
// they do if the elements of `tensor` do.
inline Result<Tensor> BitCast(const Tensor& tensor, int32_t dtype,
                              std::optional<bool> packed = std::nullopt) {
  return internal::ViewBy(&ndb_api::bit_cast, tensor, dtype,
                          !packed.has_value() ? NDB_SAME_PACKING
                          : *packed           ? NDB_PACKED
                                              : NDB_PADDED);
}

// Returns a tensor in C order over a part of a byte buffer, such as a mapped
// file. `bytes` must be a contiguous row of int8 or uint8. The result starts
// `offset` bytes into that row, and must end inside it. It may be misaligned,
// in which case Conform makes an aligned copy.
inline Result<Tensor> Piece(const Tensor& bytes, int64_t offset, int32_t dtype,
                            const Dims& shape, bool packed = false) {
  return internal::ViewBy(&ndb_api::piece, bytes, offset, dtype, shape.size(),
                          shape.data(), packed ? 1 : 0);
}

// Returns one field of a tensor of records. The axes of a sub-array come after
// the tensor's. A field of a packed record may be misaligned.
inline Result<Tensor> SelectField(const Tensor& tensor, const char* name) {
  return internal::ViewBy(&ndb_api::select_field, tensor, name);
}

// Returns a tensor of the same stored integers that carries a copy of `scale`.
// To remove the scale, pass std::nullopt, or a scale whose `count` and
// `has_axis` are 0.
inline Result<Tensor> WithQuantization(
    const Tensor& tensor, const std::optional<ndb_quantization>& scale) {
  return internal::ViewBy(&ndb_api::with_quantization, tensor,
                          scale.has_value() ? &*scale : nullptr);
}

// Returns the stored values of a quantized tensor, without its scale.
inline Result<Tensor> Stored(const Tensor& tensor) {
  return WithQuantization(tensor, std::nullopt);
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_VIEWS_H_
