// One layer of a checkpoint, as the reader of its quantization method sees it.
// Any thread. Everything here may throw std::bad_alloc.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_CHECKPOINTS_LAYER_H_
#define NDBRIDGE_BLOCKS_INTERNAL_CHECKPOINTS_LAYER_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/blocks/internal/checkpoints/settings.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/convert/block_tensor.h"
#include "ndbridge/core/access.h"
#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {

// It borrows the tensors. A list of names is one string, with
// spaces between the names.
class Layer {
 public:
  Layer(absl::Span<const BlockPart> tensors, Settings settings, Waiter waiter)
      : tensors_(tensors), settings_(std::move(settings)), waiter_(waiter) {}

  // ---- Settings.

  // Refuses a key that is not in `read`, nor in or nested under one of
  // `ignored`. In both lists, one `*` in a name stands for any text.
  absl::Status AllowSettings(std::string_view read,
                             std::string_view ignored) const;

  // The value, in lower case, that any of `keys` has. They must agree. If there
  // is none, it is `absent`, or an error if that is null.
  absl::StatusOr<std::string> Text(std::initializer_list<std::string> keys,
                                   const char* absent = nullptr) const;
  // Like Text, but the value must be one of `choices`.
  absl::StatusOr<std::string> Choice(std::initializer_list<std::string> keys,
                                     std::string_view choices,
                                     const char* absent = nullptr) const;
  // Like Text, for an integer from `least` to INT32_MAX.
  absl::StatusOr<int64_t> Integer(std::initializer_list<std::string> keys,
                                  int64_t least = 1,
                                  const char* absent = nullptr) const;

  bool HasSetting(std::string_view key) const {
    return settings_.contains(key);
  }
  const Settings& settings() const { return settings_; }
  // The same tensors with other settings.
  Layer With(Settings settings) const {
    return {tensors_, std::move(settings), waiter_};
  }

  // ---- Tensors.

  // Refuses a tensor that is not one of `names`, unless it is known to play no
  // part in the weight, as a bias or a scale of the inputs.
  absl::Status AllowTensors(std::string_view names) const;

  // Returns a null Tensor if there is none.
  Tensor Find(std::string_view name) const;
  // The tensor in C order, if it has one of `dtypes` and enough axes.
  absl::StatusOr<Tensor> Get(const char* name, DTypeSet dtypes,
                             size_t least_rank = 0) const;
  // The tensor in C order, if it has one of `dtypes` and this shape or is flat.
  absl::StatusOr<Tensor> Fit(const char* name, DTypeSet dtypes,
                             std::vector<int64_t> shape) const;

  // The elements of a small tensor, cast to T.
  template <class T>
  absl::StatusOr<std::vector<T>> Elements(const Tensor& tensor) const {
    NDBRIDGE_ASSIGN_OR_RETURN(const Tensor host, OnHost(tensor, kDTypeOf<T>));
    const T* first = static_cast<const T*>(host.view().data);
    return std::vector<T>(first, first + host.view().size());
  }
  // `tensor` on the device of `like`.
  absl::StatusOr<Tensor> Beside(const Tensor& tensor, const Tensor& like) const;
  // The first `count` columns of a matrix, which may be packed.
  absl::StatusOr<Tensor> FirstColumns(const Tensor& matrix,
                                      int64_t count) const;

  // ---- Results.

  // BlockTensor::Make. It drops a `g_idx` that only divides the inputs in
  // order, as most do, because decoding is faster without one.
  absl::StatusOr<BlockTensor> Make(std::string_view format, const Dims& shape,
                                   std::vector<BlockPart> parts,
                                   const Dims& block_shape = {}) const;

  // "linear", with blocks of `rows` by `columns` along the last two axes. A
  // length of 0 stands for the whole axis.
  absl::StatusOr<BlockTensor> MakeLinear(const Tensor& values,
                                         const Tensor& scales,
                                         const Tensor& zeros, int64_t rows,
                                         int64_t columns) const;

  // MX or nvfp4, whose values are bytes or elements. `parts` has the others.
  absl::StatusOr<BlockTensor> MakeMicroscaled(
      std::string_view format, const char* values,
      std::vector<BlockPart> parts) const;

 private:
  absl::StatusOr<Tensor> OnHost(const Tensor& tensor, DType dtype) const;

  absl::Span<const BlockPart> tensors_;
  Settings settings_;
  Waiter waiter_;
};

// The unsigned codes of 2, 4 or 8 bits that the last axis of `words` packs.
absl::StatusOr<Tensor> CodesIn(const Tensor& words, int64_t bits);

// Settings may give different layers different schemes, which they choose by
// Python's regular expressions and classes. The tensors show which one applies:
// this calls `read` with the index of each of `names`, and returns the result
// if all schemes that fit give the same.
absl::StatusOr<BlockTensor> ReadByAnyScheme(
    absl::Span<const std::string> names,
    absl::FunctionRef<absl::StatusOr<BlockTensor>(size_t)> read);

// The same for a map from each distinct scheme to its name.
template <class Scheme, class Read>
absl::StatusOr<BlockTensor> ReadByAnyScheme(
    const std::map<Scheme, std::string>& named, Read read) {
  std::vector<const Scheme*> schemes;
  std::vector<std::string> names;
  for (const auto& [scheme, name] : named) {
    schemes.push_back(&scheme);
    names.push_back(name);
  }
  return ReadByAnyScheme(names, [&](size_t i) { return read(*schemes[i]); });
}

// The readers that have files of their own.
absl::StatusOr<BlockTensor> ReadBitsAndBytes(const Layer& layer);
absl::StatusOr<BlockTensor> ReadCompressedTensors(const Layer& layer);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_CHECKPOINTS_LAYER_H_
