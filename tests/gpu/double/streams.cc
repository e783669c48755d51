#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/gpu/double/double.h"

namespace cuda_double {
namespace {

constexpr std::chrono::microseconds kDelay{200};

// Leaked, because the threads outlive static destructors.
std::mutex& mutex = *new std::mutex;
std::condition_variable& changed = *new std::condition_variable;
std::vector<Stream*>& streams = *new std::vector<Stream*>;
thread_local bool in_callback = false;

bool AllReached(const Points& points) {
  return std::ranges::all_of(
      points, [](Point at) { return at.stream->completed >= at.count; });
}

void Serve(Stream* stream) {
  in_callback = true;
  std::unique_lock lock(mutex);
  for (;;) {
    changed.wait(lock, [stream] {
      return stream->tasks.empty() ? stream->destroyed
                                   : AllReached(stream->tasks.front().after);
    });
    if (stream->tasks.empty()) return;
    const std::function<void()> run = std::move(stream->tasks.front().run);
    stream->tasks.pop_front();
    if (run) {
      lock.unlock();
      std::this_thread::sleep_for(kDelay);
      run();
      lock.lock();
    }
    ++stream->completed;
    changed.notify_all();
  }
}

Stream* Legacy(int device) {
  static Stream* const legacy[] = {NewStream(0, true), NewStream(1, true)};
  return legacy[device];
}

}  // namespace

Stream* NewStream(int device, bool blocking) {
  auto* stream = new Stream{device, blocking};
  const std::lock_guard lock(mutex);
  streams.push_back(stream);
  std::thread(Serve, stream).detach();
  return stream;
}

void DestroyStream(Stream* stream) {
  const std::lock_guard lock(mutex);
  stream->destroyed = true;
  changed.notify_all();
}

Stream* FindStream(CUstream handle, int device) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return Legacy(device);
  if (handle == CU_STREAM_PER_THREAD) {
    thread_local Stream* own[kDevices] = {};
    if (own[device] == nullptr) own[device] = NewStream(device, true);
    return own[device];
  }
  auto* stream = reinterpret_cast<Stream*>(handle);
  const std::lock_guard lock(mutex);
  if (std::ranges::count(streams, stream) == 0 || stream->destroyed) {
    Violation("use of a stream that does not exist");
  }
  return stream;
}

Point Submit(Stream* stream, std::function<void()> run, Points after) {
  Stream* legacy = Legacy(stream->device);
  const std::lock_guard lock(mutex);
  for (Stream* other : streams) {
    if (other->device == stream->device && other->blocking &&
        stream->blocking && (stream == legacy) != (other == legacy)) {
      after.push_back({other, other->submitted});
    }
  }
  stream->tasks.push_back({std::move(after), std::move(run)});
  changed.notify_all();
  return {stream, ++stream->submitted};
}

Points AllWork(int device) {
  const std::lock_guard lock(mutex);
  Points points;
  for (Stream* stream : streams) {
    if (stream->device == device && stream->completed < stream->submitted) {
      points.push_back({stream, stream->submitted});
    }
  }
  return points;
}

bool Reached(const Points& points) {
  const std::lock_guard lock(mutex);
  return AllReached(points);
}

void Await(const Points& points) {
  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return AllReached(points); });
}

void CallBack(std::function<void()> callback) {
  std::thread([callback = std::move(callback)] {
    in_callback = true;
    callback();
  }).detach();
}

bool InCallback() { return in_callback; }

}  // namespace cuda_double
