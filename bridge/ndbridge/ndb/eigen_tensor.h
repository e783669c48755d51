// Lets you import and export Eigen::Tensor and Eigen::TensorMap as
// `ndb::As<T>`. A TensorMap shares the memory of the Python array. An
// Eigen::Tensor owns its elements, so an import copies them, while an export
// moves the object into the result without a copy.

#ifndef NDBRIDGE_NDB_EIGEN_TENSOR_H_
#define NDBRIDGE_NDB_EIGEN_TENSOR_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstddef>
#include <cstdint>
#include <unsupported/Eigen/CXX11/Tensor>

#include "ndbridge/ndb/as.h"
#include "ndbridge/ndb/eigen.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// `T` is the Tensor `Owner`, or a TensorMap of it.
template <class T, class Owner, Kind kHolds>
struct EigenTensor {
  using Scalar = std::remove_const_t<typename Owner::Scalar>;
  using Index = typename Owner::Index;
  static constexpr Kind kKind = kHolds;
  static constexpr int32_t kRank = Owner::NumIndices;
  static constexpr ndb_order kOrder =
      int{Owner::Layout} == int{Eigen::RowMajor} ? NDB_C_ORDER : NDB_F_ORDER;

  static void Constrain(Require& require) {
    RequireElements<Scalar>(require).rank(kRank);
    if (kKind != Kind::kOwner) require.order(kOrder);
  }

  static Result<T> Borrow(Tensor& tensor, bool writes) {
    Layout layout;
    if (Error error = layout.Read<Index>(tensor, kOrder, writes); !error.ok())
      return error;
    Eigen::array<Index, static_cast<size_t>(kRank)> lengths;
    for (int32_t axis = 0; axis < kRank; ++axis) {
      lengths[static_cast<size_t>(axis)] =
          static_cast<Index>(layout.length(axis));
    }
    if constexpr (kKind != Kind::kOwner) {
      return T(layout.data<Scalar>(), lengths);
    } else {
      T copy;
      copy.resize(lengths);
      if (Error error = CopyElements(tensor, copy.data(), kOrder); !error.ok())
        return error;
      return copy;
    }
  }

  static Error Describe(const T& tensor, Spec& spec) {
    int64_t lengths[kRank + 1];
    for (int32_t axis = 0; axis < kRank; ++axis)
      lengths[axis] = tensor.dimension(axis);
    DescribeElements(tensor.data(), Dims::Of(lengths, kRank), spec);
    spec.byte_strides = DenseStrides(spec.view(), kOrder);
    return {};
  }
};

template <class S, int kRank, int kOptions, class Index>
struct Adapter<Eigen::Tensor<S, kRank, kOptions, Index>>
    : EigenTensor<Eigen::Tensor<S, kRank, kOptions, Index>,
                  Eigen::Tensor<S, kRank, kOptions, Index>, Kind::kOwner> {};

template <class Owner, int kAlignment>
struct Adapter<Eigen::TensorMap<Owner, kAlignment>>
    : EigenTensor<Eigen::TensorMap<Owner, kAlignment>, Owner,
                  std::is_const_v<Owner> ? Kind::kReadingView
                                         : kViewOf<typename Owner::Scalar>> {
  static void Constrain(Require& require) {
    Adapter::EigenTensor::Constrain(require);
    if (kAlignment > require.get().alignment) require.alignment(kAlignment);
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_EIGEN_TENSOR_H_
