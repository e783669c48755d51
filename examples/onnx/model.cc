#include "examples/onnx/model.h"

#include <cstddef>
#include <exception>
#include <stdexcept>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/adapters/onnxruntime.h"
#include "ndbridge/convert/conform.h"

namespace example {
namespace {

absl::Status Named(const std::string& name, const absl::Status& status) {
  absl::Status named(status.code(), absl::StrCat(name, ": ", status.message()));
  status.ForEachPayload([&](absl::string_view key, const absl::Cord& value) {
    named.SetPayload(key, value);
  });
  return named;
}

// A model may hand an input back as an output, which would then be writable.
bool IsReadOnlyInput(const ndbridge::Tensor& output, const Tensors& inputs) {
  for (const auto& [name, input] : inputs) {
    if (!input.view().writable && input.view().data == output.view().data) {
      return true;
    }
  }
  return false;
}

}  // namespace

Model::Model(const std::string& path, int workers) {
  if (workers < 1 || workers > 256) {
    throw std::invalid_argument(
        absl::StrCat("workers must be from 1 to 256, not ", workers));
  }
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  session_ = Ort::Session(environment_, path.c_str(), options);
  output_names_ = session_.GetOutputNames();
  try {
    while (workers-- > 0) workers_.emplace_back(&Model::Work, this);
  } catch (...) {
    Stop();
    throw;
  }
}

// Safe under the GIL: a worker never needs it, not even to drop an array.
Model::~Model() { Stop(); }

void Model::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

Result Model::Submit(Tensors inputs) {
  Request request = {.inputs = std::move(inputs)};
  Result result = request.result.get_future();
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(request));
  }
  wake_.notify_one();
  return result;
}

void Model::Work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    Request request = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      request.result.set_value(Run(std::move(request.inputs)));
    } catch (const Ort::Exception& error) {
      request.result.set_value(error.GetOrtErrorCode() == ORT_INVALID_ARGUMENT
                                   ? absl::InvalidArgumentError(error.what())
                                   : absl::UnknownError(error.what()));
    } catch (const std::exception&) {
      request.result.set_exception(std::current_exception());
    }
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): dropped on the worker.
absl::StatusOr<Tensors> Model::Run(Tensors inputs) {
  const OrtApi& api = Ort::GetApi();
  std::vector<const char*> input_names;
  std::vector<Ort::Value> values;
  for (const auto& [name, tensor] : inputs) {
    // Run only reads its inputs.
    auto value =
        ndbridge::ToOnnxRuntime(api, tensor, {.share_read_only = true});
    if (!value.ok()) return Named(name, value.status());
    values.push_back(Ort::Value(value->release()));
    input_names.push_back(name.c_str());
  }
  std::vector<const char*> output_names;
  output_names.reserve(output_names_.size());
  for (const std::string& name : output_names_) {
    output_names.push_back(name.c_str());
  }
  std::vector<Ort::Value> results =
      session_.Run(Ort::RunOptions(nullptr), input_names.data(), values.data(),
                   values.size(), output_names.data(), output_names.size());
  Tensors outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    auto tensor = ndbridge::FromOnnxRuntime(api, results[i].release());
    if (tensor.ok() && IsReadOnlyInput(*tensor, inputs)) {
      tensor = ndbridge::Conform(*tensor, {.copy = ndbridge::Copy::kAlways});
    }
    if (!tensor.ok()) return Named(output_names_[i], tensor.status());
    outputs[output_names_[i]] = *std::move(tensor);
  }
  return outputs;
}

}  // namespace example
