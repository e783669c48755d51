// The same functions for each binding library. Include it after that library's
// adapter, with `lib` as an alias of its namespace and KEEP_CLASS as its macro
// for opaque types.

#ifndef TESTS_PEERS_MODULES_CASTERS_H_
#define TESTS_PEERS_MODULES_CASTERS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/ndbridge.h"
#include "tests/peers/modules/sources.h"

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

struct Model {
  Model() { ++alive; }
  Model(const Model&) = delete;
  ~Model() { --alive; }

  static inline std::atomic<int> alive = 0;
  Matrix weights;
};

}  // namespace probe

template <>
struct ndbridge::TensorTraits<probe::Matrix> {
  static TensorSpec Describe(const probe::Matrix& matrix) {
    return {const_cast<float*>(matrix.values.data()),
            DType::kFloat32,
            {std::ssize(matrix.values)}};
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

// `internal` is the library's policy reference_internal.
template <class Policy>
void DefineReferenceTests(lib::module_& m, Policy internal) {
  const auto weights = [](Model& model) -> Matrix& { return model.weights; };
  lib::class_<Model>(m, "Model")
      .def(lib::init<>())
      .def("weights", weights, internal)
      .def("copied_weights", weights)
      .def(
          "const_weights",
          [](const Model& model) -> const Matrix& { return model.weights; },
          internal)
      .def(
          "map",
          [](Model& model) { return Map{model.weights.values.data(), 3}; },
          internal);
  m.def("models_alive", [] { return Model::alive.load(); });

  // Each calls `during` before it reads its argument.
  m.def("first", [](Map x, const lib::object& during) {
    during();
    return x.data[0];
  });
  m.def("first_of_many", [](std::vector<Map> x, const lib::object& during) {
    during();
    return x[0].data[0];
  });
  m.def("read", [](const Map& x) { return x.data[0]; });
  m.def("write", [](Map& x) { x.data[0] = 9; });
  m.def("write_pointer", [](Map* x) { x->data[0] = 9; });
}

inline void DefineCasterTests(lib::module_& m) {
  using ndbridge::Order;
  using ndbridge::Rank;
  using ndbridge::Shape;
  using ndbridge::Tensor;
  using ndbridge::TypedTensor;
  using Points = TypedTensor<const float, Shape<-1, 3>, Order::kC>;
  using Floats = TypedTensor<const float, Rank<1>>;
  using Doubles = TypedTensor<const double, Rank<1>>;
  using Grid = TypedTensor<float, Rank<2>>;
  using Plain = Native<Kind::kPlain>;
  using WithoutGil = lib::call_guard<lib::gil_scoped_release>;

  const auto same = [](Tensor tensor) { return tensor; };
  m.def("same", same);
  m.def("same_strict", same, lib::arg("x").noconvert());
  m.def(
      "maybe", [](std::optional<Tensor> x) { return x; },
      lib::arg("x") = lib::none());
  m.def("many", [](std::vector<Tensor> tensors) { return tensors; });
  m.def("null", [] { return Tensor(); });
  m.def("on_device", OnDevice);
  m.def("pending", Pending);
  m.def("cast",
        [](const lib::object& x) { return lib::cast(lib::cast<Floats>(x)); });

  const auto points = [](Points x) { return x; };
  m.def("points", points);
  m.def("points_strict", points, lib::arg("x").noconvert());
  m.def("bfloat16",
        [](const TypedTensor<const Bfloat16, Rank<0>>& x) { return x().bits; });
  m.def("transposed", [](const TypedTensor<const float, Rank<2>>& x) {
    auto result =
        ndbridge::ValueOrThrow(TypedTensor<float, Rank<2>, Order::kF>::Allocate(
            {x.length(1), x.length(0)}));
    for (int64_t i = 0; i < x.length(0); ++i) {
      for (int64_t j = 0; j < x.length(1); ++j) result(j, i) = x(i, j);
    }
    return result;
  });
  m.def("create_points", [](Tensor x) { return Points::Create(std::move(x)); });

  const auto increment = [](const Grid& x) {
    for (int64_t i = 0; i < x.length(0); ++i) {
      for (int64_t j = 0; j < x.length(1); ++j) ++x(i, j);
    }
    return PyGILState_Check() != 0;
  };
  m.def("increment", increment);
  m.def("increment_explained", [increment](absl::StatusOr<Grid> x) {
    return increment(ndbridge::ValueOrThrow(std::move(x)));
  });
  m.def(
      "increment_without_gil",
      [increment](absl::StatusOr<Grid> x) {
        return increment(ndbridge::ValueOrThrow(std::move(x)));
      },
      WithoutGil());

  m.def("pick", [](const Doubles& x) { return std::pair("float64", x(0)); });
  m.def("pick", [](const Floats& x) { return std::pair("float32", x(0)); });
  m.def("pick", [](const std::string&) { return std::pair("str", 0); });
  m.def("pick", [](const absl::StatusOr<Points>& x) {
    return std::pair("points", ndbridge::ValueOrThrow(x)(0, 0));
  });

  // The tensor is loaded before the argument that rules an overload out.
  m.def("late", [](Tensor x, const std::string&) { return x; });
  m.def("late", [](Tensor x, double) { return x; });
  m.def("late_optional", [](std::optional<Tensor> x, double) { return x; });
  m.def("late_optional", [](const std::string&) {});
  m.def("or_object", [](const Grid&) { return lib::object(lib::none()); });
  m.def("or_object", [](lib::object x) { return x; });

  const auto native = [](Plain x) { return x; };
  m.def("native", native);
  m.def("native_strict", native, lib::arg("x").noconvert());
  m.def("native_mutable", [](Native<Kind::kMutable> x) { return x; });
  m.def(
      "native_private", [](Native<Kind::kPrivate> x) { return x; },
      lib::arg("x").noconvert());
  m.def("native_blocking", [](const Native<Kind::kBlocking>&) {});
  m.def("native_donated", [](Plain x) {
    x.tensor.reset();
    return x;
  });

  using Bound = Native<Kind::kBound>;
  lib::class_<Bound>(m, "Bound").def(lib::init<Tensor>());
}

}  // namespace probe

#endif  // TESTS_PEERS_MODULES_CASTERS_H_
