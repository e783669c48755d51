// What the adapters of other libraries' classes have in common.

#ifndef NDBRIDGE_NDB_INTERNAL_ADAPTER_H_
#define NDBRIDGE_NDB_INTERNAL_ADAPTER_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/arrays.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// How a class holds its elements.
enum class Kind : uint8_t {
  kOwner,  // It has its own, so an import copies them.
  kReadingView,
  kWritingView,
  kHandle,  // It shares them, and its type does not say whether it writes.
};

// An adapter specializes this, with these members:
//
//   static constexpr Kind kKind;
//   static void Constrain(Require&);
//   // The tensor meets the constraints. This may replace it with a copy,
//   // unless it `writes`. The caller keeps it while the result lives.
//   static Result<T> Borrow(Tensor&, bool writes);
//   // Fills in a default Spec. The caller has set `writable`.
//   static Error Describe(const T&, Spec&);
//   // Optional: keeps other handles from taking the memory away.
//   static void Pin(T&);
//   // For a handle: its first element, or null, and whether it keeps that
//   valid. static const void* DataOf(const T&); static bool Owns(const T&);
//   // Optional for a view: whether it has a temporary of its own, which a copy
//   // of it would point to but not have.
//   static bool HoldsTemporary(const T&);
//   // Optional: false if Constrain and Borrow cannot serve `T`.
//   static constexpr bool kImports;
template <class T, class = void>
struct Adapter {};

template <class T, class = void>
inline constexpr bool kIsAdapted = false;
template <class T>
inline constexpr bool kIsAdapted<T, std::void_t<decltype(Adapter<T>::kKind)>> =
    true;

template <class T, class = void>
inline constexpr bool kPins = false;
template <class T>
inline constexpr bool kPins<T, std::void_t<decltype(&Adapter<T>::Pin)>> = true;

template <class T, class = void>
inline constexpr bool kMayHoldTemporary = false;
template <class T>
inline constexpr bool
    kMayHoldTemporary<T, std::void_t<decltype(&Adapter<T>::HoldsTemporary)>> =
        true;

template <class T, class = void>
inline constexpr bool kImports = true;
template <class T>
inline constexpr bool kImports<T, std::enable_if_t<!Adapter<T>::kImports>> =
    false;

template <class Element>
inline constexpr Kind kViewOf =
    std::is_const_v<Element> ? Kind::kReadingView : Kind::kWritingView;

template <class Element>
Require& RequireElements(Require& require) {
  require.dtype(DTypeOf<Element>());
  // A struct may need more alignment than its fields do.
  if constexpr (CheckedDType<Element>() == kDescribedDType) {
    if (alignof(Element) > require.get().alignment)
      require.alignment(alignof(Element));
  }
  if constexpr (sizeof(Element) == 1) require.packed(false);
  return require;
}

template <class Element>
void DescribeElements(const Element* data, const Dims& shape, Spec& spec) {
  spec.data = data;
  spec.dtype = DTypeOf<Element>();
  spec.shape = shape;
}

// Replaces `tensor` with one that is dense. That is an error if it `writes`.
inline Error MakeDense(Tensor& tensor, ndb_order order, bool writes) {
  Result<Tensor> dense =
      Conform(tensor, Require().order(order).writable(writes));
  if (!dense) return dense.error();
  tensor = *std::move(dense);
  return {};
}

// A tensor's layout as libraries take it, with strides that count elements.
class Layout {
 public:
  // Where an axis has a stride below `least`, or one that splits an element,
  // this makes `tensor` dense. Where a stride is never used, it is the one that
  // `order` gives. `Index` is the type in which the library counts. If it knows
  // the size of an element, `kItemSize` spares a division.
  template <class Index, size_t kItemSize = 0>
  Error Read(Tensor& tensor, ndb_order order, bool writes, int64_t least = 1) {
    if (!ReadStrides<kItemSize>(tensor, order, least)) {
      if (Error error = MakeDense(tensor, order, writes); !error.ok())
        return error;
      ReadStrides<kItemSize>(tensor, order, least);
    }
    if constexpr (sizeof(Index) < sizeof(int64_t)) {
      constexpr int64_t kMost = (std::numeric_limits<Index>::max)();
      for (int32_t axis = 0; axis < view_.rank; ++axis) {
        if (length(axis) > kMost || stride(axis) > kMost || reach_ > kMost) {
          return Error(NDB_OVERFLOW_ERROR,
                       "the array is too large for the class's index type");
        }
      }
    }
    return {};
  }

  template <class Element>
  Element* data() const {
    return static_cast<Element*>(view_.data);
  }
  const View& view() const { return view_; }
  const int64_t* strides() const { return strides_; }
  int32_t dtype() const { return view_.dtype; }
  int32_t rank() const { return view_.rank; }
  int64_t length(int32_t axis) const { return view_.shape[axis]; }
  int64_t stride(int32_t axis) const { return strides_[axis]; }

 private:
  template <size_t kItemSize>
  bool ReadStrides(const Tensor& tensor, ndb_order order, int64_t least) {
    view_ = tensor.view();
    const int64_t itemsize =
        kItemSize != 0 ? int64_t{kItemSize} : ItemSize(dtype());
    const bool empty = view_.size() == 0;
    int64_t dense = 1;
    reach_ = 1;
    for (int32_t step = 0; step < rank(); ++step) {
      const int32_t axis = order == NDB_F_ORDER ? step : rank() - 1 - step;
      strides_[axis] = dense;
      if (!empty && length(axis) != 1) {
        const int64_t bytes = view_.byte_strides[axis];
        if (bytes < least || bytes % itemsize != 0) return false;
        strides_[axis] = bytes / itemsize;
        reach_ += (length(axis) - 1) * strides_[axis];
      }
      if (length(axis) > 1) dense = strides_[axis] * length(axis);
    }
    return true;
  }

  View view_;
  int64_t reach_;  // From the first element to the last, both counted.
  int64_t strides_[NDB_MAX_RANK];
};

inline Dims DenseStrides(const ndb_view& view, ndb_order order) {
  Dims strides = Dims::Of(view.shape, view.rank);
  int64_t stride = ItemSize(view.dtype);
  for (int32_t step = 0; step < view.rank; ++step) {
    const int32_t axis = order == NDB_F_ORDER ? step : view.rank - 1 - step;
    strides.data()[axis] = stride;
    stride *= view.shape[axis];
  }
  return strides;
}

// Fills an owner's elements from `tensor`, which has their shape and dtype.
inline Error CopyElements(const Tensor& tensor, void* data, ndb_order order) {
  View into = tensor.view();
  const Dims strides = DenseStrides(into, order);
  into.data = data;
  into.byte_strides = strides.data();
  into.writable = 1;
  into.device = {NDB_CPU, 0};
  return CopyInto(into, tensor);
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_ADAPTER_H_
