// Helpers for every C++ test.

#ifndef TESTS_CPP_SUPPORT_H_
#define TESTS_CPP_SUPPORT_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/access.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::test {

using ::testing::ElementsAre;

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <class T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P(FailsWith, text, std::string("fails, saying '") + text + "'") {
  const std::string message = StatusOf(arg).ToString();
  *result_listener << message;
  return !arg.ok() && message.find(text) != std::string::npos;
}

MATCHER(IsOk, "is OK") {
  *result_listener << StatusOf(arg).ToString();
  return arg.ok();
}

// The value; an error fails the test.
template <class T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// An owner that adds one to `releases` when it is destroyed.
inline std::shared_ptr<void> CountingOwner(std::atomic<int>& releases) {
  return {nullptr, [&releases](void*) { ++releases; }};
}

template <class T>
Tensor TensorOf(std::vector<T> values, const Dims& shape,
                DType dtype = kDTypeOf<T>) {
  const TensorSpec spec(values.data(), dtype, shape);
  return Must(Tensor::Wrap(std::move(values), spec));
}

template <class T>
std::vector<T> ValuesOf(const Tensor& tensor) {
  const auto values = Must(Flat<const T>(tensor.view(), tensor.view().dtype));
  return {values.begin(), values.end()};
}

}  // namespace ndbridge::test

#endif  // TESTS_CPP_SUPPORT_H_
