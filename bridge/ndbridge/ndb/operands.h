// A part of kernel.h: the types through which a kernel's function receives its
// arrays.

#ifndef NDBRIDGE_NDB_OPERANDS_H_
#define NDBRIDGE_NDB_OPERANDS_H_

#include <cstdint>
#include <new>
#include <type_traits>

#include "ndbridge/ndb/dispatch.h"
#include "ndbridge/ndb/internal/arrays.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// One array of a call. A kernel has its tensor, and an operator only its view.
struct Lent {
  const ndb_api* api;
  ndb_tensor* tensor;
  const ndb_view* view;
  int32_t batch_rank;
};

// Remembers that an item of one operand was given the wrong number of indices.
// Such an access reaches `spare` instead of the array.
struct IndexFault {
  // NOLINTNEXTLINE(modernize-use-equals-default): only `given` is set.
  IndexFault() {}

  Error error() const { return given < 0 ? Error() : Describe(); }

  NDBRIDGE_COLD Error Describe() const {
    char text[96];
    PyOS_snprintf(text, sizeof text,
                  "the kernel indexed an item of rank %d with %d %s", rank,
                  given, given == 1 ? "index" : "indices");
    return {NDB_INDEX_ERROR, text};
  }

  int given = -1;
  int rank;
  alignas(16) unsigned char spare[16];
};

}  // namespace internal

// One array of a kernel. Declare your parameters as In, Out or InOut instead of
// naming this class, and access the elements with the loops in loops.h. An
// Operand borrows its array. It may be copied and used on any thread, but only
// until the kernel's function returns.
template <class Set, uint32_t kAccess, uint32_t kFlags>
class Operand {
  static_assert((kFlags & ~uint32_t{NDB_PARAMETER_IN_PLACE}) == 0,
                "the only flag of an operand is kInPlace");

 public:
  // For ndbridge's own use.
  Operand(internal::InPlace /*tag*/, const internal::Lent& lent,
          internal::IndexFault& fault)
      : api_(lent.api),
        tensor_(lent.tensor),
        fault_(&fault),
        batch_rank_(lent.batch_rank),
        view_(internal::Unset{}) {
    if (lent.view == nullptr) {
      api_->view(tensor_, &view_);
    } else {
      static_cast<ndb_view&>(view_) = *lent.view;
      view_.struct_size = sizeof(ndb_view);
    }
  }
  internal::IndexFault& fault(internal::InPlace /*tag*/) const {
    return *fault_;
  }

  // The number of axes, including those that "..." stands for.
  int32_t rank() const { return view_.rank; }
  // The length of an axis. A negative `axis` counts back from the last axis.
  // `axis` is not checked.
  int64_t length(int32_t axis) const {
    return view_.shape[axis < 0 ? axis + rank() : axis];
  }
  // The number of leading axes that "..." stands for.
  int32_t batch_rank() const { return batch_rank_; }
  // The address, layout and dtype of the whole array.
  const View& view() const { return view_; }

  // Returns a new reference to the array, which you may keep after the call. An
  // operator only borrows its arrays, so there the result is null.
  Tensor tensor() const { return {api_, api_->retain(tensor_)}; }

 private:
  const ndb_api* api_;
  ndb_tensor* tensor_;
  internal::IndexFault* fault_;
  int32_t batch_rank_;
  View view_;
};

// `Out<T, kInPlace>` allows the caller to pass the same array as an input and
// as this output. Use it only if your function never reads an element of an
// input after it has written the same position of the output.
inline constexpr uint32_t kInPlace = NDB_PARAMETER_IN_PLACE;

// The parameter types for an input, an output, and an array that is changed in
// place. `T` is an element type, or a set of Types such as Floats. All arrays
// of a kernel that name the same set get the same dtype, to which the caller's
// framework promotes the inputs.
//
// An In is converted if necessary. An Out or an InOut must have a dtype of `T`.
// If that is narrower than the inputs need, the function gets a wider copy,
// which is stored in the argument afterwards. Without kInPlace, the elements of
// an Out have unspecified values until the function writes them.
template <class T>
using In = Operand<typename internal::SetFor<T>::Type, NDB_READ, 0>;
template <class T, uint32_t kFlags = 0>
using Out = Operand<typename internal::SetFor<T>::Type, NDB_WRITE, kFlags>;
template <class T, uint32_t kFlags = 0>
using InOut =
    Operand<typename internal::SetFor<T>::Type, NDB_READ | NDB_WRITE, kFlags>;

// The part of an operand at one position of "...", as ForEachItem passes it. An
// Item has the operand's named dimensions, and its last axis is contiguous. It
// is valid as long as the operand. ForEachItem may pass a class derived from
// this one, which is quicker to index, so prefer `auto` for a parameter.
template <class T>
class Item {
 public:
  // For ndbridge's own use.
  Item(internal::InPlace /*tag*/, char* first, const ndb_view& whole,
       int32_t skipped, internal::IndexFault& fault)
      : data_(first),
        shape_(whole.shape + skipped),
        strides_(whole.byte_strides + skipped),
        fault_(&fault),
        rank_(whole.rank - skipped) {}

  // The address of the first element.
  T* data() const { return reinterpret_cast<T*>(data_); }
  // The number of axes, not counting those that "..." stands for.
  int32_t rank() const { return rank_; }
  // The length of an axis. A negative `axis` counts back from the last axis.
  // `axis` is not checked.
  int64_t length(int32_t axis) const {
    return shape_[axis < 0 ? axis + rank_ : axis];
  }

  // Returns the element at `indices`, whose bounds are not checked. Unless
  // there is one index for each axis, the array is left alone, and the loop and
  // the call fail with an NDB_INDEX_ERROR. If `T` is a const narrow float, such
  // as Bfloat16, the element is returned as a `float`.
  template <class... Indices>
  internal::Reached<T> operator()(Indices... indices) const {
    if (rank_ != sizeof...(Indices)) {
      fault_->given = sizeof...(Indices);
      fault_->rank = rank_;
      if constexpr (sizeof(T) <= sizeof fault_->spare) {
        return *new (fault_->spare) std::remove_const_t<T>();
      } else {
        static thread_local std::remove_const_t<T> spare;
        return spare;
      }
    }
    return At(indices...);
  }

 protected:
  template <class... Indices>
  T& At(Indices... indices) const {
    int64_t offset = 0;
    [[maybe_unused]] int32_t axis = 0;
    ((offset +=
      static_cast<int64_t>(indices) *
      (axis + 1 == sizeof...(Indices) ? int64_t{sizeof(T)} : strides_[axis]),
      ++axis),
     ...);
    return *reinterpret_cast<T*>(data_ + offset);
  }

 private:
  char* data_;
  const int64_t* shape_;
  const int64_t* strides_;
  internal::IndexFault* fault_;
  int32_t rank_;
};

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_OPERANDS_H_
