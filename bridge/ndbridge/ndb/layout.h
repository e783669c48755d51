// A part of ndb.h: plain values that describe memory, or what your code
// requires of it. They may be used on any thread. They do not validate their
// contents: the call that receives an invalid value reports the error.

#ifndef NDBRIDGE_NDB_LAYOUT_H_
#define NDBRIDGE_NDB_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <utility>

#include "ndbridge/core/internal/element_types.h"
#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/internal/dtypes.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

// The dtype of the C++ element type `T`. To use a type of your own as an
// element type, specialize this variable:
//
//   template <>
//   inline constexpr int32_t ndb::kDTypeOf<MyBfloat16> = NDB_BFLOAT16;
template <class T>
inline constexpr int32_t kDTypeOf = ::ndbridge::internal::kBuiltInDType<T>;

namespace internal {

struct Unset {};

// Stands in kDTypeOf for a type whose dtype is made while the program runs.
using ::ndbridge::internal::kDescribedDType;

template <class T>
constexpr int32_t CheckedDType() {
  constexpr int32_t kDType = kDTypeOf<std::remove_const_t<T>>;
  static_assert(kDType != NDB_ANY_DTYPE,
                "specialize ndb::kDTypeOf for this element type, or describe "
                "it with NDB_RECORD");
  static_assert(
      kDType <= NDB_ANY_DTYPE || FactsOf(kDType).itemsize == sizeof(T),
      "this element type does not have the size of its dtype");
  static_assert(kDType != NDB_STRING,
                "strings are read with the table's read_strings");
  return kDType;
}

// The Maker of described_types.h.
struct DTypeMaker {
  static int32_t Named(const char* name) {
    int32_t dtype = kDescribedDType;
    Api()->error_free(Api()->dtype_from_name(name, &dtype));
    return dtype;
  }
  static int32_t Record(const ndb_field* fields, size_t count, size_t size) {
    int32_t dtype = kDescribedDType;
    Api()->error_free(Api()->record_dtype(fields, count, size, &dtype));
    return dtype;
  }
  template <class T>
  static int32_t Of();
};

template <class T>
NDBRIDGE_HIDDEN int32_t DescribedDType() {
  if (Api() == nullptr) return kDescribedDType;
  static const int32_t kDType =
      ::ndbridge::internal::Described<T>::template Make<DTypeMaker>();
  return kDType;
}

}  // namespace internal

// The dtype of any element type, including those that have no constant one: a
// struct with NDB_RECORD, a duration or a system_clock's time_point of
// <chrono>, and a std::array of char. For those, before Import has been called,
// the result is one that every call refuses. Any thread may call it.
template <class T>
constexpr int32_t DTypeOf() {
  if constexpr (internal::CheckedDType<T>() == internal::kDescribedDType) {
    return internal::DescribedDType<std::remove_const_t<T>>();
  } else {
    return kDTypeOf<std::remove_const_t<T>>;
  }
}

template <class T>
int32_t internal::DTypeMaker::Of() {
  return DTypeOf<T>();
}

// Returns the name, the size and the other facts about `dtype`. If `dtype` is
// not a valid dtype, or Import has not been called, the name is "" and the
// other facts are zero.
inline ndb_dtype_info Info(int32_t dtype) {
  ndb_dtype_info info = {};
  info.struct_size = sizeof info;
  info.name = "";
  if (const ndb_api* api = Api())
    api->error_free(api->dtype_info(dtype, &info));
  return info;
}

namespace internal {

// It is 0 for an unknown dtype.
inline int64_t ItemSize(int32_t dtype) {
  const size_t size = FactsOf(dtype).itemsize;
  return size != 0 ? static_cast<int64_t>(size) : Info(dtype).itemsize;
}

}  // namespace internal

