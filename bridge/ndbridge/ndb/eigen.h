// Lets you import and export Eigen's Matrix, Array, Ref and Map as
// `ndb::As<T>`, and use Eigen::half and Eigen::bfloat16 as element types. It
// needs Eigen 3.4 or later.
//
// A Ref or a Map shares the memory of the Python array. A Matrix or an
// Eigen::Array owns its elements, so an import copies them, while an export
// moves the object into the result without a copy.
//
// A vector corresponds to an array of rank 1, and a matrix to an array of rank
// 2. A matrix whose two sizes are both dynamic also accepts an array of rank 1,
// which it treats as a column.

#ifndef NDBRIDGE_NDB_EIGEN_H_
#define NDBRIDGE_NDB_EIGEN_H_

#include <Python.h>  // Python must come before the standard headers.

#include <Eigen/Core>
#include <cstdint>

#include "ndbridge/ndb/as.h"

template <>
inline constexpr int32_t ndbridge::internal::kBuiltInDType<Eigen::half> =
    NDB_FLOAT16;
template <>
inline constexpr int32_t ndbridge::internal::kBuiltInDType<Eigen::bfloat16> =
    NDB_BFLOAT16;

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// What all of Eigen's dense classes share. `M` is a Matrix or an Array.
template <class M>
struct EigenDense {
  using Scalar = typename M::Scalar;
  static constexpr ndb_order kOrder = M::IsRowMajor ? NDB_C_ORDER : NDB_F_ORDER;
  static constexpr bool kIsVector = M::IsVectorAtCompileTime;
  static_assert(Eigen::Dynamic == -1);

  static void Constrain(Require& require) {
    constexpr int kRows = M::RowsAtCompileTime;
    constexpr int kColumns = M::ColsAtCompileTime;
    RequireElements<Scalar>(require);
    if constexpr (kIsVector) {
      require.shape({int{M::SizeAtCompileTime}});
    } else if constexpr (kRows == Eigen::Dynamic &&
                         kColumns == Eigen::Dynamic) {
      require.ranks(1, 2);
    } else {
      require.shape({kRows, kColumns});
    }
  }

  static Eigen::Index Rows(const View& view) {
    return kIsVector && M::IsRowMajor ? 1 : view.shape[0];
  }
  static Eigen::Index Columns(const View& view) {
    if (kIsVector && M::IsRowMajor) return view.shape[0];
    return view.rank == 2 ? view.shape[1] : 1;
  }

  // Eigen's own temporaries rely on a type's greatest size.
  static Error CheckSize(const View& view) {
    const auto exceeds = [](Eigen::Index length, int most) {
      return most != Eigen::Dynamic && length > most;
    };
    return exceeds(Rows(view), M::MaxRowsAtCompileTime) ||
                   exceeds(Columns(view), M::MaxColsAtCompileTime)
               ? Error(NDB_VALUE_ERROR,
                       "the array exceeds the Eigen type's MaxRows or MaxCols")
               : Error();
  }

  template <class Dense>
  static Error Describe(const Dense& dense, Spec& spec) {
    constexpr Eigen::Index kBytes = sizeof(Scalar);
    if constexpr (kIsVector) {
      DescribeElements(dense.data(), {dense.size()}, spec);
      spec.byte_strides = {dense.innerStride() * kBytes};
    } else {
      DescribeElements(dense.data(), {dense.rows(), dense.cols()}, spec);
      spec.byte_strides = {dense.rowStride() * kBytes,
                           dense.colStride() * kBytes};
    }
    return {};
  }
};

template <class M>
struct EigenOwner : EigenDense<M> {
  using Base = EigenDense<M>;
  static constexpr Kind kKind = Kind::kOwner;

  static Result<M> Borrow(Tensor& tensor, bool /*writes*/) {
    const View view = tensor.view();
    if (Error error = Base::CheckSize(view); !error.ok()) return error;
    M matrix;
    matrix.resize(Base::Rows(view), Base::Columns(view));
    if (Error error = CopyElements(tensor, matrix.data(), Base::kOrder);
        !error.ok()) {
      return error;
    }
    return matrix;
  }
};

