// A frame loop on several threads hands each frame to a Python script.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <iostream>
#include <thread>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/core/access.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/embed/loan.h"

namespace {

namespace nd = ndbridge;

constexpr int kThreads = 4;
constexpr int kFrames = 240;
constexpr int kHeight = 120;
constexpr int kWidth = 160;

struct Totals {
  std::atomic<int> next_frame = 0;
  std::atomic<int> kept = 0;
  std::atomic<double> sum = 0;
};

// The mean of the array that the script returned.
absl::StatusOr<double> Mean(const absl::StatusOr<nd::Value>& result) {
  if (!result.ok()) return result.status();
  auto tensor = result->As<nd::Tensor>();
  if (!tensor.ok()) return tensor.status();
  tensor = nd::Conform(*tensor,
                       {.dtype = nd::DType::kFloat32, .order = nd::Order::kC});
  if (!tensor.ok()) return tensor.status();
  const auto values = nd::Flat<const float>(tensor->view());
  if (!values.ok()) return values.status();
  double sum = 0;
  for (float value : *values) sum += value;
  return values->empty() ? 0 : sum / values->size();
}

absl::Status Loop(const nd::Function& process, Totals& totals) {
  const auto new_buffer = [] {
    return nd::Loan::Allocate(nd::DType::kUInt8, {kHeight, kWidth, 3});
  };
  absl::StatusOr<nd::Loan> loan = new_buffer();
  for (int frame = 0; loan.ok() && (frame = totals.next_frame++) < kFrames;) {
    const auto pixels = nd::Flat<uint8_t>(loan->tensor().view());
    if (!pixels.ok()) return pixels.status();
    std::ranges::fill(*pixels, frame);
    const absl::StatusOr<double> mean = Mean(process(loan->tensor(), frame));
    if (!mean.ok()) return mean.status();
    totals.sum += *mean;
    // If the script kept this frame, draw the next one elsewhere.
    if (loan->InUse()) {
      loan = new_buffer();
      ++totals.kept;
    }
  }
  return loan.status();
}

absl::Status Run(const char* script) {
  auto python = nd::Interpreter::Start();
  if (!python.ok()) return python.status();
  absl::Status status = python->AddModule(
      "host", {{"frame_count", [](const nd::Tuple&) { return kFrames; }}});
  if (!status.ok()) return status;
  const auto process = nd::Function::FromScript(script, "process");
  if (!process.ok()) return process.status();

  Totals totals;
  absl::Status results[kThreads];
  std::vector<std::thread> threads;
  for (absl::Status& result : results) {
    threads.emplace_back([&] { result = Loop(*process, totals); });
  }
  for (std::thread& thread : threads) thread.join();
  for (const absl::Status& result : results) {
    if (!result.ok()) return result;
  }
  std::cout << kFrames << " frames on " << kThreads
            << " threads, lent without a copy\n"
            << "mean of what the script returned: " << totals.sum / kFrames
            << "\n"
            << "frames that the script kept: " << totals.kept << "\n";
  return python->Shutdown();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: example_frames SCRIPT.py, which defines "
                 "process(frame, index)\n";
    return 2;
  }
  const absl::Status status = Run(argv[1]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
