// The entries that make views.

#include "ndbridge/core/views.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"

namespace ndbridge::inline v1::internal::c {
namespace {

static_assert(NDB_OPEN == Index::kOpen &&
              NDB_INDEX_AT == static_cast<int>(Index::Kind::kAt) &&
              NDB_INDEX_ELLIPSIS == static_cast<int>(Index::Kind::kEllipsis));

ndb_error* SliceTensor(const ndb_tensor* tensor, const ndb_index* indices,
                       size_t count, ndb_tensor** result) {
  return TensorEntry(
      tensor, result, [&](const Tensor& parent) -> absl::StatusOr<Tensor> {
        if (count != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(indices, "indices"));
        // Every axis may be taken away, and as many added.
        Index items[2 * kMaxRank + 1];
        if (count > std::size(items))
          return IndexError("too many indices: got ", count);
        for (size_t i = 0; i < count; ++i) {
          const auto [kind, start, stop, step] = indices[i];
          items[i] = {static_cast<Index::Kind>(kind), start, stop, step};
        }
        return Slice(parent, {items, count});
      });
}

template <absl::StatusOr<Tensor> (*kView)(const Tensor&, const Dims&)>
ndb_error* ArrangeTensor(const ndb_tensor* tensor, int32_t rank,
                         const int64_t* numbers, ndb_tensor** result) {
  return TensorEntry(
      tensor, result, [&](const Tensor& parent) -> absl::StatusOr<Tensor> {
        NDBRIDGE_ASSIGN_OR_RETURN(const Dims dims, ReadShape(rank, numbers));
        return kView(parent, dims);
      });
}

ndb_error* TransposeTensor(const ndb_tensor* tensor, int32_t rank,
                           const int64_t* axes, ndb_tensor** result) {
  if (axes != nullptr)
    return ArrangeTensor<Transpose>(tensor, rank, axes, result);
  return TensorEntry(tensor, result,
                     [](const Tensor& parent) { return Transpose(parent); });
}

ndb_error* BitCastTensor(const ndb_tensor* tensor, int32_t number,
                         int32_t packing, ndb_tensor** result) {
  return TensorEntry(
      tensor, result, [&](const Tensor& parent) -> absl::StatusOr<Tensor> {
        NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadDType(number));
        if (packing == NDB_SAME_PACKING) return BitCast(parent, dtype);
        if (packing != NDB_PACKED && packing != NDB_PADDED)
          return ValueError("unknown packing ", packing);
        return BitCast(parent, dtype, packing == NDB_PACKED);
      });
}

ndb_error* CutPiece(const ndb_tensor* bytes, int64_t offset, int32_t number,
                    int32_t rank, const int64_t* lengths, int32_t packed,
                    ndb_tensor** result) {
  return TensorEntry(
      bytes, result, [&](const Tensor& parent) -> absl::StatusOr<Tensor> {
        NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadDType(number));
        NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape, ReadShape(rank, lengths));
        return Piece(parent, offset, dtype, shape, packed != 0);
      });
}

ndb_error* ViewField(const ndb_tensor* tensor, const char* name,
                     ndb_tensor** result) {
  return TensorEntry(tensor, result,
                     [&](const Tensor& parent) -> absl::StatusOr<Tensor> {
                       NDBRIDGE_RETURN_IF_ERROR(NotNull(name, "name"));
                       return SelectField(parent, name);
                     });
}

ndb_error* AttachScale(const ndb_tensor* tensor, const ndb_quantization* given,
                       ndb_tensor** result) {
  return TensorEntry(
      tensor, result, [&](const Tensor& parent) -> absl::StatusOr<Tensor> {
        NDBRIDGE_ASSIGN_OR_RETURN(const ndb_quantization c,
                                  ReadStruct(given, "quantization"));
        if (c.count == 0 && c.has_axis == 0)
          return WithQuantization(parent, std::nullopt);
        NDBRIDGE_ASSIGN_OR_RETURN(Quantization scale, ReadQuantization(given));
        return WithQuantization(parent, std::move(scale));
      });
}

}  // namespace

void AddViewEntries(ndb_api& api) {
  api.slice = SliceTensor;
  api.reshape = ArrangeTensor<Reshape>;
  api.transpose = TransposeTensor;
  api.broadcast_to = ArrangeTensor<BroadcastTo>;
  api.bit_cast = BitCastTensor;
  api.select_field = ViewField;
  api.piece = CutPiece;
  api.with_quantization = AttachScale;
}

}  // namespace ndbridge::inline v1::internal::c
