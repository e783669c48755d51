#include "examples/runtime/runtime.h"

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace example {
namespace {

float ValueAt(const Tensor& tensor, size_t i) {
  const void* data = tensor.data.get();
  switch (tensor.type) {
    case Type::kBfloat16:
      return std::bit_cast<float>(
          uint32_t{static_cast<const uint16_t*>(data)[i]} << 16);
    case Type::kQInt8:
      return static_cast<const int8_t*>(data)[i];
    default:
      return static_cast<const float*>(data)[i];
  }
}

Tensor Compute(const Tensor& input) {
  std::vector<int> shape = input.shape;
  const size_t columns = shape.empty() ? 1 : shape.back();
  if (!shape.empty()) shape.pop_back();
  size_t rows = 1;
  for (int length : shape) rows *= length;
  auto result = std::make_shared<float[]>(rows);
  for (size_t row = 0; row < rows; ++row) {
    double sum = 0;
    for (size_t column = 0; column < columns; ++column) {
      const double value = ValueAt(input, row * columns + column);
      sum += value * value;
    }
    result.get()[row] = static_cast<float>(std::sqrt(sum / columns));
  }
  return {Type::kFloat32, std::move(shape), std::move(result)};
}

}  // namespace

Runtime::Runtime(int threads) {
  for (int i = 0; i < threads; ++i) {
    workers_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }
}

std::future<Tensor> Runtime::RootMeanSquare(Tensor input) {
  const std::lock_guard lock(mutex_);
  queue_.emplace_back([input = std::move(input)]() mutable {
    const Tensor dropped_here = std::move(input);
    return Compute(dropped_here);
  });
  ready_.notify_one();
  return queue_.back().get_future();
}

void Runtime::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (ready_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    std::packaged_task<Tensor()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
    lock.lock();
  }
}

}  // namespace example