// A set of dtypes, written as `{NDB_FLOAT32, NDB_FLOAT64}`. Each member must be
// an ndb_dtype.
class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(std::initializer_list<int32_t> dtypes) {
    for (const int32_t dtype : dtypes) insert(dtype);
  }

  constexpr void insert(int32_t dtype) { bits_ |= BitOf(dtype); }
  constexpr bool contains(int32_t dtype) const {
    return (bits_ & BitOf(dtype)) != 0;
  }
  constexpr bool empty() const { return bits_ == 0; }

 private:
  friend class Require;

  // The bit for 0 is one that the runtime refuses.
  static constexpr uint64_t BitOf(int32_t dtype) {
    return NDB_DTYPE_BIT(dtype > 0 && dtype < 64 ? dtype : 0);
  }

  uint64_t bits_ = 0;
};

// A list of lengths or strides, which holds its own copy of the numbers. Write
// it as `{rows, columns}`, in any mix of integer types, or pass an array or a
// container of integers.
class Dims {
 public:
  Dims() {}  // NOLINT(modernize-use-equals-default): not zeroed.

  // NOLINTBEGIN(google-explicit-constructor)
  template <class... Ints,
            std::enable_if_t<(std::is_integral_v<Ints> && ...), int> = 0>
  Dims(Ints... values) {
    (Add(static_cast<int64_t>(values)), ...);
  }

  template <class Range, class = decltype(static_cast<int64_t>(
                             *std::declval<const Range&>().begin()))>
  Dims(const Range& values) {
    for (const auto value : values) Add(static_cast<int64_t>(value));
  }

  template <class Int, size_t kSize,
            std::enable_if_t<std::is_integral_v<Int>, int> = 0>
  Dims(const Int (&values)[kSize]) {
    for (const Int value : values) Add(static_cast<int64_t>(value));
  }
  // NOLINTEND(google-explicit-constructor)

  Dims(const Dims& other) { *this = other; }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it is harmless.
  Dims& operator=(const Dims& other) {
    size_ = other.size_;
    for (int32_t i = 0; i < size_; ++i) values_[i] = other.values_[i];
    return *this;
  }

  // Makes a Dims from a copy of the `size` numbers at `values`.
  static Dims Of(const int64_t* values, int32_t size) {
    Dims dims;
    for (int32_t i = 0; i < size; ++i) dims.Add(values[i]);
    return dims;
  }

  const int64_t* data() const { return values_; }
  int64_t* data() { return values_; }
  int32_t size() const { return size_; }

 private:
  // One past the limit is enough to get the value refused.
  void Add(int64_t value) {
    if (size_ <= NDB_MAX_RANK) values_[size_++] = value;
  }

  int32_t size_ = 0;
  int64_t values_[NDB_MAX_RANK + 1];
};

// An ndb_view whose `struct_size` is already set. A View owns nothing, so it is
// valid only as long as the object that it came from.
struct View : ndb_view {
  View() : ndb_view() { struct_size = sizeof(ndb_view); }

  // For ndbridge's own use. It initializes only `struct_size`.
  explicit View(internal::Unset /*tag*/) { struct_size = sizeof(ndb_view); }

  // The number of elements, which is 0 in a default-constructed View.
  int64_t size() const {
    int64_t count = dtype != NDB_ANY_DTYPE ? 1 : 0;
    for (int32_t axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }
};

// Describes memory that you own, for Tensor::Wrap and Traits::Describe. A Spec
// holds its own copy of the shape and the strides, but does not keep the
// elements alive.
//
//   ndb::Spec spec(values.data(), {rows, columns});
struct Spec {
  // Describes elements of the dtype `type`, in C order on the CPU. To describe
  // anything else, set the fields afterwards. If `elements` points to const,
  // the tensor is read-only.
  template <class T, class Lengths = Dims>
  Spec(T* elements, int32_t type, const Lengths& lengths)
      : data(elements),
        dtype(type),
        writable(!std::is_const_v<T>),
        shape(lengths) {}
  // Like the constructor above, but takes the dtype from `T`.
  template <class T, class Lengths = Dims>
  Spec(T* elements, const Lengths& lengths)
      : Spec(elements, DTypeOf<T>(), lengths) {}

