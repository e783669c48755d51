// What every benchmark module shares, so that they differ only in the bridge.

#ifndef BENCHMARKS_MODULES_COMMON_H_
#define BENCHMARKS_MODULES_COMMON_H_

#include <Python.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace bench {

// A runtime's tensor: each export takes one more reference to its buffer.
struct RuntimeTensor {
  std::shared_ptr<float[]> buffer;
  std::array<int64_t, 2> shape;
};

inline const RuntimeTensor kTensor = {std::make_shared<float[]>(256), {16, 16}};

// Keeps the compiler from removing the work that made `value`.
template <class T>
void Use(const T& value) {
  asm volatile("" : : "r"(&value) : "memory");
}

template <class T>
void Take(const T& value) {
  Use(value);
}

// Nanoseconds, on the clock of Python's `time.monotonic_ns`.
inline int64_t Now() {
  return std::chrono::steady_clock::now().time_since_epoch() /
         std::chrono::nanoseconds(1);
}

// Drops the last references to arrays on a thread that has no GIL.
template <class Handle>
class Dropper {
 public:
  void Add(Handle handle) { handles_.emplace_back(std::move(handle)); }

  // Drops `batch` handles every `gap_us` microseconds.
  void Start(int batch, int gap_us) {
    done_ = false;
    times_.assign(2 * handles_.size(), 0);
    worker_ = std::thread([this, batch, gap_us] {
      auto next = std::chrono::steady_clock::now();
      for (size_t i = 0; i < handles_.size(); ++i) {
        if (i % batch == 0) {
          // A worker that was held up does not hurry to catch up.
          const std::chrono::microseconds gap(gap_us);
          const auto now = std::chrono::steady_clock::now();
          next = (next + gap > now ? next : now) + gap;
          std::this_thread::sleep_until(next);
        }
        times_[2 * i] = Now();
        handles_[i].reset();
        times_[2 * i + 1] = Now();
      }
      done_ = true;
    });
  }

  bool done() const { return done_; }

  // Each drop's start and end, as int64 nanoseconds. Call once done.
  PyObject* Finish() {
    worker_.join();
    handles_.clear();
    return PyBytes_FromStringAndSize(reinterpret_cast<char*>(times_.data()),
                                     times_.size() * sizeof(int64_t));
  }

 private:
  std::vector<std::optional<Handle>> handles_;
  std::vector<int64_t> times_;
  std::atomic<bool> done_ = false;
  std::thread worker_;
};

}  // namespace bench

#endif  // BENCHMARKS_MODULES_COMMON_H_
