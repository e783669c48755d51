// A part of ndb.h: Array, a tensor whose C++ type states its element type,
// shape and order.

#ifndef NDBRIDGE_NDB_ARRAY_H_
#define NDBRIDGE_NDB_ARRAY_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDBRIDGE_BEGIN_NAMESPACE

// The shape that an Array requires, with -1 for an axis of any length. For
// example, `Shape<-1, 3>` is a matrix with three columns.
template <int64_t... kValues>
struct Shape {
  static_assert(sizeof...(kValues) <= NDB_MAX_RANK && ((kValues >= -1) && ...));
  static constexpr int32_t kRank = sizeof...(kValues);
  static constexpr int64_t kLengths[] = {kValues..., 0};
};

// Lets an Array have any number of axes, of any lengths.
struct AnyShape {
  static constexpr int32_t kRank = -1;
  static constexpr const int64_t* kLengths = nullptr;
};

namespace internal {

template <size_t... kAxes>
Shape<(static_cast<int64_t>(kAxes * 0) - 1)...> AnyLengths(
    std::index_sequence<kAxes...>);

// `void` stands for any dtype.
template <class T>
constexpr int32_t DTypeOfElement() {
  if constexpr (std::is_void_v<T>) {
    return NDB_ANY_DTYPE;
  } else {
    return CheckedDType<T>();
  }
}

// What an element needs beyond the alignment of its dtype, or 0.
template <class T>
constexpr size_t AlignmentOfElement() {
  if constexpr (std::is_void_v<T> || std::is_arithmetic_v<T>) {
    return 0;
  } else {
    return alignof(T);
  }
}

struct ArrayAccess;

}  // namespace internal

// A Shape with `kRank` axes of any lengths: `Rank<2>` is `Shape<-1, -1>`.
template <size_t kRank>
using Rank = decltype(internal::AnyLengths(std::make_index_sequence<kRank>()));

// A tensor in CPU memory with elements of type `T`:
//
//   float Trace(const ndb::Array<const float, ndb::Rank<2>>& matrix);
//   void Invert(ndb::Array<uint8_t, ndb::Shape<-1, -1, 3>, NDB_C_ORDER> image);
//
// If `T` is const, an import converts an argument that does not fit the type.
// If `T` is not const, such an import fails, because writes to a copy would not
// reach the caller. `void` and `const void` accept any dtype, which `view()`
// then tells.
//
// An Array owns a reference to its memory, and copies of it share that memory.
// Like a Tensor, it may be copied and destroyed on any thread. After it has
// been moved from, it may only be assigned to or destroyed.
template <class T, class Lengths = AnyShape, ndb_order kOrder = NDB_ANY_ORDER>
class Array {
 public:
  using value_type = std::remove_const_t<T>;

  // Makes an Array that holds no tensor, to be assigned to later.
  Array() = default;

  // Converts an `Array<T>` to an `Array<const T>` that shares its memory.
  template <class Mutable,
            std::enable_if_t<!std::is_const_v<Mutable> &&
                                 std::is_same_v<const Mutable, T>,
                             int> = 0>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Array(Array<Mutable, Lengths, kOrder> other)
      : tensor_(std::move(other.tensor_)), view_(other.view_) {}

  // Waits until the elements of `tensor` are defined, and converts it to this
  // type by the same rules as an import. It may be called on any thread, and
  // fails as Tensor::Wait and Conform do.
  static Result<Array> From(const Tensor& tensor) {
    if (Error error = tensor.Wait(); !error.ok()) return error;
    // Each runtime has its own numbers for such dtypes.
    if (kRequire.dtype == internal::kDescribedDType && tensor.api() != Api())
      return Error(NDB_TYPE_ERROR, "the tensor belongs to another runtime");
    return Adopt(internal::MakeBy<Tensor>(tensor.api(), &ndb_api::conform,
                                          tensor.get(), &Required()));
  }

  // Allocates an Array with uninitialized elements. It may be called on any
  // thread. It fails as Tensor::Allocate does, and if `shape` does not match
  // the type's Shape.
  static Result<Array> Allocate(const Dims& shape) {
    static_assert(!std::is_const_v<T>, "nothing could be written to it");
    const ndb_allocate_options options = {sizeof options, kOrder, 0, alignof(T),
                                          {NDB_CPU, 0},   0,      0};
    const Result<Tensor> tensor =
        Tensor::Allocate(Required().dtype, shape, &options);
    if (!tensor) return tensor.error();
    return From(*tensor);
  }

