// A frame loop on several threads hands each frame to a Python script.

#include <ndbridge/ndb/host.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <thread>
#include <vector>

namespace {

constexpr int kThreads = 4;
constexpr int kFrames = 240;
constexpr int kHeight = 120;
constexpr int kWidth = 160;

using Frame = ndb::Array<uint8_t, ndb::Rank<3>, NDB_C_ORDER>;

std::atomic<int> next_frame = 0;

struct Totals {
  int kept = 0;
  double sum = 0;
  ndb::Error error;
};

// The mean of the array that the script returned.
ndb::Result<double> Mean(const ndb::Result<ndb::Value>& result) {
  if (!result) return result.error();
  const auto values =
      result->As<ndb::Array<const float, ndb::AnyShape, NDB_C_ORDER>>();
  if (!values) return values.error();
  const double sum = std::accumulate(values->begin(), values->end(), 0.0);
  return values->size() == 0 ? 0 : sum / values->size();
}

ndb::Error Loop(const ndb::Function& process, Totals& totals) {
  ndb::Result<Frame> frame = Frame::Allocate({kHeight, kWidth, 3});
  for (int index = 0; frame && (index = next_frame++) < kFrames;) {
    std::fill(frame->begin(), frame->end(), index);
    const ndb::Result<double> mean = Mean(process(*frame, index));
    if (!mean) return mean.error();
    totals.sum += *mean;
    // If the script kept this frame, draw the next one elsewhere.
    if (ndb::InUse(frame->tensor())) {
      frame = Frame::Allocate({kHeight, kWidth, 3});
      ++totals.kept;
    }
  }
  return frame.error();
}

ndb::Error Run(const char* script) {
  const auto python = ndb::Interpreter::Start();
  if (!python) return python.error();
  ndb::Error error =
      python->Define("host", "frame_count", [] { return kFrames; });
  if (!error.ok()) return error;
  const auto process = python->FunctionFromScript(script, "process");
  if (!process) return process.error();

  Totals of_each[kThreads];
  std::vector<std::thread> threads;
  for (Totals& totals : of_each) {
    threads.emplace_back([&] { totals.error = Loop(*process, totals); });
  }
  for (std::thread& thread : threads) thread.join();
  Totals all;
  for (const Totals& totals : of_each) {
    if (!totals.error.ok()) return totals.error;
    all.kept += totals.kept;
    all.sum += totals.sum;
  }
  std::cout << kFrames << " frames on " << kThreads
            << " threads, lent without a copy\n"
            << "mean of what the script returned: " << all.sum / kFrames << "\n"
            << "frames that the script kept: " << all.kept << "\n";
  return python->Shutdown();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: example_frames SCRIPT.py, which defines "
                 "process(frame, index)\n";
    return 2;
  }
  const ndb::Error error = Run(argv[1]);
  if (!error.ok()) std::cerr << error.message() << "\n";
  return error.ok() ? 0 : 1;
}
