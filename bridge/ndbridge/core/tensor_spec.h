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

// What stored integers stand for: `(stored - zero_point) * scale`. A value
// type, checked by the call that receives it.
struct Quantization {
  // One scale, or with `axis`, one for each index along it. Positive and
  // finite.
  std::vector<float> scales = {};
  // As many as there are scales, or none for zeros.
  std::vector<int32_t> zero_points = {};
  std::optional<int> axis = {};  // From 0.

  friend bool operator==(const Quantization&, const Quantization&) = default;
};

// A description of memory that somebody else owns. A value type, checked by
// the call that receives it. The fields mean what they do in TensorView.
struct TensorSpec {
  // `{pointer, dtype, shape}`. A pointer to const gives a read-only tensor,
  // and no strides mean C order. (Not an aggregate, because GCC would zero it
  // first, which takes a sixth of a crossing's time.)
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
  Dims byte_strides;
  std::shared_ptr<const Quantization> quantization;
  std::shared_ptr<const ReadyEvent> ready;  // Null if defined already.
};

// Specialize this to let a runtime's own class cross the bridge. The class
// must be movable, and a live object must keep its memory valid.
//
//   template <>
//   struct ndbridge::TensorTraits<MyTensor> {
//     // For export. Called on the object's final address, perhaps twice. It
//     // may return absl::StatusOr<TensorSpec>, to refuse a buffer that was
//     // deleted or donated.
//     static TensorSpec Describe(const MyTensor&);
//
//     // For import. Keep the Tensor for as long as its memory is used. It may
//     // return absl::StatusOr<MyTensor>.
//     static MyTensor Adopt(Tensor);
//
//     // Optional: what every import must meet, beside the caller's Require.
//     static void Constrain(Require&);
//
//     // Optional: the destructor waits, say for a worker. Once this binary
//     // has used Python, it then runs on a thread that never takes the GIL.
//     static constexpr bool kDestructorMayBlock = true;
//   };
//
// The destructor runs once. Unless it may block, that is on whichever thread
// drops the last reference.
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
