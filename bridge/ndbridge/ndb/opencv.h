// Lets you import and export cv::Mat and cv::Mat_ as `ndb::As<T>`, which shares
// the memory of the Python array. It needs OpenCV 4 or later, and your module
// must link OpenCV's core library.
//
// An image has the shape (rows, columns) or (rows, columns, channels), and may
// be a region of a larger image. An array of rank 1 becomes a column, and an
// array of rank 4 or more becomes a Mat with that many dimensions.
//
// An imported Mat keeps its memory alive through OpenCV's own reference count,
// so copies of the Mat may outlive the As.

#ifndef NDBRIDGE_NDB_OPENCV_H_
#define NDBRIDGE_NDB_OPENCV_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <opencv2/core.hpp>

#include "ndbridge/ndb/as.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// Indexed by OpenCV's depth.
inline constexpr int32_t kDTypeOfDepth[] = {
    NDB_UINT8, NDB_INT8,    NDB_UINT16,  NDB_INT16,
    NDB_INT32, NDB_FLOAT32, NDB_FLOAT64, NDB_FLOAT16};
inline constexpr int kDepths = 8;
static_assert(CV_8U == 0 && CV_32S == 4 && CV_16F == 7);

// Ends the Tensor under a Mat with the Mat's last reference. No Mat has it as
// its allocator, so it is never asked for memory.
class TensorHolder final : public cv::MatAllocator {
 public:
  static void Attach(cv::Mat& mat, const Tensor& tensor) {
    auto held = std::make_unique<Tensor>(tensor);
    mat.u = new cv::UMatData(Instance());
    mat.u->data = mat.u->origdata = mat.data;
    mat.u->size = static_cast<size_t>(mat.dataend - mat.datastart);
    mat.u->userdata = held.release();
    mat.addref();
  }

  static bool IsReadOnly(const cv::Mat& mat) {
    return mat.u != nullptr && mat.u->currAllocator == Instance() &&
           static_cast<const Tensor*>(mat.u->userdata)->view().writable == 0;
  }

  cv::UMatData* allocate(int /*rank*/, const int* /*sizes*/, int /*type*/,
                         void* /*data*/, size_t* /*steps*/,
                         cv::AccessFlag /*access*/,
                         cv::UMatUsageFlags /*usage*/) const override {
    return nullptr;
  }
  bool allocate(cv::UMatData* /*data*/, cv::AccessFlag /*access*/,
                cv::UMatUsageFlags /*usage*/) const override {
    return false;
  }
  void deallocate(cv::UMatData* data) const override {
    delete static_cast<Tensor*>(data->userdata);
    delete data;
  }

 private:
  // A static Mat may be destroyed after any static object of ours.
  static const TensorHolder* Instance() {
    static const auto* const instance = new TensorHolder;
    return instance;
  }
};

template <>
struct Adapter<cv::Mat> {
  static constexpr Kind kKind = Kind::kHandle;
  static constexpr int32_t kMostAxes = 10;  // OpenCV 5's limit.

  static void Constrain(Require& require) {
    DTypeSet dtypes;
    for (const int32_t dtype : kDTypeOfDepth) dtypes.insert(dtype);
    require.dtypes(dtypes).ranks(1, kMostAxes).any_pitch(NDB_C_ORDER);
  }

