// The functions that use ndbridge's casters, for either binding library.

#ifndef BENCHMARKS_MODULES_CASTERS_H_
#define BENCHMARKS_MODULES_CASTERS_H_

#include "benchmarks/modules/common.h"
#include "ndbridge/adapters/typed_tensor.h"

template <>
struct ndbridge::TensorTraits<bench::RuntimeTensor> {
  static TensorSpec Describe(const bench::RuntimeTensor& t) {
    return {t.buffer.get(), DType::kFloat32, t.shape};
  }
};

namespace bench {

template <class T>
using Matrix =
    ndbridge::TypedTensor<const T, ndbridge::Rank<2>, ndbridge::Order::kC>;

// `Any`, `Floats` and `Doubles` are the library's own array types.
template <class Any, class Floats, class Doubles, class Module>
void DefineArguments(Module& m) {
  m.def("any", Take<ndbridge::Tensor>);
  m.def("typed", Take<Matrix<float>>);
  m.def("overloaded", Take<Matrix<double>>);
  m.def("overloaded", Take<Matrix<float>>);
  m.def("own_any", Take<Any>);
  m.def("own_typed", Take<Floats>);
  m.def("own_overloaded", Take<Doubles>);
  m.def("own_overloaded", Take<Floats>);
}

}  // namespace bench

#endif  // BENCHMARKS_MODULES_CASTERS_H_
