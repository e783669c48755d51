// A tensor whose requirements are in its type, for function signatures. It
// needs neither Python nor a binding library.

#ifndef NDBRIDGE_ADAPTERS_TYPED_TENSOR_H_
#define NDBRIDGE_ADAPTERS_TYPED_TENSOR_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/access.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// The shape of a TypedTensor, as in `Shape<-1, 3>`. -1 accepts any length.
template <int64_t... kLengths>
  requires(sizeof...(kLengths) <= kMaxRank && ((kLengths >= -1) && ...))
struct Shape {};

// Lets a TypedTensor have any number of axes, of any lengths.
struct AnyShape {};

namespace internal {

template <size_t... kAxes>
Shape<(static_cast<int64_t>(kAxes * 0) - 1)...> AnyLengths(
    std::index_sequence<kAxes...>);

template <int64_t... kLengths>
constexpr std::array<int64_t, sizeof...(kLengths)> LengthsOf(
    Shape<kLengths...> /*shape*/) {
  return {kLengths...};
}
constexpr std::array<int64_t, 0> LengthsOf(AnyShape /*shape*/) { return {}; }

// `void` stands for any dtype.
template <class T>
constexpr std::optional<DType> DTypeOfElement() {
  if constexpr (std::is_void_v<T>) {
    return std::nullopt;
  } else {
    return kDTypeOf<std::remove_const_t<T>>;
  }
}

// In place of an Accessor, where the dtype or the rank is not known.
struct NoAccessor {
  static absl::StatusOr<NoAccessor> Create(const TensorView& /*view*/) {
    return NoAccessor();
  }
};

template <class T, class Lengths>
using AccessorFor =
    std::conditional_t<std::is_void_v<T> || std::is_same_v<Lengths, AnyShape>,
                       NoAccessor, Accessor<T, LengthsOf(Lengths()).size()>>;

}  // namespace internal

// A Shape with `kRank` axes of any length.
template <size_t kRank>
using Rank = decltype(internal::AnyLengths(std::make_index_sequence<kRank>()));

// A Tensor in CPU memory whose type guarantees its element type `T`, its shape
// `Lengths` (a Shape, a Rank or AnyShape) and its order `kOrder`. Unless `T` is
// const, the tensor is writable, and an import fails instead of making a copy
// that would hide your writes from the caller. `void` and `const void` accept
// any dtype. With a known dtype and rank, a TypedTensor is an Accessor, so
// `t(row, column)` is an element. Use it for parameters:
//
//   float Trace(const TypedTensor<const float, Rank<2>>& matrix);
//   void Brighten(TypedTensor<uint8_t, Shape<-1, -1, 3>, Order::kC> image);
//
// Like a Tensor, it keeps its memory alive, and may be copied and destroyed on
// any thread. Once moved from, it may only be assigned to or destroyed.
template <class T, class Lengths = AnyShape, Order kOrder = Order::kAny>
class TypedTensor : public internal::AccessorFor<T, Lengths> {
  using Base = internal::AccessorFor<T, Lengths>;

 public:
  // Converts a `TypedTensor<T>` to a `TypedTensor<const T>` of the same memory.
  template <class Mutable>
    requires(!std::is_const_v<Mutable> && std::is_same_v<const Mutable, T>)
  // NOLINTNEXTLINE(google-explicit-constructor)
  TypedTensor(const TypedTensor<Mutable, Lengths, kOrder>& other)
      : TypedTensor(*TensorTraits<TypedTensor>::Adopt(other.tensor())) {}

  // Waits for the tensor's ReadyEvent, and converts `tensor` to this type by
  // the same rules as an import. May be called on any thread. Fails with the
  // event's error, and as Conform and Accessor::Create do.
  static absl::StatusOr<TypedTensor> Create(const Tensor& tensor) {
    NDBRIDGE_RETURN_IF_ERROR(tensor.Wait());
    return internal::CatchNoMemory([&]() -> absl::StatusOr<TypedTensor> {
      Require require;
      TensorTraits<TypedTensor>::Constrain(require);
      NDBRIDGE_ASSIGN_OR_RETURN(Tensor fit, Conform(tensor, require));
      return TensorTraits<TypedTensor>::Adopt(std::move(fit));
    });
  }

  // Allocates a tensor with uninitialized elements. May be called on any
  // thread. Fails as Tensor::Allocate and Create do.
  static absl::StatusOr<TypedTensor> Allocate(const Dims& shape)
    requires(!std::is_const_v<T> && !std::is_void_v<T>)
  {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Tensor tensor,
        Tensor::Allocate(DTypeOf<T>(), shape,
                         {.order = kOrder, .alignment = alignof(T)}));
    return Create(tensor);
  }

  // Points to the first element. The pointer is valid while any copy of the
  // tensor lives.
  T* data() const { return static_cast<T*>(tensor_.view().data); }

  // The untyped Tensor and its view, to pass to other functions. The references
  // are valid until this object is destroyed or assigned to.
  const Tensor& tensor() const { return tensor_; }
  const TensorView& view() const { return tensor_.view(); }

 private:
  friend struct TensorTraits<TypedTensor>;

  TypedTensor(const Base& elements, Tensor tensor)
      : Base(elements), tensor_(std::move(tensor)) {}

  Tensor tensor_;
};

// Lets FromPython import a TypedTensor.
template <class T, class Lengths, Order kOrder>
struct TensorTraits<TypedTensor<T, Lengths, kOrder>> {
  using Typed = TypedTensor<T, Lengths, kOrder>;

  static void Constrain(Require& require) {
    if constexpr (!std::is_void_v<T>) require.dtype = DTypeOf<T>();
    // A struct may need more alignment than its fields do.
    if constexpr (internal::Described<std::remove_const_t<T>>::value)
      require.alignment = std::max(require.alignment, alignof(T));
    // Such a type does not pass its elements off as plain integers.
    constexpr std::optional<DType> kDType = internal::DTypeOfElement<T>();
    if (!kDType.has_value() ||
        (internal::IsInTable(*kDType) && Info(*kDType).quantized()))
      require.accept_scale = true;
    require.device = Device{};
    if (!std::is_same_v<Lengths, AnyShape>)
      require.shape.emplace(internal::LengthsOf(Lengths()));
    if (kOrder != Order::kAny) require.order = kOrder;
    if (!std::is_const_v<T>) require.writable = true;
    require.packed = false;
  }

  // `tensor` meets the constraints.
  static absl::StatusOr<Typed> Adopt(Tensor tensor) {
    NDBRIDGE_RETURN_IF_ERROR(tensor.Wait());
    TensorView stored = tensor.view();
    stored.scaled = false;
    NDBRIDGE_ASSIGN_OR_RETURN(const auto elements, Typed::Base::Create(stored));
    return Typed(elements, std::move(tensor));
  }
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_ADAPTERS_TYPED_TENSOR_H_