  // Returns this Array with a fixed rank, so that it can be indexed. It shares
  // the memory, and fails if the rank is another.
  template <size_t kRank>
  Result<Array<T, Rank<kRank>, kOrder>> WithRank() const {
    return Array<T, Rank<kRank>, kOrder>::From(tensor_);
  }

  // The address of the first element. It is valid while any reference to the
  // tensor lives.
  T* data() const { return static_cast<T*>(view_.data); }
  // The number of axes.
  int32_t rank() const { return view_.rank; }
  // The length of an axis. A negative `axis` counts back from the last axis.
  // `axis` is not checked.
  int64_t length(int32_t axis) const {
    return view_.shape[axis < 0 ? axis + rank() : axis];
  }
  // The number of elements.
  int64_t size() const { return tensor_ ? view_.size() : 0; }

  // Returns the element at `indices`, following the strides. The type must have
  // a fixed rank, or get one from WithRank. The bounds are not checked.
  template <class... Indices>
  auto& operator()(Indices... indices) const {
    static_assert(Lengths::kRank == sizeof...(Indices),
                  "give one index for each axis of the Array's Shape");
    int64_t offset = 0;
    [[maybe_unused]] int32_t axis = 0;
    ((offset += static_cast<int64_t>(indices) * Stride(axis++)), ...);
    return *reinterpret_cast<T*>(static_cast<char*>(view_.data) + offset);
  }

  // Iterators over all elements, in the order in which they lie in memory. The
  // type must require NDB_C_ORDER or NDB_F_ORDER.
  T* begin() const {
    static_assert(kOrder != NDB_ANY_ORDER,
                  "only an Array in C or F order is a range");
    return data();
  }
  T* end() const { return begin() + size(); }

  // The underlying Tensor and its View, for functions that take those types.
  // The references are valid until this Array is destroyed or assigned to.
  const Tensor& tensor() const { return tensor_; }
  const View& view() const { return view_; }

 private:
  friend struct internal::ArrayAccess;
  template <class, class, ndb_order>
  friend class Array;

  // The requirement that this type stands for. The symbol is hidden, because
  // the loader would otherwise merge it with that of another module whose
  // element type has the same name.
  NDBRIDGE_HIDDEN static constexpr ndb_require kRequire = {
      sizeof(ndb_require),
      internal::DTypeOfElement<T>(),
      kOrder,
      std::is_const_v<T> ? 0 : 1,
      NDB_COPY_IF_NEEDED,
      {NDB_CPU, 0},
      Lengths::kRank > 0 ? +Lengths::kLengths : nullptr,
      Lengths::kRank > 0    ? Lengths::kRank
      : Lengths::kRank == 0 ? NDB_SCALAR
                            : 0,
      NDB_REQUIRE_PADDED,
      internal::AlignmentOfElement<T>(),
      0,
      0,
      0,
      0};

  NDBRIDGE_HIDDEN static const ndb_require& Required() {
    if constexpr (kRequire.dtype == internal::kDescribedDType) {
      if (Api() != nullptr) {
        static const ndb_require kWithDType = [] {
          ndb_require require = kRequire;
          require.dtype = DTypeOf<T>();
          return require;
        }();
        return kWithDType;
      }
    }
    return kRequire;
  }

  static Result<Array> Adopt(Result<Tensor> tensor) {
    if (!tensor) return tensor.error();
    Array array;
    array.view_ = tensor->view();
    array.tensor_ = *std::move(tensor);
    return array;
  }

  // A constant stride lets the compiler vectorize the inner loop.
  int64_t Stride(int32_t axis) const {
    constexpr int32_t kDenseAxis = kOrder == NDB_C_ORDER   ? Lengths::kRank - 1
                                   : kOrder == NDB_F_ORDER ? 0
                                                           : -1;
    return axis == kDenseAxis ? int64_t{sizeof(T)} : view_.byte_strides[axis];
  }

  Tensor tensor_;
  View view_;
};

namespace internal {

template <class T>
inline constexpr bool kIsArray = false;
template <class T, class Lengths, ndb_order kOrder>
inline constexpr bool kIsArray<Array<T, Lengths, kOrder>> = true;

// Lets the table fill an Array in, in its final place.
struct ArrayAccess {
  template <class A>
  static const ndb_require& RequireOf() {
    return A::Required();
  }
  // `tensor` meets the Array's requirement.
  template <class A>
  static Result<A> Adopt(Tensor tensor) {
    return A::Adopt(std::move(tensor));
  }
  template <class A>
  static Tensor& TensorIn(A& array) {
    return array.tensor_;
  }
  template <class A>
  static View* ViewIn(A& array) {
    return &array.view_;
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_ARRAY_H_
