// A small tensor runtime that knows nothing of Python or of ndbridge.

#ifndef EXAMPLES_RUNTIME_RUNTIME_H_
#define EXAMPLES_RUNTIME_RUNTIME_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace example {

enum class Type : uint8_t { kFloat32, kBfloat16, kQInt8 };

// Dense, in row-major order.
struct Tensor {
  Type type;
  std::vector<int> shape;
  std::shared_ptr<const void> data;
};

// Runs operations on its worker threads. Thread-safe.
class Runtime {
 public:
  explicit Runtime(int threads);

  // The root mean square along the last axis, as float32. The worker drops
  // `input` before the result is ready.
  std::future<Tensor> RootMeanSquare(Tensor input);

 private:
  void Work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any ready_;
  std::deque<std::packaged_task<Tensor()>> queue_;
  std::vector<std::jthread> workers_;  // Last, so that they stop first.
};

}  // namespace example

#endif  // EXAMPLES_RUNTIME_RUNTIME_H_