  static Result<cv::Mat> Borrow(Tensor& tensor, bool writes) {
    Layout layout;
    Error error = layout.Read<int64_t>(tensor, NDB_C_ORDER, writes);
    if (error.ok() && !HasSteps(layout)) {
      error = MakeDense(tensor, NDB_C_ORDER, writes);
      if (error.ok()) error = layout.Read<int64_t>(tensor, NDB_C_ORDER, writes);
    }
    if (!error.ok()) return error;
    const int32_t rank = layout.rank() == 3 ? 2 : layout.rank();
    const int64_t channels = layout.rank() == 3 ? layout.length(2) : 1;
    if (channels < 1 || channels > CV_CN_MAX) {
      return Error(NDB_VALUE_ERROR,
                   "the last of three axes holds the channels, of which a "
                   "cv::Mat has from 1 to " CVAUX_STR(CV_CN_MAX));
    }
    int depth = 0;
    while (kDTypeOfDepth[depth] != layout.dtype()) ++depth;
    int lengths[kMostAxes] = {1, 1};
    size_t steps[kMostAxes] = {};
    for (int32_t axis = 0; axis < rank; ++axis) {
      if (layout.length(axis) > INT32_MAX) {
        return Error(NDB_OVERFLOW_ERROR,
                     "an axis is too long for a cv::Mat, which counts in int");
      }
      lengths[axis] = static_cast<int>(layout.length(axis));
      steps[axis] = static_cast<size_t>(layout.stride(axis)) *
                    kDTypeFacts[layout.dtype()].itemsize;
    }
    const int type = CV_MAKETYPE(depth, static_cast<int>(channels));
    if (layout.view().size() == 0)
      return cv::Mat(rank == 1 ? 2 : rank, lengths, type);
    cv::Mat mat(rank == 1 ? 2 : rank, lengths, type, layout.data<void>(),
                steps);
    TensorHolder::Attach(mat, tensor);
    return mat;
  }

  static const void* DataOf(const cv::Mat& mat) { return mat.data; }
  // A Mat that was made from a pointer counts no references.
  static bool Owns(const cv::Mat& mat) {
    return mat.u != nullptr || mat.empty();
  }

  static Error Describe(const cv::Mat& mat, Spec& spec) {
    if (mat.depth() >= kDepths)
      return Error(NDB_TYPE_ERROR, "the cv::Mat has a depth beyond CV_16F");
    int64_t lengths[NDB_MAX_RANK] = {};
    int64_t strides[NDB_MAX_RANK] = {};
    int32_t rank = mat.dims == 0 && mat.empty() ? 2 : mat.dims;
    for (int axis = 0; axis < mat.dims; ++axis) {
      lengths[axis] = mat.size[axis];
      strides[axis] = static_cast<int64_t>(mat.step[axis]);
    }
    if (mat.channels() != 1) {
      lengths[rank] = mat.channels();
      strides[rank++] = static_cast<int64_t>(mat.elemSize1());
    }
    if (TensorHolder::IsReadOnly(mat)) spec.writable = false;
    spec.data = mat.data;
    spec.dtype = kDTypeOfDepth[mat.depth()];
    spec.shape = Dims::Of(lengths, rank);
    spec.byte_strides = Dims::Of(strides, rank);
    return {};
  }

 private:
  // Whether the pixels of a row are dense, and no step is less than the whole
  // of the next axis, which OpenCV asserts.
  static bool HasSteps(const Layout& layout) {
    if (layout.rank() == 3 && layout.stride(1) != layout.length(2))
      return false;
    for (int32_t axis = 1; axis < layout.rank(); ++axis) {
      if (layout.stride(axis - 1) < layout.stride(axis) * layout.length(axis))
        return false;
    }
    return true;
  }
};

template <class Pixel>
struct Adapter<cv::Mat_<Pixel>> : Adapter<cv::Mat> {
  static void Constrain(Require& require) {
    constexpr int kType = cv::traits::Type<Pixel>::value;
    static_assert(CV_MAT_DEPTH(kType) < kDepths);
    require.dtype(kDTypeOfDepth[CV_MAT_DEPTH(kType)]).any_pitch(NDB_C_ORDER);
    CV_MAT_CN(kType) == 1 ? require.ranks(1, 2)
                          : require.shape({-1, -1, CV_MAT_CN(kType)});
  }

  static Result<cv::Mat_<Pixel>> Borrow(Tensor& tensor, bool writes) {
    const Result<cv::Mat> mat = Adapter<cv::Mat>::Borrow(tensor, writes);
    if (!mat) return mat.error();
    return cv::Mat_<Pixel>(*mat);
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_OPENCV_H_
