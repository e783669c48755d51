// An ONNX model that runs on worker threads. It knows nothing of Python.

#ifndef EXAMPLES_ONNX_MODEL_H_
#define EXAMPLES_ONNX_MODEL_H_

#include <onnxruntime_cxx_api.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"

namespace example {

using Tensors = std::map<std::string, ndbridge::Tensor>;
using Result = std::shared_future<absl::StatusOr<Tensors>>;

class Model {
 public:
  // Each of the `workers` runs one request at a time, on one core. Throws
  // Ort::Exception for a file that is no model, and std::invalid_argument.
  Model(const std::string& path, int workers);

  // Finishes the requests that are waiting. Their results outlive the model.
  ~Model();

  // Queues a request; any thread. The worker reads the inputs where they are,
  // so leave them unchanged until the result is ready.
  Result Submit(Tensors inputs);

 private:
  struct Request {
    Tensors inputs;
    std::promise<absl::StatusOr<Tensors>> result;
  };

  void Work();
  void Stop();
  absl::StatusOr<Tensors> Run(Tensors inputs);

  Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL};  // Errors are returned.
  Ort::Session session_{nullptr};
  std::vector<std::string> output_names_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Request> queue_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace example

#endif  // EXAMPLES_ONNX_MODEL_H_