// `T` is a Ref or a Map of `M`, which may be const. In `Stride`, 0 means dense.
template <class T, class M, int kAlignment, class Stride>
struct EigenView : EigenDense<std::remove_const_t<M>> {
  using Base = EigenDense<std::remove_const_t<M>>;
  static constexpr Kind kKind = kViewOf<M>;
  static constexpr int kInner = Stride::InnerStrideAtCompileTime;
  static constexpr int kOuter = Stride::OuterStrideAtCompileTime;
  static constexpr bool kImports =
      kInner <= 1 && kOuter <= 0 &&
      (Base::kIsVector || kInner != Eigen::Dynamic || kOuter == Eigen::Dynamic);

  static void Constrain(Require& require) {
    static_assert(kImports,
                  "an imported Ref or Map is dense, or has a dynamic outer "
                  "stride, or has both strides dynamic");
    Base::Constrain(require);
    if (kAlignment > require.get().alignment) require.alignment(kAlignment);
    if constexpr (kInner != Eigen::Dynamic) {
      kOuter == Eigen::Dynamic ? require.any_pitch(Base::kOrder)
                               : require.order(Base::kOrder);
    }
  }

  static Result<T> Borrow(Tensor& tensor, bool writes) {
    // A Ref would take a stride of 0 for a dense one, so that is copied.
    Layout layout;
    if (Error error = layout.Read<Eigen::Index, sizeof(typename Base::Scalar)>(
            tensor, Base::kOrder, writes);
        !error.ok()) {
      return error;
    }
    const View& view = layout.view();
    if (Error error = Base::CheckSize(view); !error.ok()) return error;
    const int32_t fast = M::IsRowMajor && view.rank == 2 ? 1 : 0;
    Eigen::Index inner = layout.stride(fast);
    Eigen::Index outer =
        view.rank == 2 ? layout.stride(1 - fast) : inner * view.shape[0];
    if (view.rank == 1 && M::IsRowMajor && !Base::kIsVector)
      outer = std::exchange(inner, 1);
    return ViewAt(layout.data<typename Base::Scalar>(), view,
                  {kOuter == Eigen::Dynamic ? outer : kOuter,
                   kInner == Eigen::Dynamic ? inner : kInner});
  }

 private:
  // The classes InnerStride and OuterStride are made from one number.
  static T ViewAt(typename Base::Scalar* data, const View& view,
                  const Eigen::Stride<kOuter, kInner>& both) {
    const auto stride = [&] {
      if constexpr (std::is_constructible_v<Stride, Eigen::Index,
                                            Eigen::Index>) {
        return Stride(both.outer(), both.inner());
      } else {
        return Stride(kInner == 0 ? both.outer() : both.inner());
      }
    };
    Eigen::Map<M, kAlignment, Stride> map(data, Base::Rows(view),
                                          Base::Columns(view), stride());
    return T(map);
  }
};

template <class S, int kRows, int kColumns, int kOptions, int kMaxRows,
          int kMaxColumns>
struct Adapter<
    Eigen::Matrix<S, kRows, kColumns, kOptions, kMaxRows, kMaxColumns>>
    : EigenOwner<
          Eigen::Matrix<S, kRows, kColumns, kOptions, kMaxRows, kMaxColumns>> {
};

template <class S, int kRows, int kColumns, int kOptions, int kMaxRows,
          int kMaxColumns>
struct Adapter<
    Eigen::Array<S, kRows, kColumns, kOptions, kMaxRows, kMaxColumns>>
    : EigenOwner<
          Eigen::Array<S, kRows, kColumns, kOptions, kMaxRows, kMaxColumns>> {};

template <class M, int kAlignment, class Stride>
struct Adapter<Eigen::Ref<M, kAlignment, Stride>>
    : EigenView<Eigen::Ref<M, kAlignment, Stride>, M, kAlignment, Stride> {};

template <class M, int kAlignment, class Stride>
struct Adapter<Eigen::Ref<const M, kAlignment, Stride>>
    : EigenView<Eigen::Ref<const M, kAlignment, Stride>, const M, kAlignment,
                Stride> {
  using Ref = Eigen::Ref<const M, kAlignment, Stride>;

  // It evaluates an expression that it cannot view into a protected member.
  static bool HoldsTemporary(const Ref& ref) {
    struct Opened : Ref {
      static auto Member() { return &Opened::m_object; }
    };
    return ref.size() != 0 && ref.data() == (ref.*Opened::Member()).data();
  }
};

template <class M, int kAlignment, class Stride>
struct Adapter<Eigen::Map<M, kAlignment, Stride>>
    : EigenView<Eigen::Map<M, kAlignment, Stride>, M, kAlignment, Stride> {};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_EIGEN_H_
