// Stream capture, by the rules in cuda.h and in the programming guide's part on
// creating a graph by capture. A graph is replayed in the order of its capture.

#ifndef TESTS_GPU_DOUBLE_CAPTURE_H_
#define TESTS_GPU_DOUBLE_CAPTURE_H_

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "tests/gpu/double/double.h"

namespace cuda_double {

struct Capture;

struct Graph {
  std::vector<std::function<void()>> nodes;
  std::set<const char*> unfreed;  // What its nodes allocate and do not free.
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Event {
  int device;
  Points points = {};
  // If it was last recorded in a capture: how much of each stream it follows.
  std::shared_ptr<Capture> capture = {};
  std::map<Stream*, int> follows = {};
};

CUresult BeginCapture(Stream* stream, CUstreamCaptureMode mode);
CUresult EndCapture(Stream* stream, Graph** graph);
// `id` may be null.
CUresult CaptureStatus(Stream* stream, CUstreamCaptureStatus* status,
                       unsigned long long* id);
// Null unless the stream is capturing.
Graph* CapturedGraph(Stream* stream);
void ExchangeCaptureMode(CUstreamCaptureMode* mode);

// A graph's allocation has been freed outside it, so it may be launched again.
void NoteFreed(const char* address);

// Each is captured if its stream is capturing.
CUresult Enqueue(Stream* stream, std::function<void()> run);
CUresult Record(Event& event, Stream* stream);
CUresult Wait(Stream* stream, const Event& event);

// Each fails, and invalidates the captures that forbid it. The first is for the
// calls that cuda.h names potentially unsafe.
CUresult CheckUnsafe();
CUresult CheckWait(const Event& event);
CUresult CheckWait(Stream* stream);
CUresult CheckWaitForDevice(int device);

}  // namespace cuda_double

#endif  // TESTS_GPU_DOUBLE_CAPTURE_H_
