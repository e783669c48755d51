// The adapters and kernels under the binding library `lib`, whose own casters
// for Eigen and std::vector are included too.

#ifndef TESTS_PEERS_MODULES_ADAPTERS_BOUND_H_
#define TESTS_PEERS_MODULES_ADAPTERS_BOUND_H_

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "tests/peers/modules/adapters.h"
#include "tests/peers/modules/view_classes.h"

template <>
struct ndb::Traits<view_classes::Shaped> {
  static Spec Describe(const view_classes::Shaped& x) {
    return {x.data, x.shape};
  }
};

namespace adapters {

struct RoundTrips {
  template <class T>
  void Add(const char* name) {
    m.def(name, [](ndb::Result<ndb::As<T>> x) { return x; });
  }

  lib::module_& m;
};

inline void Define(lib::module_& m) {
  OneOfEach(RoundTrips{m});
  m.def("mixed", [](const Eigen::Ref<const Eigen::VectorXd>& theirs,
                    const std::vector<double>& list,
                    const ndb::As<Eigen::Ref<const Eigen::VectorXd>>& ours) {
    return Eigen::VectorXd(theirs * list[0] + *ours);
  });
  m.def("tail", [](const ndb::As<std::span<const double>>& x) {
    return ndb::As(x->subspan(1));
  });
  m.def(
      "to_floats",
      [](const ndb::As<const cv::Mat>& x, ndb::As<cv::Mat> out) {
        x->convertTo(*out, CV_32F);
      },
      lib::call_guard<lib::gil_scoped_release>());
  m.def("to_floats_and_return", [](const ndb::As<const cv::Mat>& x,
                                   std::optional<ndb::As<cv::Mat>> out) {
    if (out.has_value()) x->convertTo(**out, CV_32F);
    return out;
  });
  m.def("to_floats_by_reference",
        [](const ndb::As<const cv::Mat>& x, ndb::As<cv::Mat>& out) {
          x->convertTo(*out, CV_32F);
          return out;
        });
  m.def("view_of_vector", [](const ndb::As<std::vector<float>>& x) {
    return view_classes::Shaped{const_cast<float*>(x->data()),
                                {static_cast<int64_t>(x->size())}};
  });
  m.def("scale",
        ndb::Kernel("x[...] -> out[...]",
                    [](ndb::In<float> x, float factor, ndb::Out<float> out) {
                      if (factor < 0) throw std::invalid_argument("negative");
                      return ndb::ForEach(
                          [=](float a, float& b) { b = a * factor; }, x, out);
                    }),
        lib::arg("x"), lib::arg("factor") = 2, lib::arg("out") = lib::none(),
        lib::call_guard<lib::gil_scoped_release>());
}

}  // namespace adapters

#endif  // TESTS_PEERS_MODULES_ADAPTERS_BOUND_H_
