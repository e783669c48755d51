// The same functions for each binding library. Include it after that library's
// adapter, with `lib` as an alias of its namespace and KEEP_CLASS as its macro
// for opaque types.

#ifndef TESTS_PEERS_MODULES_CASTERS_H_
#define TESTS_PEERS_MODULES_CASTERS_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/ndbridge.h"
#include "tests/peers/modules/sources.h"
#include "tests/peers/modules/view_classes.h"

namespace probe {

enum class Kind : uint8_t { kPlain, kMutable, kPrivate, kBlocking, kBound };

// A runtime's class: move-only, and without a default constructor.
template <Kind kKind>
struct Native {
  explicit Native(ndbridge::Tensor held)
      : tensor(std::make_unique<ndbridge::Tensor>(std::move(held))) {}
  Native(Native&&) = default;
  ~Native() {
    if (kKind == Kind::kBlocking && tensor != nullptr) {
      std::thread([] { PyGILState_Release(PyGILState_Ensure()); }).join();
    }
  }

  std::unique_ptr<ndbridge::Tensor> tensor;
};

struct Bfloat16 {
  uint16_t bits;
};

// Owns its elements and copies them, as Eigen::MatrixXd does.
struct Matrix {
  std::vector<float> values = {1, 2, 3};
};

// Owns nothing, as a span or an Eigen::Map.
struct Map {
  float* data = nullptr;
  int64_t length = 0;
};

using view_classes::Offset;
using view_classes::Shaped;

// Takes any dtype, and describes it without a scale.
struct Bytes {
  ndbridge::Tensor tensor;
};

struct Model {
  Model() { ++alive; }
  Model(const Model&) = delete;
  ~Model() { --alive; }

  static inline std::atomic<int> alive = 0;
  Matrix weights;
  ndbridge::Tensor tensor;
};

}  // namespace probe

template <>
struct ndbridge::TensorTraits<probe::Matrix> {
  static TensorSpec Describe(const probe::Matrix& matrix) {
    return {const_cast<float*>(matrix.values.data()),
            DType::kFloat32,
            {std::ssize(matrix.values)}};
  }
  static void Constrain(Require& require) { require.dtype = DType::kFloat32; }
  static probe::Matrix Adopt(const Tensor& tensor) {
    return {{*static_cast<float*>(tensor.view().data)}};
  }
};

template <>
struct ndbridge::TensorTraits<probe::Map> {
  static TensorSpec Describe(const probe::Map& map) {
    return {map.data, DType::kFloat32, {map.length}};
  }
  static void Constrain(Require& require) {
    require.dtype = DType::kFloat32;
    require.order = Order::kC;
  }
  static probe::Map Adopt(const Tensor& tensor) {
    return {static_cast<float*>(tensor.view().data), tensor.view().size()};
  }
};

template <>
struct ndbridge::TensorTraits<probe::Shaped> {
  static TensorSpec Describe(const probe::Shaped& x) {
    return {x.data, DType::kFloat32, x.shape};
  }
  static void Constrain(Require& require) {
    TensorTraits<probe::Map>::Constrain(require);
  }
  static probe::Shaped Adopt(const Tensor& tensor) {
    return {static_cast<float*>(tensor.view().data), {tensor.view().size()}};
  }
};

template <>
struct ndbridge::TensorTraits<probe::Offset> {
  static TensorSpec Describe(const probe::Offset& x) {
    return {x.base + x.offset, DType::kFloat32, x.shape};
  }
};

template <>
struct ndbridge::TensorTraits<probe::Bytes> {
  static TensorSpec Describe(const probe::Bytes& x) {
    return {x.tensor.view().data, x.tensor.view().dtype, x.tensor.view().shape};
  }
  static probe::Bytes Adopt(Tensor tensor) { return {std::move(tensor)}; }
};

template <>
inline constexpr auto ndbridge::kDTypeOf<probe::Bfloat16> =
    ndbridge::DType::kBfloat16;

template <probe::Kind kKind>
struct ndbridge::TensorTraits<probe::Native<kKind>> {
  using Native = probe::Native<kKind>;
  static constexpr bool kDestructorMayBlock = kKind == probe::Kind::kBlocking;

  static absl::StatusOr<TensorSpec> Describe(const Native& native) {
    if (native.tensor == nullptr) return absl::NotFoundError("it was donated");
    const TensorView& view = native.tensor->view();
    TensorSpec spec(view.data, view.dtype, view.shape, view.byte_strides);
    spec.writable = view.writable;
    spec.device = view.device;
    return spec;
  }
  static void Constrain(Require& require) {
    require.dtype = DType::kFloat32;
    require.order = Order::kC;
    require.writable = kKind == probe::Kind::kMutable;
    if (kKind == probe::Kind::kPrivate) require.copy = Copy::kAlways;
  }
  static absl::StatusOr<Native> Adopt(Tensor tensor) {
    if (tensor.view().rank() == 4) return absl::UnknownError("no rank 4");
    if (tensor.view().rank() == 5) throw std::runtime_error("no rank 5");
    return Native(std::move(tensor));
  }
};

KEEP_CLASS(probe::Native<probe::Kind::kBound>)

namespace probe {

// The names that bound_functions.inc uses.
using ndbridge::AnyShape;
using ndbridge::Callback;
using ndbridge::FromPython;
using ndbridge::HoldsCallbacks;
using ndbridge::Rank;
using ndbridge::Shape;
using ndbridge::Tensor;
using ndbridge::ValueOrThrow;
template <class T>
using Result = absl::StatusOr<T>;
template <class T, class Lengths, int kOrder = 0>
using Array = ndbridge::TypedTensor<T, Lengths, ndbridge::Order{kOrder}>;
constexpr auto kMakePending = Pending;

inline ndbridge::TensorSpec ThreeAt(float* data) {
  return {data, ndbridge::DType::kFloat32, {3}};
}
template <class T>
PyObject* Exported(T object) {
  return ndbridge::ReturnOrRaise(ndbridge::ToNumpy(std::move(object)));
}

#include "tests/peers/modules/bound_functions.inc"

inline void DefineOwnTests(lib::module_& m) {
  using Points = Array<const float, Shape<-1, 3>, kC>;
  m.def("block_rows", [](const ndbridge::BlockTensor& x, int start) {
    return x.Rows(start, INT64_MAX);
  });
  m.def("same_blocks",
        [](absl::StatusOr<ndbridge::BlockTensor> x) { return x; });
  m.def("same_sparse", [](ndbridge::SparseMatrix x) { return x; });
  m.def("same_callback", [](ndbridge::Callback callback) { return callback; });
  m.def(
      "call_on_a_worker",
      [](const ndbridge::Callback& callback,
         const Tensor& x) -> absl::StatusOr<Tensor> {
        const auto results =
            std::async(std::launch::async, [&] {
              return callback.Call({x}, {{.dtype = ndbridge::DType::kFloat32}});
            }).get();
        if (!results.ok()) return results.status();
        return results->front();
      },
      lib::call_guard<lib::gil_scoped_release>());
  m.def("create_points", [](const Tensor& x) { return Points::Create(x); });
  m.def("create_grid",
        [](const Tensor& x) { return Array<float, Rank<2>, kC>::Create(x); });
  m.def("both_interfaces", [](Tensor x, ndb::Tensor y) {
    return std::pair(std::move(y), std::move(x));
  });
}

}  // namespace probe

#endif  // TESTS_PEERS_MODULES_CASTERS_H_
