// How a runtime describes its memory, and its own tensor class, to ndbridge.

#ifndef NDBRIDGE_CORE_TENSOR_SPEC_H_
#define NDBRIDGE_CORE_TENSOR_SPEC_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "ndbridge/core/device.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/ready_event.h"

namespace ndbridge::inline v1 {

// Maps stored integers to real values, as `(stored - zero_point) * scale`. This
// is a value type. The function that receives it checks it.
struct Quantization {
  // One scale for the whole tensor or, if `axis` is set, one for each index
  // along that axis. Each scale must be positive and finite.
  std::vector<float> scales = {};
  // One zero point for each scale. If this is empty, they are all 0.
  std::vector<int32_t> zero_points = {};
  // The axis along which the scales vary, counted from 0.
  std::optional<int> axis = {};
  // The dtype for which the scales were computed. If it is set, a dtype that is
  // stored differently is refused. A tensor's own Quantization never sets it.
  std::optional<DType> dtype = {};

  // Compares all but `dtype`, which does not change what a stored value means.
  friend bool operator==(const Quantization& a, const Quantization& b) {
    return a.scales == b.scales && a.zero_points == b.zero_points &&
           a.axis == b.axis;
  }
};

// Describes memory that something else owns, for functions such as
// Tensor::Wrap. This is a value type. The function that receives it checks it.
// Fields that TensorView also has mean the same here.
struct TensorSpec {
  // Write `{pointer, dtype, shape}`, and optionally add the strides in bytes.
  // Without strides, the elements are in C order. A pointer to const gives a
  // read-only tensor.
  //
  // The struct has constructors because GCC zeroes an aggregate first, which
  // would take a sixth of the time of an export.
  template <class Element, class Shape = Dims>
  TensorSpec(Element* elements, DType type, const Shape& lengths,
             const Dims& strides)
      : TensorSpec(elements, type, lengths) {
    byte_strides = strides;
  }
  template <class Element, class Shape = Dims>
  TensorSpec(Element* elements, DType type, const Shape& lengths)
      : data(elements),
        dtype(type),
        writable(!std::is_const_v<Element>),
        shape(lengths) {}

  const void* data;
  DType dtype;
  bool writable;
  bool packed = false;
  Device device;
  Dims shape;
  // Empty means C order.
  Dims byte_strides;
  // Null if the tensor has no scale.
  std::shared_ptr<const Quantization> quantization;
  // Signals that the elements have been computed. Null if they already are.
  std::shared_ptr<const ReadyEvent> ready;
};

// Specialize this template to pass your own tensor class to functions such as
// ToNumpy and FromPython. The class must be movable.
//
//   template <>
//   struct ndbridge::TensorTraits<MyTensor> {
//     // For export: describes the object's memory. It may be called twice,
//     // the last time at the object's final address. To refuse a buffer that
//     // was deleted or donated, return absl::StatusOr<TensorSpec> instead.
//     static TensorSpec Describe(const MyTensor&);
//
//     // Optional: whether the object keeps its elements valid while it lives.
//     // If not, an export keeps their owner alive where it knows that, and
//     // otherwise makes a read-only copy. ndb/traits.h says how ndbridge
//     // decides for a class that does not define this.
//     static bool OwnsMemory(const MyTensor&);
//
//     // For import: makes an object, or an absl::StatusOr of one. Only a
//     // parameter of a bound function may point to the elements without
//     // keeping the Tensor. A tensor with a scale is refused, unless Describe
//     // gives the object a scale or Constrain sets `accept_scale`.
//     static MyTensor Adopt(Tensor);
//
//     // Optional: adds your class's needs to the Require of every import.
//     static void Constrain(Require&);
//
//     // Optional: says that the destructor may wait, for example for a worker
//     // thread. Once this binary has used Python, the destructor then runs on
//     // a thread that never takes the GIL.
//     static constexpr bool kDestructorMayBlock = true;
//   };
//
// The destructor of an exported object runs exactly once. Unless
// kDestructorMayBlock is set, it runs on the thread that drops the last
// reference.
template <class T>
struct TensorTraits;

namespace internal {

template <class T>
concept Describable = requires(const T& t) { TensorTraits<T>::Describe(t); };

template <class T>
concept DestructorMayBlock = TensorTraits<T>::kDestructorMayBlock;

}  // namespace internal
}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_TENSOR_SPEC_H_
