// A stand-in for the CUDA driver that is as strict as its manual allows.
// Streams are slow threads, and the host faults on device memory. Misuse that
// a real driver might get away with ends the process.

#ifndef TESTS_GPU_DOUBLE_DOUBLE_H_
#define TESTS_GPU_DOUBLE_DOUBLE_H_

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

namespace cuda_double {

inline constexpr int kDevices = 2;
inline constexpr size_t kDeviceBytes = size_t{1} << 30;

[[noreturn]] void Violation(const char* what);

struct Stream;

// The moment when a stream has completed `count` tasks.
struct Point {
  Stream* stream;
  uint64_t count;
};
using Points = std::vector<Point>;

struct Stream {
  struct Task {
    Points after;
    std::function<void()> run;
  };

  int device;
  bool blocking;              // Ordered against the legacy stream.
  CUcontext green = nullptr;  // Null if it is the primary context's.
  bool destroyed = false;
  uint64_t submitted = 0;
  uint64_t completed = 0;
  std::deque<Task> tasks;
};

Stream* NewStream(int device, bool blocking);
void DestroyStream(Stream* stream);
// A default stream is that of `device`.
Stream* FindStream(CUstream handle, int device);
// `run` may be empty.
Point Submit(Stream* stream, std::function<void()> run, Points after = {});
Points AllWork(int device);
bool Reached(const Points& points);
void Await(const Points& points);
// Runs `callback` on a thread of the driver's that belongs to no stream.
void CallBack(std::function<void()> callback);
bool InCallback();

struct Pool {
  int device;
  std::atomic<bool> open_to[kDevices] = {};  // The kernels of other devices.
};

struct Block {
  enum Kind { kPageable, kDevice, kPinned, kManaged };

  Kind kind = kPageable;
  int device = 0;
  size_t bytes = 0;
  char* backing = nullptr;
  bool usable = false;
  bool in_graph = false;
  bool registered = false;  // The memory is its user's.
  bool read_only = false;   // To a device.
  const char* start = nullptr;
  const Pool* pool = nullptr;
};

// Null if the device, or as much pinned memory, is full. It is filled with a
// pattern, and not yet usable.
char* NewBlock(Block::Kind kind, int device, size_t bytes,
               bool in_graph = false, const Pool* pool = nullptr);
// False if a part of it is pinned already.
bool RegisterBlock(char* address, size_t bytes, bool read_only);
void MakeUsable(const char* address, bool usable = true);
void FreeBlock(const char* address);
// The live block around `address`, or a pageable one.
Block BlockAt(const char* address);
// What a stream does. Both sides must be usable, and as a rule not pageable.
void CopyBytes(char* to, const char* from, size_t bytes, bool pageable = false);

}  // namespace cuda_double

#endif  // TESTS_GPU_DOUBLE_DOUBLE_H_