  // For ndbridge's own use. The result has no dtype yet.
  explicit Spec(internal::Unset /*tag*/)
      : data(nullptr), dtype(NDB_ANY_DTYPE), writable(false) {}

  // Returns a View that points into this Spec. If the number of strides differs
  // from the number of lengths, the View has a rank of -1, so that any call
  // which receives it fails.
  View view() const {
    View view;
    view.data = const_cast<void*>(data);
    view.shape = shape.data();
    view.rank = shape.size();
    if (byte_strides.size() != 0) {
      view.byte_strides = byte_strides.data();
      if (byte_strides.size() != view.rank) view.rank = -1;
    }
    view.dtype = dtype;
    view.writable = writable ? 1 : 0;
    view.packed = packed ? 1 : 0;
    view.device = device;
    return view;
  }

  const void* data;  // The first element.
  int32_t dtype;
  bool writable;
  bool packed = false;  // Whether elements of fewer than 8 bits share bytes.
  ndb_device device = {NDB_CPU, 0};
  // Set this to a CUDA stream if the work that is queued on that stream
  // computes the elements. See NDB_WRAP_READY_ON_STREAM in c_api.h.
  std::optional<uintptr_t> ready_on_stream;
  // Optional, and only for a class whose Traits have Wait: a recorded CUevent
  // that completes when the elements become defined.
  void* cuda_event = nullptr;
  // One scale for the whole tensor. Unless `scale` is 0, each stored integer
  // stands for `(stored - zero_point) * scale`.
  float scale = 0;
  int32_t zero_point = 0;
  // Instead of `scale` and `zero_point`, you may give one of each for every
  // index along `scale_axis`. The call that receives the Spec copies both
  // arrays. If `zero_points` is null, every zero point is 0.
  const float* scales = nullptr;
  const int32_t* zero_points = nullptr;
  int32_t scale_axis = 0;
  Dims shape;
  Dims byte_strides;  // Leave this empty for C order.
};

// What your code needs of a tensor. FromPython and Conform share the source's
// memory if the source meets the requirement, and otherwise make a copy that
// does. Each setter returns this object, so that calls can be chained:
//
//   ndb::Require().dtype(NDB_FLOAT32).shape({-1, 3}).order(NDB_C_ORDER)
//
// ndb_require and ndb_require_flags in c_api.h have the details of each
// setting.
class Require {
 public:
  // Accepts any tensor whose elements are aligned and in native byte order.
  // NOLINTNEXTLINE(modernize-use-equals-default): the shape is not zeroed.
  Require() {}
  // Copies a requirement of the C table, including its shape.
  explicit Require(const ndb_require& c)
      : c_(c), shape_(Dims::Of(c.shape, c.shape != nullptr ? c.rank : 0)) {
    c_.shape = nullptr;
  }

  // Requires this dtype. A tensor of another dtype is cast, if ndb_dtype_kind
  // allows that.
  Require& dtype(int32_t value) { return Set(c_.dtype, value); }
  // Accepts any dtype in `set`. A tensor of another dtype is cast to a member.
  Require& dtypes(DTypeSet set) { return Set(c_.dtypes, set.bits_); }
  // Requires contiguous elements in C or Fortran order.
  Require& order(ndb_order value) {
    c_.flags &= ~kPitch;
    return Set(c_.order, value);
  }
  // Like `order`, but allows gaps between the rows. If this order is already
  // required, the requirement stays as strict as it was.
  Require& any_pitch(ndb_order value) {
    if (c_.order != value) c_.flags |= kPitch;
    return Set(c_.order, value);
  }
  // Says that you will write to the tensor. Writes to a copy would not reach
  // the source, so a copy is then refused unless you ask for NDB_COPY_ALWAYS.
  Require& writable(bool value = true) { return Set(c_.writable, value); }
  // Forbids a copy, or forces one. The default is to copy only if needed.
  Require& copy(ndb_copy value) { return Set(c_.copy, value); }
  // The default accepts any device, so pass `{NDB_CPU, 0}` if the CPU will read
  // the elements.
  Require& device(ndb_device value) { return Set(c_.device, value); }
  // Requires the first element to be aligned to a power of two, up to 2 MiB.
  Require& alignment(size_t bytes) { return Set(c_.alignment, bytes); }
  // Names the CUDA stream on which you will use a result that is on a GPU.
  Require& stream(uintptr_t handle) { return Set(c_.stream, handle); }
  // Requires elements of fewer than 8 bits to share bytes. With `false`, it
  // requires each element to have a byte of its own.
  Require& packed(bool value = true) {
    c_.flags &= ~uint32_t{NDB_REQUIRE_PACKED | NDB_REQUIRE_PADDED};
    return Flag(value ? NDB_REQUIRE_PACKED : NDB_REQUIRE_PADDED, true);
  }
  // Requires the elements to be in memory that other processes can map.
  Require& shared(bool value = true) { return Flag(NDB_REQUIRE_SHARED, value); }
  // Makes an import fail if the object is not already on `device`, instead of
  // copying it there.
  Require& same_device(bool value = true) {
    return Flag(NDB_REQUIRE_SAME_DEVICE, value);
  }
  // Says that your code applies the tensor's scale, if it has one. Without
  // this, such a tensor is refused wherever its stored values could pass for
  // real ones.
  Require& accept_scale(bool value = true) {
    return Flag(NDB_REQUIRE_ACCEPT_SCALE, value);
  }
  // Lets the call return before a copy from a GPU to the CPU is complete, or
  // before an upload has read a pinned source. Call Tensor::Wait before you
  // read the result of the first, or write to the source of the second.
  Require& non_blocking(bool value = true) {
    return Flag(NDB_REQUIRE_NON_BLOCKING, value);
  }
  // Accepts any rank from `least` to `most`, inclusive. With a `most` of 0,
  // this is `rank(0)`.
  Require& ranks(int32_t least, int32_t most = NDB_MAX_RANK) {
    if (most == 0) rank(0);  // To the table, a limit of 0 is none.
    c_.min_rank = least;
    return Set(c_.max_rank, most);
  }
  // Requires exactly `value` axes. Unlike in ndb_require, 0 means a scalar.
  Require& rank(int32_t value) {
    if (value != shape_.size()) shape_ = Dims();
    // A negative rank stays one that the runtime refuses.
    return Set(c_.rank, value > 0 ? value : value + NDB_SCALAR);
  }
  // Requires these lengths, with -1 for any length. If you have already
  // required a shape of the same rank, -1 keeps the length from that shape.
  Require& shape(const Dims& lengths) {
    rank(lengths.size());
    Dims merged = lengths;
    for (int32_t axis = 0; axis < shape_.size(); ++axis) {
      if (merged.data()[axis] == -1) merged.data()[axis] = shape_.data()[axis];
    }
    return Set(shape_, merged);
  }

  // Returns the requirement as the C table takes it. The result's `shape`
  // points into this object.
  ndb_require get() const {
    // Copying the whole struct, just after a field was set, would stall.
    return {sizeof c_,
            c_.dtype,
            c_.order,
            c_.writable,
            c_.copy,
            {c_.device.type, c_.device.index},
            shape_.size() != 0 ? shape_.data() : nullptr,
            c_.rank,
            c_.flags,
            c_.alignment,
            c_.stream,
            c_.dtypes,
            c_.min_rank,
            c_.max_rank};
  }

 private:
  static constexpr uint32_t kPitch = NDB_REQUIRE_ANY_PITCH;

  Require& Flag(uint32_t flag, bool value) {
    return Set(c_.flags, value ? c_.flags | flag : c_.flags & ~flag);
  }

  template <class Field, class Value>
  Require& Set(Field& field, const Value& value) {
    field = static_cast<Field>(value);
    return *this;
  }

  ndb_require c_ = {sizeof c_, 0, 0, 0, 0, {0, 0}, nullptr,
                    0,         0, 0, 0, 0, 0,      0};
  Dims shape_;
};

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_LAYOUT_H_
